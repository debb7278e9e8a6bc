#include "check.h"

static SslmBytes full_save(const SslmSequence *sequence, const SslmPrefix *without) {
    SslmBytes save;
    OK(sslm_sequence_request_full_save(sequence, without));
    OK(sslm_sequence_take_full_save(sequence, &save));
    CHECK(save.data == NULL);
    OK(sslm_sequence_flush(sequence));
    OK(sslm_sequence_take_full_save(sequence, &save));
    return save;
}

void test_saves(void) {
    SslmModel *model = open_golden("model.sslm"), *other = open_golden("tools.sslm");
    SslmPool *pool;
    SslmPrefix *world, *restored;
    SslmSequence *mara, *loaded, *patched = new_sequence(other);
    SslmBytes small, saved_world;
    bool is_from_text;
    OK(sslm_pool_new(model, OPTIONS(SslmPoolOptions, .sequences = 2, .sequence_tokens = 100, .tokens = 200), &pool));
    OK(sslm_pool_prefix(pool, "Emberfall is a mining town in the mountains.", NULL, &world));
    OK(sslm_prefix_save(world, &saved_world));
    OK(sslm_pool_restore_prefix(pool, VIEW(saved_world), &restored));
    OK(sslm_prefix_sequence(world, NULL, &mara));
    OK(sslm_prefix_sequence(restored, NULL, &loaded));
    OK(sslm_sequence_add_turn(mara, NULL, "Hi", "Ho"));
    OK(sslm_sequence_flush(mara));
    OK(sslm_sequence_save(mara, &small));
    SslmBytes saves[] = {full_save(mara, NULL), full_save(mara, world)};
    CHECK(saves[0].length > saves[1].length && saves[1].length > small.length);

    for (size_t i = 0; i < 2; i++) {
        OK(sslm_sequence_load(mara, VIEW(small)));
        OK(sslm_sequence_load_owned(loaded, &saves[i]));
        CHECK(saves[i].data == NULL && same_tokens(say(mara, "So?"), say(loaded, "So?")));
    }
    OK(sslm_sequence_is_restored_from_text(loaded, &is_from_text));
    CHECK(!is_from_text);
    OK(sslm_sequence_load(patched, VIEW(small)));
    OK(sslm_sequence_is_restored_from_text(patched, &is_from_text));
    CHECK(is_from_text && count_turns(patched) == 1);

    small.data[small.length / 2] ^= 1;
    FAILS(sslm_sequence_load(mara, VIEW(small)), DAMAGED, "save");
    FAILS(sslm_sequence_load_owned(mara, &small), DAMAGED, "save");
    CHECK(small.data == NULL && count_turns(mara) == 2);
    sslm_prefix_free(restored);
    FAILS(sslm_pool_restore_prefix(pool, JUNK, &restored), DAMAGED, "save");
    IS_NULL(sslm_sequence_load_owned(mara, NULL), "save");
    IS_NULL(sslm_sequence_save(mara, NULL), "save");
    IS_NULL(sslm_sequence_request_full_save(NULL, NULL), "sequence");
    IS_NULL(sslm_sequence_take_full_save(NULL, &small), "sequence");
    IS_NULL(sslm_sequence_is_restored_from_text(mara, NULL), "is_from_text");
    IS_NULL(sslm_prefix_save(NULL, &small), "prefix");

    sslm_model_free(model);
    sslm_model_free(other);
    sslm_pool_free(pool);
    sslm_prefix_free(world);
    sslm_sequence_free(mara);
    sslm_sequence_free(loaded);
    sslm_sequence_free(patched);
    sslm_bytes_free(&saved_world);
}
