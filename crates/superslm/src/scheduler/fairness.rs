//! How long each sequence has waited for a batch. A `Cast` keeps this from one call to the next.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::state::SequenceState;

/// One sequence's wait.
#[derive(Debug, Clone, Copy)]
pub(super) struct Waiting {
    /// One more than the batches that it has missed.
    pub(super) batches: u64,
    /// Whether it was left out of a batch that has not ended.
    pub(super) is_passed_over: bool,
}

impl Default for Waiting {
    fn default() -> Self {
        Self { batches: 1, is_passed_over: false }
    }
}

/// The waits of all the live sequences that one `Cast` has stepped, by id.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ledger(HashMap<u64, Account>);

#[derive(Debug, Clone)]
struct Account {
    id: Weak<u64>,
    epoch: u64,
    waiting: Waiting,
}

impl Ledger {
    /// A wait starts over when the sequence is given new work.
    pub(super) fn get(&self, state: &SequenceState) -> Waiting {
        match self.0.get(&state.id) {
            Some(account) if account.epoch == state.queue.epoch => account.waiting,
            _ => Waiting::default(),
        }
    }

    pub(super) fn set(&mut self, state: &SequenceState, waiting: Waiting) {
        self.0.insert(*state.id, Account { id: Arc::downgrade(&state.id), epoch: state.queue.epoch, waiting });
    }

    pub(super) fn forget_dropped(&mut self) {
        self.0.retain(|_, account| account.id.strong_count() > 0);
    }
}
