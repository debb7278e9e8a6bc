// SuperSLM: a small language model inside a game. cbindgen writes this file from the Rust beside it.
//
// ERRORS
// Every function that can fail returns an SslmStatus. If that is not SSLM_STATUS_OK, sslm_last_error() gives a message,
// the call's results are null or zero, and its handles are still usable, unless the status is SSLM_STATUS_PANIC. A null
// pointer is an error, unless its comment says "optional". Text that is not UTF-8 is an error too, and paths are UTF-8
// on every system.
//
// WHO OWNS WHAT
// - What you pass in stays yours. The library copies what it needs before the call returns. The only exceptions are a
//   job system's `user` pointer, and the bytes that a function named ..._owned takes.
// - What you get through a result pointer is yours: each handle, SslmText, SslmBytes, SslmTokens and SslmNumbers. Give
//   it to the ..._free function of its type, once, and never to free(). Freeing null or an empty value does nothing.
// - Handles can be freed in any order. A sequence keeps its model alive, for example.
//
// THREADS
// - Any function may be called from any thread, and a handle may move between threads.
// - A sequence, a cast, a budget and a job serve one call at a time. A second call that overlaps the first does nothing,
//   and returns SSLM_STATUS_IN_USE. All other handles may be used by several threads at once.
// - The library guards the handles itself, which is why even a function that changes one takes it as const.
// - A thread or a fiber that calls the library, or runs its jobs, needs 128 KB of stack to spare. With a GPU, give it as
//   much as the driver needs, which is usually 1 MB.
// - Never free a handle while another thread is using it.
// - A function whose comment says "Blocks" can take longer than a frame.
// - Do not unload the library once it has started threads. They end a little after their model is freed.
//
// OPTIONS
// Set a whole struct of options to zero, set `size` to its sizeof, and then set the fields that you need. A field that
// is zero or null has its default. Later versions add fields at the end, and still accept the shorter struct.

#ifndef SUPERSLM_H
#define SUPERSLM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// For either limit of a budget.
#define SSLM_UNLIMITED 4294967295

// The id of a hit that is one of a character's memories, and no passage of an index.
#define SSLM_NO_ID 4294967295

// How a call went. A later version may add values, so treat one that you do not know as an error.
enum SslmStatus
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // It succeeded.
    SSLM_STATUS_OK = 0,
    // A pointer is null, a text is not UTF-8, or a setting cannot be.
    SSLM_STATUS_INVALID_ARGUMENT = 1,
    // Another call is using the handle, or a list has the handle twice.
    SSLM_STATUS_IN_USE = 2,
    // The library has a bug. Free the handles that the call was given, and please report the message.
    SSLM_STATUS_PANIC = 3,
    // A file cannot be read.
    SSLM_STATUS_FILE = 4,
    // A model, an adapter, an index or a save is damaged, or is of another kind.
    SSLM_STATUS_DAMAGED = 5,
    // There is too little memory or video memory.
    SSLM_STATUS_OUT_OF_MEMORY = 6,
    // The pool has no room for another prefix or sequence.
    SSLM_STATUS_POOL_FULL = 7,
    // The text does not fit in the sequence.
    SSLM_STATUS_TOO_LONG = 8,
    // The sequence is still working on a reply.
    SSLM_STATUS_BUSY = 9,
    // There is no reply or result to give, or no call that waits for this result.
    SSLM_STATUS_NOTHING_ASKED = 10,
    // A schema or a list of tools does not compile.
    SSLM_STATUS_SCHEMA = 11,
    // Something belongs to another model or embedder, or needs an adapter that is not loaded.
    SSLM_STATUS_OTHER_MODEL = 12,
    // The model has no chat template, or cannot think.
    SSLM_STATUS_UNSUPPORTED = 13,
    // No GPU works, or the library was built without its GPU backend.
    SSLM_STATUS_NO_GPU = 14,
    // The GPU was reset or removed. Save the sequences, and open the model again.
    SSLM_STATUS_DEVICE_LOST = 15,
    // Threads cannot be started, or the job system skipped or repeated a task.
    SSLM_STATUS_THREADS = 16,
    // This machine computes wrong results.
    SSLM_STATUS_MISMATCH = 17,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SslmStatus SslmStatus;
#else
typedef uint32_t SslmStatus;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Why a step returned.
enum SslmStep
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // No work is left.
    SSLM_STEP_DONE = 0,
    // The budget is spent.
    SSLM_STEP_OUT_OF_BUDGET = 1,
    // A GPU or the background threads are working. Step again in the next frame.
    SSLM_STEP_IN_FLIGHT = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SslmStep SslmStep;
#else
typedef uint32_t SslmStep;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Why a reply ended.
enum SslmFinish
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // The model ended its turn, or finished the document of its schema.
    SSLM_FINISH_END = 0,
    // It reached its token limit.
    SSLM_FINISH_TOKEN_LIMIT = 1,
    // The sequence has no room for another token.
    SSLM_FINISH_FULL = 2,
    // It came to a stop string, or began another speaker's line.
    SSLM_FINISH_STOP = 3,
    // The game interrupted it.
    SSLM_FINISH_INTERRUPTED = 4,
    // It is a whole document or has whole calls, but a limit kept the model from saying all that it would have.
    SSLM_FINISH_FORCED_SHUT = 5,
    // The model called tools, and goes on once the game has answered them.
    SSLM_FINISH_TOOL_CALLS = 6,
    // It has as many sentences as the request allows.
    SSLM_FINISH_SENTENCE_LIMIT = 7,
    // It is a whole document or has whole calls, but a string in it was cut at its maxLength.
    SSLM_FINISH_MAX_LENGTH = 8,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SslmFinish SslmFinish;
