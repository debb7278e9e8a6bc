use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::Poll;

use superslm_core::BackendError;

use super::delivery::OutputConsumer;
use super::executor::Executor;
use super::fairness::Waiting;
use super::priority::Priority;
use super::state::SequenceState;
use crate::cache::Loan;

/// A sequence, for the length of one call.
pub(crate) struct Member<'a> {
    pub(super) state: &'a mut SequenceState,
    pub(super) consumer: Option<&'a mut dyn OutputConsumer>,
    /// For a prefix: where it tells other threads how many tokens it has prefilled.
    pub(super) prefix_progress: Option<Arc<AtomicUsize>>,
    /// Whether nobody waits for its work, while someone waits for another member's.
    pub(super) gives_way: bool,
    /// Whether it had work when the call began.
    pub(super) had_work: bool,
    pub(super) is_shadow: bool,
    /// Whether it is a shadow that only fills the rows which a reply leaves.
    pub(super) is_rider: bool,
    /// Whether it leaves this call's budget to urgent sequences that are not members.
    pub(super) stands_back: bool,
    pub(super) has_queued_tail: bool,
    /// Whether the time is up, and only the one piece of a batch that a fresh budget owes is left.
    pub(super) skips_chores: bool,
    pub(super) hold: Hold,
    pub(super) waiting: Waiting,
    /// Pieces of a full save that this call may still make or take in. They cost no layer units, so that one peer's
    /// saving does not put it out of step with the others.
    pub(super) pieces_left: u64,
}

/// What keeps a member from working in this round.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    Free,
    /// Work in flight.
    Device,
    /// A prefix that this call has borrowed.
    Loan(usize),
    /// A prefix that another thread is prefilling.
    Thread,
    /// Pages that another thread has yet to let go.
    Pages,
    /// A full save that is still being copied in.
    Import,
    /// Urgent sequences that are not members.
    Demand,
    /// The branches that score its ranking.
    Branches,
}

impl Hold {
    /// Whether only a device or another thread can end it.
    pub(super) fn is_in_flight(self) -> bool {
        matches!(self, Self::Device | Self::Thread | Self::Pages)
    }
}

impl<'a> Member<'a> {
    pub(crate) fn new(state: &'a mut SequenceState, consumer: Option<&'a mut dyn OutputConsumer>) -> Self {
        Self {
            had_work: state.has_work(),
            state,
            consumer,
            prefix_progress: None,
            gives_way: false,
            is_shadow: false,
            is_rider: false,
            stands_back: false,
            has_queued_tail: false,
            skips_chores: false,
            hold: Hold::Free,
            waiting: Waiting::default(),
            pieces_left: 0,
        }
    }

    pub(super) fn prefix(loan: &'a mut Loan<SequenceState>) -> Self {
        Self { prefix_progress: Some(Arc::clone(&loan.shared.cached)), ..Self::new(loan, None) }
    }

    pub(super) fn reborrow(&mut self) -> Member<'_> {
        let consumer = self.consumer.as_deref_mut().map(|consumer| consumer as &mut dyn OutputConsumer);
        Member { state: self.state, consumer, prefix_progress: self.prefix_progress.clone(), ..*self }
    }

    pub(super) fn is_on(&self, executor: &Arc<Executor>) -> bool {
        Arc::ptr_eq(&self.state.executor, executor)
    }

    pub(super) fn is_free(&self) -> bool {
        self.hold == Hold::Free && self.state.has_work()
    }

    pub(super) fn can_export(&self) -> bool {
        let (state, is_held) = (&self.state, matches!(self.hold, Hold::Device | Hold::Import));
        let awaits_import = state.import.is_some() && state.pending() > 0;
        state.is_exporting() && state.failure.is_none() && self.pieces_left > 0 && !is_held && !awaits_import
    }

    pub(super) fn can_collect(&self) -> bool {
        self.is_free() && self.state.pending() == 0 && self.state.queue.request.is_some()
    }

    pub(super) fn can_plan(&self) -> bool {
        self.is_free() && self.state.queue.needs_plan
    }

    /// Whether its prompt is prefilled, and its ranking has options left to score.
    pub(super) fn awaits_branches(&mut self) -> bool {
        let is_ready = self.state.queue.needs_plan && self.state.pending() == 0 && self.state.failure.is_none();
        let ranking = self.consumer.as_mut().filter(|_| is_ready).and_then(|consumer| consumer.ranking());
        ranking.is_some_and(|ranking| !ranking.firsts.is_empty() && !ranking.is_done())
    }

    /// A chore is work that costs no layer units.
    pub(super) fn has_chore(&self) -> bool {
        !self.skips_chores && (self.can_export() || self.can_collect() || self.can_plan())
    }

    pub(super) fn can_join_batch(&self) -> bool {
        let is_planned = !self.state.queue.needs_plan && !self.state.drafting.is_under_way();
        self.is_free() && self.state.pending() > 0 && is_planned && !self.gives_way && !self.is_rider
    }

    /// Whether it waits for its draft model.
    pub(super) fn is_drafting(&self) -> bool {
        self.is_free() && self.state.drafting.is_under_way() && self.consumer.is_some()
    }

    pub(super) fn can_ride(&self) -> bool {
        self.is_rider && self.is_free()
    }

    /// Takes note of how a chore went.
    pub(super) fn settle(&mut self, outcome: Result<Poll<()>, BackendError>) {
        match outcome {
            Ok(Poll::Ready(())) => {}
            Ok(Poll::Pending) => self.hold = Hold::Device,
            Err(error) => self.state.failure = Some(error),
        }
    }

    pub(super) fn weight(&self) -> u64 {
        self.state.urgency().map_or(1, Priority::weight)
    }

    /// Its priority's weight × (batches missed + 1). The highest score goes first, so every member comes to lead.
    pub(super) fn score(&self) -> u64 {
        self.weight().saturating_mul(self.waiting.batches)
    }

    /// The least goes first. It depends on no clock, and not on the order in which members were given.
    ///
    /// Whoever is past the layers is finished before a new batch is made, so that those who decode together stay so.
    #[inline(never)]
    pub(super) fn rank(&self) -> impl Ord + use<> {
        let chunk = self.state.queue.chunk.as_ref();
        let is_past_layers = chunk.is_some_and(|chunk| chunk.cursor.is_past_layers());
        let merits = (self.has_chore(), self.can_join_batch(), is_past_layers, self.score(), chunk.is_some());
        (Reverse(merits), *self.state.id)
    }
}
