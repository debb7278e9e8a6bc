//! Gets a sequence the KV cache of the prefixes beneath it: from a save, or by having them prefilled.

use std::sync::Arc;

use superslm_core::{BackendError, PAGE, Saturation};

use super::member::Hold;
use super::priority::Priority;
use super::saturation::SaturationCounts;
use super::state::SequenceState;
use crate::cache::{Loan, SavedKv, Shared};

/// Adopts the base, or else borrows the lowest prefix beneath it that lacks its KV cache, to be prefilled at `urgency`.
pub(super) fn reach_base(
    state: &mut SequenceState,
    urgency: Option<Priority>,
    loans: &mut Vec<Loan<SequenceState>>,
) -> Hold {
    if state.failure.is_some() || state.pending() == 0 || state.adopt_base() {
        return Hold::Free;
    }
    let shared = &state.base.as_ref().expect("it has a base to wait for").shared;
    if let Some(index) = loans.iter().position(|loan| Arc::ptr_eq(&loan.shared, shared)) {
        let most = loans[index].urgency().max(urgency);
        loans[index].set_urgency(most);
        return Hold::Loan(index);
    }
    let mut slot = shared.lock();
    let Some(owner) = slot.owner.as_mut() else { return Hold::Thread };
    match reach_base(owner, urgency, loans) {
        Hold::Free => {
            owner.set_urgency(urgency);
            loans.extend(shared.lend(slot));
            Hold::Loan(loans.len() - 1)
        }
        hold => hold,
    }
}

/// Takes what it can use of `saved`, and so does each prefix beneath it. Says whether that was anything.
pub(crate) fn import(state: &mut SequenceState, saved: SavedKv<'_>) -> Result<bool, BackendError> {
    let usable = state.cache.agreement(saved);
    if usable <= state.cache.cached {
        return Ok(false);
    }
    if let Some(base) = &state.base {
        import_prefix(&base.shared, saved, None)?;
    }
    if !state.adopt_base() {
        return Ok(false);
    }
    if usable > state.cache.cached {
        state.truncate(state.cache.cached / PAGE * PAGE);
        state.cache.import(saved, usable)?;
        state.saturation.has_strays = true;
    }
    Ok(true)
}

/// The same for a prefix, with the counts of all its tokens if those were saved. A prefix that another thread is
/// prefilling is left to that thread.
pub(super) fn import_prefix(
    shared: &Arc<Shared<SequenceState>>,
    saved: SavedKv<'_>,
    saturation: Option<Saturation>,
) -> Result<(), BackendError> {
    let slot = shared.lock();
    if !slot.owner.as_ref().is_some_and(|owner| owner.has_work()) {
        return Ok(());
    }
    let owner = &mut *shared.lend(slot).expect("it has its owner");
    if import(owner, saved)? {
        let total = saturation.unwrap_or(owner.saturation.counts.total);
        owner.saturation.counts = SaturationCounts { total, tokens: owner.cache.cached };
        if owner.cache.cached == owner.cache.tokens.len() {
            owner.queue.request = None;
        }
    }
    Ok(())
}
