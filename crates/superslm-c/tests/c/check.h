// What the tests share. They run on the golden files, whose models are tiny and have random weights.

#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <superslm.h>

#define CHECK(condition) check((condition), __FILE__, __LINE__, #condition)
#define OK(call) CHECK((call) == SSLM_STATUS_OK)
// The call fails with this status, and with a message that has these words.
#define FAILS(call, status, words) CHECK((call) == SSLM_STATUS_##status && strstr(sslm_last_error(), words))
#define INVALID(call, words) FAILS(call, INVALID_ARGUMENT, words)
#define IS_NULL(call, name) INVALID(call, "`" name "` is null")
#define NOT_UTF8(call, name) INVALID(call, "`" name "` is not UTF-8")

#define LIST(...) ((SslmStrings){(SslmString[]){__VA_ARGS__}, sizeof((SslmString[]){__VA_ARGS__}) / sizeof(SslmString)})
#define NONE ((SslmStrings){NULL, 0})
#define VIEW(bytes) ((SslmByteView){(bytes).data, (bytes).length})
#define OPTIONS(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
#define BAD_TEXT "caf\xE9"
#define JUNK ((SslmByteView){(const uint8_t *)"junk", 4})
#define NO_DATA ((SslmByteView){NULL, 4})

void check(bool holds, const char *file, int line, const char *condition);
// The path of a golden file, until the next call.
const char *golden(const char *name);
SslmBytes read_golden(const char *name);
SslmModel *open_golden(const char *name);
SslmSequence *new_sequence(const SslmModel *model);
SslmBudget *new_budget(void);
// Each of these frees what it is given to compare.
bool is_text(SslmText *text, const char *expected);
bool same_tokens(SslmTokens one, SslmTokens other);
// Finishes the reply under way, and gives its tokens.
SslmTokens finish(const SslmSequence *sequence);
// The tokens of a short reply, from the sequence or from a new one.
SslmTokens say(const SslmSequence *sequence, const char *text);
SslmTokens greet(const SslmModel *model);
size_t count_turns(const SslmSequence *sequence);

void test_models(void);
void test_gpu(void);
void test_threads(void);
void test_sequences(void);
void test_requests(void);
void test_pools(void);
void test_saves(void);
void test_tools(void);
void test_search(void);

#endif
