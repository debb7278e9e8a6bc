//! One call of `step`, for one sequence or many.

use std::sync::Arc;

use super::budget::{Budget, Step};
use super::delivery::OutputConsumer;
use super::fairness::Ledger;
use super::member::{Hold, Member};
use super::meter::Meter;
use super::prefix::reach_base;
use super::state::SequenceState;
use super::{branches, demand, idle, import, round, shadow};
use crate::error::Error;

/// Works for `members` until they are done or `budget` is spent. A failure is left with each member that it hit.
///
/// A call that finishes a reply, a feed or a save says that it is done, and leaves any idle work to the next. A lone
/// member competes with nobody, and needs no `ledger`.
pub(crate) fn step(members: &mut [Member<'_>], budget: &mut Budget, ledger: Option<&mut Ledger>) -> Step {
    let is_waited_for = members.iter().any(|member| member.state.is_waited_for());
    let is_left = |member: &Member<'_>| member.state.has_work() || (!is_waited_for && member.state.can_look_ahead());
    demand::announce(members);
    if members.iter().any(is_left) && !budget.is_spent() {
        work_undisturbed(members, budget, ledger);
    }
    if !members.iter().any(is_left) {
        Step::Done
    } else if !budget.is_spent() && members.iter().any(|member| member.hold.is_in_flight()) {
        Step::InFlight
    } else {
        Step::OutOfBudget
    }
}

/// The same for one sequence, whose failure is returned.
pub(crate) fn step_alone<'a>(
    state: &'a mut SequenceState,
    consumer: Option<&'a mut dyn OutputConsumer>,
    budget: &mut Budget,
) -> Result<Step, Error> {
    let mut members = [Member::new(state, consumer)];
    let step = step(&mut members, budget, None);
    members[0].state.take_error().map_or(Ok(step), Err)
}

/// Blocks until a sequence that wants no outputs has no work left.
pub(crate) fn flush_alone(state: &mut SequenceState) -> Result<(), Error> {
    while step_alone(state, None, &mut Budget::unlimited())?.is_working() {
        state.wait()?;
    }
    Ok(())
}

