//! Which turns a conversation forgets when it is full.

use super::transcript::{Transcript, WhenFull};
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
    /// The whole [`Cut`] too, so that the next turns need not forget again.
    Cut,
}

/// The oldest turns, which have a third of the tokens that pinned turns leave.
///
/// Later turns do not change it, so what is left without it can be prefilled long before the conversation is full.
struct Cut {
    unpinned: Vec<usize>,
    /// How many of those it takes. It never takes the last.
    count: usize,
    /// Whether those turns have that third between them.
    is_reached: bool,
}

impl Cut {
    /// Among the first `turns` of `transcript`.
    fn of(transcript: &Transcript, turns: usize) -> Self {
        let turns = &transcript.turns()[..turns];
        // The first turn carries the end of the prefix, which `size` leaves out.
        let carried = transcript.prefix_length() - transcript.prefix().tokens.len();
        let length = |index: usize| turns[index].len().saturating_sub(if index == 0 { carried } else { 0 });
        let (pinned, unpinned): (Vec<_>, Vec<_>) = (0..turns.len()).partition(|&index| turns[index].is_pinned);
        let third = transcript.size().saturating_sub(pinned.into_iter().map(length).sum()) / 3;
        let (mut count, mut gone) = (0, 0);
        while gone < third && count < unpinned.len() {
            gone += length(unpinned[count]);
            count += 1;
        }
        Self { count: count.min(unpinned.len().saturating_sub(1)), is_reached: gone >= third, unpinned }
    }
}

/// Whether it is worth asking [`after_next_cut`]. This takes no time.
pub(crate) fn may_cut(transcript: &Transcript) -> bool {
    let is_long = transcript.size().saturating_sub(transcript.free()) >= transcript.size() / 3;
    is_long && transcript.when_full == WhenFull::Forget && transcript.turns().len() > 1
}

/// What will be left of its turns when it next forgets, once that is known. The last is left out if it `is_open`.
pub(crate) fn after_next_cut(transcript: &Transcript, is_open: bool) -> Option<Transcript> {
    let cut = Some(Cut::of(transcript, transcript.turns().len())).filter(|cut| cut.is_reached && cut.count > 0)?;
    let mut left = transcript.displacing(&cut.unpinned[..cut.count]).ok()?;
    if is_open {
        left.pop();
    }
    (!left.turns().is_empty()).then_some(left)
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
    let Cut { unpinned, count: cut, .. } = Cut::of(transcript, older.len());
    if let Some(mut rest) = without_a_misfit(transcript, &unpinned, room.is_some())? {
        return fit(&mut rest, room, extent).map(|()| *transcript = rest);
    }
    let (least_count, excess) =
        (if extent == Extent::Cut { cut } else { 0 }, transcript.used() + wanted - transcript.capacity());
    let (mut count, mut gone) = (0, 0);
    // A turn's tokens change a little when it becomes the first, so this stops one short, and the next loop checks.
    while let Some(&index) = unpinned.get(count) {
        gone += older[index].len();
        if count >= least_count.max(1) && gone >= excess {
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

/// In less room than before, a turn may not fit even without the other `unpinned` ones. It must not take those with it.
fn without_a_misfit(transcript: &Transcript, unpinned: &[usize], is_open: bool) -> Result<Option<Transcript>, Error> {
    let pinned: usize = transcript.turns().iter().filter(|turn| turn.is_pinned).map(|turn| turn.len()).sum();
    let is_long = |&index: &usize| transcript.turns()[index].len() > transcript.size().saturating_sub(pinned) / 2;
    for index in unpinned.iter().copied().skip(1).filter(is_long).filter(|_| transcript.when_full == WhenFull::Forget) {
        let mut alone =
            transcript.displacing(&Vec::from_iter(unpinned.iter().copied().filter(|&other| other != index)))?;
        if is_open {
            alone.pop();
        }
        if alone.used() > alone.capacity() {
            return transcript.displacing(&[index]).map(Some);
        }
    }
    Ok(None)
}

/// Makes the last turn history. If its reply `never_began`, the turns that it displaced come back as far as they fit.
pub(crate) fn close_last(transcript: &mut Transcript, never_began: bool) {
    transcript.last_mut().close();
    if never_began
        && !transcript.forgotten.displaced.is_empty()
        && let Ok(mut whole) = transcript.with_displaced()
        && fit(&mut whole, Some(Room::default()), Extent::Least).is_ok()
    {
        *transcript = whole;
    }
    transcript.settle();
}

/// Removes the last turn. The turns that it displaced come back, as far as they fit. So does the layout that it
/// changed, if the transcript in that layout `is_possible`.
pub(crate) fn remove_last(transcript: &mut Transcript, is_possible: impl FnOnce(&Transcript) -> bool) {
    transcript.pop();
    if (!transcript.forgotten.displaced.is_empty() || transcript.has_switched_layout)
        && let Ok(whole) = transcript.with_displaced()
    {
        let fitted = |mut whole| fit(&mut whole, None, Extent::Least).ok().map(|()| whole);
        let earlier = whole.has_switched_layout.then(|| whole.clone().into_layout(!whole.is_in_thinking_layout()));
        let earlier = earlier.and_then(Result::ok).and_then(fitted).filter(is_possible);
        if let Some(whole) = earlier.or_else(|| fitted(whole)) {
            *transcript = whole;
        }
    }
    transcript.settle();
}
