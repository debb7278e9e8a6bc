use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::DerefMut;

use super::sequence::Sequence;
use crate::scheduler::{self, Budget, Ledger, Step};

/// Steps many sequences under one budget, in batches, so that the weights are read once for many tokens.
///
/// ```
/// use superslm::{Budget, Cast, Request};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// let mut guards = [model.sequence().build()?, model.sequence().build()?];
/// for guard in &mut guards {
///     guard.ask(Request::new("Who goes there?").max_tokens(8))?;
/// }
/// let mut cast = Cast::new();
/// while cast.step(&mut guards, &mut Budget::layers(8)).is_working() {
///     // One frame: show each guard's `take_text`.
/// }
/// for guard in &mut guards {
///     if let Some(error) = guard.take_error() {
///         return Err(error);
///     }
///     println!("{}", guard.take_reply().unwrap().text());
/// }
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// A cast owns no sequence. Each call is given the members, who may come, go and change order at any moment. No reply
/// depends on who else is there.
///
/// **Keep one cast from frame to frame**, because it remembers how long each sequence has waited. Each sequence has a
/// score: its [`Priority`](crate::Priority)'s weight × (batches missed + 1). The highest score goes first, so nobody
/// starves. Among equal scores, the sequence that was built first goes first.
///
/// While anyone is replying, the prefills of no higher priority share 8 to 16 of a batch's tokens. A long prompt
/// therefore slows the replies, but never stops them. A prefill that no request waits for, as after a restore, gets
/// only the budget that is left over.
#[derive(Debug, Clone, Default)]
pub struct Cast {
    ledger: Ledger,
    /// Whether anyone has waited for a member since it last said that it was done.
    is_waited_for: bool,
}

impl Cast {
    /// Makes one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Does the members' queued work, and that of the prefixes that they wait for, until it is done or `budget` is
    /// spent.
    ///
    /// A member that fails is left out until its [error is taken](Sequence::take_error), and the others go on. Members
    /// may be of different pools and models, though only those of one model share batches. One that has no work, and
    /// nothing to prepare, is only looked at, and never borrowed mutably.
    ///
    /// While nobody is waiting, it prepares the members for their next requests, as [`Sequence::step`] does.
    pub fn step<M: DerefMut<Target = Sequence>>(
        &mut self,
        members: impl IntoIterator<Item = M>,
        budget: &mut Budget,
    ) -> Step {
        let is_due = |member: &M| {
            let has_own = match (&member.link, &member.session.state) {
                (Some(link), state) => link.is_due(state),
                (None, state) => state.has_work() || state.can_look_ahead(),
            };
            let can_prepare = || member.recaller.as_ref().is_some_and(|recaller| recaller.can_prepare());
            member.recall_failure.is_none() && (has_own || member.is_recalling() || can_prepare())
        };
        let mut due: Vec<_> = members.into_iter().filter(is_due).collect();
        let mut due: Vec<&mut Sequence> = due.iter_mut().map(|member| &mut **member).collect();
        self.is_waited_for |= due.iter().any(|member| member.is_recalling() || member.session.state.is_waited_for());
        let mut step = recall(&mut due, budget);

        for Sequence { link, session, .. } in &mut due {
            let Some(link) = link else { continue };
            link.exchange(session);
            if link.is_working(&session.state, self.is_waited_for) && !step.is_working() {
                step = Step::InFlight;
            }
        }
        let is_own = |member: &Sequence| member.link.is_none() && !member.is_recalling();
        let is_urgent = |member: &Sequence| member.is_recalling() || is_own(member) && member.session.state.is_urgent();
        let is_any_urgent = due.iter().any(|member| is_urgent(member));
        let works = |member: &Sequence| is_own(member) && (!is_any_urgent || member.session.state.has_work());
        let mut members: Vec<_> =
            due.iter_mut().filter(|member| works(member)).map(|member| member.session.as_member()).collect();
        let own = scheduler::step(&mut members, budget, Some(&mut self.ledger));
        // A loop that began with a reply ends without the idle work, even if a restore has outlasted that reply.
        let has_work = || due.iter().any(|member| is_own(member) && member.session.state.has_work());
        if own.is_working() && (!self.is_waited_for || has_work()) {
            step = own;
        }
        if !step.is_working() && !self.is_waited_for {
            step = in_turn(&mut due, budget, &mut Sequence::prepare_recall);
        }
        self.is_waited_for &= step.is_working();
        step
    }
}

/// Does the searches that requests wait for. While others are being answered, those keep half of the budget.
fn recall(members: &mut [&mut Sequence], budget: &mut Budget) -> Step {
    if !members.iter().any(|member| member.is_recalling()) {
        return Step::Done;
    }
    let mut search = |member: &mut Sequence, budget: &mut Budget| {
        member.step_recall(budget).unwrap_or_else(|error| {
            member.recall_failure = Some(error);
            Step::Done
        })
    };
    if members.iter().any(|member| member.link.is_none() && member.session.state.is_urgent()) {
        budget.lend_half(|half| in_turn(members, half, &mut search))
    } else {
        in_turn(members, budget, &mut search)
    }
}

/// Gives the budget to each member that recalls, by priority and then by age, whatever order they were given in.
fn in_turn(
    members: &mut [&mut Sequence],
    budget: &mut Budget,
    work: &mut dyn FnMut(&mut Sequence, &mut Budget) -> Step,
) -> Step {
    let place = |(index, member): (usize, &&mut Sequence)| {
        member.recaller.as_ref().map(|_| (member.priority(), Reverse(*member.session.state.id), index))
    };
    let (mut order, mut step) = (BinaryHeap::from_iter(members.iter().enumerate().filter_map(place)), Step::Done);
    while let Some((.., index)) = order.pop() {
        step = match (step, work(members[index], budget)) {
            (Step::OutOfBudget, _) | (_, Step::Done) => step,
            (_, own) => own,
        };
    }
    step
}
