#include <pthread.h>

#include "check.h"

#define MOST_JOBS 100000

// A job system that starts a thread for each job.
typedef struct {
    pthread_mutex_t lock;
    pthread_t threads[MOST_JOBS];
    size_t calls, releases;
    bool skips;
    // Is called from inside a step.
    const SslmSequence *stepped;
} Host;

typedef struct {
    void (*run)(void *);
    void *task;
} Job;

static void *work(void *job) {
    ((Job *)job)->run(((Job *)job)->task);
    free(job);
    return NULL;
}

static void spawn(void *user, void (*run)(void *), void *task) {
    Host *host = user;
    Job *job = malloc(sizeof *job);
    CHECK(job != NULL);
    *job = (Job){run, task};
    pthread_mutex_lock(&host->lock);
    CHECK(host->calls < MOST_JOBS && pthread_create(&host->threads[host->calls++], NULL, work, job) == 0);
    pthread_mutex_unlock(&host->lock);
}

static void join_all(Host *host) {
    for (size_t i = 0;; i++) {
        pthread_mutex_lock(&host->lock);
        bool is_done = i == host->calls;
        pthread_mutex_unlock(&host->lock);
        if (is_done) return;
        pthread_join(host->threads[i], NULL);
    }
}

static void backwards(void *user, size_t count, void (*run)(void *, size_t), void *task) {
    Host *host = user;
    host->calls++;
    if (host->stepped != NULL) FAILS(sslm_sequence_reset(host->stepped), IN_USE, "sequence");
    while (!host->skips && count > 0) run(task, --count);
}

static void release(void *user) {
    ((Host *)user)->releases++;
}

static SslmStatus open_with(SslmModelOptions options, SslmModel **model) {
    options.size = sizeof options;
    options.threads = 2;
    return sslm_model_open(golden("tools.sslm"), &options, model);
}

static void threads_change_no_reply(const SslmModel *plain) {
    static Host host = {.lock = PTHREAD_MUTEX_INITIALIZER};
    SslmJobSystem jobs = {.size = sizeof jobs, .user = &host, .spawn = spawn, .release = release};
    SslmModelOptions ways[] = {{.background = false}, {.background = true}, {.job_system = &jobs}};
    for (size_t i = 0; i < sizeof ways / sizeof *ways; i++) {
        SslmModel *model;
        OK(open_with(ways[i], &model));
        OK(sslm_model_set_background_share(model, 50));
        CHECK(same_tokens(greet(plain), greet(model)) && host.releases == 0);
        sslm_model_free(model);
    }
    join_all(&host);
    CHECK(host.calls > 0 && host.releases == 1);
    IS_NULL(sslm_model_set_background_share(NULL, 0), "model");
}

static void a_faulty_job_system_loses_nothing(const SslmModel *plain) {
    static Host host = {.skips = true};
    SslmJobSystem jobs = {.size = sizeof jobs, .user = &host, .parallel_for = backwards, .release = release};
    SslmModel *model;
    SslmCast *cast;
    SslmState state;
    OK(open_with((SslmModelOptions){.job_system = &jobs}, &model));
    SslmSequence *sequence = new_sequence(model);
    SslmBudget *budget = new_budget();
    OK(sslm_cast_new(&cast));
    OK(sslm_sequence_ask(sequence, "Hi", OPTIONS(SslmRequestOptions, .max_tokens = 8)));
    FAILS(sslm_sequence_step(sequence, budget, NULL), THREADS, "exactly once");
    OK(sslm_cast_step(cast, (SslmMembers){(SslmMember[]){sequence}, 1}, budget, NULL));
    OK(sslm_sequence_state(sequence, &state));
    CHECK(state == SSLM_STATE_FAILED);
    FAILS(sslm_sequence_take_error(sequence), THREADS, "exactly once");
    OK(sslm_sequence_take_error(sequence));
    host.skips = false;
    host.stepped = sequence;
    CHECK(same_tokens(greet(plain), finish(sequence)));
    sslm_model_free(model);
    CHECK(host.releases == 0);
    sslm_sequence_free(sequence);
    sslm_cast_free(cast);
    sslm_budget_free(budget);
    CHECK(host.releases == 1);

    INVALID(open_with((SslmModelOptions){.job_system = &jobs, .background = true}, &model), "`background`");
    IS_NULL(open_with((SslmModelOptions){.job_system = &jobs}, NULL), "model");
    jobs.spawn = spawn;
    INVALID(open_with((SslmModelOptions){.job_system = &jobs}, &model), "exactly one");
    CHECK(host.releases == 4);
}

static void *talk_and_fail(void *model) {
    CHECK(strcmp(sslm_last_error(), "") == 0 && same_tokens(greet(model), greet(model)));
    IS_NULL(sslm_cast_new(NULL), "cast");
    return NULL;
}

static void threads_share_a_model_but_no_message(SslmModel *model) {
    pthread_t threads[3];
    IS_NULL(sslm_sequence_flush(NULL), "sequence");
    for (size_t i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, talk_and_fail, model) == 0);
    for (size_t i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    CHECK(strcmp(sslm_last_error(), "`sequence` is null") == 0);
}

void test_threads(void) {
    SslmModel *plain = open_golden("tools.sslm");
    threads_change_no_reply(plain);
    a_faulty_job_system_loses_nothing(plain);
    threads_share_a_model_but_no_message(plain);
    sslm_model_free(plain);
}