#else
typedef uint32_t SslmFinish;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What a sequence is doing.
enum SslmState
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // It has no work that was asked for.
    SSLM_STATE_IDLE = 0,
    // It is searching what it knows and remembers.
    SSLM_STATE_RECALLING = 1,
    // It is prefilling a prompt, or copying in a full save.
    SSLM_STATE_READING = 2,
    // It is thinking before a reply.
    SSLM_STATE_THINKING = 3,
    // It is writing a reply.
    SSLM_STATE_REPLYING = 4,
    // A reply waits for sslm_sequence_take_reply.
    SSLM_STATE_FINISHED = 5,
    // It has no work but a full save.
    SSLM_STATE_SAVING = 6,
    // Its work in a cast failed, and waits for sslm_sequence_take_error.
    SSLM_STATE_FAILED = 7,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SslmState SslmState;
#else
typedef uint32_t SslmState;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A small file of extra weights, which gives a character a voice. Keep it while you may load a save that uses it.
typedef struct SslmAdapter SslmAdapter;

// Words and phrases that a reply must not have.
typedef struct SslmBans SslmBans;

// How much work the steps that it is passed to may do between them. It never changes what a model says.
typedef struct SslmBudget SslmBudget;

// A list of tool calls. Each names a tool and has valid arguments, but it may be the wrong call: check it before you act.
typedef struct SslmCalls SslmCalls;

// Steps many sequences in batches, so that the weights are read once for all of them. It owns no sequence. Keep one
// from frame to frame, because it remembers how long each sequence has waited.
typedef struct SslmCast SslmCast;

// How the next token is picked. A sequence or a request keeps a copy, which later changes do not reach.
typedef struct SslmDecoder SslmDecoder;

// A tiny model that finds texts by their meaning.
typedef struct SslmEmbedder SslmEmbedder;

// A list of embeddings, each of which stands for a text's meaning.
typedef struct SslmEmbeddings SslmEmbeddings;

// A list of passages that were found, best first.
typedef struct SslmHits SslmHits;

// Passages of text that can be searched by meaning and by words, such as a world's lore. Whoever knows the index sees
// the passages that are added later too.
typedef struct SslmIndex SslmIndex;

// Tells which of a game's commands a player's line means.
typedef struct SslmIntents SslmIntents;

// An embedder's work that is under way. Step it until it is done, and then call the ..._finish function of its kind.
// That gives the result once, and blocks only if work is left.
typedef struct SslmJob SslmJob;

// An opened model file, on its backend.
typedef struct SslmModel SslmModel;

// Memory for prefixes and sequences, all of which is allocated when it is made.
typedef struct SslmPool SslmPool;

// Text that many sequences start with, such as a world or a persona. It is prefilled and stored once.
typedef struct SslmPrefix SslmPrefix;

// A finished reply.
typedef struct SslmReply SslmReply;

// The form that a reply must have. Making one blocks, so make it while the game loads.
typedef struct SslmSchema SslmSchema;

// One character's conversation.
typedef struct SslmSequence SslmSequence;

// Things that a character can do. Declare them in a preamble, or in a sequence's options.
typedef struct SslmTools SslmTools;

// A list of turns, oldest first. A turn is a request with its tool calls and its reply.
typedef struct SslmTurns SslmTurns;

// UTF-8 text that ends with a zero byte.
typedef const char *SslmString;

// `length` values of yours, which the call only reads. `data` may be null if `length` is zero.
typedef struct {
    const uint8_t *data;
    size_t length;
} SslmViewU8;

// Bytes of yours.
typedef SslmViewU8 SslmByteView;

// `length` values, which are yours until you free them. Do not change the two fields.
typedef struct {
    uint8_t *data;
    size_t length;
} SslmArrayU8;

// Bytes that the library allocated. Free them with sslm_bytes_free.
typedef SslmArrayU8 SslmBytes;

// `length` values, which are yours until you free them. Do not change the two fields.
typedef struct {
    uint32_t *data;
    size_t length;
} SslmArrayU32;

// Token ids. Free them with sslm_tokens_free.
typedef SslmArrayU32 SslmTokens;

// `length` values, which are yours until you free them. Do not change the two fields.
typedef struct {
    double *data;
    size_t length;
} SslmArrayF64;

// Numbers. Free them with sslm_numbers_free.
typedef SslmArrayF64 SslmNumbers;

// `length` bytes of UTF-8, which a zero byte follows. Free it with sslm_text_free, and do not change the two fields.
//
// `data` is null only where a function says that there may be no text. A model can write any character, so show its
// text as you would a player's, and never as markup or as a format string.
typedef struct {
    char *data;
    size_t length;
} SslmText;

// One of the SSLM_BACKEND constants. It never changes what a model says.
typedef uint32_t SslmBackend;

// A game's own threads. Set either `spawn` or `parallel_for`, and prefer `spawn` if your job system has it.
//
// The functions may be called from any thread, and from several at once. They must not throw or longjmp.
typedef struct {
    // The sizeof this struct.
    size_t size;
    // Is passed to each function. It must stay valid until `release` is called.
    void *user;
    // Queues a job that calls `run(task)` exactly once, and returns without waiting for it. A step never waits for a
    // job to start, so one may run late, even after its model has been freed.
    void (*spawn)(void *user, void (*run)(void *task), void *task);
    // Calls `run(task, index)` once for each index below `count`, on any threads, and returns when all have returned.
    // It must return on the thread that it was called on, even if it waits on a fiber.
    void (*parallel_for)(void *user, size_t count, void (*run)(void *task, size_t index), void *task);
    // Optional. Is called once for each call that was given this job system, when the library has no more use for
    // `user`. That may be inside a job. It is called even if the call fails, unless a struct cannot be read.
    void (*release)(void *user);
} SslmJobSystem;

