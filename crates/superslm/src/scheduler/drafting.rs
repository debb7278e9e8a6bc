//! One sequence's use of a draft model.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::acceptance::Acceptance;
use super::drafter::MAX_DRAFT;

/// `State` is that of a sequence, which holds this in turn.
#[derive(Debug)]
pub(super) struct Drafting<State> {
    /// Made when it first drafts, so that a character who never speaks takes no memory for it.
    pub(super) state: Option<Box<State>>,
    /// The tokens of the sequence that this one leaves out.
    pub(super) gap: Range<usize>,
    /// While the sequence waits for that state: how many tokens are wanted, which is none if it is only catching up.
    pub(super) wanted: Option<usize>,
    /// They stay until they have been checked.
    pub(super) drafted: ArrayVec<u32, MAX_DRAFT>,
    pub(super) acceptance: Acceptance,
}

impl<State> Default for Drafting<State> {
    fn default() -> Self {
        Self { state: None, gap: 0..0, wanted: None, drafted: ArrayVec::new(), acceptance: Acceptance::default() }
    }
}

impl<State> Drafting<State> {
    pub(super) fn is_under_way(&self) -> bool {
        self.wanted.is_some()
    }

    /// Keeps the KV cache, of which the next draft can use whatever still has the same tokens.
    pub(super) fn cancel(&mut self, halt: fn(&mut State)) {
        if self.wanted.take().is_some() {
            self.state.iter_mut().for_each(|state| halt(state));
        }
        self.drafted.clear();
    }

    /// Says whether the draft that was checked is its own.
    pub(super) fn learn(&mut self, accepted: usize, was_next_wrong: bool) -> bool {
        let is_own = !self.drafted.take().is_empty();
        if is_own {
            self.acceptance.learn(accepted, was_next_wrong);
        }
        is_own
    }

    pub(super) fn give_up(&mut self) {
        self.state = None;
        self.acceptance.rest();
    }
}
