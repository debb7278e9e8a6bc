//! Making a sequence.

use std::mem::MaybeUninit;

use superslm::{Recall, SequenceBuilder, WhenFull};

use crate::adapter::SslmAdapter;
use crate::arguments::{SslmString, SslmStrings, required, result};
use crate::backend::SslmModel;
use crate::decoder::SslmDecoder;
use crate::embedder::SslmEmbedder;
use crate::index::SslmIndex;
use crate::options::{self, With};
use crate::pool::SslmPool;
use crate::prefix::SslmPrefix;
use crate::sequence::{SslmSequence, borrow};
use crate::status::{Result, SslmStatus, guard};
use crate::tools::SslmTools;

/// Who a character is, and what it has.
#[repr(C)]
pub struct SslmSequenceOptions<'a> {
    /// The sizeof this struct.
    size: usize,
    /// Optional. The system prompt, which says who the character is. On a prefix, it follows the prefix's text.
    system: SslmString,
    /// Makes a request fail when the sequence is full. By default the oldest turns are forgotten.
    never_forget: bool,
    /// How many tokens of conversation it holds. The default is its pool's `sequence_tokens`, or else 2,048.
    tokens: usize,
    /// Optional. The default is greedy.
    decoder: Option<&'a SslmDecoder>,
    /// Optional. The default is its prefix's.
    adapter: Option<&'a SslmAdapter>,
    /// Optional. The character can call these.
    tools: Option<&'a SslmTools>,
    /// Optional. On each request, the character looks up the passages of this index that fit.
    knows: Option<&'a SslmIndex>,
    /// Optional. With this embedder, the character keeps the turns that it forgets, and recalls those that fit.
    remembers: Option<&'a SslmEmbedder>,
}

/// A character's share of the lore, and how much it recalls.
#[repr(C)]
pub struct SslmRecallOptions<'a> {
    /// The sizeof this struct.
    size: usize,
    /// It knows the passages that have no tags, and those that have one of these.
    tags: SslmStrings,
    /// The most passages and memories for one request. The default is 3.
    passages: usize,
    /// The most tokens that they take together. The default is 256.
    tokens: usize,
    /// The most memories that it keeps. The default is 256.
    memories: usize,
    /// Optional. Points to the least score that is recalled. The default is 0.2.
    threshold: Option<&'a f64>,
}

/// The body of each function that makes a sequence.
///
/// # Safety
///
/// `options` is null, or as the header demands.
unsafe fn build(
    options: *const SslmSequenceOptions<'_>,
    sequence: Option<&mut MaybeUninit<Option<Box<SslmSequence>>>>,
    start: impl FnOnce() -> Result<SequenceBuilder>,
) -> SslmStatus {
    guard(|| {
        let sequence = result(sequence, "sequence")?;
        // SAFETY: the caller makes the same promise.
        let options = unsafe { options::read(options, "options") }?;
        let builder = start()?
            .with(options.system.optional("system")?, SequenceBuilder::system)
            .with_flag(options.never_forget, |builder| builder.when_full(WhenFull::Refuse))
            .with_count(options.tokens, SequenceBuilder::tokens)
            .with(options.decoder.map(SslmDecoder::get), SequenceBuilder::decoder)
            .with(options.adapter, |builder, adapter| builder.adapter(&adapter.0))
            .with(options.tools, |builder, tools| builder.tools(&tools.0))
            .with(options.knows, |builder, lore| builder.knows(&lore.0))
            .with(options.remembers, |builder, embedder| builder.remembers(&embedder.0));
        *sequence = SslmSequence::handle(builder.build()?);
        Ok(())
    })
}

/// Makes a character with memory of its own. It does no model work. `options` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_model_sequence(
    model: Option<&SslmModel>,
    options: *const SslmSequenceOptions<'_>,
    sequence: Option<&mut MaybeUninit<Option<Box<SslmSequence>>>>,
) -> SslmStatus {
    // SAFETY: the caller keeps the header's rules.
    unsafe { build(options, sequence, || Ok(required(model, "model")?.0.sequence())) }
}

/// Makes a character in a pool, on no prefix. `options` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_pool_sequence(
    pool: Option<&SslmPool>,
    options: *const SslmSequenceOptions<'_>,
    sequence: Option<&mut MaybeUninit<Option<Box<SslmSequence>>>>,
) -> SslmStatus {
    // SAFETY: the caller keeps the header's rules.
    unsafe { build(options, sequence, || Ok(required(pool, "pool")?.0.sequence())) }
}

/// Makes a character on a prefix, in that prefix's pool. `options` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_prefix_sequence(
    prefix: Option<&SslmPrefix>,
    options: *const SslmSequenceOptions<'_>,
    sequence: Option<&mut MaybeUninit<Option<Box<SslmSequence>>>>,
) -> SslmStatus {
    // SAFETY: the caller keeps the header's rules.
    unsafe { build(options, sequence, || Ok(required(prefix, "prefix")?.0.sequence())) }
}

/// Replaces all of what the character recalls by, as when it is let into a secret. `options` is optional.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sslm_sequence_set_recall(
    sequence: Option<&SslmSequence>,
    options: *const SslmRecallOptions<'_>,
) -> SslmStatus {
    guard(|| {
        // SAFETY: the caller keeps the header's rules.
        let options = unsafe { options::read(options, "options") }?;
        let recall = Recall::new()
            .tags(options.tags.texts("tags")?)
            .with_count(options.passages, Recall::passages)
            .with_count(options.tokens, Recall::tokens)
            .with_count(options.memories, Recall::memories)
            .with(options.threshold.copied(), Recall::threshold);
        Ok(borrow(sequence)?.set_recall(recall)?)
    })
}
