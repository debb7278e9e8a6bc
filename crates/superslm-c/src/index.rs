//! Passages that can be searched.

use std::mem::MaybeUninit;

use superslm::{Index, Passage, Query};

use crate::arguments::{SslmByteView, SslmString, SslmStrings, handle, optional_result, required, result};
use crate::arrays::{SslmBytes, copy};
use crate::budget::{SslmBudget, SslmStep, step_with};
use crate::embedder::SslmEmbedder;
use crate::job::{SslmJob, Work};
use crate::options::With;
use crate::status::{Result, SslmStatus, free, guard};

/// Passages of text that can be searched by meaning and by words, such as a world's lore. Whoever knows the index sees
/// the passages that are added later too.
pub struct SslmIndex(pub Index);

fn passage(text: SslmString, tags: &SslmStrings) -> Result<Passage> {
    Ok(Passage::new(text.get("text")?).tags(tags.texts("tags")?))
}

/// Makes an empty index.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_new(
    embedder: Option<&SslmEmbedder>,
    index: Option<&mut MaybeUninit<Option<Box<SslmIndex>>>>,
) -> SslmStatus {
    guard(|| {
        let index = result(index, "index")?;
        *index = handle(SslmIndex(Index::new(&required(embedder, "embedder")?.0)));
        Ok(())
    })
}

/// Reads an index that was made with this embedder's file, as by the command `superslm index`. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_open(
    embedder: Option<&SslmEmbedder>,
    path: SslmString,
    index: Option<&mut MaybeUninit<Option<Box<SslmIndex>>>>,
) -> SslmStatus {
    guard(|| {
        let index = result(index, "index")?;
        *index = handle(SslmIndex(Index::open(&required(embedder, "embedder")?.0, path.get("path")?)?));
        Ok(())
    })
}

/// As sslm_index_open, from a copy of a file's bytes.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_load(
    embedder: Option<&SslmEmbedder>,
    bytes: SslmByteView,
    index: Option<&mut MaybeUninit<Option<Box<SslmIndex>>>>,
) -> SslmStatus {
    guard(|| {
        let index = result(index, "index")?;
        *index = handle(SslmIndex(Index::load(&required(embedder, "embedder")?.0, copy(bytes.get("bytes")?)?)?));
        Ok(())
    })
}

/// As sslm_index_load, but if another embedder made the index, steps embed it again. Use it for a player's save.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_rebuild(
    embedder: Option<&SslmEmbedder>,
    bytes: SslmByteView,
    index: Option<&mut MaybeUninit<Option<Box<SslmIndex>>>>,
) -> SslmStatus {
    guard(|| {
        let index = result(index, "index")?;
        *index = handle(SslmIndex(Index::rebuild(&required(embedder, "embedder")?.0, copy(bytes.get("bytes")?)?)?));
        Ok(())
    })
}

/// Adds a passage. If it has tags, only the characters that have one of those know it. `id` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_add(
    index: Option<&SslmIndex>,
    text: SslmString,
    tags: SslmStrings,
    id: Option<&mut MaybeUninit<u32>>,
) -> SslmStatus {
    guard(|| {
        let report = optional_result(id);
        report(required(index, "index")?.0.add(passage(text, &tags)?)?);
        Ok(())
    })
}

/// Cuts a long text into passages at its blank lines, and adds each. Their ids are `count` numbers from `first_id` on.
/// Both of those are optional.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_add_document(
    index: Option<&SslmIndex>,
    text: SslmString,
    tags: SslmStrings,
    first_id: Option<&mut MaybeUninit<u32>>,
    count: Option<&mut MaybeUninit<usize>>,
) -> SslmStatus {
    guard(|| {
        let (report_first, report_count) = (optional_result(first_id), optional_result(count));
        let ids = required(index, "index")?.0.add_document(passage(text, &tags)?)?;
        report_first(ids.start);
        report_count(ids.len());
        Ok(())
    })
}

/// Removes a passage. `was_there` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_remove(
    index: Option<&SslmIndex>,
    id: u32,
    was_there: Option<&mut MaybeUninit<bool>>,
) -> SslmStatus {
    guard(|| {
        let report = optional_result(was_there);
        report(required(index, "index")?.0.remove(id));
        Ok(())
    })
}

/// Counts the passages.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_count(index: Option<&SslmIndex>, count: Option<&mut MaybeUninit<usize>>) -> SslmStatus {
    guard(|| {
        let count = result(count, "count")?;
        *count = required(index, "index")?.0.len();
        Ok(())
    })
}

/// Embeds the passages that were added, so that no search has to. `step` is optional.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_step(
    index: Option<&SslmIndex>,
    budget: Option<&SslmBudget>,
    step: Option<&mut MaybeUninit<SslmStep>>,
) -> SslmStatus {
    step_with(budget, step, |budget| Ok(required(index, "index")?.0.step(budget)?))
}

/// Gives the bytes of an index file. Blocks.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_save(index: Option<&SslmIndex>, save: Option<&mut MaybeUninit<SslmBytes>>) -> SslmStatus {
    guard(|| {
        let save = result(save, "save")?;
        *save = required(index, "index")?.0.save()?.into();
        Ok(())
    })
}

/// Starts a search for the `top` passages that best match `text`.
///
/// `tags` is optional. With it, even if it is empty, the search sees only what a character with those tags knows.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_search(
    index: Option<&SslmIndex>,
    text: SslmString,
    top: usize,
    tags: Option<&SslmStrings>,
    job: Option<&mut MaybeUninit<Option<Box<SslmJob>>>>,
) -> SslmStatus {
    guard(|| {
        let job = result(job, "job")?;
        let tags = tags.map(|tags| tags.texts("tags")).transpose()?;
        let query = Query::new(text.get("text")?).top(top).with(tags, Query::tags);
        *job = SslmJob::handle(Work::Search(required(index, "index")?.0.search(query)?));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_index_free(index: Option<Box<SslmIndex>>) {
    free(index);
}
