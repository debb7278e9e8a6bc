use std::fmt;
use std::sync::Arc;

use super::{Preamble, PrefixPool, Script};
use crate::schedule::{self, Base, Member, Reader, Shared};
use crate::sequence::Home;
use crate::text::common_length;
use crate::{Budget, Error, Saturation, SequenceBuilder, Status, Step};

/// Text that many sequences start with: a world, a persona, a scene. It is read once, and its K/V is stored once.
///
/// Made by [`PrefixPool::prefix`]. Clones are cheap, and its pages return to the pool when the last clone, and the last
/// prefix or sequence on it, is dropped. Whichever step needs it first reads it, under that step's budget; a loading
/// screen can [`step`](Self::step) it beforehand.
///
/// ```
/// use superslm::{Budget, PrefixPool, Status};
///
/// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
/// let world = PrefixPool::builder(&model).tokens(1000).build()?.prefix("Emberfall is a mining town.")?;
/// while world.step(&mut Budget::layers(8))?.is_working() {
///     // One frame of the loading screen.
/// }
/// assert_eq!(world.status(), Status::Idle);
/// let mara = world.sequence().system(" You are Mara.").tokens(256).build()?;
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Clone)]
pub struct Prefix {
    pub(crate) pool: PrefixPool,
    pub(crate) script: Arc<Script>,
    pub(crate) shared: Arc<Shared>,
}

impl Prefix {
    /// Stacks more on this prefix, up to 16 deep. The whole is tokenised as one text, so mind the spaces.
    ///
    /// # Errors
    ///
    /// As [`PrefixPool::prefix`], and [`Error::OutOfRange`] if the stack is too deep.
    pub fn extend(&self, text: impl Into<Preamble>) -> Result<Self, Error> {
        let layers = self.script.layers.iter().cloned().chain([text.into()]).collect();
        self.pool.find_or_make(layers, || Ok(Some(self.clone())))
    }

    /// Starts a character on this prefix.
    pub fn sequence(&self) -> SequenceBuilder {
        SequenceBuilder::new(Home::Prefix(self.clone()))
    }

    /// How many tokens it has, with the prefixes beneath it and the template's frames.
    pub fn tokens(&self) -> usize {
        self.script.length(true)
    }

    /// Reads it, and the prefixes beneath it, until that is done or `budget` is spent.
    ///
    /// # Errors
    ///
    /// As [`Sequence::step`](crate::Sequence::step).
    pub fn step(&self, budget: &mut Budget) -> Result<Step, Error> {
        if self.shared.is_done() { Ok(Step::Done) } else { self.follower().step_alone(budget) }
    }

    /// Steps until it is read. This blocks, as [`Sequence::finish`](crate::Sequence::finish) does.
    ///
    /// # Errors
    ///
    /// As [`Sequence::flush`](crate::Sequence::flush).
    pub fn flush(&self) -> Result<(), Error> {
        self.follower().flush_alone()
    }

    /// [`Status::Reading`] until it is read, and then [`Status::Idle`].
    pub fn status(&self) -> Status {
        let base = self.base_for(&self.script);
        if self.shared.is_done() { Status::Idle } else { Status::Reading { done: base.progress(), total: base.tokens } }
    }

    /// How many values were clamped while it and the prefixes beneath it were read.
    pub fn saturation(&self) -> Saturation {
        self.shared.saturation()
    }

    /// What something that starts with `script` can take from this prefix.
    pub(crate) fn base_for(&self, script: &Script) -> Base {
        let tokens = common_length(&self.script.tokens, &script.tokens).min(script.prefix_length);
        Base { shared: Arc::clone(&self.shared), tokens: tokens.min(self.script.adapters.agreement(&script.adapters)) }
    }

    pub(crate) fn follower(&self) -> Reader {
        Reader::follower(&self.pool.memory, self.base_for(&self.script))
    }
}

impl Reader {
    fn step_alone(&mut self, budget: &mut Budget) -> Result<Step, Error> {
        let step = schedule::run(&mut [Member::follower(self)], budget);
        self.take_error().map_or(Ok(step), Err)
    }

    pub(crate) fn flush_alone(&mut self) -> Result<(), Error> {
        while self.step_alone(&mut Budget::unlimited())?.is_working() {
            self.wait()?;
        }
        Ok(())
    }
}

impl fmt::Debug for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prefix").field("status", &self.status()).field("tokens", &self.tokens()).finish_non_exhaustive()
    }
}
