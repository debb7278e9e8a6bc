#include "check.h"

#define TOOLS                                                                                                          \
    "[{\"name\": \"wave\"}, {\"name\": \"buy\", \"parameters\": {\"type\": \"object\", \"required\": [\"a\", \"n\"], " \
    "\"properties\": {\"a\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"}}}}]"

static void a_call_is_made_and_answered(const SslmSequence *odo, const SslmTools *narrowed) {
    SslmReply *reply;
    SslmCalls *calls, *kept;
    SslmTurns *turns;
    SslmText text;
    size_t count;
    double probability;
    bool goes_on = false;
    OK(sslm_sequence_ask(
        odo, "Hi",
        OPTIONS(SslmRequestOptions, .tools = narrowed, .tool_choice = SSLM_TOOL_CHOICE_REQUIRED, .max_tokens = 70)));
    OK(sslm_sequence_finish(odo, &reply));
    OK(sslm_reply_calls(reply, &calls));
    sslm_reply_free(reply);
    OK(sslm_calls_count(calls, &count));
    OK(sslm_calls_text(calls, 0, SSLM_CALL_NAME, &text));
    CHECK(is_text(&text, "buy"));
    OK(sslm_calls_text(calls, 0, SSLM_CALL_ARGUMENTS, &text));
    CHECK(is_text(&text, "{\"a\": \"ale\", \"n\": 2}"));
    OK(sslm_calls_text(calls, 0, SSLM_CALL_RESULT, &text));
    CHECK(is_text(&text, NULL));
    OK(sslm_calls_probability(calls, 0, &probability));
    CHECK(probability >= 0 && probability < 0.5);

    INVALID(sslm_calls_text(calls, 0, 3, &text), "`part` is 3");
    INVALID(sslm_calls_probability(calls, count, &probability), "`index`");
    INVALID(sslm_sequence_answer_tool(odo, calls, count, "Sold.", NULL), "`index`");
    NOT_UTF8(sslm_sequence_answer_tool(odo, calls, 0, BAD_TEXT, NULL), "result");
    for (size_t i = 0; i < count; i++) {
        CHECK(!goes_on);
        OK(sslm_sequence_answer_tool(odo, calls, i, "Sold.", &goes_on));
    }
    CHECK(goes_on);
    OK(sslm_sequence_history(odo, &turns));
    OK(sslm_turns_calls(turns, 0, &kept));
    OK(sslm_calls_text(kept, 0, SSLM_CALL_RESULT, &text));
    CHECK(is_text(&text, "Sold."));
    sslm_calls_free(kept);
    INVALID(sslm_turns_calls(turns, 1, &kept), "`index` is 1");
    OK(sslm_sequence_reset(odo));
    FAILS(sslm_sequence_answer_tool(odo, calls, 0, "Sold.", NULL), NOTHING_ASKED, "buy");
    sslm_calls_free(calls);
    sslm_turns_free(turns);
}

void test_tools(void) {
    SslmModel *model = open_golden("tools.sslm");
    SslmTools *all, *buy, *ale, *two, *refused;
    SslmPool *pool;
    SslmPrefix *shop;
    SslmSequence *alone, *pooled, *plain = new_sequence(model);
    OK(sslm_tools_json(model, TOOLS, &all));
    OK(sslm_tools_only(all, LIST("buy"), &buy));
    OK(sslm_tools_with_choices(buy, "buy.a", LIST("ale"), &ale));
    OK(sslm_tools_with_range(ale, "buy.n", 2, 2, &two));
    OK(sslm_model_sequence(model, OPTIONS(SslmSequenceOptions, .tools = buy), &alone));
    OK(sslm_pool_new(model, OPTIONS(SslmPoolOptions, .tokens = 1000), &pool));
    OK(sslm_pool_prefix(pool, "", OPTIONS(SslmPrefixOptions, .tools = buy), &shop));
    OK(sslm_prefix_sequence(shop, NULL, &pooled));
    a_call_is_made_and_answered(alone, two);
    a_call_is_made_and_answered(pooled, two);

    INVALID(sslm_sequence_ask(plain, "Hi", OPTIONS(SslmRequestOptions, .tools = two)), "not declared");
    FAILS(sslm_tools_json(model, "7", &refused), SCHEMA, "");
    FAILS(sslm_tools_only(all, LIST("sell"), &refused), SCHEMA, "sell");
    NOT_UTF8(sslm_tools_with_choices(all, "buy.a", LIST(BAD_TEXT), &refused), "choices.data[i]");
    IS_NULL(sslm_tools_with_range(NULL, "buy.n", 0, 1, &refused), "tools");
    IS_NULL(sslm_reply_calls(NULL, &(SslmCalls *){NULL}), "reply");
    IS_NULL(sslm_calls_count(NULL, &(size_t){0}), "calls");
    SslmTools *tools[] = {all, buy, ale, two};
    for (size_t i = 0; i < 4; i++) sslm_tools_free(tools[i]);
    sslm_model_free(model);
    sslm_pool_free(pool);
    sslm_prefix_free(shop);
    sslm_sequence_free(alone);
    sslm_sequence_free(pooled);
    sslm_sequence_free(plain);
}
