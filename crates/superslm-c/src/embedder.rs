//! Embedders, and the intents that need nothing more.

use std::mem::MaybeUninit;

use superslm::{Embedder, Intents, ModelBuilder, TextKind};

use crate::arguments::{
    MOST_ITEMS, SslmByteView, SslmString, SslmStrings, SslmView, handle, required, result, unknown,
};
use crate::arrays::copy;
use crate::backend::SslmModelOptions;
use crate::job::{SslmJob, Work};
use crate::model::open;
use crate::options::With;
use crate::status::{Result, SslmStatus, free, guard};

/// A tiny model that finds texts by their meaning.
pub struct SslmEmbedder(pub Embedder);

/// Tells which of a game's commands a player's line means.
pub struct SslmIntents(Intents);

/// One of a game's commands.
#[repr(C)]
pub struct SslmLabel {
    /// Its name.
    name: SslmString,
    /// Lines that mean it. Five varied ones are a good start.
    examples: SslmStrings,
}

/// A list of commands of yours.
pub type SslmLabels = SslmView<SslmLabel>;

/// One of the SSLM_TEXT constants. Some embedders read a query differently from a passage.
pub type SslmTextKind = u32;
/// Text that is embedded as it is.
pub const SSLM_TEXT_PLAIN: SslmTextKind = 0;
/// What is searched for.
pub const SSLM_TEXT_QUERY: SslmTextKind = 1;
/// What is searched through.
pub const SSLM_TEXT_PASSAGE: SslmTextKind = 2;

/// Reads an embedder's .sslm file. `options` is optional. Blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_embedder_open(
    path: SslmString,
    options: *const SslmModelOptions<'_>,
    embedder: Option<&mut MaybeUninit<Option<Box<SslmEmbedder>>>>,
) -> SslmStatus {
    let read = |builder: ModelBuilder| Ok(SslmEmbedder(builder.open_embedder(path.get("path")?)?));
    // SAFETY: the caller keeps the header's rules.
    unsafe { open(options, (embedder, "embedder"), read) }
}

/// As sslm_embedder_open, from a copy of a file's bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_embedder_load(
    bytes: SslmByteView,
    options: *const SslmModelOptions<'_>,
    embedder: Option<&mut MaybeUninit<Option<Box<SslmEmbedder>>>>,
) -> SslmStatus {
    let load = |builder: ModelBuilder| Ok(SslmEmbedder(builder.load_embedder(copy(bytes.get("bytes")?)?)?));
    // SAFETY: the caller keeps the header's rules.
    unsafe { open(options, (embedder, "embedder"), load) }
}

/// Starts to embed `texts`.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_embedder_embed(
    embedder: Option<&SslmEmbedder>,
    kind: SslmTextKind,
    texts: SslmStrings,
    job: Option<&mut MaybeUninit<Option<Box<SslmJob>>>>,
) -> SslmStatus {
    guard(|| {
        let job = result(job, "job")?;
        let kind = match kind {
            SSLM_TEXT_PLAIN => TextKind::Plain,
            SSLM_TEXT_QUERY => TextKind::Query,
            SSLM_TEXT_PASSAGE => TextKind::Passage,
            _ => return Err(unknown("kind", kind)),
        };
        *job = SslmJob::handle(Work::Embed(required(embedder, "embedder")?.0.embed_as(kind, texts.texts("texts")?)?));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_embedder_free(embedder: Option<Box<SslmEmbedder>>) {
    free(embedder);
}

/// Makes intents of some commands. The first line to be classified has the examples embedded too.
///
/// `threshold` is optional. It points to the least confidence that gets a label, and the default is 0.3.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_intents_new(
    embedder: Option<&SslmEmbedder>,
    labels: SslmLabels,
    threshold: Option<&f64>,
    intents: Option<&mut MaybeUninit<Option<Box<SslmIntents>>>>,
) -> SslmStatus {
    guard(|| {
        let intents = result(intents, "intents")?;
        let labels = labels.at_most(MOST_ITEMS, "labels")?.iter();
        let labels = labels.map(|label| Ok((label.name.get("name")?, label.examples.texts("examples")?)));
        let new = Intents::new(&required(embedder, "embedder")?.0, labels.collect::<Result<Vec<_>>>()?)?;
        *intents = handle(SslmIntents(new.with(threshold.copied(), Intents::threshold)));
        Ok(())
    })
}

/// Starts to find the command that `line` means.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_intents_classify(
    intents: Option<&SslmIntents>,
    line: SslmString,
    job: Option<&mut MaybeUninit<Option<Box<SslmJob>>>>,
) -> SslmStatus {
    guard(|| {
        let job = result(job, "job")?;
        *job = SslmJob::handle(Work::Classify(required(intents, "intents")?.0.classify(line.get("line")?)?));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_intents_free(intents: Option<Box<SslmIntents>>) {
    free(intents);
}