// How a model or an embedder runs. No field changes what it says.
typedef struct {
    // The sizeof this struct.
    size_t size;
    // The default is the CPU.
    SslmBackend backend;
    // Runs the model between steps too, on low-priority threads of its own. A step then only collects the results.
    bool background;
    // Turns off speculative decoding. Peers in a lockstep game must agree on it.
    bool never_speculate;
    // From 1, the default, to 64. It counts the thread that steps, unless the model runs in the background.
    size_t threads;
    // Optional. The threads are then borrowed from this. It cannot go with `background`.
    const SslmJobSystem *job_system;
    // Optional. A much smaller model with the same tokens, which makes this one faster.
    const SslmModel *draft_model;
    // Optional. For a GPU backend, points to an index as for sslm_gpu_name. The default is the best that works.
    const size_t *gpu;
} SslmModelOptions;

// A sequence in a list. Give the array this type, as in `SslmMember guards[] = {ada, bram};`.
typedef const SslmSequence *SslmMember;

// `length` values of yours, which the call only reads. `data` may be null if `length` is zero.
typedef struct {
    const SslmMember *data;
    size_t length;
} SslmViewSslmMember;

// A list of sequences of yours, each of which it has once.
typedef SslmViewSslmMember SslmMembers;

// One of the SSLM_DECODER constants.
typedef uint32_t SslmDecoderKind;

// One of the SSLM_SETTING constants.
typedef uint32_t SslmSetting;

// One of the SSLM_TEXT constants. Some embedders read a query differently from a passage.
typedef uint32_t SslmTextKind;

// `length` values of yours, which the call only reads. `data` may be null if `length` is zero.
typedef struct {
    const SslmString *data;
    size_t length;
} SslmViewSslmString;

// A list of texts of yours.
typedef SslmViewSslmString SslmStrings;

// One of a game's commands.
typedef struct {
    // Its name.
    SslmString name;
    // Lines that mean it. Five varied ones are a good start.
    SslmStrings examples;
} SslmLabel;

// `length` values of yours, which the call only reads. `data` may be null if `length` is zero.
typedef struct {
    const SslmLabel *data;
    size_t length;
} SslmViewSslmLabel;

// A list of commands of yours.
typedef SslmViewSslmLabel SslmLabels;

// One of the SSLM_TURN constants.
typedef uint32_t SslmTurnPart;

// One of the SSLM_MODEL constants.
typedef uint32_t SslmModelProperty;

// `length` values of yours, which the call only reads. `data` may be null if `length` is zero.
typedef struct {
    const uint32_t *data;
    size_t length;
} SslmViewU32;

// Tokens of yours.
typedef SslmViewU32 SslmTokenView;

// What a pool has room for. The three kinds of room add up.
typedef struct {
    // The sizeof this struct.
    size_t size;
    // So many prefixes...
    size_t prefixes;
    // ...each of which adds so many tokens to the one beneath it.
    size_t prefix_tokens;
    // So many sequences...
    size_t sequences;
    // ...of so many tokens each, which becomes the default size of the pool's sequences.
    size_t sequence_tokens;
    // Tokens for any use.
    size_t tokens;
} SslmPoolOptions;

// One of the SSLM_POOL constants.
typedef uint32_t SslmPoolProperty;

// What a prefix has besides its text.
typedef struct {
    // The sizeof this struct.
    size_t size;
    // Turns for the model to take after: a request, its reply, another request, and so on.
    SslmStrings examples;
    // Optional. Every sequence on the prefix can call these.
    const SslmTools *tools;
    // Optional. The default is that of the prefix beneath.
    const SslmAdapter *adapter;
} SslmPrefixOptions;

// One of the SSLM_TOOL_CHOICE constants.
typedef uint32_t SslmToolChoice;

// How a character should reply.
typedef struct {
    // The sizeof this struct.
    size_t size;
    // By default the model chooses.
    SslmToolChoice tool_choice;
    // Drops a sentence that the token limit would cut.
    bool whole_sentences;
    // Also tells the model what the schema is.
    bool show_schema;
    // Has the reply report its probability.
    bool with_probability;
    // Has the model continue the text, with no chat template around it.
    bool raw;
    // Ends the reply after this many tokens. The default is a quarter of the sequence's, and SIZE_MAX means no limit.
    size_t max_tokens;
    // Ends the reply after this many sentences.
    size_t max_sentences;
    // Lets a model that can think do so first, for up to this many tokens.
    size_t think_tokens;
    // Optional. Facts that the model sees for this turn only, such as the weather.
    SslmString context;
    // Optional. Who is speaking, for a scene with several.
    SslmString speaker;
    // Optional. What to search the lore and the memories for, instead of the request's text.
    SslmString recall_for;
    // Ends the reply where it would first say one of these.
    SslmStrings stops;
    // Unless its `data` is null, asks how likely each of these replies is, instead of for a reply. The conversation stays
    // as it was.
    SslmStrings rank;
    // Optional. The default is the sequence's.
    const SslmDecoder *decoder;
    // Optional. Points to a seed to sample with, instead of the decoder's own. Only a sampling decoder uses it.
    const uint64_t *seed;
    // Optional. The reply is a whole document of this schema.
    const SslmSchema *schema;
    // Optional. A narrowed copy of the sequence's tools.
    const SslmTools *tools;
    // Optional. The reply has none of these.
    const SslmBans *bans;
} SslmRequestOptions;

// One of the SSLM_PRIORITY constants, which decide a sequence's share of a cast's work.
typedef uint32_t SslmPriority;

// Who a character is, and what it has.
typedef struct {
    // The sizeof this struct.
    size_t size;
    // Optional. The system prompt, which says who the character is. On a prefix, it follows the prefix's text.
    SslmString system;
    // Makes a request fail when the sequence is full. By default the oldest turns are forgotten.
    bool never_forget;
    // How many tokens of conversation it holds. The default is its pool's `sequence_tokens`, or else 2,048.
    size_t tokens;
    // Optional. The default is greedy.
    const SslmDecoder *decoder;
    // Optional. The default is its prefix's.
    const SslmAdapter *adapter;
    // Optional. The character can call these.
    const SslmTools *tools;
    // Optional. On each request, the character looks up the passages of this index that fit.
    const SslmIndex *knows;
    // Optional. With this embedder, the character keeps the turns that it forgets, and recalls those that fit.
    const SslmEmbedder *remembers;
} SslmSequenceOptions;

