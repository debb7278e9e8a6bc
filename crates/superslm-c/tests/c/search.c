#include <math.h>

#include "check.h"

static SslmHits *search(const SslmIndex *index, const char *text, const SslmStrings *tags) {
    SslmJob *job;
    SslmHits *hits;
    OK(sslm_index_search(index, text, 5, tags, &job));
    OK(sslm_job_finish_search(job, &hits));
    sslm_job_free(job);
    return hits;
}

// Frees them.
static size_t count_hits(SslmHits *hits) {
    size_t count;
    OK(sslm_hits_count(hits, &count));
    sslm_hits_free(hits);
    return count;
}

static void texts_are_embedded_in_slices(const SslmEmbedder *embedder) {
    SslmBudget *budget = new_budget();
    SslmJob *job;
    SslmEmbeddings *embeddings, *again;
    SslmNumbers values, others;
    SslmStep step;
    double same, different, dot = 0, square = 0, other_square = 0;
    size_t frames = 0;
    OK(sslm_embedder_embed(embedder, SSLM_TEXT_PLAIN, LIST("the end", "gone", "the end"), &job));
    do {
        OK(sslm_budget_renew(budget, SSLM_UNLIMITED, 1));
        OK(sslm_job_step(job, budget, &step));
        frames++;
    } while (step != SSLM_STEP_DONE);
    INVALID(sslm_job_finish_search(job, &(SslmHits *){NULL}), "sslm_index_search");
    INVALID(sslm_job_finish_classify(job, &(SslmText){0}, NULL), "sslm_intents_classify");
    OK(sslm_job_finish_embed(job, &embeddings));
    FAILS(sslm_job_finish_embed(job, &again), NOTHING_ASKED, "");
    OK(sslm_embeddings_cosine(embeddings, 0, embeddings, 2, &same));
    OK(sslm_embeddings_cosine(embeddings, 0, embeddings, 1, &different));
    OK(sslm_embeddings_values(embeddings, 1, &values));
    OK(sslm_embeddings_values(embeddings, 0, &others));
    for (size_t i = 0; i < values.length; i++) {
        dot += values.data[i] * others.data[i];
        square += values.data[i] * values.data[i];
        other_square += others.data[i] * others.data[i];
    }
    CHECK(frames > 1 && same > 0.999 && different < same);
    CHECK(fabs(dot / sqrt(square * other_square) - different) < 0.001 && square < 100.0 * (double)values.length);
    sslm_numbers_free(&others);
    sslm_numbers_free(&values);

    INVALID(sslm_embeddings_values(embeddings, 3, &values), "`index` is 3");
    IS_NULL(sslm_embeddings_cosine(embeddings, 0, NULL, 0, &same), "others");
    IS_NULL(sslm_job_step(NULL, budget, NULL), "job");
    sslm_job_free(job);
    INVALID(sslm_embedder_embed(embedder, 3, NONE, &job), "`kind` is 3");
    sslm_embeddings_free(embeddings);
    sslm_budget_free(budget);
}

static void passages_are_found_by_those_who_may_know_them(const SslmEmbedder *embedder) {
    SslmIndex *index;
    SslmBudget *budget = new_budget();
    SslmText text;
    uint32_t id, found;
    size_t count;
    double score;
    bool was_there;
    OK(sslm_index_new(embedder, &index));
    OK(sslm_index_add(index, "An end", NONE, NULL));
    OK(sslm_index_add_document(index, "Gone.\n\nThe thé.", LIST("thieves"), &id, &count));
    CHECK(id == 1 && count == 2);
    OK(sslm_index_add(index, "The mine", NONE, &id));
    OK(sslm_index_step(index, budget, NULL));
    SslmHits *hits = search(index, "The mine", NULL);
    OK(sslm_hits_id(hits, 0, &found));
    OK(sslm_hits_score(hits, 0, &score));
    OK(sslm_hits_text(hits, 0, &text));
    CHECK(found == id && score > 0.9 && is_text(&text, "The mine"));
    INVALID(sslm_hits_id(hits, 4, &found), "`index` is 4");
    IS_NULL(sslm_hits_score(hits, 0, NULL), "score");
    IS_NULL(sslm_hits_text(NULL, 0, &text), "hits");
    IS_NULL(sslm_hits_count(NULL, &count), "hits");
    CHECK(count_hits(hits) == 4 && count_hits(search(index, "a", &NONE)) == 2);
    OK(sslm_index_remove(index, id, &was_there));
    CHECK(was_there && count_hits(search(index, "a", &LIST("thieves"))) == 3);

    INVALID(sslm_index_search(index, "a", 0, NULL, &(SslmJob *){NULL}), "passages to find");
    INVALID(sslm_index_add(index, "a", LIST(""), NULL), "tag");
    NOT_UTF8(sslm_index_add_document(index, BAD_TEXT, NONE, NULL, NULL), "text");
    IS_NULL(sslm_index_remove(NULL, 0, NULL), "index");
    IS_NULL(sslm_index_step(NULL, budget, NULL), "index");
    IS_NULL(sslm_index_count(index, NULL), "count");
    sslm_index_free(index);
    IS_NULL(sslm_index_new(NULL, &index), "embedder");
    sslm_budget_free(budget);
}

