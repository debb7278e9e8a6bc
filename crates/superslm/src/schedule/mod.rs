//! The scheduler: all model work, for sequences and prefixes alike, is done here.
//!
//! It keeps nothing between calls. What is half done lies in each [`Reader`], so members may change at any moment.

mod advance;
mod batch;
mod chunk;
mod counts;
mod export;
mod guess;
mod member;
mod meter;
mod pace;
mod reader;
mod round;
mod shared;

pub(crate) use counts::Counts;
pub(crate) use export::SavedKv;
pub(crate) use guess::MOST_GUESSES;
use member::Hold;
pub(crate) use member::{Listener, Member};
use meter::Meter;
pub(crate) use pace::Pace;
pub(crate) use reader::Reader;
pub(crate) use shared::{Base, Shared};

use crate::{Budget, Step};

/// Works for `members` until they are done or `budget` is spent. A failure is left with each member that it hit.
pub(crate) fn run(members: &mut [Member<'_>], budget: &mut Budget) -> Step {
    let has_work = |members: &[Member<'_>]| members.iter().any(|member| member.reader.has_work());
    if has_work(members) && !budget.is_spent() {
        members.iter_mut().for_each(|member| member.exports_left = budget.units);
        let mut meter = Meter::start(budget);
        while round_with_prefixes(members, &mut meter) {}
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

/// A round in which the unread prefixes that members need are members too. Says whether one of those was finished.
fn round_with_prefixes(members: &mut [Member<'_>], meter: &mut Meter<'_>) -> bool {
    let mut loans = Vec::new();
    for member in members.iter_mut() {
        member.hold = member.reader.reach_base(member.reader.urgency(), &mut loans);
    }
    if loans.is_empty() {
        round::run(members, meter);
        return false;
    }

    let (own, borrowed) = (members.iter_mut().map(Member::reborrow), loans.iter_mut().map(|loan| loan.reader()));
    let mut all: Vec<_> = own.chain(borrowed.map(Member::prefix)).collect();
    round::run(&mut all, meter);
    let is_any_held = all.iter().any(|member| member.hold == Hold::Device);

    let failures: Vec<_> = loans.iter_mut().map(|loan| loan.reader().failure.take()).collect();
    for member in members {
        match member.hold {
            Hold::Loan(index) if failures[index].is_some() => member.reader.failure.clone_from(&failures[index]),
            Hold::Free if is_any_held => member.hold = Hold::Device,
            _ => {}
        }
    }
    loans.iter_mut().any(|loan| !loan.reader().has_work())
}
