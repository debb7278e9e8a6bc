//! Opens a pass for each model in turn, and fills it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::Poll;

use super::{Hold, Member, Meter, batch, guess};
use crate::Model;
use crate::engine::Session;

/// Works until the budget is spent, nobody is free to, or a prefix is finished.
pub(super) fn run(members: &mut [Member<'_>], meter: &mut Meter<'_>) {
    hold_those_in_flight(members);
    let can_work = |member: &&Member<'_>| member.has_chore() || member.can_read();
    while let Some(leader) = members.iter().filter(can_work).min_by_key(|member| member.rank()) {
        let memory = Arc::clone(leader.reader.memory());
        let (model, mut flow) = (&memory.model, Continue(()));
        let positions = members.iter().filter(|member| member.is_on(model)).map(|member| member.reader.capacity).max();
        let ended = meter.in_pass(model, positions.unwrap_or(0), |session, meter| {
            flow = fill(session, model, members, meter);
        });
        for member in members.iter_mut().filter(|member| member.is_on(model) && member.reader.has_work()) {
            member.reader.failure = ended.clone().err();
        }
        if model.engine.is_remote() {
            hold(members, model);
        }
        if flow.is_break() {
            break;
        }
    }
}

/// If a device still has work of anyone's, all its members wait: they then stay in one batch, and its queue stays short.
fn hold_those_in_flight(members: &mut [Member<'_>]) {
    for index in 0..members.len() {
        let member = &mut members[index];
        match member.is_free().then(|| member.reader.poll(None)) {
            Some(Err(error)) => member.reader.failure = Some(error),
            Some(Ok(Poll::Pending)) => {
                let memory = Arc::clone(member.reader.memory());
                hold(members, &memory.model);
            }
            _ => {}
        }
    }
}

fn hold(members: &mut [Member<'_>], model: &Model) {
    for member in members.iter_mut().filter(|member| member.is_free() && member.is_on(model)) {
        member.hold = Hold::Device;
    }
}

/// Does the work of one model's members, for as long as one of them leads. Breaks if the round is over.
fn fill(
    session: &mut dyn Session,
    model: &Model,
    members: &mut [Member<'_>],
    meter: &mut Meter<'_>,
) -> ControlFlow<()> {
    loop {
        let mut is_prefix_finished = false;
        let room =
            guess::room(members.iter().filter(|member| member.is_on(model) && member.reader.needs_rows()).count());
        for member in members.iter_mut().filter(|member| member.is_on(model)) {
            do_chores(session, member, room, meter);
            is_prefix_finished |= member.is_prefix && member.reader.is_done();
        }
        if is_prefix_finished || meter.is_spent() {
            return Break(());
        }
        members.sort_unstable_by_key(Member::rank);
        if session.must_pause() || !members[0].is_on(model) || !members[0].can_read() {
            return Continue(());
        }
        batch::run(session, model, members, meter);
    }
}

/// Does what costs no layer units: exporting K/V, handing over results, and planning the next token.
fn do_chores(session: &mut dyn Session, member: &mut Member<'_>, room_to_guess: usize, meter: &mut Meter<'_>) {
    while member.can_export() && !session.must_pause() && meter.has_time() {
        let outcome = member.reader.export_some(session);
        member.exports_left -= u64::from(outcome != Ok(Poll::Pending));
        meter.note_progress();
        member.settle(outcome);
    }
    if member.can_collect() {
        let listener = member.listener.as_deref_mut().map(|listener| listener as _);
        let outcome = member.reader.collect(session, listener, meter);
        member.settle(outcome);
    }
    if member.can_plan() && meter.has_time() {
        member.listener.iter_mut().for_each(|listener| member.reader.plan(&mut **listener, room_to_guess));
        meter.note_progress();
    }
}
