//! Keeps a time budget for whoever is waiting, even if the game passes that budget from one sequence's step to the
//! next.
//!
//! None of this applies to a layer budget. What that buys must depend only on the members, or lockstep peers would
//! drift.

use std::sync::atomic::Ordering::Relaxed;

use super::member::Member;

/// While anyone waits for a first word, a full save gets one piece for so many urgent steps. Otherwise it gets one for
/// each.
const STEPS_A_PIECE: u64 = 16;

/// Tells the models of `members` that someone waits for them, if anyone does.
pub(super) fn announce(members: &mut [Member<'_>]) {
    let awaits_first_word = members.iter().any(|member| member.state.is_urgent() && !member.state.is_decoding());
    for Member { state, .. } in members.iter_mut().filter(|member| member.state.is_urgent()) {
        state.note_demand();
        state.executor.export_credit.fetch_add(if awaits_first_word { 1 } else { STEPS_A_PIECE }, Relaxed);
    }
}

/// Has each member who is not urgent stand back, if its model has had urgent work since its last step.
///
/// Full saves then share a few pieces, so that chatter cannot stall them.
pub(super) fn make_way(members: &mut [Member<'_>]) {
    let is_any_urgent = members.iter().any(|member| member.state.is_urgent());
    for member in members.iter_mut().filter(|member| !member.state.is_urgent()) {
        let demand = member.state.executor.demand.load(Relaxed);
        let is_in_demand = std::mem::replace(&mut member.state.foresight.demand, demand) != demand;
        // Beside an urgent member, the scheduler's own order sees to its rows.
        member.stands_back = is_in_demand && !is_any_urgent;
        if is_in_demand && member.can_export() {
            member.state.adopt_base();
            let spend = |credit| (credit >= STEPS_A_PIECE).then_some(0);
            member.pieces_left =
                member.state.executor.export_credit.fetch_update(Relaxed, Relaxed, spend).is_ok().into();
        }
    }
}
