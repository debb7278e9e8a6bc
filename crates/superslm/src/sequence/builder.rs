use std::sync::Arc;

use superslm_core::MAX_BATCH;

use super::{Conversation, Sequence, Transcript};
use crate::error::in_range;
use crate::memory::Memory;
use crate::pool::Script;
use crate::schedule::Reader;
use crate::{Adapter, Decoder, Error, Model, Prefix, PrefixPool, Priority, adapter};

const DEFAULT_TOKENS: usize = 2048;

/// Sets up a [`Sequence`]. Made by [`Prefix::sequence`], [`PrefixPool::sequence`] or [`Model::sequence`].
///
/// ```
/// use superslm::{Decoder, Priority};
///
/// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
/// let guard = model.sequence().system("You are a guard.").tokens(256);
/// let captain = guard.clone().priority(Priority::High).build()?;
/// let recruit = guard.decoder(Decoder::sample(1)).build()?;
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct SequenceBuilder {
    home: Home,
    system: Option<String>,
    tokens: Option<usize>,
    when_full: WhenFull,
    priority: Priority,
    decoder: Decoder,
    /// Unless it is the prefix's.
    adapter: Option<Option<Adapter>>,
    chunk: usize,
}

/// What a sequence does when a new turn, with room for its reply, no longer fits beside the old ones.
///
/// The room for a reply is its [`max_tokens`](crate::Request::max_tokens), up to half of the sequence's
/// [tokens](SequenceBuilder::tokens); without a limit it is a quarter of them. A
/// [thought](crate::Request::think) adds its own limit, up to a quarter. Nothing is forgotten during a reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// It forgets its oldest whole turns, down to half of its tokens or as far as the new turn needs, and reads the
    /// rest again. Its prefix and system text stay.
    #[default]
    Forget,
    /// It fails with [`Error::Full`], and nothing changes.
    Refuse,
}

/// Where a sequence is to live.
#[derive(Debug, Clone)]
pub(crate) enum Home {
    /// In memory of its own.
    Alone(Model),
    Pool(PrefixPool),
    Prefix(Prefix),
}

impl Home {
    pub(crate) fn model(&self) -> &Model {
        match self {
            Self::Alone(model) => model,
            Self::Pool(pool) | Self::Prefix(Prefix { pool, .. }) => &pool.memory.model,
        }
    }

    pub(crate) fn script(&self, system: Option<String>) -> Result<Arc<Script>, Error> {
        match self {
            Self::Prefix(prefix) => prefix.script.with_system(self.model(), system),
            _ => Script::new(self.model(), Vec::new())?.with_system(self.model(), system),
        }
    }

    /// Reserves all that `transcript` can need.
    pub(crate) fn reader(&self, transcript: &Transcript) -> Result<Reader, Error> {
        let capacity = transcript.most_capacity();
        match self {
            Self::Alone(model) => Reader::new(&Memory::new(model, capacity, true)?, None, capacity),
            Self::Pool(pool) => Reader::new(&pool.memory, None, capacity),
            Self::Prefix(prefix) => {
                Reader::new(&prefix.pool.memory, Some(prefix.base_for(&transcript.script)), capacity)
            }
        }
    }

    pub(crate) fn check_tokens(&self, count: usize) -> Result<usize, Error> {
        in_range("a sequence's size in tokens", count, 1, self.model().context())
    }
}

impl SequenceBuilder {
    pub(crate) fn new(home: Home) -> Self {
        let (when_full, priority, decoder) = Default::default();
        Self { home, system: None, tokens: None, when_full, priority, decoder, adapter: None, chunk: MAX_BATCH }
    }

    /// The system turn: who the character is. Without one, or a prefix, the first request brings the template's own.
    ///
    /// On a prefix it is added to the prefix's text, for this sequence alone, and stays through a
    /// [`rebase`](Sequence::rebase).
    pub fn system(mut self, text: impl Into<String>) -> Self {
        self.system = Some(text.into());
        self
    }

    /// How many tokens the sequence holds after its prefix and system text: requests, replies and their frames.
    ///
    /// Their K/V is reserved by [`build`](Self::build). The default is 2,048, and the most is the model's
    /// [context](Model::context). The prefix counts towards that context, so the sequence may be full sooner.
    pub fn tokens(mut self, count: usize) -> Self {
        self.tokens = Some(count);
        self
    }

    /// How its tokens are picked, unless a request says otherwise. The default is greedy.
    pub fn decoder(mut self, decoder: Decoder) -> Self {
        self.decoder = decoder;
        self
    }

    /// The [`Adapter`] that reads its system text and its turns, or `None`. The default is its prefix's.
    ///
    /// The prefix stays as it was read, so characters with different adapters still share it.
    pub fn adapter<'a>(mut self, adapter: impl Into<Option<&'a Adapter>>) -> Self {
        self.adapter = Some(adapter.into().cloned());
        self
    }

    /// What happens when the tokens run out. By default the oldest turns are forgotten.
    pub fn when_full(mut self, policy: WhenFull) -> Self {
        self.when_full = policy;
        self
    }

    /// Its share of a [`Cast`](crate::Cast)'s batches.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// The most prompt tokens that are read in one batch.
    #[doc(hidden)]
    pub fn chunk(mut self, tokens: usize) -> Self {
        self.chunk = tokens;
        self
    }

    /// Reserves the sequence's K/V. It does no model work.
    ///
    /// # Errors
    ///
    /// [`Error::PoolFull`], or without a pool [`Error::OutOfMemory`]. [`Error::TooLong`] if the system text fills the
    /// model's context. [`Error::OutOfRange`], [`Error::Decoder`] or [`Error::OtherModel`] for a setting that cannot
    /// be.
    /// [`Error::MissingAdapter`] or [`Error::NoChatTemplate`] if the model lacks what its adapter or system text needs.
    pub fn build(self) -> Result<Sequence, Error> {
        let Self { home, system, tokens, when_full, priority, decoder, adapter, chunk } = self;
        decoder.check(home.model())?;
        let allowance = tokens.map_or(Ok(DEFAULT_TOKENS), |count| home.check_tokens(count))?;
        let chunk = in_range("the chunk size", chunk, 1, MAX_BATCH)?;
        let mut transcript = Transcript::new(home.model().clone(), home.script(system)?, allowance, when_full, decoder);
        if let Some(chosen) = adapter {
            transcript.adapter = adapter::on(chosen.as_ref(), home.model())?;
        }
        let mut reader = home.reader(&transcript)?;
        transcript.tell(&mut reader);
        (reader.priority, reader.chunk_limit) = (priority, chunk);
        Ok(Sequence { reader, conversation: Conversation::new(transcript), is_from_text: false })
    }
}
