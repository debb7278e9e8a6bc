//! Keeps two states of one sequence in step, for a model that runs in the background.
//!
//! The game's state is a *stand-in*: it has the tokens, the queue and the counts, but no pages. The background thread's
//! state has those too.

use super::queue::OutputRequest;
use super::saturation::SaturationCounts;
use super::state::SequenceState;
use superslm_core::BackendError;

/// Where a state stands, without its drafts.
#[derive(Debug)]
pub(crate) struct Standing {
    tokens: Vec<u32>,
    marks: Marks,
    start: usize,
    last_added: usize,
    counts: SaturationCounts,
    failure: Option<BackendError>,
}

/// What changes whenever a standing does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Marks {
    cached: usize,
    end: usize,
    request: Option<OutputRequest>,
    needs_plan: bool,
    has_failed: bool,
    can_look_ahead: bool,
}

impl Marks {
    pub(crate) fn of(state: &SequenceState) -> Self {
        let (queue, length) = (&state.queue, state.settled_tokens().len());
        Self {
            cached: state.cache.cached.min(length),
            end: queue.end.min(length),
            request: queue.request,
            needs_plan: queue.needs_plan,
            has_failed: state.failure.is_some(),
            can_look_ahead: state.can_look_ahead(),
        }
    }
}

impl Standing {
    pub(crate) fn of(state: &SequenceState) -> Self {
        Self {
            tokens: state.settled_tokens().to_vec(),
            marks: Marks::of(state),
            start: state.queue.start,
            last_added: state.queue.last_added,
            counts: state.saturation.counts,
            failure: state.failure.clone(),
        }
    }

    pub(crate) fn can_look_ahead(&self) -> bool {
        self.marks.can_look_ahead
    }

    pub(crate) fn into_failure(self) -> Option<BackendError> {
        self.failure
    }

    pub(crate) fn copy_to(self, stand_in: &mut SequenceState) {
        let (queue, Marks { cached, end, request, needs_plan, .. }) = (&mut stand_in.queue, self.marks);
        (queue.start, queue.end, queue.last_added) = (self.start, end, self.last_added);
        (queue.request, queue.needs_plan) = (request, needs_plan);
        (stand_in.cache.tokens, stand_in.cache.cached) = (self.tokens, cached);
        (stand_in.saturation.counts, stand_in.failure) = (self.counts, self.failure);
    }
}

/// Gives `state` the `counts` of its stand-in. Clamps that it has counted beyond those are to be counted again.
pub(crate) fn take_counts(state: &mut SequenceState, counts: SaturationCounts) {
    let own = std::mem::replace(&mut state.saturation.counts, counts);
    if own != counts {
        state.saturation.has_strays = true;
        if own.total.total() > 0 {
            state.truncate(state.first_uncounted());
        }
    }
}
