//! One call of `step`, for one sequence or many.

use super::budget::{Budget, Step};
use super::delivery::OutputConsumer;
use super::fairness::Ledger;
use super::member::{Hold, Member};
use super::meter::Meter;
use super::prefix::reach_base;
use super::round;
use super::state::SequenceState;
use crate::error::Error;

/// Works for `members` until they are done or `budget` is spent. A failure is left with each member that it hit.
///
/// A lone member competes with nobody, and needs no `ledger`.
pub(crate) fn step(members: &mut [Member<'_>], budget: &mut Budget, mut ledger: Option<&mut Ledger>) -> Step {
    let has_work = |members: &[Member<'_>]| members.iter().any(|member| member.state.has_work());
    if has_work(members) && !budget.is_spent() {
        for member in members.iter_mut() {
            member.exports_left = budget.units;
        }
        let mut meter = Meter::start(budget);
        while round_with_prefixes(members, &mut meter, ledger.as_deref_mut()) {}
        meter.stop();
    }
    if !has_work(members) {
        Step::Done
    } else if !budget.is_spent() && members.iter().any(|member| member.hold != Hold::Free) {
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

/// A round in which the prefixes that members wait for are members too. Says whether one of those was finished.
fn round_with_prefixes(members: &mut [Member<'_>], meter: &mut Meter<'_>, ledger: Option<&mut Ledger>) -> bool {
    let mut loans = Vec::new();
    for member in members.iter_mut() {
        let urgency = member.state.urgency();
        member.hold = reach_base(member.state, urgency, &mut loans);
    }
    if loans.is_empty() {
        fair_round(members, meter, ledger);
        return false;
    }

    let prefixes = loans.iter_mut().map(Member::prefix);
    let mut all: Vec<_> = members.iter_mut().map(Member::reborrow).chain(prefixes).collect();
    fair_round(&mut all, meter, ledger);
    let is_any_held = all.iter().any(|member| member.hold == Hold::Device);

    let failures: Vec<_> = loans.iter_mut().map(|loan| loan.failure.take()).collect();
    for member in members {
        match member.hold {
            Hold::Loan(index) if failures[index].is_some() => member.state.failure.clone_from(&failures[index]),
            Hold::Free if is_any_held => member.hold = Hold::Device,
            _ => {}
        }
    }
    loans.iter().any(|loan| !loan.has_work())
}

/// A round that goes on from the waits in `ledger`, and leaves the new ones there.
fn fair_round(members: &mut [Member<'_>], meter: &mut Meter<'_>, ledger: Option<&mut Ledger>) {
    let Some(ledger) = ledger else { return round::run(members, meter) };
    ledger.forget_dropped();
    for member in members.iter_mut() {
        member.waiting = ledger.get(member.state);
    }
    round::run(members, meter);
    for member in members {
        ledger.set(member.state, member.waiting);
    }
}