// A character's share of the lore, and how much it recalls.
typedef struct {
    // The sizeof this struct.
    size_t size;
    // It knows the passages that have no tags, and those that have one of these.
    SslmStrings tags;
    // The most passages and memories for one request. The default is 3.
    size_t passages;
    // The most tokens that they take together. The default is 256.
    size_t tokens;
    // The most memories that it keeps. The default is 256.
    size_t memories;
    // Optional. Points to the least score that is recalled. The default is 0.2.
    const double *threshold;
} SslmRecallOptions;

// One of the SSLM_CALL constants.
typedef uint32_t SslmCallPart;

// On the CPU.
#define SSLM_BACKEND_CPU 0

// On a GPU. Opening fails if none works.
#define SSLM_BACKEND_GPU 1

// On a graphics card if one works, and otherwise on the CPU.
#define SSLM_BACKEND_GPU_OR_CPU 2

// Always the likeliest token.
#define SSLM_DECODER_GREEDY 0

// A likely token, without the loops that small models fall into.
#define SSLM_DECODER_DAMPED 1

// A random token, which the seed decides. Give each character its own seed.
#define SSLM_DECODER_SAMPLE 2

// For sampling: from 0 to 100. The default is 0.8.
#define SSLM_SETTING_TEMPERATURE 0

// For sampling and damping: how many of the likeliest tokens are considered. The defaults are 40 and 6.
#define SSLM_SETTING_TOP_K 1

// For sampling: keeps the likeliest tokens that have this much probability. The default is 0.95.
#define SSLM_SETTING_TOP_P 2

// For sampling: drops tokens that are less likely than this share of the likeliest. The default is 0.05.
#define SSLM_SETTING_MIN_P 3

// For damping: how much repetition costs. The default is 2.
#define SSLM_SETTING_ALPHA 4

// For damping: the longest run of tokens that is counted. The default is 2.
#define SSLM_SETTING_ORDER 5

// From 0.25 to 4. The default is 1, which does nothing.
#define SSLM_SETTING_REPETITION_PENALTY 6

// Keeps a character from saying one sentence again and again. The default is 1 for sampling, and otherwise 0.
#define SSLM_SETTING_LOOP_PENALTY 7

// Text that is embedded as it is.
#define SSLM_TEXT_PLAIN 0

// What is searched for.
#define SSLM_TEXT_QUERY 1

// What is searched through.
#define SSLM_TEXT_PASSAGE 2

// What was said to the character.
#define SSLM_TURN_REQUEST 0

// Who said it.
#define SSLM_TURN_SPEAKER 1

// What the character said.
#define SSLM_TURN_REPLY 2

// The most tokens that a sequence can have, with its prefix.
#define SSLM_MODEL_CONTEXT 0

// The number of different tokens.
#define SSLM_MODEL_VOCABULARY_SIZE 1

// The memory that each token of a conversation takes.
#define SSLM_MODEL_KV_BYTES_PER_TOKEN 2

// The layer units of a budget that one token of a reply costs.
#define SSLM_MODEL_UNITS_PER_TOKEN 3

// 1 if it can think before it replies, and otherwise 0.
#define SSLM_MODEL_CAN_THINK 4

// 1 if it runs on a GPU, and otherwise 0.
#define SSLM_MODEL_IS_ON_GPU 5

// The pool's size in tokens.
#define SSLM_POOL_TOKENS 0

// The tokens that its prefixes and sequences have reserved. The rest are free for new ones.
#define SSLM_POOL_RESERVED_TOKENS 1

// The tokens that it holds now.
#define SSLM_POOL_USED_TOKENS 2

// The model chooses whether to call a tool.
#define SSLM_TOOL_CHOICE_AUTO 0

// The reply has calls, and no words.
#define SSLM_TOOL_CHOICE_REQUIRED 1

// The reply has only words.
#define SSLM_TOOL_CHOICE_NONE 2

// The default.
#define SSLM_PRIORITY_NORMAL 0

// For chatter in the distance.
#define SSLM_PRIORITY_LOW 1

// For the character whom the player faces.
#define SSLM_PRIORITY_HIGH 2

// The tool's name.
#define SSLM_CALL_NAME 0

// The arguments, as a JSON object.
#define SSLM_CALL_ARGUMENTS 1

// In a sequence's history, what the game answered. There is no text if it has not.
#define SSLM_CALL_RESULT 2

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Reads an adapter that was converted for this model's file. Blocks.
SslmStatus sslm_adapter_open(const SslmModel *model, SslmString path, SslmAdapter **adapter);

// As sslm_adapter_open, from a copy of a file's bytes.
SslmStatus sslm_adapter_load(const SslmModel *model, SslmByteView bytes, SslmAdapter **adapter);

// Frees the handle.
void sslm_adapter_free(SslmAdapter *adapter);

// Makes `length` zero bytes, for you to read a file into and give to a function named ..._owned, which then need not
// copy it. Blocks if they are many.
SslmStatus sslm_bytes_new(size_t length, SslmBytes *bytes);

// Frees the bytes, and sets both fields to zero.
void sslm_bytes_free(SslmBytes *bytes);

// Frees the tokens, and sets both fields to zero.
void sslm_tokens_free(SslmTokens *tokens);

// Frees the numbers, and sets both fields to zero.
void sslm_numbers_free(SslmNumbers *numbers);

// Frees the text, and sets both fields to zero.
void sslm_text_free(SslmText *text);

