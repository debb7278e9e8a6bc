//! Work that no call has asked for, but that the next request will need. It is done by steps that have nothing urgent.
//!
//! There are two kinds. A sequence's *tail* is the tokens that its KV cache lacks, as when a turn has lost its context.
//! Its shadow is for when it next forgets turns.

use super::member::{Hold, Member};
use super::meter::Meter;
use super::{round, shadow};

/// Queues the tails, for the length of this call.
pub(super) fn queue_tails(members: &mut [Member<'_>]) {
    for member in members {
        let state = &mut *member.state;
        member.has_queued_tail = !member.stands_back
            && member.hold == Hold::Free
            && !state.needs_rows()
            && state.failure.is_none()
            && state.has_tail();
        if member.has_queued_tail {
            state.queue.end = state.cache.tokens.len();
        }
    }
}

/// Takes them out of the queue again, so that the game sees no work. Half a chunk stays where it is.
pub(super) fn unqueue_tails(members: &mut [Member<'_>]) {
    for Member { state, .. } in members.iter_mut().filter(|member| member.has_queued_tail) {
        state.unqueue();
        state.foresight.has_failed |= state.failure.take().is_some();
    }
}

/// Prefills shadows, one at a time, the one that is likeliest to be needed first. It does nothing while any member has
/// rows that were asked for. `before_tails`, it does only those that the very next request will probably need.
pub(super) fn prefill_shadows(members: &mut [Member<'_>], meter: &mut Meter<'_>, before_tails: bool) {
    if members.iter().any(|member| member.state.has_work() && member.state.needs_rows()) {
        return;
    }
    let is_ready = |member: &&mut Member<'_>| {
        let state = &*member.state;
        let is_due = if before_tails {
            state.foresight.is_nearly_full && state.missing_base().is_none()
        } else {
            !state.has_tail()
        };
        is_due
            && state.foresight.wants_shadow()
            && state.failure.is_none()
            && member.hold == Hold::Free
            && !member.stands_back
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
