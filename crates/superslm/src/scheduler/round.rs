//! Opens a pass for each model in turn, and fills it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::Poll;

use super::executor::Executor;
use super::member::{Hold, Member};
use super::meter::Meter;
use super::{batch, delivery, draft_model, drafter};
use crate::backend::OpenPass;

/// Works until the budget is spent, nobody is free to, a prefix is finished, or a shadow has pages that are wanted.
pub(super) fn run(members: &mut [Member<'_>], meter: &mut Meter<'_>) {
    hold_those_in_flight(members);
    while draft_model::draft(members, meter, run)
        && let Some(leader) = leader(members)
    {
        let (executor, mut flow) = (&Arc::clone(&leader.state.executor), Continue(()));
        let own = members.iter().filter(|member| member.is_on(executor));
        let positions = own.map(|member| member.state.cache.capacity()).max();
        let ended = meter.in_pass(executor, positions.unwrap_or(0), |pass, meter| {
            flow = fill(pass, executor, members, meter);
        });
        for member in members.iter_mut().filter(|member| member.is_on(executor) && member.state.has_work()) {
            member.state.failure = ended.clone().err();
        }
        if executor.engine().is_remote() {
            hold(members, executor);
        }
        if flow.is_break() {
            break;
        }
    }
}

fn leader<'a, 'b>(members: &'a mut [Member<'b>]) -> Option<&'a Member<'b>> {
    give_way(members);
    members.iter().filter(|member| member.has_chore() || member.can_join_batch()).min_by_key(|member| member.rank())
}

/// Work that nobody waits for is done only while there is no other.
fn give_way(members: &mut [Member<'_>]) {
    let is_urgent =
        |member: &Member<'_>| member.is_free() && member.state.needs_rows() && member.state.urgency().is_some();
    let is_any_urgent = members.iter().any(is_urgent);
    for member in members {
        member.gives_way = is_any_urgent && member.state.urgency().is_none();
    }
}

/// If a device still has work of anyone's, all its members wait: they then stay in one batch, and its queue stays
/// short.
fn hold_those_in_flight(members: &mut [Member<'_>]) {
    for index in 0..members.len() {
        let member = &mut members[index];
        match (member.is_free() || member.can_export()).then(|| member.state.poll(None)) {
            Some(Err(error)) => member.state.failure = Some(error),
            Some(Ok(Poll::Pending)) => {
                let executor = Arc::clone(&member.state.executor);
                hold(members, &executor);
            }
            _ => {}
        }
    }
}

fn hold(members: &mut [Member<'_>], executor: &Arc<Executor>) {
    for member in
        members.iter_mut().filter(|member| (member.is_free() || member.can_export()) && member.is_on(executor))
    {
        member.hold = Hold::Device;
    }
}

/// Does the work of one model's members, for as long as one of them leads. Breaks if the round is over.
fn fill(
    pass: &mut dyn OpenPass,
    executor: &Arc<Executor>,
    members: &mut [Member<'_>],
    meter: &mut Meter<'_>,
) -> ControlFlow<()> {
    if meter.is_timed() {
        // There may be time for only some of the chores.
        members.sort_unstable_by_key(Member::rank);
    }
    loop {
        let mut is_prefix_finished = false;
        let room = drafter::room(
            members
                .iter()
                .filter(|member| {
                    member.is_on(executor) && member.state.needs_rows() && !member.gives_way && !member.is_rider
                })
                .count(),
        );
        for member in members.iter_mut().filter(|member| member.is_on(executor)) {
            do_chores(pass, member, room, meter);
            is_prefix_finished |= member.prefix_progress.is_some() && member.state.is_done();
        }
        let is_in_the_way =
            members.iter().any(|member| member.is_shadow && member.state.cache.pool().spares.are_wanted());
        if is_prefix_finished || is_in_the_way || meter.is_spent() {
            return Break(());
        }
        // A draft model needs this pass's threads. The others wait for it, so that those who decode together stay so.
        if members.iter().any(Member::is_drafting) {
            return Continue(());
        }
        give_way(members);
        members.iter_mut().for_each(|member| member.skips_chores |= meter.is_out_of_time());
        members.sort_unstable_by_key(Member::rank);
        if pass.must_pause() || !members[0].is_on(executor) || !members[0].can_join_batch() {
            return Continue(());
        }
        batch::run(pass, executor, members, meter);
    }
}

/// Does what costs no layer units: exporting the KV cache, handing over outputs, and planning the next token.
fn do_chores(pass: &mut dyn OpenPass, member: &mut Member<'_>, room_to_draft: usize, meter: &mut Meter<'_>) {
    if !member.has_chore() {
        return;
    }
    while member.can_export() && !pass.must_pause() && meter.has_time_for_a_piece() {
        let outcome = member.state.export.as_mut().expect("it is exporting").advance(&member.state.cache, pass);
        member.pieces_left -= u64::from(outcome != Ok(Poll::Pending));
        meter.note_chore();
        member.settle(outcome);
    }
    if member.can_collect() {
        let consumer = member.consumer.as_deref_mut().map(|consumer| consumer as _);
        let outcome = delivery::collect(member.state, pass, consumer, meter);
        member.settle(outcome);
    }
    if member.awaits_branches() {
        member.hold = Hold::Branches;
    }
    while member.can_plan() && meter.has_time() {
        member.waiting.is_passed_over &= member.state.pending() > 0;
        match &mut member.consumer {
            Some(consumer) => {
                let begin = draft_model::beginning(&member.state.executor);
                delivery::plan(member.state, &mut **consumer, room_to_draft, begin);
            }
            None => member.state.halt(),
        }
        meter.note_chore();
    }
}