// Counts the GPUs that can run a model, which are none if the library was built without its GPU backend. Blocks.
SslmStatus sslm_gpu_count(size_t *count);

// Describes one of them. The best has the index 0. Blocks.
SslmStatus sslm_gpu_name(size_t index, SslmText *name);

// Checks that this machine computes the same results as every other, by running a small built-in model. `options` is
// optional: pass those with which you will open your model. Blocks.
SslmStatus sslm_selfcheck(const SslmModelOptions *options);

// Makes a budget of so much time and so many layer units. Either may be SSLM_UNLIMITED.
//
// A lockstep game limits only the layer units, which buy the same work on every CPU. However small a budget is, the
// first step on it makes some progress.
SslmStatus sslm_budget_new(uint32_t microseconds, uint32_t layers, SslmBudget **budget);

// Makes the budget as good as new, with these limits. Call it once in each frame: a spent budget buys nothing.
SslmStatus sslm_budget_renew(const SslmBudget *budget, uint32_t microseconds, uint32_t layers);

// Frees the handle.
void sslm_budget_free(SslmBudget *budget);

// Makes a cast.
SslmStatus sslm_cast_new(SslmCast **cast);

// Does the members' work until that is done or the budget is spent. Call it in every frame. `step` is optional.
//
// Members may come and go between calls. One whose work fails is left out, in the state SSLM_STATE_FAILED, until you
// call sslm_sequence_take_error.
SslmStatus sslm_cast_step(const SslmCast *cast, SslmMembers members, const SslmBudget *budget, SslmStep *step);

// Frees the handle.
void sslm_cast_free(SslmCast *cast);

// Makes a decoder. Only SSLM_DECODER_SAMPLE uses `seed`.
SslmStatus sslm_decoder_new(SslmDecoderKind kind, uint64_t seed, SslmDecoder **decoder);

// Changes a setting. One that is out of range, or is for another kind, is refused where the decoder is used.
SslmStatus sslm_decoder_set(const SslmDecoder *decoder, SslmSetting setting, float value);

// Adds `amount` to one token's score. To rule out a word, use sslm_bans_new instead.
SslmStatus sslm_decoder_bias(const SslmDecoder *decoder, uint32_t token, float amount);

// Frees the handle.
void sslm_decoder_free(SslmDecoder *decoder);

// Reads an embedder's .sslm file. `options` is optional. Blocks.
SslmStatus sslm_embedder_open(SslmString path, const SslmModelOptions *options, SslmEmbedder **embedder);

// As sslm_embedder_open, from a copy of a file's bytes.
SslmStatus sslm_embedder_load(SslmByteView bytes, const SslmModelOptions *options, SslmEmbedder **embedder);

// Starts to embed `texts`.
SslmStatus sslm_embedder_embed(const SslmEmbedder *embedder, SslmTextKind kind, SslmStrings texts, SslmJob **job);

// Frees the handle.
void sslm_embedder_free(SslmEmbedder *embedder);

// Makes intents of some commands. The first line to be classified has the examples embedded too.
//
// `threshold` is optional. It points to the least confidence that gets a label, and the default is 0.3.
SslmStatus sslm_intents_new(const SslmEmbedder *embedder,
                            SslmLabels labels,
                            const double *threshold,
                            SslmIntents **intents);

// Starts to find the command that `line` means.
SslmStatus sslm_intents_classify(const SslmIntents *intents, SslmString line, SslmJob **job);

// Frees the handle.
void sslm_intents_free(SslmIntents *intents);

// Adds a turn that the game wrote, such as a line that the character overhears. The model does not reply to it.
//
// Each text is optional, but a turn needs a request or a reply.
SslmStatus sslm_sequence_add_turn(const SslmSequence *sequence,
                                  SslmString speaker,
                                  SslmString request,
                                  SslmString reply);

// Gives the turns that the sequence holds.
SslmStatus sslm_sequence_history(const SslmSequence *sequence, SslmTurns **turns);

// Takes the turns that were forgotten since the last call. Until then they stay in the sequence's saves.
SslmStatus sslm_sequence_take_forgotten(const SslmSequence *sequence, SslmTurns **turns);

// Pins or unpins the turn at `index` of the history. A pinned turn is never forgotten to make room.
SslmStatus sslm_sequence_set_pinned(const SslmSequence *sequence, size_t index, bool is_pinned);

// Removes the last turn, if there is one.
SslmStatus sslm_sequence_undo(const SslmSequence *sequence);

// Removes every turn and every memory.
SslmStatus sslm_sequence_reset(const SslmSequence *sequence);

// Makes a second sequence that stands exactly where this one does.
SslmStatus sslm_sequence_fork(const SslmSequence *sequence, SslmSequence **fork);

// Moves the conversation onto another prefix, for a world that has changed.
SslmStatus sslm_sequence_rebase(const SslmSequence *sequence, const SslmPrefix *prefix);

// Counts the turns.
SslmStatus sslm_turns_count(const SslmTurns *turns, size_t *count);

// Gives a part of one turn. There is no text if the turn lacks that part.
SslmStatus sslm_turns_text(const SslmTurns *turns, size_t index, SslmTurnPart part, SslmText *text);

// Gives one turn's tool calls. After a load, those of the last turn that have no result can still be answered.
SslmStatus sslm_turns_calls(const SslmTurns *turns, size_t index, SslmCalls **calls);

// Frees the handle.
void sslm_turns_free(SslmTurns *turns);

// Makes an empty index.
SslmStatus sslm_index_new(const SslmEmbedder *embedder, SslmIndex **index);

// Reads an index that was made with this embedder's file, as by the command `superslm index`. Blocks.
SslmStatus sslm_index_open(const SslmEmbedder *embedder, SslmString path, SslmIndex **index);

// As sslm_index_open, from a copy of a file's bytes.
SslmStatus sslm_index_load(const SslmEmbedder *embedder, SslmByteView bytes, SslmIndex **index);

