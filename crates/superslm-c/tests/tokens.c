// Prints the tokens of a seeded reply as a JSON list, for comparing with other languages: tokens MODEL

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <superslm.h>

int main(int argc, char **argv) {
    SslmModel *model;
    SslmDecoder *decoder = NULL;
    SslmSequence *sequence;
    SslmReply *reply;
    SslmTokens tokens;
    if (argc != 2 || sslm_model_open(argv[1], NULL, &model) || sslm_decoder_new(SSLM_DECODER_SAMPLE, 7, &decoder) ||
        sslm_model_sequence(
            model,
            &(SslmSequenceOptions){
                .size = sizeof(SslmSequenceOptions), .system = "You are Zoë, a smith.", .decoder = decoder},
            &sequence) ||
        sslm_sequence_ask(sequence, "Where is the café?",
                          &(SslmRequestOptions){.size = sizeof(SslmRequestOptions), .max_tokens = 32}) ||
        sslm_sequence_finish(sequence, &reply) || sslm_reply_tokens(reply, &tokens)) {
        fprintf(stderr, "error: %s\n", sslm_last_error());
        return EXIT_FAILURE;
    }
    for (size_t i = 0; i < tokens.length; i++) printf("%c%" PRIu32, i == 0 ? '[' : ',', tokens.data[i]);
    puts("]");
    return EXIT_SUCCESS;
}
