//! Which turns a conversation forgets when it is full.

use super::transcript::{Transcript, TurnTokens, WhenFull};
use crate::error::Error;

/// The tokens that must be free after the last turn, and those that should be.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Room {
    pub(crate) least: usize,
    pub(crate) wanted: usize,
}

/// Forgets old turns if the transcript is too full. With `room`, the last turn is under way and stays.
pub(crate) fn fit(transcript: Transcript, room: Option<Room>) -> Result<Transcript, Error> {
    let Room { least, wanted } = room.unwrap_or_default();
    let wanted = wanted.max(least);
    let fits = |transcript: &Transcript, room| transcript.len() + room <= transcript.capacity();
    if fits(&transcript, wanted) {
        return Ok(transcript);
    }

    let (older, newest) = transcript.turns().split_at(transcript.turns().len() - usize::from(room.is_some()));
    let (size, newest) = (transcript.size(), newest.iter().map(TurnTokens::len).sum::<usize>());
    let mut room_for_older = (size / 2).min(size.saturating_sub(newest + wanted));
    // The oldest always goes.
    let mut forgotten = older.len();
    while forgotten > 1 && older[forgotten - 1].len() <= room_for_older {
        forgotten -= 1;
        room_for_older -= older[forgotten].len();
    }
    // A turn's tokens can change a little when it becomes the first, so the result is checked.
    let mut shorter = transcript.forgetting(forgotten)?;
    while forgotten < older.len() && !fits(&shorter, wanted) {
        forgotten += 1;
        shorter = transcript.forgetting(forgotten)?;
    }

    if !fits(&shorter, least) {
        let needed = shorter.len() + least - (shorter.capacity() - shorter.size());
        return Err(Error::TooLong { needed, available: shorter.size() });
    }
    if forgotten > 0 && transcript.when_full == WhenFull::Refuse {
        let needed = (transcript.len() + wanted).saturating_sub(transcript.prefix_length());
        return Err(Error::Full { needed, available: size });
    }
    Ok(shorter)
}