// As sslm_index_load, but if another embedder made the index, steps embed it again. Use it for a player's save.
SslmStatus sslm_index_rebuild(const SslmEmbedder *embedder, SslmByteView bytes, SslmIndex **index);

// Adds a passage. If it has tags, only the characters that have one of those know it. `id` is optional.
SslmStatus sslm_index_add(const SslmIndex *index, SslmString text, SslmStrings tags, uint32_t *id);

// Cuts a long text into passages at its blank lines, and adds each. Their ids are `count` numbers from `first_id` on.
// Both of those are optional.
SslmStatus sslm_index_add_document(const SslmIndex *index,
                                   SslmString text,
                                   SslmStrings tags,
                                   uint32_t *first_id,
                                   size_t *count);

// Removes a passage. `was_there` is optional.
SslmStatus sslm_index_remove(const SslmIndex *index, uint32_t id, bool *was_there);

// Counts the passages.
SslmStatus sslm_index_count(const SslmIndex *index, size_t *count);

// Embeds the passages that were added, so that no search has to. `step` is optional.
SslmStatus sslm_index_step(const SslmIndex *index, const SslmBudget *budget, SslmStep *step);

// Gives the bytes of an index file. Blocks.
SslmStatus sslm_index_save(const SslmIndex *index, SslmBytes *save);

// Starts a search for the `top` passages that best match `text`.
//
// `tags` is optional. With it, even if it is empty, the search sees only what a character with those tags knows.
SslmStatus sslm_index_search(const SslmIndex *index,
                             SslmString text,
                             size_t top,
                             const SslmStrings *tags,
                             SslmJob **job);

// Frees the handle.
void sslm_index_free(SslmIndex *index);

// Works until the job is done or the budget is spent. `step` is optional.
SslmStatus sslm_job_step(const SslmJob *job, const SslmBudget *budget, SslmStep *step);

// Gives the result of sslm_embedder_embed.
SslmStatus sslm_job_finish_embed(const SslmJob *job, SslmEmbeddings **embeddings);

// Gives the result of sslm_index_search.
SslmStatus sslm_job_finish_search(const SslmJob *job, SslmHits **hits);

// Gives the result of sslm_intents_classify. `label` has no text if nothing fits. `confidence` is optional.
SslmStatus sslm_job_finish_classify(const SslmJob *job, SslmText *label, double *confidence);

// Frees the handle, which cancels the work.
void sslm_job_free(SslmJob *job);

// Gives the embedding of the text that had this index.
SslmStatus sslm_embeddings_values(const SslmEmbeddings *embeddings, size_t index, SslmNumbers *values);

// Says how alike two embeddings of one embedder are, from -1 to 1. The two lists may be the same.
SslmStatus sslm_embeddings_cosine(const SslmEmbeddings *embeddings,
                                  size_t index,
                                  const SslmEmbeddings *others,
                                  size_t other_index,
                                  double *cosine);

// Frees the handle.
void sslm_embeddings_free(SslmEmbeddings *embeddings);

// Counts the hits.
SslmStatus sslm_hits_count(const SslmHits *hits, size_t *count);

// Gives one hit's text.
SslmStatus sslm_hits_text(const SslmHits *hits, size_t index, SslmText *text);

// Gives the id of one hit's passage, or SSLM_NO_ID.
SslmStatus sslm_hits_id(const SslmHits *hits, size_t index, uint32_t *id);

// Says how well one hit matches: about 0 for another subject, and about 1 for the same statement.
SslmStatus sslm_hits_score(const SslmHits *hits, size_t index, double *score);

// Frees the handle.
void sslm_hits_free(SslmHits *hits);

// Reads a .sslm file into memory, and checks all of it. `options` is optional. Blocks.
SslmStatus sslm_model_open(SslmString path, const SslmModelOptions *options, SslmModel **model);

// As sslm_model_open, from a copy of a file's bytes.
SslmStatus sslm_model_load(SslmByteView bytes, const SslmModelOptions *options, SslmModel **model);

// As sslm_model_load, but it takes the bytes instead of copying them. They are gone even if it fails.
SslmStatus sslm_model_load_owned(SslmBytes *bytes, const SslmModelOptions *options, SslmModel **model);

// Frees the handle. The model itself goes with the last thing that was made from it, and that call blocks.
void sslm_model_free(SslmModel *model);

// Gives one of the model's properties.
SslmStatus sslm_model_get(const SslmModel *model, SslmModelProperty property, size_t *value);

// Names the GPU that the model runs on, or else its tier of CPU kernels, such as "avx2".
SslmStatus sslm_model_backend_name(const SslmModel *model, SslmText *name);

// Says why SSLM_BACKEND_GPU_OR_CPU fell back to the CPU. There is no text unless it tried a GPU and did.
SslmStatus sslm_model_fallback_reason(const SslmModel *model, SslmText *reason);

// Lets the model's background threads work for only this percentage of the time. Zero pauses them.
SslmStatus sslm_model_set_background_share(const SslmModel *model, uint32_t percent);

// Turns text into tokens. It never gives a control token.
SslmStatus sslm_model_tokenize(const SslmModel *model, SslmString text, SslmTokens *tokens);

// Turns tokens into text.
SslmStatus sslm_model_detokenize(const SslmModel *model, SslmTokenView tokens, SslmText *text);

// Says how much memory sslm_pool_new would ask for, even if that is more than it could have.
SslmStatus sslm_pool_bytes(const SslmModel *model, const SslmPoolOptions *options, uint64_t *bytes);

// Allocates a pool. Blocks.
SslmStatus sslm_pool_new(const SslmModel *model, const SslmPoolOptions *options, SslmPool **pool);

// Gives one of the pool's properties.
SslmStatus sslm_pool_get(const SslmPool *pool, SslmPoolProperty property, size_t *value);

