use std::ops::DerefMut;

use super::sequence::Sequence;
use crate::scheduler::{self, Budget, Ledger, Step};

/// Steps many sequences under one budget, in batches, so that the weights are read once for up to 32 tokens.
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
        let is_due = |member: &M| match (&member.link, &member.session.state) {
            (Some(link), state) => link.is_due(state),
            (None, state) => state.has_work() || state.can_look_ahead(),
        };
        let mut working: Vec<_> = members.into_iter().filter(is_due).collect();
        self.is_waited_for |= working.iter().any(|member| member.session.state.is_waited_for());
        let mut step = Step::Done;
        for mut member in working.extract_if(.., |member| member.link.is_some()) {
            let Sequence { link: Some(link), session, .. } = &mut *member else { continue };
            link.exchange(session);
            if link.is_working(&session.state, self.is_waited_for) {
                step = Step::InFlight;
            }
        }
        if working.iter().any(|member| member.session.state.is_urgent()) {
            working.retain(|member| member.session.state.has_work());
        }
        let mut members: Vec<_> = working.iter_mut().map(|member| member.session.as_member()).collect();
        let own = scheduler::step(&mut members, budget, Some(&mut self.ledger));
        // A loop that began with a reply ends without the idle work, even if a restore has outlasted that reply.
        if own.is_working() && (!self.is_waited_for || working.iter().any(|member| member.session.state.has_work())) {
            step = own;
        }
        self.is_waited_for &= step.is_working();
        step
    }
}