/// Others may wait for what a step borrows. So a step that borrows must not call a job system, which might start one of
/// them on top of it.
fn work_undisturbed(members: &mut [Member<'_>], budget: &mut Budget, ledger: Option<&mut Ledger>) {
    let may_borrow =
        |member: &Member<'_>| member.state.missing_base().is_some() || member.state.foresight.wants_shadow();
    let custom = members.iter().map(|member| &member.state.executor.weights.cpu).find(|cpu| cpu.threads().are_custom());
    let Some(cpu) = custom.filter(|_| members.iter().any(may_borrow)).map(Arc::clone) else {
        return work(members, budget, ledger);
    };
    if let Err(error) = cpu.threads().run_undisturbed(|| work(members, budget, ledger)) {
        for member in members.iter_mut().filter(|member| Arc::ptr_eq(&member.state.executor.weights.cpu, &cpu)) {
            match member.had_work {
                true => member.state.failure = Some(error.clone()),
                false => member.state.foresight.has_failed = true,
            }
        }
    }
}

fn work(members: &mut [Member<'_>], budget: &mut Budget, mut ledger: Option<&mut Ledger>) {
    // A save leaves the idle work as it is, for lockstep's sake, unless the call would then block until all that is
    // done.
    let is_busy =
        |member: &Member<'_>| member.state.is_urgent() || (member.state.is_exporting() && budget.is_unlimited());
    let (is_idle, pieces) = (!members.iter().any(is_busy), budget.units);
    let mut meter = Meter::start(budget);
    members.iter_mut().for_each(|member| member.pieces_left = pieces);
    if meter.is_timed() {
        demand::make_way(members);
    }
    if is_idle {
        import::tidy(members, &mut meter);
        idle::prefill_shadows(members, &mut meter, true);
        idle::queue_tails(members);
    }
    while round_with_loans(members, &mut meter, ledger.as_deref_mut(), pieces) {}
    idle::unqueue_tails(members);
    import::tidy(members, &mut meter);
    if is_idle {
        idle::prefill_shadows(members, &mut meter, false);
    }
    meter.stop();
}

/// A round in which the prefixes that members wait for are members too, and so are the branches of rankings, and
/// perhaps a shadow. Says whether anyone who was held can now go on.
fn round_with_loans(
    members: &mut [Member<'_>],
    meter: &mut Meter<'_>,
    ledger: Option<&mut Ledger>,
    pieces: u64,
) -> bool {
    let mut loans = Vec::new();
    for member in members.iter_mut() {
        let urgency = member.state.urgency();
        member.hold = if member.stands_back { Hold::Demand } else { reach_base(member.state, urgency, &mut loans) };
    }
    let (mut rider, mut waves) = (borrow_rider(members), Vec::new());
    for (index, member) in members.iter_mut().enumerate().filter(|(_, member)| member.hold == Hold::Free) {
        if let Some(wave) = branches::borrow(member) {
            member.hold = Hold::Branches;
            waves.push((index, wave));
        }
    }
    let has_next_wave = |members: &mut [Member<'_>], meter: &Meter<'_>| {
        !meter.is_spent() && members.iter_mut().any(branches::can_go_on)
    };
    if loans.is_empty() && rider.is_none() && waves.is_empty() {
        return fair_round(members, meter, ledger) || has_next_wave(members, meter);
    }

    let prefixes = loans.iter_mut().map(|loan| Member { pieces_left: pieces, ..Member::prefix(loan) });
    let riders =
        rider.iter_mut().map(|(_, shadow)| Member { is_shadow: true, is_rider: true, ..Member::new(shadow, None) });
    let options =
        waves.iter_mut().flat_map(|(_, wave)| wave).map(|it| Member::new(&mut it.state, Some(&mut it.scorer)));
    let mut all: Vec<_> =
        members.iter_mut().map(Member::reborrow).chain(prefixes).chain(riders).chain(options).collect();
    let can_go_on = fair_round(&mut all, meter, ledger);
    let [is_any_held, lacked_pages] =
        [Hold::Device, Hold::Pages].map(|hold| all.iter().any(|member| member.hold == hold));

    if let Some((index, shadow)) = rider {
        shadow::give_back(members[index].state, shadow);
    }
    waves.into_iter().for_each(|(index, wave)| branches::give_back(members[index].state, wave));
    loans.iter_mut().filter(|loan| loan.is_done()).for_each(|loan| loan.import = None);
    let failures: Vec<_> = loans.iter_mut().map(|loan| loan.failure.take()).collect();
    for member in members.iter_mut() {
        if member.hold == Hold::Free && member.awaits_branches() {
            member.hold = Hold::Branches;
        }
        match member.hold {
            Hold::Loan(index) if failures[index].is_some() => member.state.failure.clone_from(&failures[index]),
            Hold::Free | Hold::Loan(_) | Hold::Branches if is_any_held || lacked_pages => member.hold = Hold::Device,
            _ => {}
        }
    }
    can_go_on || loans.iter().any(|loan| !loan.has_work()) || has_next_wave(members, meter)
}

/// The shadow of the member who was asked last, if that is replying and its shadow is behind.
fn borrow_rider(members: &mut [Member<'_>]) -> Option<(usize, Box<SequenceState>)> {
    let is_ready = |member: &Member<'_>| {
        member.is_free() && member.state.queue.is_awaited() && member.state.foresight.wants_shadow()
    };
    let ready = members.iter_mut().enumerate().filter(|(_, member)| is_ready(member));
    let (index, member) = ready.max_by_key(|(_, member)| member.state.likelihood())?;
    shadow::look_ahead(member);
    shadow::is_behind(member.state).then(|| shadow::borrow(member.state))?.map(|shadow| (index, shadow))
}

/// A round that goes on from the waits in `ledger`, and leaves the new ones there. Says whether imports have left
/// work for another round.
fn fair_round(members: &mut [Member<'_>], meter: &mut Meter<'_>, ledger: Option<&mut Ledger>) -> bool {
    let imports = import::run(members, meter);
    if let Some(ledger) = ledger {
        ledger.forget_dropped();
        for member in members.iter_mut() {
            member.waiting = ledger.get(member.state);
        }
        round::run(members, meter);
        for member in members.iter() {
            ledger.set(member.state, member.waiting);
        }
    } else {
        round::run(members, meter);
    }
    imports.has_ended_a_prefix
        || (imports.has_given_way && !meter.is_spent() && !members.iter().any(|member| member.state.is_urgent()))
}
