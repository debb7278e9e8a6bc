//! Gets a sequence the KV cache of the prefixes beneath it, by having them prefilled.

use std::sync::Arc;

use super::member::Hold;
use super::priority::Priority;
use super::state::SequenceState;
use crate::cache::{Loan, Slot};

/// Adopts the base, or else borrows the lowest prefix beneath it that lacks its KV cache, to be prefilled at `urgency`.
pub(super) fn reach_base(
    state: &mut SequenceState,
    urgency: Option<Priority>,
    loans: &mut Vec<Loan<SequenceState>>,
) -> Hold {
    if !state.has_work() || state.adopt_base() || state.pending() == 0 {
        return Hold::Free;
    }
    let shared = &state.base.as_ref().expect("it has a base to wait for").shared;
    if let Some(index) = loans.iter().position(|loan| Arc::ptr_eq(&loan.shared, shared)) {
        let most = loans[index].urgency().max(urgency);
        loans[index].set_urgency(most);
        return Hold::Loan(index);
    }
    let mut slot = shared.lock();
    let Slot { owner: Some(owner), waiters: 0, offers, .. } = &mut *slot else { return Hold::Thread };
    match reach_base(owner, urgency, loans) {
        Hold::Free => {
            owner.set_urgency(urgency);
            while owner.import.is_none()
                && let Some(offer) = offers.pop()
            {
                owner.import = offer.upgrade().filter(|saved| owner.can_import(saved));
            }
            loans.extend(shared.lend(slot));
            Hold::Loan(loans.len() - 1)
        }
        hold => hold,
    }
}
