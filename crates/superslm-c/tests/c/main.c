// Calls every function of the header, rightly and wrongly: tests GOLDEN_FOLDER [gpu]

#include <pthread.h>

#include "check.h"

// For a release build, .ci/c sets this to what the header asks for.
#ifndef STACK_BYTES
#define STACK_BYTES (8 << 20)
#endif

static const char *folder;

void check(bool holds, const char *file, int line, const char *condition) {
    if (!holds) {
        fprintf(stderr, "%s:%d: failed: %s\nthe last error: %s\n", file, line, condition, sslm_last_error());
        exit(EXIT_FAILURE);
    }
}

const char *golden(const char *name) {
    static char path[4096];
    CHECK(snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path);
    return path;
}

SslmBytes read_golden(const char *name) {
    SslmBytes bytes;
    FILE *file = fopen(golden(name), "rb");
    CHECK(file != NULL && fseek(file, 0, SEEK_END) == 0);
    OK(sslm_bytes_new((size_t)ftell(file), &bytes));
    CHECK(fseek(file, 0, SEEK_SET) == 0 && fread(bytes.data, 1, bytes.length, file) == bytes.length);
    fclose(file);
    return bytes;
}

SslmModel *open_golden(const char *name) {
    SslmModel *model;
    OK(sslm_model_open(golden(name), NULL, &model));
    return model;
}

SslmSequence *new_sequence(const SslmModel *model) {
    SslmSequence *sequence;
    OK(sslm_model_sequence(model, NULL, &sequence));
    return sequence;
}

SslmBudget *new_budget(void) {
    SslmBudget *budget;
    OK(sslm_budget_new(SSLM_UNLIMITED, SSLM_UNLIMITED, &budget));
    return budget;
}

bool is_text(SslmText *text, const char *expected) {
    bool is_same = expected == NULL ? text->data == NULL && text->length == 0
                                    : text->length == strlen(expected) && strcmp(text->data, expected) == 0;
    sslm_text_free(text);
    return is_same;
}

bool same_tokens(SslmTokens one, SslmTokens other) {
    CHECK(one.length > 0);
    bool is_same = one.length == other.length && memcmp(one.data, other.data, one.length * sizeof *one.data) == 0;
    sslm_tokens_free(&one);
    sslm_tokens_free(&other);
    return is_same;
}

SslmTokens finish(const SslmSequence *sequence) {
    SslmReply *reply;
    SslmTokens tokens;
    OK(sslm_sequence_finish(sequence, &reply));
    OK(sslm_reply_tokens(reply, &tokens));
    sslm_reply_free(reply);
    return tokens;
}

SslmTokens say(const SslmSequence *sequence, const char *text) {
    OK(sslm_sequence_ask(sequence, text, OPTIONS(SslmRequestOptions, .max_tokens = 8)));
    return finish(sequence);
}

SslmTokens greet(const SslmModel *model) {
    SslmSequence *sequence = new_sequence(model);
    SslmTokens tokens = say(sequence, "Hi");
    sslm_sequence_free(sequence);
    return tokens;
}

size_t count_turns(const SslmSequence *sequence) {
    SslmTurns *turns;
    size_t count;
    OK(sslm_sequence_history(sequence, &turns));
    OK(sslm_turns_count(turns, &count));
    sslm_turns_free(turns);
    return count;
}

static void freeing_nothing_does_nothing(void) {
    SslmText text = {0};
    sslm_text_free(&text);
    sslm_text_free(NULL);
    sslm_bytes_free(NULL);
    sslm_tokens_free(NULL);
    sslm_numbers_free(NULL);
    sslm_adapter_free(NULL);
    sslm_bans_free(NULL);
    sslm_budget_free(NULL);
    sslm_calls_free(NULL);
    sslm_cast_free(NULL);
    sslm_decoder_free(NULL);
    sslm_embedder_free(NULL);
    sslm_embeddings_free(NULL);
    sslm_hits_free(NULL);
    sslm_index_free(NULL);
    sslm_intents_free(NULL);
    sslm_job_free(NULL);
    sslm_model_free(NULL);
    sslm_pool_free(NULL);
    sslm_prefix_free(NULL);
    sslm_reply_free(NULL);
    sslm_schema_free(NULL);
    sslm_sequence_free(NULL);
    sslm_tools_free(NULL);
    sslm_turns_free(NULL);
    CHECK(strcmp(sslm_last_error(), "") == 0);
}

static void *test_cpu(void *unused) {
    test_models();
    test_threads();
    test_sequences();
    test_requests();
    test_pools();
    test_saves();
    test_tools();
    test_search();
    return unused;
}

int main(int argc, char **argv) {
    pthread_attr_t small;
    pthread_t thread;
    CHECK(argc >= 2 && strchr(sslm_version(), '.') != NULL);
    folder = argv[1];
    freeing_nothing_does_nothing();
    CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, STACK_BYTES) == 0);
    CHECK(pthread_create(&thread, &small, test_cpu, NULL) == 0 && pthread_join(thread, NULL) == 0);
    if (argc > 2) test_gpu();
    puts("The C tests passed.");
    return EXIT_SUCCESS;
}
