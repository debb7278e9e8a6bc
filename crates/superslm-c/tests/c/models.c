#include "check.h"

static void every_way_of_opening_gives_the_same_model(void) {
    SslmBytes bytes = read_golden("model.sslm");
    SslmModel *opened = open_golden("model.sslm"), *copied, *owned;
    OK(sslm_model_load(VIEW(bytes), OPTIONS(SslmModelOptions, .never_speculate = true), &copied));
    OK(sslm_model_load_owned(&bytes, OPTIONS(SslmModelOptions, .draft_model = opened), &owned));
    CHECK(bytes.data == NULL && bytes.length == 0);
    CHECK(same_tokens(greet(opened), greet(copied)) && same_tokens(greet(opened), greet(owned)));
    sslm_model_free(opened);
    sslm_model_free(copied);
    sslm_model_free(owned);
}

static void opening_refuses_bad_arguments(void) {
    SslmModel *model = (SslmModel *)&model, *other = open_golden("tools.sslm");
    SslmBytes bytes;
    FAILS(sslm_model_open("no such file", NULL, &model), FILE, "no such file");
    CHECK(model == NULL);
    FAILS(sslm_model_open(golden("small.save"), NULL, &model), DAMAGED, "model");
    IS_NULL(sslm_model_open(NULL, NULL, &model), "path");
    NOT_UTF8(sslm_model_open(BAD_TEXT, NULL, &model), "path");
    IS_NULL(sslm_model_open("x", NULL, NULL), "model");
    FAILS(sslm_model_open(golden("model.sslm"), OPTIONS(SslmModelOptions, .draft_model = other), &model), OTHER_MODEL,
          "draft");
    FAILS(sslm_model_load(JUNK, NULL, &model), DAMAGED, "");
    IS_NULL(sslm_model_load(NO_DATA, NULL, &model), "bytes");
    INVALID(sslm_model_load((SslmByteView){JUNK.data, SIZE_MAX}, NULL, &model), "length");
    IS_NULL(sslm_model_load_owned(NULL, NULL, &model), "bytes");
    OK(sslm_bytes_new(100, &bytes));
    FAILS(sslm_model_load_owned(&bytes, NULL, &model), DAMAGED, "");
    FAILS(sslm_bytes_new(SIZE_MAX, &bytes), OUT_OF_MEMORY, "allocate");
    IS_NULL(sslm_bytes_new(1, NULL), "bytes");
    INVALID(sslm_selfcheck(OPTIONS(SslmModelOptions, .backend = 9)), "`backend` is 9");
    INVALID(sslm_selfcheck(OPTIONS(SslmModelOptions, .threads = 65)), "threads");
    sslm_model_free(other);
}

static void options_may_come_from_an_older_or_a_newer_header(void) {
    struct {
        SslmModelOptions known;
        size_t later;
    } newer = {{.size = sizeof newer}, 0};
    // On the heap, where reading past its end would be noticed.
    size_t *older = calloc(2, sizeof *older);
    SslmModel *model;
    CHECK(older != NULL);
    *older = 2 * sizeof *older;
    OK(sslm_model_open(golden("model.sslm"), (void *)older, &model));
    sslm_model_free(model);
    free(older);
    OK(sslm_model_open(golden("model.sslm"), &newer.known, &model));
    sslm_model_free(model);
    newer.later = 1;
    INVALID(sslm_selfcheck(&newer.known), "newer library");
    INVALID(sslm_selfcheck(&(SslmModelOptions){.size = 0}), "sizeof");
    INVALID(sslm_selfcheck(&(SslmModelOptions){.size = sizeof(void *)}), "sizeof");
    INVALID(sslm_selfcheck(&(SslmModelOptions){.size = 17}), "sizeof");
    INVALID(sslm_selfcheck(&(SslmModelOptions){.size = 1 << 20}), "sizeof");
}

