use std::ops::DerefMut;

use crate::{Budget, Sequence, Step, schedule};

/// Steps many sequences under one budget, in batches, so that the weights are read once for up to 32 tokens.
///
/// It owns no sequence: each call is given the members, who may come, go and change order at any moment. No reply
/// depends on who else is there.
///
/// ```
/// use superslm::{Budget, Cast, Request};
///
/// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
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
/// Whoever has waited longest goes next, weighted by [`Priority`], so nobody starves. While anyone is speaking, prompts
/// of no higher priority share 8 to 16 of a batch's tokens, so a long one slows the speakers but never stops them.
/// Among equals, the sequence that was built first goes first.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Cast {}

/// How large a share of a [`Cast`]'s batches a sequence gets. It never changes a reply.
///
/// Beside a member who is one level higher, a sequence joins about one batch in four; two levels, one in sixteen.
/// Reading that no request waits for, as after a restore, is always `Low`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// For chatter in the background.
    Low,
    /// The default.
    #[default]
    Normal,
    /// For whoever the player is talking to.
    High,
}

impl Cast {
    /// Makes one.
    pub fn new() -> Self {
        Self {}
    }

    /// Does the members' queued work, and that of the prefixes that they wait for, until it is done or `budget` is
    /// spent.
    ///
    /// A member that fails is left out until its [error is taken](Sequence::take_error), and the others go on. Members
    /// may be of different pools and models, though only those of one model share batches. One without work is only
    /// looked at, and never borrowed mutably.
    pub fn step<M: DerefMut<Target = Sequence>>(
        &mut self,
        members: impl IntoIterator<Item = M>,
        budget: &mut Budget,
    ) -> Step {
        let mut working: Vec<_> = members.into_iter().filter(|member| member.has_work()).collect();
        let mut members: Vec<_> = working.iter_mut().map(|member| member.as_member()).collect();
        schedule::run(&mut members, budget)
    }
}

impl Priority {
    pub(crate) fn weight(self) -> u64 {
        1 << (2 * self as u32)
    }
}