// Frees the handle. The pool itself goes with the last of its prefixes and sequences, and that call blocks.
void sslm_pool_free(SslmPool *pool);

// Makes a prefix in a pool, or finds the same one there. It does no model work. `options` is optional.
SslmStatus sslm_pool_prefix(const SslmPool *pool,
                            SslmString text,
                            const SslmPrefixOptions *options,
                            SslmPrefix **prefix);

// Makes a prefix on top of another. Nothing is put between their texts, so mind the spaces. `options` is optional.
SslmStatus sslm_prefix_extend(const SslmPrefix *prefix,
                              SslmString text,
                              const SslmPrefixOptions *options,
                              SslmPrefix **extended);

// Prefills the prefix until that is done or the budget is spent, as on a loading screen. `step` is optional.
SslmStatus sslm_prefix_step(const SslmPrefix *prefix, const SslmBudget *budget, SslmStep *step);

// Prefills all of the prefix. Blocks.
SslmStatus sslm_prefix_flush(const SslmPrefix *prefix);

// Saves the prefix already prefilled, for the game to ship. Blocks.
SslmStatus sslm_prefix_save(const SslmPrefix *prefix, SslmBytes *save);

// Brings back a saved prefix. Restore only what the game itself wrote. Blocks.
SslmStatus sslm_pool_restore_prefix(const SslmPool *pool, SslmByteView save, SslmPrefix **prefix);

// Frees the handle.
void sslm_prefix_free(SslmPrefix *prefix);

// Gives the whole text, without any tool calls. For a ranking, it is the likeliest option.
SslmStatus sslm_reply_text(const SslmReply *reply, SslmText *text);

// Gives what the model thought first, which is empty unless it was asked to think.
SslmStatus sslm_reply_thought(const SslmReply *reply, SslmText *thought);

// Gives the tokens that the model chose.
SslmStatus sslm_reply_tokens(const SslmReply *reply, SslmTokens *tokens);

// Says why the reply ended.
SslmStatus sslm_reply_finish_reason(const SslmReply *reply, SslmFinish *reason);

// Gives the tools that the model called, which are usually none.
SslmStatus sslm_reply_calls(const SslmReply *reply, SslmCalls **calls);

// Gives the passages and memories that the character recalled for this reply.
SslmStatus sslm_reply_recalled(const SslmReply *reply, SslmHits **hits);

// Says how likely the model was to give this reply, from 0 to 1. It returns SSLM_STATUS_NOTHING_ASKED unless the
// request had `with_probability`, a ranking, tools or a schema of choices.
SslmStatus sslm_reply_probability(const SslmReply *reply, double *probability);

// For a ranking, gives each option's probability, as a share of them all. Any other reply has none.
SslmStatus sslm_reply_probabilities(const SslmReply *reply, SslmNumbers *probabilities);

// Frees the handle.
void sslm_reply_free(SslmReply *reply);

// Queues a turn, which the next steps answer. `text` can come straight from a player. `options` is optional.
//
// It returns SSLM_STATUS_BUSY during a reply, and drops whatever was not taken of a finished one.
SslmStatus sslm_sequence_ask(const SslmSequence *sequence, SslmString text, const SslmRequestOptions *options);

// Makes a list of bans. Blocks if the list is long.
SslmStatus sslm_bans_new(SslmStrings phrases, SslmBans **bans);

// Frees the handle.
void sslm_bans_free(SslmBans *bans);

// Makes a small save, of some kilobytes, at any moment. After it is loaded, steps prefill the conversation again.
SslmStatus sslm_sequence_save(const SslmSequence *sequence, SslmBytes *save);

// Starts a full save, which has megabytes but needs no prefill. Steps gather it for sslm_sequence_take_full_save.
//
// `without` is optional: a prefix that the game saves once or ships, and that this save need not hold prefilled.
SslmStatus sslm_sequence_request_full_save(const SslmSequence *sequence, const SslmPrefix *without);

// Takes the full save. Its `data` is null until steps have gathered it.
SslmStatus sslm_sequence_take_full_save(const SslmSequence *sequence, SslmBytes *save);

// Replaces the conversation with a saved one. Make the character as for a new game first: it keeps its prefix, its
// system prompt, its size, its lore and its embedder. If this fails, the sequence is unchanged.
//
// It blocks for a full save. Accept only small saves from other players.
SslmStatus sslm_sequence_load(const SslmSequence *sequence, SslmByteView save);

// As sslm_sequence_load, but it takes the bytes, and leaves a full save's megabytes to the next steps. Use it in a
// frame. The bytes are gone even if it fails.
SslmStatus sslm_sequence_load_owned(const SslmSequence *sequence, SslmBytes *save);

// Says whether the save that it loaded came from another model file. It then has the same words, but goes on otherwise.
SslmStatus sslm_sequence_is_restored_from_text(const SslmSequence *sequence, bool *is_from_text);

// Compiles a JSON Schema. Blocks.
SslmStatus sslm_schema_json(const SslmModel *model, SslmString source, SslmSchema **schema);

// Makes a schema of the texts that a regular expression matches. Blocks.
SslmStatus sslm_schema_regex(const SslmModel *model, SslmString pattern, SslmSchema **schema);

// Makes a schema of which a reply is one of `choices`. Blocks.
SslmStatus sslm_schema_choice(const SslmModel *model, SslmStrings choices, SslmSchema **schema);

// Gives a schema that was converted into the model's file. Blocks.
SslmStatus sslm_schema_named(const SslmModel *model, SslmString name, SslmSchema **schema);

// Makes a copy in which the string at `field`, such as "item", is one of `choices`.
SslmStatus sslm_schema_with_choices(const SslmSchema *schema,
                                    SslmString field,
                                    SslmStrings choices,
                                    SslmSchema **narrowed);

