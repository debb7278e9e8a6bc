//! Work that no call has asked for, but that the next request will need. It is done by steps that have nothing urgent.
//!
//! There are two kinds. A sequence's *tail* is the tokens that its KV cache lacks, as when a turn has lost its context. Its
//! shadow is for when it next forgets turns.

use std::sync::atomic::Ordering::Relaxed;

use super::member::{Hold, Member};
use super::meter::Meter;
use super::{round, shadow};

/// Tells the models of `members` that someone waits for them.
pub(super) fn note_demand(members: &mut [Member<'_>]) {
    for member in members.iter_mut().filter(|member| member.state.is_urgent()) {
        member.state.note_demand();
    }
}

/// Says who may look ahead in this call, in which nobody is urgent.
///
/// A game may pass one budget from sequence to sequence, and the next may be urgent. So under a time budget, a sequence
/// does not look ahead if its model has had urgent work since its last step. A layer budget must not depend on others.
pub(super) fn allow(members: &mut [Member<'_>], is_timed: bool) {
    for member in members {
        let demand = member.state.executor.demand.load(Relaxed);
        let is_quiet = std::mem::replace(&mut member.state.foresight.demand, demand) == demand;
        member.looks_ahead = !member.state.needs_rows() && member.state.can_look_ahead() && (is_quiet || !is_timed);
    }
}

/// Queues the tails, for the length of this call.
pub(super) fn queue_tails(members: &mut [Member<'_>]) {
    for Member { state, .. } in members.iter_mut().filter(|member| member.looks_ahead && member.state.has_tail()) {
        state.queue.end = state.cache.tokens.len();
    }
}

/// Takes them out of the queue again, so that the game sees no work. Half a chunk stays where it is.
pub(super) fn unqueue_tails(members: &mut [Member<'_>]) {
    for Member { state, .. } in members.iter_mut().filter(|member| member.looks_ahead) {
        state.unqueue();
        state.foresight.has_failed |= state.failure.take().is_some();
    }
}

/// Prefills shadows, one at a time, the one that is likeliest to be needed first.
pub(super) fn prefill_shadows(members: &mut [Member<'_>], meter: &mut Meter<'_>) {
    let is_ready = |member: &&mut Member<'_>| {
        member.looks_ahead
            && member.hold == Hold::Free
            && !member.state.has_tail()
            && member.state.foresight.wants_shadow()
    };
    while let Some(member) = members.iter_mut().filter(is_ready).max_by_key(|member| member.state.likelihood()) {
        if meter.is_spent() || !meter.has_time() {
            return;
        }
        shadow::look_ahead(member);
        let Some(mut shadow) = shadow::borrow(member.state) else { continue };
        let mut alone = [Member { is_shadow: true, ..Member::new(&mut shadow, None) }];
        round::run(&mut alone, meter);
        member.hold = alone[0].hold;
        shadow::give_back(member.state, shadow);
    }
}
