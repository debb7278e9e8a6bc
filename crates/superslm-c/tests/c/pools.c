#include "check.h"

#define PLAN OPTIONS(SslmPoolOptions, .prefixes = 3, .prefix_tokens = 80, .sequences = 3, .sequence_tokens = 64)

static size_t property(const SslmPool *pool, SslmPoolProperty which) {
    size_t value;
    OK(sslm_pool_get(pool, which, &value));
    return value;
}

static void a_cast_on_a_prefix_says_what_one_character_does(const SslmModel *model) {
    SslmPool *pool;
    SslmPrefix *world, *smith;
    SslmSequence *alone, *one, *two;
    SslmCast *cast;
    SslmBudget *budget = new_budget();
    SslmStep step;
    OK(sslm_pool_new(model, PLAN, &pool));
    OK(sslm_pool_prefix(pool, "A town. ", NULL, &world));
    OK(sslm_prefix_extend(world, "Mara.", NULL, &smith));
    OK(sslm_prefix_step(world, budget, &step));
    OK(sslm_prefix_flush(smith));
    CHECK(step == SSLM_STEP_DONE && property(pool, SSLM_POOL_USED_TOKENS) > 0);
    OK(sslm_model_sequence(model, OPTIONS(SslmSequenceOptions, .system = "A town. Mara."), &alone));
    OK(sslm_prefix_sequence(smith, NULL, &one));
    OK(sslm_pool_sequence(pool, NULL, &two));
    OK(sslm_sequence_rebase(two, smith));
    OK(sslm_sequence_set_priority(two, SSLM_PRIORITY_HIGH));
    OK(sslm_sequence_ask(one, "Hi", OPTIONS(SslmRequestOptions, .max_tokens = 8)));
    OK(sslm_sequence_ask(two, "Ho", OPTIONS(SslmRequestOptions, .max_tokens = 8)));
    OK(sslm_cast_new(&cast));

    FAILS(sslm_cast_step(cast, (SslmMembers){(SslmMember[]){one, two, one}, 3}, budget, &step), IN_USE, "twice");
    IS_NULL(sslm_cast_step(cast, (SslmMembers){(SslmMember[]){one, NULL}, 2}, budget, &step), "sequence");
    IS_NULL(sslm_cast_step(NULL, (SslmMembers){NULL, 0}, budget, &step), "cast");
    INVALID(sslm_sequence_set_priority(one, 3), "`priority` is 3");
    IS_NULL(sslm_sequence_rebase(one, NULL), "prefix");
    do {
        OK(sslm_budget_renew(budget, SSLM_UNLIMITED, 3));
        OK(sslm_cast_step(cast, (SslmMembers){(SslmMember[]){one, two}, 2}, budget, &step));
    } while (step != SSLM_STEP_DONE);
    CHECK(same_tokens(finish(one), say(alone, "Hi")));
    OK(sslm_sequence_reset(alone));
    CHECK(same_tokens(finish(two), say(alone, "Ho")));

    sslm_prefix_free(world);
    sslm_sequence_free(one);
    sslm_prefix_free(smith);
    sslm_sequence_free(two);
    CHECK(property(pool, SSLM_POOL_RESERVED_TOKENS) == 0);
    sslm_sequence_free(alone);
    sslm_pool_free(pool);
    sslm_cast_free(cast);
    sslm_budget_free(budget);
}

static void handles_are_freed_in_any_order(const SslmModel *kept) {
    // Each of the first three goes first, second and third, and the sequence still talks.
    for (int order = 0; order < 6; order++) {
        SslmModel *model = open_golden("model.sslm");
        SslmPool *pool;
        SslmPrefix *prefix;
        SslmSequence *sequence, *alone;
        OK(sslm_pool_new(model, PLAN, &pool));
        OK(sslm_pool_prefix(pool, "Mara.", OPTIONS(SslmPrefixOptions, .examples = LIST("?", "!")), &prefix));
        OK(sslm_prefix_sequence(prefix, NULL, &sequence));
        for (int turn = 0; turn < 3; turn++) {
            int next = (order + turn * (1 + order / 3)) % 3;
            if (next == 0) sslm_model_free(model);
            if (next == 1) sslm_pool_free(pool);
            if (next == 2) sslm_prefix_free(prefix);
        }
        OK(sslm_model_sequence(kept, OPTIONS(SslmSequenceOptions, .system = "Mara."), &alone));
        OK(sslm_sequence_add_turn(alone, NULL, "?", "!"));
        CHECK(same_tokens(say(sequence, "Hi"), say(alone, "Hi")));
        sslm_sequence_free(sequence);
        sslm_sequence_free(alone);
    }
}

static void a_pool_has_the_size_that_was_planned(const SslmModel *model) {
    SslmPool *pool;
    SslmPrefix *prefix;
    SslmSequence *sequence;
    uint64_t bytes;
    size_t each;
    OK(sslm_pool_bytes(model, OPTIONS(SslmPoolOptions, .tokens = 64), &bytes));
    OK(sslm_pool_new(model, OPTIONS(SslmPoolOptions, .tokens = 64), &pool));
    OK(sslm_model_get(model, SSLM_MODEL_KV_BYTES_PER_TOKEN, &each));
    CHECK(property(pool, SSLM_POOL_TOKENS) == 64 && bytes == 64 * each);
    FAILS(sslm_pool_sequence(pool, OPTIONS(SslmSequenceOptions, .tokens = 100), &sequence), POOL_FULL, "full");
    INVALID(sslm_pool_prefix(pool, "", OPTIONS(SslmPrefixOptions, .examples = LIST("?")), &prefix), "no reply");
    INVALID(sslm_pool_get(pool, 3, &each), "`property` is 3");
    sslm_pool_free(pool);

    IS_NULL(sslm_pool_bytes(model, NULL, &bytes), "options");
    INVALID(sslm_pool_new(model, OPTIONS(SslmPoolOptions, .tokens = SIZE_MAX), &pool), "size in tokens");
    IS_NULL(sslm_prefix_extend(NULL, "", NULL, &prefix), "prefix");
    IS_NULL(sslm_prefix_sequence(NULL, NULL, &sequence), "prefix");
    IS_NULL(sslm_prefix_step(NULL, NULL, NULL), "budget");
    IS_NULL(sslm_prefix_flush(NULL), "prefix");
}

void test_pools(void) {
    SslmModel *model = open_golden("model.sslm");
    a_cast_on_a_prefix_says_what_one_character_does(model);
    handles_are_freed_in_any_order(model);
    a_pool_has_the_size_that_was_planned(model);
    sslm_model_free(model);
}
