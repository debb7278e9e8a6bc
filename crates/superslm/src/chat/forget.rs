//! Which turns a conversation forgets when it is full.

use super::transcript::{Transcript, WhenFull};
use super::turn_tokens::TurnTokens;
use crate::error::Error;

/// The tokens that must be free after the last turn, and those that should be.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Room {
    pub(crate) least: usize,
    pub(crate) wanted: usize,
}

/// How much is forgotten, once something has to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// No more than must go.
    Least,
    /// Down to half of the room, so that the next turns need not forget again.
    Half,
}

/// Displaces old turns if the transcript is too full. With `room`, the last turn is under way and stays. If this fails,
/// nothing has changed.
pub(crate) fn fit(transcript: &mut Transcript, room: Option<Room>, extent: Extent) -> Result<(), Error> {
    let Room { least, wanted } = room.unwrap_or_default();
    let wanted = wanted.max(least);
    let fits = |transcript: &Transcript, room| transcript.used() + room <= transcript.capacity();
    if fits(transcript, wanted) {
        return Ok(());
    }

    let (turns, size) = (transcript.turns(), transcript.size());
    let older = &turns[..turns.len() - usize::from(room.is_some())];
    let unpinned: Vec<_> = (0..older.len()).filter(|&index| !older[index].is_pinned).collect();
    let (mut count, mut gone) = (0, 0);
    let unpinned_tokens: usize = unpinned.iter().map(|&index| older[index].len()).sum();
    let pinned_tokens = older.iter().map(TurnTokens::len).sum::<usize>() - unpinned_tokens;
    // The first turn carries the end of the prefix, which `size` leaves out.
    let carried = transcript.prefix_length() - transcript.prefix().tokens.len();
    let is_first_pinned = older.first().is_some_and(|first| first.is_pinned);
    let half = (size + if is_first_pinned { carried } else { 0 }).saturating_sub(pinned_tokens) / 2;
    let excess = transcript.used() + wanted - transcript.capacity();
    // A turn's tokens change a little when it becomes the first, so this stops one short, and the next loop checks.
    while let Some(&index) = unpinned.get(count) {
        let is_above_half = extent == Extent::Half && unpinned_tokens - gone > half && count + 1 < unpinned.len();
        gone += older[index].len();
        if count > 0 && gone >= excess && !is_above_half {
            break;
        }
        count += 1;
    }
    let mut shorter = transcript.displacing(&unpinned[..count])?;
    while count < unpinned.len() && !fits(&shorter, wanted) {
        count += 1;
        shorter = transcript.displacing(&unpinned[..count])?;
    }

    if !fits(&shorter, least) {
        let alone = transcript.displacing(&Vec::from_iter(0..older.len()))?;
        let needed = |transcript: &Transcript| transcript.used() + least - (transcript.capacity() - transcript.size());
        return Err(match fits(&alone, least) {
            true => Error::Full { needed: needed(&shorter), available: shorter.size() },
            false => Error::TooLong { needed: needed(&alone), available: alone.size() },
        });
    }
    if count > 0 && transcript.when_full == WhenFull::Refuse {
        let needed = (transcript.used() + wanted).saturating_sub(transcript.prefix_length());
        return Err(Error::Full { needed, available: size });
    }
    *transcript = shorter;
    Ok(())
}

/// Removes the last turn. The turns that it displaced come back, as far as they fit.
pub(crate) fn remove_last(transcript: &mut Transcript) {
    transcript.pop();
    if !transcript.forgotten.displaced.is_empty()
        && let Ok(mut whole) = transcript.with_displaced()
        && fit(&mut whole, None, Extent::Least).is_ok()
    {
        *transcript = whole;
    }
    transcript.settle();
}