// Makes a copy in which the number at `field` is from `least` to `most`.
SslmStatus sslm_schema_with_range(const SslmSchema *schema,
                                  SslmString field,
                                  int64_t least,
                                  int64_t most,
                                  SslmSchema **narrowed);

// Frees the handle.
void sslm_schema_free(SslmSchema *schema);

// Does the sequence's work until that is done or the budget is spent. `step` is optional.
//
// Call it in every frame, even when there is no request, since it then prepares for the next one. After an error, the
// next call takes up the work where this one stopped.
SslmStatus sslm_sequence_step(const SslmSequence *sequence, const SslmBudget *budget, SslmStep *step);

// Does all of the sequence's work. Blocks.
SslmStatus sslm_sequence_flush(const SslmSequence *sequence);

// Works until the reply is done, and takes it. Blocks.
SslmStatus sslm_sequence_finish(const SslmSequence *sequence, SslmReply **reply);

// Says what the sequence is doing.
SslmStatus sslm_sequence_state(const SslmSequence *sequence, SslmState *state);

// Takes the reply's text that has come since the last call. It is always whole characters, and often empty.
SslmStatus sslm_sequence_take_text(const SslmSequence *sequence, SslmText *text);

// Takes the reply's next whole sentence, as for speech synthesis. There is no text until one is ready.
SslmStatus sslm_sequence_take_sentence(const SslmSequence *sequence, SslmText *sentence);

// Takes the reply if it is finished, and otherwise gives null.
SslmStatus sslm_sequence_take_reply(const SslmSequence *sequence, SslmReply **reply);

// Returns the error that stopped the sequence in a cast, or SSLM_STATUS_OK. The next step then tries the work again.
SslmStatus sslm_sequence_take_error(const SslmSequence *sequence);

// Gives the model the result of one of its last reply's calls. `goes_on` is optional.
//
// Once every call has its result, `goes_on` is true and the character starts another reply, which may call again.
SslmStatus sslm_sequence_answer_tool(const SslmSequence *sequence,
                                     const SslmCalls *calls,
                                     size_t index,
                                     SslmString result,
                                     bool *goes_on);

// Ends the reply under way, and keeps what was said. `was_replying` is optional.
SslmStatus sslm_sequence_interrupt(const SslmSequence *sequence, bool *was_replying);

// Forgets the turn under way, with its request and any calls that it has made. `was_replying` is optional.
SslmStatus sslm_sequence_cancel(const SslmSequence *sequence, bool *was_replying);

// Changes the sequence's share of a cast's work.
SslmStatus sslm_sequence_set_priority(const SslmSequence *sequence, SslmPriority priority);

// Changes how tokens are picked, from the next request on.
SslmStatus sslm_sequence_set_decoder(const SslmSequence *sequence, const SslmDecoder *decoder);

// Changes the adapter, from the next turn on. `adapter` is optional: null means none.
SslmStatus sslm_sequence_set_adapter(const SslmSequence *sequence, const SslmAdapter *adapter);

// Gives a hash of the conversation, 32 bytes long, for the peers of a lockstep game to compare.
SslmStatus sslm_sequence_digest(const SslmSequence *sequence, SslmBytes *digest);

// Frees the handle, at any moment. Blocks for some milliseconds if the sequence is in no pool.
void sslm_sequence_free(SslmSequence *sequence);

// Makes a character with memory of its own. It does no model work. `options` is optional.
SslmStatus sslm_model_sequence(const SslmModel *model, const SslmSequenceOptions *options, SslmSequence **sequence);

// Makes a character in a pool, on no prefix. `options` is optional.
SslmStatus sslm_pool_sequence(const SslmPool *pool, const SslmSequenceOptions *options, SslmSequence **sequence);

// Makes a character on a prefix, in that prefix's pool. `options` is optional.
SslmStatus sslm_prefix_sequence(const SslmPrefix *prefix, const SslmSequenceOptions *options, SslmSequence **sequence);

// Replaces all of what the character recalls by, as when it is let into a secret. `options` is optional.
SslmStatus sslm_sequence_set_recall(const SslmSequence *sequence, const SslmRecallOptions *options);

// The message of the last call that failed on this thread, which is empty if none has. It is never null.
//
// The library owns it. It is valid until another call fails on this thread, or the thread ends.
const char *sslm_last_error(void);

// The library's version, such as "0.1.0". The library owns it, and it is always valid.
const char *sslm_version(void);

// Makes tools of a JSON list, in which each is {"name": ..., "description": ..., "parameters": a JSON Schema}. The form
// of OpenAI's API works too. Blocks.
SslmStatus sslm_tools_json(const SslmModel *model, SslmString source, SslmTools **tools);

// Makes a copy that has only the tools with these names, for a request.
SslmStatus sslm_tools_only(const SslmTools *tools, SslmStrings names, SslmTools **narrowed);

// Makes a copy in which the string at `field`, such as "buy.item", is one of `choices`.
SslmStatus sslm_tools_with_choices(const SslmTools *tools, SslmString field, SslmStrings choices, SslmTools **narrowed);

// Makes a copy in which the number at `field` is from `least` to `most`.
SslmStatus sslm_tools_with_range(const SslmTools *tools,
                                 SslmString field,
                                 int64_t least,
                                 int64_t most,
                                 SslmTools **narrowed);

// Frees the handle.
void sslm_tools_free(SslmTools *tools);

// Counts the calls.
SslmStatus sslm_calls_count(const SslmCalls *calls, size_t *count);

// Gives a part of one call.
SslmStatus sslm_calls_text(const SslmCalls *calls, size_t index, SslmCallPart part, SslmText *text);

// Says how likely the model was to make one call of its own accord, from 0 to 1. Start by acting on 0.5 or more.
SslmStatus sslm_calls_probability(const SslmCalls *calls, size_t index, double *probability);

// Frees the handle.
void sslm_calls_free(SslmCalls *calls);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SUPERSLM_H */
