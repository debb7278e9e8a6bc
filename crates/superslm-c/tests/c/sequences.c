#include "check.h"

static SslmState state_of(const SslmSequence *sequence) {
    SslmState state;
    OK(sslm_sequence_state(sequence, &state));
    return state;
}

static void a_reply_streams_in_slices(const SslmModel *model) {
    SslmSequence *sequence = new_sequence(model);
    SslmBudget *budget = new_budget();
    SslmReply *reply;
    SslmStep step;
    SslmText text;
    SslmFinish reason;
    char streamed[1000];
    size_t length = 0, frames = 0;
    CHECK(state_of(sequence) == SSLM_STATE_IDLE);
    FAILS(sslm_sequence_finish(sequence, &reply), NOTHING_ASKED, "no reply");
    OK(sslm_sequence_ask(sequence, "Hi", OPTIONS(SslmRequestOptions, .max_tokens = 8)));
    FAILS(sslm_sequence_ask(sequence, "Well?", NULL), BUSY, "busy");
    OK(sslm_sequence_take_reply(sequence, &reply));
    CHECK(reply == NULL && state_of(sequence) == SSLM_STATE_READING);
    do {
        OK(sslm_budget_renew(budget, frames++ % 2 ? 0 : SSLM_UNLIMITED, 1));
        OK(sslm_sequence_step(sequence, budget, &step));
        // Nothing is lost to a call that has nowhere to put it.
        IS_NULL(sslm_sequence_take_text(sequence, NULL), "text");
        OK(sslm_sequence_take_text(sequence, &text));
        CHECK(length + text.length < sizeof streamed && text.data[text.length] == 0);
        memcpy(streamed + length, text.data, text.length);
        length += text.length;
        sslm_text_free(&text);
    } while (step == SSLM_STEP_OUT_OF_BUDGET);
    CHECK(frames > 8 && step == SSLM_STEP_DONE && state_of(sequence) == SSLM_STATE_FINISHED);

    OK(sslm_sequence_take_sentence(sequence, &text));
    CHECK(text.length > 0);
    sslm_text_free(&text);
    IS_NULL(sslm_sequence_take_reply(sequence, NULL), "reply");
    OK(sslm_sequence_take_reply(sequence, &reply));
    IS_NULL(sslm_sequence_step(sequence, NULL, &step), "budget");
    sslm_sequence_free(sequence);
    OK(sslm_reply_text(reply, &text));
    CHECK(text.length == length && memcmp(text.data, streamed, length) == 0);
    sslm_text_free(&text);
    OK(sslm_reply_thought(reply, &text));
    CHECK(is_text(&text, ""));
    OK(sslm_reply_finish_reason(reply, &reason));
    CHECK(reason == SSLM_FINISH_TOKEN_LIMIT);
    sslm_reply_free(reply);
    sslm_budget_free(budget);
}

static void interrupting_keeps_the_turn_and_cancelling_does_not(const SslmModel *model) {
    SslmSequence *sequence = new_sequence(model);
    SslmReply *reply;
    SslmFinish reason;
    bool was_replying;
    OK(sslm_sequence_ask(sequence, "Hi", NULL));
    OK(sslm_sequence_cancel(sequence, &was_replying));
    CHECK(was_replying && count_turns(sequence) == 0);
    OK(sslm_sequence_interrupt(sequence, &was_replying));
    CHECK(!was_replying);
    OK(sslm_sequence_ask(sequence, "Hi", NULL));
    OK(sslm_sequence_interrupt(sequence, NULL));
    OK(sslm_sequence_finish(sequence, &reply));
    OK(sslm_reply_finish_reason(reply, &reason));
    CHECK(reason == SSLM_FINISH_INTERRUPTED && count_turns(sequence) == 1);
    OK(sslm_sequence_undo(sequence));
    CHECK(count_turns(sequence) == 0);
    sslm_reply_free(reply);
    sslm_sequence_free(sequence);
}

