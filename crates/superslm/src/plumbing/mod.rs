//! What the command, the converter and the tests need beyond the public API. It may change in any release.

mod digests;
mod synthetic;

use std::sync::Arc;

#[cfg(feature = "gpu")]
pub(crate) use digests::replay_async;
pub(crate) use digests::{compare, digests_async};
pub use digests::{digests, part_name, replay};
pub use superslm_core::MAX_BATCH;
pub use superslm_cpu::MAX_THREADS;
#[cfg(feature = "gpu")]
pub use superslm_gpu::{Instruments, Options as GpuOptions};
pub use synthetic::{SYNTHETIC, random_adapter, random_adapter_of, random_model, random_packed_model, synthetic};

use crate::decoder::{Logits, Past, Workspace};
pub use crate::text::MAX_DOCUMENT_BYTES;
use crate::{Decoder, Error, Model, Schema};

/// What `decoder` picks from `logits` in turn number `turn`, after these replies, of which the last is under way.
pub fn choose(decoder: &Decoder, logits: &[i32], replies: &[&[u32]], turn: usize) -> u32 {
    decoder.choose(
        Logits::All(logits),
        None,
        Past { replies: replies.iter().copied(), turn },
        &mut Workspace::default(),
    )
}

/// The model's vocabulary, sorted for making masks.
pub fn schema_tokens(model: &Model) -> Arc<superslm_schema::Tokens> {
    model.schemas.tokens(model.file().vocabulary())
}

/// Whether the masks of `schema` allow each token of `text` in turn, and then the end.
pub fn allows(schema: &Schema, text: &str) -> Result<bool, Error> {
    let (tokens, vocabulary, mut matcher) =
        (schema.model.tokenize(text)?, schema.model.file().vocabulary(), schema.matcher());
    let mut is_allowed =
        |token| matcher.mask(usize::MAX).contains(token) && matcher.push(vocabulary.spelling(token), usize::MAX);
    Ok(tokens.iter().all(|&token| is_allowed(token)) && matcher.is_complete() && schema.model.spell(&tokens) == text)
}

/// The greedy decoder's choice.
pub fn greedy(logits: &[i32]) -> u32 {
    crate::decoder::greedy(logits)
}
