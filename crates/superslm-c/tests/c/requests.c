#include <math.h>

#include "check.h"

#define ORDER                                                                                                  \
    "{\"type\": \"object\", \"properties\": {\"a\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"}}, " \
    "\"required\": [\"a\", \"n\"]}"
#define REQUEST(...) OPTIONS(SslmRequestOptions, __VA_ARGS__)

static SslmReply *reply_to(const SslmModel *model, const SslmRequestOptions *options) {
    SslmSequence *sequence = new_sequence(model);
    SslmReply *reply;
    OK(sslm_sequence_ask(sequence, "Hi", options));
    OK(sslm_sequence_finish(sequence, &reply));
    sslm_sequence_free(sequence);
    return reply;
}

static SslmTokens tokens_of(const SslmModel *model, SslmRequestOptions *options) {
    SslmTokens tokens;
    options->max_tokens = 8;
    SslmReply *reply = reply_to(model, options);
    OK(sslm_reply_tokens(reply, &tokens));
    sslm_reply_free(reply);
    return tokens;
}

static bool replies(const SslmModel *model, const SslmRequestOptions *options, const char *expected) {
    SslmReply *reply = reply_to(model, options);
    SslmText text;
    OK(sslm_reply_text(reply, &text));
    sslm_reply_free(reply);
    return is_text(&text, expected);
}

static void decoders_pick_the_tokens(const SslmModel *model) {
    SslmDecoder *one, *two, *damped;
    SslmSequence *built, *changed = new_sequence(model);
    OK(sslm_decoder_new(SSLM_DECODER_SAMPLE, 1, &one));
    OK(sslm_decoder_new(SSLM_DECODER_SAMPLE, 2, &two));
    OK(sslm_decoder_new(SSLM_DECODER_DAMPED, 0, &damped));
    CHECK(!same_tokens(tokens_of(model, REQUEST(.decoder = one)), tokens_of(model, REQUEST(.decoder = two))));
    CHECK(same_tokens(tokens_of(model, REQUEST(.decoder = one, .seed = &(uint64_t){2})),
                      tokens_of(model, REQUEST(.decoder = two))));
    OK(sslm_model_sequence(model, OPTIONS(SslmSequenceOptions, .decoder = one), &built));
    OK(sslm_sequence_set_decoder(changed, one));
    OK(sslm_decoder_set(one, SSLM_SETTING_TEMPERATURE, 0));
    OK(sslm_decoder_set(one, SSLM_SETTING_LOOP_PENALTY, 0));
    CHECK(same_tokens(say(built, "Hi"), say(changed, "Hi")));
    CHECK(same_tokens(tokens_of(model, REQUEST(.decoder = one)), greet(model)));

    // Each constant reaches its own setting, whose name is in the message.
    const char *names[] = {"temperature",        "top_k",       "top_p", "min_p", "alpha", "order",
                           "repetition_penalty", "loop_penalty"};
    for (SslmSetting setting = 0; setting < 8; setting++) {
        SslmDecoder *greedy;
        OK(sslm_decoder_new(SSLM_DECODER_GREEDY, 0, &greedy));
        OK(sslm_decoder_set(greedy, setting, 1000));
        INVALID(sslm_sequence_set_decoder(changed, greedy), names[setting]);
        sslm_decoder_free(greedy);
    }
    INVALID(sslm_decoder_set(damped, SSLM_SETTING_TOP_K, 1.5f), "count");
    INVALID(sslm_decoder_set(damped, SSLM_SETTING_ORDER, NAN), "count");
    INVALID(sslm_decoder_set(damped, 8, 1), "`setting` is 8");
    OK(sslm_decoder_bias(damped, 5000, 1));
    INVALID(sslm_sequence_set_decoder(changed, damped), "5000");
    IS_NULL(sslm_sequence_set_decoder(changed, NULL), "decoder");
    IS_NULL(sslm_decoder_bias(NULL, 0, 0), "decoder");
    sslm_decoder_free(damped);
    INVALID(sslm_decoder_new(3, 0, &damped), "`kind` is 3");
    sslm_decoder_free(one);
    sslm_decoder_free(two);
    sslm_sequence_free(built);
    sslm_sequence_free(changed);
}