static void a_model_describes_itself(void) {
    SslmModel *model = open_golden("model.sslm");
    SslmTokens tokens;
    SslmText text;
    size_t value;
    OK(sslm_model_get(model, SSLM_MODEL_CONTEXT, &value));
    CHECK(value == 192);
    OK(sslm_model_get(model, SSLM_MODEL_VOCABULARY_SIZE, &value));
    CHECK(value == 1000);
    OK(sslm_model_get(model, SSLM_MODEL_IS_ON_GPU, &value));
    CHECK(value == 0);
    INVALID(sslm_model_get(model, 99, &value), "`property` is 99");
    IS_NULL(sslm_model_get(NULL, 0, &value), "model");
    IS_NULL(sslm_model_get(model, 0, NULL), "value");

    OK(sslm_model_backend_name(model, &text));
    CHECK(text.length > 0);
    sslm_text_free(&text);
    sslm_text_free(&text);
    IS_NULL(sslm_model_backend_name(NULL, &text), "model");
    OK(sslm_model_fallback_reason(model, &text));
    CHECK(is_text(&text, NULL));
    IS_NULL(sslm_model_fallback_reason(model, NULL), "reason");

    OK(sslm_model_tokenize(model, "Où est la mine?", &tokens));
    OK(sslm_model_detokenize(model, (SslmTokenView){tokens.data, tokens.length}, &text));
    CHECK(is_text(&text, "Où est la mine?"));
    sslm_tokens_free(&tokens);
    NOT_UTF8(sslm_model_tokenize(model, BAD_TEXT, &tokens), "text");
    INVALID(sslm_model_detokenize(model, (SslmTokenView){&(uint32_t){1000}, 1}, &text), "1000");
    sslm_model_free(model);
}

static void an_adapter_changes_the_reply(void) {
    SslmModel *model = open_golden("model.sslm"), *other = open_golden("tools.sslm");
    SslmBytes bytes = read_golden("adapter.sslm");
    SslmAdapter *opened, *loaded, *refused;
    SslmSequence *built, *switched = new_sequence(model);
    OK(sslm_adapter_open(model, golden("adapter.sslm"), &opened));
    OK(sslm_adapter_load(model, VIEW(bytes), &loaded));
    OK(sslm_model_sequence(model, OPTIONS(SslmSequenceOptions, .adapter = opened), &built));
    OK(sslm_sequence_set_adapter(switched, loaded));
    sslm_adapter_free(opened);
    sslm_adapter_free(loaded);
    CHECK(same_tokens(say(built, "Hi"), say(switched, "Hi")));
    OK(sslm_sequence_reset(built));
    CHECK(!same_tokens(say(built, "Hi"), greet(model)));
    OK(sslm_sequence_reset(built));
    OK(sslm_sequence_set_adapter(built, NULL));
    CHECK(same_tokens(say(built, "Hi"), greet(model)));

    FAILS(sslm_adapter_load(other, VIEW(bytes), &refused), OTHER_MODEL, "gruff");
    FAILS(sslm_adapter_open(model, "no such file", &refused), FILE, "no such file");
    IS_NULL(sslm_sequence_set_adapter(NULL, NULL), "sequence");
    sslm_bytes_free(&bytes);
    sslm_model_free(model);
    sslm_model_free(other);
    sslm_sequence_free(built);
    sslm_sequence_free(switched);
}

void test_models(void) {
    every_way_of_opening_gives_the_same_model();
    opening_refuses_bad_arguments();
    options_may_come_from_an_older_or_a_newer_header();
    a_model_describes_itself();
    an_adapter_changes_the_reply();
    OK(sslm_selfcheck(NULL));
    IS_NULL(sslm_gpu_count(NULL), "count");
    INVALID(sslm_gpu_name(99, &(SslmText){0}), "`index` is 99");
    FAILS(sslm_selfcheck(OPTIONS(SslmModelOptions, .backend = SSLM_BACKEND_GPU, .gpu = &(size_t){99})), NO_GPU, "");
}

// For a library that has the feature `gpu`, on a machine that has a driver.
void test_gpu(void) {
    SslmModel *cpu = open_golden("model.sslm"), *gpu, *either;
    SslmText listed, used;
    size_t value;
    OK(sslm_gpu_count(&value));
    CHECK(value > 0);
    OK(sslm_model_open(golden("model.sslm"),
                       OPTIONS(SslmModelOptions, .backend = SSLM_BACKEND_GPU, .gpu = &(size_t){0}), &gpu));
    OK(sslm_model_open(golden("model.sslm"), OPTIONS(SslmModelOptions, .backend = SSLM_BACKEND_GPU_OR_CPU), &either));
    OK(sslm_gpu_name(0, &listed));
    OK(sslm_model_backend_name(gpu, &used));
    CHECK(is_text(&used, listed.data));
    OK(sslm_model_get(gpu, SSLM_MODEL_IS_ON_GPU, &value));
    CHECK(value == 1 && same_tokens(greet(cpu), greet(gpu)) && same_tokens(greet(cpu), greet(either)));
    sslm_text_free(&listed);
    sslm_model_free(cpu);
    sslm_model_free(gpu);
    sslm_model_free(either);
}
