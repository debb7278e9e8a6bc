//! The part of a save's state that has a character's memories, and how it recalls.

use superslm_format::{FormatError, limits};

use super::codec::{StateReader, StateWriter, malformed};
use crate::generate::{MAX_MEMORIES, Mind, Recall};

/// Far more than a memory has.
const MEMORY_BYTES: usize = 1 << 14;

/// A character with nothing of the kind has only a flag.
pub(super) fn write_mind(out: &mut StateWriter, mind: &Mind) {
    let is_blank = !mind.recalls() && mind.memories.is_empty() && mind.recall == Recall::default();
    out.option((!is_blank).then_some(mind), |out, Mind { recall, knows, remembers, memories, .. }| {
        out.flags([*knows, *remembers]);
        out.texts(&recall.tags);
        [recall.passages, recall.tokens, recall.memories].into_iter().for_each(|count| out.number(count));
        out.fixed(&recall.threshold.to_le_bytes());
        out.number(memories.len());
        memories.iter().for_each(|memory| out.text(memory));
    });
}

pub(super) fn read_mind(from: &mut StateReader<'_>) -> Result<Option<Mind>, FormatError> {
    from.option(|from| {
        let ([knows, remembers], tags) = (from.flags()?, from.list(limits::TAGS, StateReader::text)?);
        let (passages, tokens, memories) = (from.number()?, from.number()?, from.number()?);
        let recall = Recall { tags, passages, tokens, memories, threshold: i32::from_le_bytes(from.fixed()?) };
        recall.check().map_err(|_| malformed("has a setting for recall that is out of range"))?;
        let memories = from.list(MAX_MEMORIES, |from| match from.text()? {
            text if text.len() > MEMORY_BYTES => Err(malformed("has a memory that is past its limit")),
            text => Ok(text.into()),
        })?;
        Ok(Mind { recall, knows, remembers, memories: memories.into(), built: Recall::default() })
    })
}