static void an_index_is_saved_and_opened(const SslmEmbedder *embedder) {
    SslmBytes file = read_golden("lore.index"), other_file = read_golden("unigram.sslm"), saved;
    SslmEmbedder *other;
    SslmIndex *indexes[3], *refused;
    OK(sslm_embedder_load(VIEW(other_file), OPTIONS(SslmModelOptions, .background = true), &other));
    OK(sslm_index_open(embedder, golden("lore.index"), &indexes[0]));
    OK(sslm_index_load(embedder, VIEW(file), &indexes[1]));
    OK(sslm_index_rebuild(other, VIEW(file), &indexes[2]));
    OK(sslm_index_save(indexes[0], &saved));
    CHECK(saved.length == file.length && memcmp(saved.data, file.data, file.length) == 0);
    sslm_bytes_free(&saved);
    for (size_t i = 0; i < 3; i++) {
        size_t count;
        OK(sslm_index_count(indexes[i], &count));
        CHECK(count == 2 && count_hits(search(indexes[i], "end", NULL)) == 2);
        sslm_index_free(indexes[i]);
    }
    FAILS(sslm_index_load(other, VIEW(file), &refused), OTHER_MODEL, "embedder");
    FAILS(sslm_index_rebuild(other, JUNK, &refused), DAMAGED, "");
    FAILS(sslm_index_open(other, "no such file", &refused), FILE, "no such file");
    IS_NULL(sslm_index_save(NULL, &saved), "index");
    sslm_embedder_free(other);
    IS_NULL(sslm_embedder_load(NO_DATA, NULL, &other), "bytes");
    FAILS(sslm_embedder_open(golden("model.sslm"), NULL, &other), DAMAGED, "embedder");
    sslm_bytes_free(&file);
    sslm_bytes_free(&other_file);
}

static void a_line_gets_its_label(const SslmEmbedder *embedder) {
    SslmLabel labels[] = {{"go", LIST("gone")}, {"stop", LIST("the end")}, {"go", LIST("away")}};
    const double thresholds[] = {0, 2};
    SslmIntents *intents;
    SslmJob *job;
    for (size_t i = 0; i < 2; i++) {
        SslmText label;
        double confidence;
        OK(sslm_intents_new(embedder, (SslmLabels){labels, 2}, &thresholds[i], &intents));
        OK(sslm_intents_classify(intents, "the end", &job));
        sslm_intents_free(intents);
        OK(sslm_job_finish_classify(job, &label, &confidence));
        CHECK(confidence > 0 && is_text(&label, i == 0 ? "stop" : NULL));
        sslm_job_free(job);
    }
    INVALID(sslm_intents_new(embedder, (SslmLabels){labels, 3}, NULL, &intents), "twice");
    IS_NULL(sslm_intents_classify(NULL, "a", &job), "intents");
}

static void a_character_knows_and_remembers(const SslmEmbedder *embedder) {
    SslmModel *model = open_golden("tools.sslm");
    SslmIndex *lore;
    SslmSequence *wenna;
    SslmReply *reply;
    SslmHits *hits;
    uint32_t ids[2];
    OK(sslm_index_new(embedder, &lore));
    OK(sslm_index_add(lore, "An end", LIST("thieves"), NULL));
    OK(sslm_model_sequence(model, OPTIONS(SslmSequenceOptions, .tokens = 300, .knows = lore, .remembers = embedder),
                           &wenna));
    sslm_index_free(lore);
    sslm_model_free(model);
    OK(sslm_sequence_set_recall(
        wenna, OPTIONS(SslmRecallOptions, .tags = LIST("thieves"), .passages = 2, .threshold = &(double){-100})));
    for (int i = 0; i < 40; i++) OK(sslm_sequence_add_turn(wenna, NULL, "Gone", NULL));
    OK(sslm_sequence_ask(wenna, "So?", OPTIONS(SslmRequestOptions, .max_tokens = 1, .recall_for = "An end")));
    OK(sslm_sequence_finish(wenna, &reply));
    OK(sslm_reply_recalled(reply, &hits));
    OK(sslm_hits_id(hits, 0, &ids[0]));
    OK(sslm_hits_id(hits, 1, &ids[1]));
    CHECK((ids[0] ^ ids[1]) == SSLM_NO_ID && count_hits(hits) == 2);
    INVALID(sslm_sequence_set_recall(wenna, OPTIONS(SslmRecallOptions, .memories = SIZE_MAX)), "memories");
    IS_NULL(sslm_reply_recalled(NULL, &hits), "reply");
    sslm_reply_free(reply);
    sslm_sequence_free(wenna);
}

void test_search(void) {
    SslmEmbedder *embedder;
    OK(sslm_embedder_open(golden("word_piece.sslm"), NULL, &embedder));
    texts_are_embedded_in_slices(embedder);
    passages_are_found_by_those_who_may_know_them(embedder);
    an_index_is_saved_and_opened(embedder);
    a_line_gets_its_label(embedder);
    a_character_knows_and_remembers(embedder);
    sslm_embedder_free(embedder);
}
