//! An embedder's work, and its results.

use std::mem::MaybeUninit;
use std::sync::MutexGuard;

use superslm::{Embedding, FRACTION_BITS, Hit, Intent, Job};

use crate::arguments::{handle, item, optional_result, required, result};
use crate::arrays::{SslmNumbers, SslmText};
use crate::budget::{SslmBudget, SslmStep, step_with};
use crate::exclusive::Exclusive;
use crate::status::{Failure, Result, SslmStatus, free, guard};

/// An embedder's work that is under way. Step it until it is done, and then call the ..._finish function of its kind.
/// That gives the result once, and blocks only if work is left.
pub struct SslmJob(Exclusive<Work>);

pub enum Work {
    Embed(Job<Vec<Embedding>>),
    Search(Job<Vec<Hit>>),
    Classify(Job<Intent>),
}

/// A list of embeddings, each of which stands for a text's meaning.
pub struct SslmEmbeddings(Vec<Embedding>);

/// A list of passages that were found, best first.
pub struct SslmHits(pub Vec<Hit>);

/// The id of a hit that is one of a character's memories, and no passage of an index.
pub const SSLM_NO_ID: u32 = 0xFFFF_FFFF;

impl SslmJob {
    pub fn handle(work: Work) -> Option<Box<Self>> {
        handle(Self(Exclusive::new(work)))
    }
}

fn borrow(job: Option<&SslmJob>) -> Result<MutexGuard<'_, Work>> {
    required(job, "job")?.0.borrow("job")
}

fn not_from(function: &str) -> Failure {
    Failure::invalid(format!("`job` was not made by {function}"))
}

/// Works until the job is done or the budget is spent. `step` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_job_step(
    job: Option<&SslmJob>,
    budget: Option<&SslmBudget>,
    step: Option<&mut MaybeUninit<SslmStep>>,
) -> SslmStatus {
    step_with(budget, step, |budget| match &mut *borrow(job)? {
        Work::Embed(job) => Ok(job.step(budget)?),
        Work::Search(job) => Ok(job.step(budget)?),
        Work::Classify(job) => Ok(job.step(budget)?),
    })
}

/// Gives the result of sslm_embedder_embed.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_job_finish_embed(
    job: Option<&SslmJob>,
    embeddings: Option<&mut MaybeUninit<Option<Box<SslmEmbeddings>>>>,
) -> SslmStatus {
    guard(|| {
        let embeddings = result(embeddings, "embeddings")?;
        let Work::Embed(job) = &mut *borrow(job)? else { return Err(not_from("sslm_embedder_embed")) };
        *embeddings = handle(SslmEmbeddings(job.finish()?));
        Ok(())
    })
}

/// Gives the result of sslm_index_search.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_job_finish_search(
    job: Option<&SslmJob>,
    hits: Option<&mut MaybeUninit<Option<Box<SslmHits>>>>,
) -> SslmStatus {
    guard(|| {
        let hits = result(hits, "hits")?;
        let Work::Search(job) = &mut *borrow(job)? else { return Err(not_from("sslm_index_search")) };
        *hits = handle(SslmHits(job.finish()?));
        Ok(())
    })
}

/// Gives the result of sslm_intents_classify. `label` has no text if nothing fits. `confidence` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_job_finish_classify(
    job: Option<&SslmJob>,
    label: Option<&mut MaybeUninit<SslmText>>,
    confidence: Option<&mut MaybeUninit<f64>>,
) -> SslmStatus {
    guard(|| {
        let (report, label) = (optional_result(confidence), result(label, "label")?);
        let Work::Classify(job) = &mut *borrow(job)? else { return Err(not_from("sslm_intents_classify")) };
        let intent = job.finish()?;
        *label = intent.label().into();
        report(intent.confidence());
        Ok(())
    })
}

/// Frees the handle, which cancels the work.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_job_free(job: Option<Box<SslmJob>>) {
    free(job);
}

/// Gives the embedding of the text that had this index.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_embeddings_values(
    embeddings: Option<&SslmEmbeddings>,
    index: usize,
    values: Option<&mut MaybeUninit<SslmNumbers>>,
) -> SslmStatus {
    guard(|| {
        let values = result(values, "values")?;
        let real = |&value: &i32| f64::from(value) / f64::from(1 << FRACTION_BITS);
        *values = Vec::from_iter(item(&required(embeddings, "embeddings")?.0, index)?.values().iter().map(real)).into();
        Ok(())
    })
}

/// Says how alike two embeddings of one embedder are, from -1 to 1. The two lists may be the same.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_embeddings_cosine(
    embeddings: Option<&SslmEmbeddings>,
    index: usize,
    others: Option<&SslmEmbeddings>,
    other_index: usize,
    cosine: Option<&mut MaybeUninit<f64>>,
) -> SslmStatus {
    guard(|| {
        let cosine = result(cosine, "cosine")?;
        let other = item(&required(others, "others")?.0, other_index)?;
        *cosine = item(&required(embeddings, "embeddings")?.0, index)?.cosine(other);
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_embeddings_free(embeddings: Option<Box<SslmEmbeddings>>) {
    free(embeddings);
}

/// Counts the hits.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_hits_count(hits: Option<&SslmHits>, count: Option<&mut MaybeUninit<usize>>) -> SslmStatus {
    guard(|| {
        let count = result(count, "count")?;
        *count = required(hits, "hits")?.0.len();
        Ok(())
    })
}

/// Gives one hit's text.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_hits_text(
    hits: Option<&SslmHits>,
    index: usize,
    text: Option<&mut MaybeUninit<SslmText>>,
) -> SslmStatus {
    guard(|| {
        let text = result(text, "text")?;
        *text = item(&required(hits, "hits")?.0, index)?.text().into();
        Ok(())
    })
}

/// Gives the id of one hit's passage, or SSLM_NO_ID.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_hits_id(hits: Option<&SslmHits>, index: usize, id: Option<&mut MaybeUninit<u32>>) -> SslmStatus {
    guard(|| {
        let id = result(id, "id")?;
        *id = item(&required(hits, "hits")?.0, index)?.id().unwrap_or(SSLM_NO_ID);
        Ok(())
    })
}

/// Says how well one hit matches: about 0 for another subject, and about 1 for the same statement.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_hits_score(
    hits: Option<&SslmHits>,
    index: usize,
    score: Option<&mut MaybeUninit<f64>>,
) -> SslmStatus {
    guard(|| {
        let score = result(score, "score")?;
        *score = item(&required(hits, "hits")?.0, index)?.score();
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_hits_free(hits: Option<Box<SslmHits>>) {
    free(hits);
}