static void turns_are_added_pinned_and_forgotten(const SslmModel *model) {
    SslmSequence *sequence, *strict;
    SslmTurns *turns;
    SslmText text;
    SslmStatus status = SSLM_STATUS_OK;
    OK(sslm_model_sequence(model, OPTIONS(SslmSequenceOptions, .system = "Be rude.", .tokens = 120), &sequence));
    OK(sslm_sequence_add_turn(sequence, "Wren", "Hi", "Ho"));
    OK(sslm_sequence_set_pinned(sequence, 0, true));
    OK(sslm_sequence_add_turn(sequence, NULL, NULL, "Go"));
    for (int i = 0; i < 20; i++) OK(sslm_sequence_add_turn(sequence, NULL, "Rain", NULL));
    OK(sslm_sequence_history(sequence, &turns));
    const char *parts[] = {[SSLM_TURN_REQUEST] = "Hi", [SSLM_TURN_SPEAKER] = "Wren", [SSLM_TURN_REPLY] = "Ho"};
    for (SslmTurnPart part = 0; part < 3; part++) {
        OK(sslm_turns_text(turns, 0, part, &text));
        CHECK(is_text(&text, parts[part]));
    }
    INVALID(sslm_turns_text(turns, 0, 3, &text), "`part` is 3");
    INVALID(sslm_turns_text(turns, 99, 0, &text), "`index` is 99");
    sslm_turns_free(turns);
    OK(sslm_sequence_take_forgotten(sequence, &turns));
    OK(sslm_turns_text(turns, 0, SSLM_TURN_REQUEST, &text));
    CHECK(is_text(&text, NULL));
    OK(sslm_turns_text(turns, 0, SSLM_TURN_REPLY, &text));
    CHECK(is_text(&text, "Go"));
    sslm_turns_free(turns);

    INVALID(sslm_sequence_set_pinned(sequence, 99, true), "99");
    INVALID(sslm_sequence_add_turn(sequence, "Wren", NULL, NULL), "both null");
    NOT_UTF8(sslm_sequence_add_turn(sequence, BAD_TEXT, "Hi", NULL), "speaker");
    OK(sslm_model_sequence(model, OPTIONS(SslmSequenceOptions, .never_forget = true, .tokens = 100), &strict));
    for (int i = 0; i < 20; i++) status = sslm_sequence_add_turn(strict, NULL, "Rain", NULL);
    FAILS(status, TOO_LONG, "full");
    sslm_sequence_free(sequence);
    sslm_sequence_free(strict);
}

static void a_fork_stands_where_its_parent_does(const SslmModel *model) {
    SslmSequence *parent = new_sequence(model), *fork;
    SslmBytes one, other;
    OK(sslm_sequence_ask(parent, "Hi", OPTIONS(SslmRequestOptions, .max_tokens = 8)));
    OK(sslm_sequence_fork(parent, &fork));
    OK(sslm_sequence_digest(parent, &one));
    OK(sslm_sequence_digest(fork, &other));
    CHECK(one.length == 32 && memcmp(one.data, other.data, 32) == 0);
    sslm_sequence_free(parent);
    CHECK(same_tokens(finish(fork), greet(model)));
    sslm_sequence_free(fork);
    sslm_bytes_free(&one);
    sslm_bytes_free(&other);
}

static void null_handles_are_errors(const SslmModel *model) {
    SslmSequence *sequence;
    SslmTurns *turns;
    SslmText text;
    IS_NULL(sslm_model_sequence(NULL, NULL, &sequence), "model");
    IS_NULL(sslm_model_sequence(model, NULL, NULL), "sequence");
    NOT_UTF8(sslm_model_sequence(model, OPTIONS(SslmSequenceOptions, .system = BAD_TEXT), &sequence), "system");
    INVALID(sslm_model_sequence(model, OPTIONS(SslmSequenceOptions, .tokens = SIZE_MAX), &sequence), "must be");
    IS_NULL(sslm_budget_new(1, 1, NULL), "budget");
    IS_NULL(sslm_budget_renew(NULL, 1, 1), "budget");
    IS_NULL(sslm_sequence_state(NULL, &(SslmState){0}), "sequence");
    IS_NULL(sslm_sequence_take_sentence(NULL, &text), "sequence");
    IS_NULL(sslm_sequence_take_error(NULL), "sequence");
    IS_NULL(sslm_sequence_interrupt(NULL, NULL), "sequence");
    IS_NULL(sslm_sequence_cancel(NULL, NULL), "sequence");
    IS_NULL(sslm_sequence_undo(NULL), "sequence");
    IS_NULL(sslm_sequence_reset(NULL), "sequence");
    IS_NULL(sslm_sequence_fork(NULL, &sequence), "sequence");
    IS_NULL(sslm_sequence_digest(NULL, &(SslmBytes){0}), "sequence");
    IS_NULL(sslm_sequence_history(NULL, &turns), "sequence");
    IS_NULL(sslm_sequence_take_forgotten(NULL, &turns), "sequence");
    IS_NULL(sslm_turns_count(NULL, &(size_t){0}), "turns");
    IS_NULL(sslm_reply_text(NULL, &text), "reply");
    IS_NULL(sslm_reply_thought(NULL, &text), "reply");
    IS_NULL(sslm_reply_tokens(NULL, &(SslmTokens){0}), "reply");
    IS_NULL(sslm_reply_finish_reason(NULL, &(SslmFinish){0}), "reply");
}

void test_sequences(void) {
    SslmModel *model = open_golden("model.sslm");
    a_reply_streams_in_slices(model);
    interrupting_keeps_the_turn_and_cancelling_does_not(model);
    turns_are_added_pinned_and_forgotten(model);
    a_fork_stands_where_its_parent_does(model);
    null_handles_are_errors(model);
    sslm_model_free(model);
}
