//! Copies a saved KV cache into a sequence or a prefix, a page at a time. That costs time, but no layer units.

use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

use superslm_core::{BackendError, PAGE, Saturation};

use super::member::{Hold, Member};
use super::meter::Meter;
use super::state::SequenceState;
use crate::cache::{SavedKv, Shared};

/// The bytes of a save that are freed at once.
const FREED_AT_ONCE: usize = 1 << 20;

/// Has the next steps take what they can from `saved`, for `state` and for the prefixes beneath it.
pub(crate) fn offer(state: &mut SequenceState, saved: Arc<SavedKv>) {
    state.base.iter().for_each(|base| base.shared.offer(&saved));
    state.import = Some(saved);
}

/// Why another round may be able to do what this one could not.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    pub(super) has_given_way: bool,
    /// A prefix has taken all that it can. That may be all that anyone needs of it, so it is not prefilled further yet.
    pub(super) has_ended_a_prefix: bool,
}

/// Does the members' imports, and holds those that are not done.
pub(super) fn run(members: &mut [Member<'_>], meter: &mut Meter<'_>) -> Outcome {
    let (is_any_urgent, mut outcome) = (members.iter().any(|member| member.state.is_urgent()), Outcome::default());
    let is_ready = |member: &&mut Member<'_>| {
        member.state.import.is_some() && member.is_free() && member.state.missing_base().is_none()
    };
    for member in members.iter_mut().filter(is_ready) {
        let (is_prefix, gives_way) = (member.prefix_progress.is_some(), is_any_urgent && !member.state.is_urgent());
        while next_page(member.state).is_some() && member.is_free() {
            outcome.has_given_way |= gives_way;
            if gives_way || member.pieces_left == 0 || !meter.has_time_for_a_piece() {
                member.hold = Hold::Import;
                break;
            }
            member.pieces_left -= 1;
            meter.note_chore();
            match advance(member.state, is_prefix) {
                Ok(Poll::Ready(())) => {}
                Ok(Poll::Pending) => member.hold = Hold::Pages,
                Err(error) => member.state.failure = Some(error),
            }
        }
        if is_prefix && member.state.import.is_none() {
            member.state.spent_saves.clear();
            (member.hold, outcome.has_ended_a_prefix) = (Hold::Import, true);
        }
    }
    outcome
}

/// Frees the saves that are of no more use, as far as there is time. A call that has no time limit does it at once.
pub(super) fn tidy(members: &mut [Member<'_>], meter: &mut Meter<'_>) {
    for Member { state, .. } in members.iter_mut().filter(|member| !member.stands_back) {
        if state.cache.tokens.len() <= state.cache.cached + 1 && !state.queue.is_awaited() {
            state.end_import();
        }
        if !meter.is_timed() {
            state.spent_saves.clear();
        }
        while !state.spent_saves.is_empty() && meter.has_time() {
            let rest = state.spent_saves.pop().and_then(|bytes| bytes.shed(FREED_AT_ONCE));
            state.spent_saves.extend(rest);
            meter.note_chore();
        }
    }
}

/// Does it all now for a prefix and those beneath it, with the counts of all its tokens if those were saved. It waits
/// for the end of another thread's step on them.
pub(super) fn into_prefix(
    shared: &Arc<Shared<SequenceState>>,
    saved: &Arc<SavedKv>,
    saturation: Option<Saturation>,
) -> Result<(), BackendError> {
    if let Some(parent) = &shared.parent {
        into_prefix(&parent.shared, saved, None)?;
    }
    let mut owner = shared.lend_when_returned();
    if !owner.has_work()
        || !shared.parent.as_ref().is_none_or(|parent| owner.adopt_from(&parent.shared.lend_when_returned()))
    {
        return Ok(());
    }
    let before = owner.cache.cached;
    owner.import = Some(Arc::clone(saved));
    while next_page(&mut owner).is_some() {
        if advance(&mut owner, true)?.is_pending() {
            std::thread::yield_now();
        }
    }
    owner.end_import();
    owner.spent_saves.clear();
    if let Some(total) = saturation.filter(|_| owner.cache.cached > before) {
        owner.saturation.counts.total = total;
    }
    Ok(())
}

/// The positions to import next, if it can go on now. If it never can, this ends the import.
fn next_page(state: &mut SequenceState) -> Option<Range<usize>> {
    let saved = state.import.as_ref()?;
    if !state.can_import(saved) {
        state.end_import();
        // Between turns, a full save lacks at most the last token, which can wait for the next request.
        if !state.queue.is_awaited() && state.pending() == 1 {
            state.unqueue();
        }
        return None;
    }
    let start = state.cache.cached / PAGE * PAGE;
    (start >= saved.positions.start).then(|| start..state.importable(saved).min(start + PAGE))
}

/// Hashes a piece of the save, or copies a page. If the save is damaged, its tokens are prefilled instead.
fn advance(state: &mut SequenceState, is_prefix: bool) -> Result<Poll<()>, BackendError> {
    let (Some(positions), Some(saved)) = (next_page(state), state.import.clone()) else { return Ok(Poll::Ready(())) };
    let Poll::Ready(is_whole) = saved.is_whole() else { return Ok(Poll::Ready(())) };
    let Some(words) = saved.words(state.executor.config(), positions.clone()).filter(|_| is_whole) else {
        state.end_import();
        return Ok(Poll::Ready(()));
    };
    state.truncate(positions.start);
    let outcome = state.cache.import(words, positions.len())?;
    state.saturation.has_strays = true;
    if is_prefix {
        state.saturation.counts.tokens = state.cache.cached;
        state.queue.request.take_if(|_| state.cache.cached == state.cache.tokens.len());
    }
    Ok(outcome)
}