static void schemas_shape_the_reply(const SslmModel *model) {
    SslmModel *converted = open_golden("converted.sslm");
    SslmSchema *order, *chosen, *ranged, *pattern, *choice, *named, *refused;
    OK(sslm_schema_json(model, ORDER, &order));
    OK(sslm_schema_with_choices(order, "a", LIST("ale"), &chosen));
    OK(sslm_schema_with_range(chosen, "n", -7, -7, &ranged));
    OK(sslm_schema_regex(model, "a{3}", &pattern));
    OK(sslm_schema_choice(model, LIST("Oui"), &choice));
    OK(sslm_schema_named(converted, "order", &named));
    CHECK(replies(model, REQUEST(.schema = ranged), "{\"a\": \"ale\", \"n\": -7}"));
    CHECK(replies(model, REQUEST(.schema = pattern, .show_schema = true), "aaa"));
    CHECK(replies(model, REQUEST(.schema = choice), "Oui"));

    FAILS(sslm_schema_json(model, "{", &refused), SCHEMA, "JSON");
    FAILS(sslm_schema_regex(model, "(", &refused), SCHEMA, "");
    FAILS(sslm_schema_named(converted, "bill", &refused), SCHEMA, "order");
    FAILS(sslm_schema_with_choices(order, "b", NONE, &refused), SCHEMA, "b");
    IS_NULL(sslm_schema_with_range(order, NULL, 0, 1, &refused), "field");
    IS_NULL(sslm_schema_choice(model, LIST("a", NULL), &refused), "choices.data[i]");
    SslmSchema *all[] = {order, chosen, ranged, pattern, choice, named};
    for (size_t i = 0; i < 6; i++) sslm_schema_free(all[i]);
    sslm_model_free(converted);
}

static void replies_are_ranked(const SslmModel *model) {
    SslmReply *ranked = reply_to(model, REQUEST(.rank = LIST("a", "b", "a"))),
              *plain = reply_to(model, REQUEST(.max_tokens = 1));
    SslmReply *weighed = reply_to(model, REQUEST(.max_tokens = 1, .with_probability = true));
    SslmNumbers shares;
    double probability;
    OK(sslm_reply_probabilities(ranked, &shares));
    CHECK(shares.length == 3 && shares.data[0] == shares.data[2] &&
          fabs(2 * shares.data[0] + shares.data[1] - 1) < 0.001);
    OK(sslm_reply_probability(weighed, &probability));
    CHECK(probability > 0 && probability <= 1);
    FAILS(sslm_reply_probability(plain, &probability), NOTHING_ASKED, "with_probability");
    sslm_numbers_free(&shares);
    IS_NULL(sslm_reply_probabilities(NULL, &shares), "reply");
    sslm_reply_free(ranked);
    sslm_reply_free(plain);
    sslm_reply_free(weighed);
}

static void options_reach_the_request(const SslmModel *model) {
    SslmSequence *sequence = new_sequence(model);
    SslmDecoder *stuck;
    SslmTokens seven;
    SslmBans *bans;
    CHECK(!same_tokens(greet(model), tokens_of(model, REQUEST(.context = "Rain."))));
    CHECK(!same_tokens(greet(model), tokens_of(model, REQUEST(.speaker = "Wren"))));
    CHECK(!same_tokens(greet(model), tokens_of(model, REQUEST(.raw = true))));

    OK(sslm_model_tokenize(model, "7", &seven));
    OK(sslm_decoder_new(SSLM_DECODER_GREEDY, 0, &stuck));
    OK(sslm_decoder_bias(stuck, seven.data[0], 1000));
    OK(sslm_bans_new(LIST("7"), &bans));
    CHECK(
        replies(model, REQUEST(.decoder = stuck, .max_tokens = 3, .max_sentences = 1, .whole_sentences = true), "777"));
    CHECK(replies(model, REQUEST(.decoder = stuck, .stops = LIST("x", "77")), ""));
    CHECK(!replies(model, REQUEST(.decoder = stuck, .max_tokens = 1, .bans = bans), "7"));
    sslm_tokens_free(&seven);
    sslm_decoder_free(stuck);
    sslm_bans_free(bans);

    IS_NULL(sslm_bans_new((SslmStrings){NULL, 1}, &bans), "phrases");
    INVALID(sslm_bans_new((SslmStrings){LIST("a").data, SIZE_MAX}, &bans), "at most");
    INVALID(sslm_sequence_ask(sequence, "Hi", REQUEST(.rank = {LIST("a").data, 0})), "is 0");
    IS_NULL(sslm_sequence_ask(sequence, NULL, NULL), "text");
    NOT_UTF8(sslm_sequence_ask(sequence, BAD_TEXT, NULL), "text");
    NOT_UTF8(sslm_sequence_ask(sequence, "Hi", REQUEST(.recall_for = BAD_TEXT)), "recall_for");
    INVALID(sslm_sequence_ask(sequence, "Hi", REQUEST(.tool_choice = 3)), "`tool_choice` is 3");
    FAILS(sslm_sequence_ask(sequence, "Hi", REQUEST(.think_tokens = 5, .raw = true)), UNSUPPORTED, "think");
    CHECK(same_tokens(say(sequence, "Hi"), greet(model)));
    sslm_sequence_free(sequence);
}

void test_requests(void) {
    SslmModel *model = open_golden("model.sslm");
    decoders_pick_the_tokens(model);
    schemas_shape_the_reply(model);
    replies_are_ranked(model);
    options_reach_the_request(model);
    sslm_model_free(model);
}
