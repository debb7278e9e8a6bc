use std::fmt;

use superslm_core::Saturation;

use super::model::Model;
use crate::background::step_prefix;
use crate::chat::Preamble;
use crate::error::Error;
use crate::generate::Status;
use crate::scheduler::{Budget, PooledPrefix, Step, flush_alone, step_alone};

/// Text that many sequences start with: a world, a persona, a scene. It is prefilled once, and its KV cache is stored
/// once.
///
/// ```
/// use superslm::{Budget, PrefixPool, Status};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// let world = PrefixPool::builder(&model).tokens(1000).build()?.prefix("Emberfall is a mining town.")?;
/// while world.step(&mut Budget::layers(8))?.is_working() {
///     // One frame of the loading screen.
/// }
/// assert_eq!(world.status(), Status::Idle);
/// let mara = world.sequence().system(" You are Mara.").tokens(256).build()?;
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// Made by [`PrefixPool::prefix`](crate::PrefixPool::prefix). Clones are cheap, and its pages return to the pool when
/// the last clone, and the last prefix or sequence on it, is dropped. Whichever step needs it first prefills it, under
/// that step's budget; a loading screen can [`step`](Self::step) it beforehand.
#[derive(Clone)]
pub struct Prefix {
    pub(super) pooled: PooledPrefix,
    pub(super) model: Model,
}

impl Prefix {
    /// Stacks more on this prefix, up to 16 deep. The whole is tokenized as one text, so mind the spaces.
    ///
    /// # Errors
    ///
    /// As [`PrefixPool::prefix`](crate::PrefixPool::prefix), and [`Error::OutOfRange`] if the stack is too deep.
    pub fn extend(&self, text: impl Into<Preamble>) -> Result<Self, Error> {
        let preambles = self.pooled.text.preambles.iter().cloned().chain([text.into()]).collect();
        let pooled = self.pooled.pool.find_or_make(preambles, || Ok(Some(self.pooled.clone())))?;
        Ok(Self { pooled, model: self.model.clone() })
    }

    /// How many tokens it has, with the prefixes beneath it and the chat template's text.
    pub fn tokens(&self) -> usize {
        self.pooled.text.length(true)
    }

    /// Prefills it, and the prefixes beneath it, until that is done or `budget` is spent.
    ///
    /// # Errors
    ///
    /// As [`Sequence::step`](crate::Sequence::step).
    pub fn step(&self, budget: &mut Budget) -> Result<Step, Error> {
        if self.pooled.progress().is_done {
            Ok(Step::Done)
        } else if let Some(background) = &self.model.background {
            step_prefix(background, &self.pooled)
        } else {
            step_alone(&mut self.pooled.follower(), None, budget)
        }
    }

    /// Steps until it is prefilled. This blocks, and works on the calling thread even if the model runs in the
    /// background.
    ///
    /// # Errors
    ///
    /// As [`Sequence::flush`](crate::Sequence::flush).
    pub fn flush(&self) -> Result<(), Error> {
        flush_alone(&mut self.pooled.follower())
    }

    /// [`Status::Reading`] until it is prefilled, and then [`Status::Idle`].
    pub fn status(&self) -> Status {
        let (done, total) = self.pooled.prefill_progress();
        if self.pooled.progress().is_done { Status::Idle } else { Status::Reading { done, total } }
    }

    /// How many values were clamped while it and the prefixes beneath it were prefilled.
    pub fn saturation(&self) -> Saturation {
        self.pooled.progress().saturation
    }
}

/// Prefixes are equal if they are in one pool, and were made of the same texts with the same adapters.
impl PartialEq for Prefix {
    fn eq(&self, other: &Self) -> bool {
        self.pooled.is(&other.pooled)
    }
}

impl Eq for Prefix {}

impl fmt::Debug for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prefix").field("status", &self.status()).field("tokens", &self.tokens()).finish_non_exhaustive()
    }
}
