use std::sync::Arc;

use superslm_core::{LONG_BATCH, Patience};
use superslm_format::Digest;

use super::model::Model;
use super::pool::PrefixPool;
use super::prefix::Prefix;
use super::recaller::Sources;
use super::sequence::Sequence;
use super::tools::Tools;
use crate::chat::{Preamble, Transcript, WhenFull};
use crate::error::{Error, in_range};
use crate::generate::{Conversation, Decoder, Mind, Recall, Session};
use crate::golden;
use crate::scheduler::{Home, Priority};
use crate::weights::Adapter;

const DEFAULT_TOKENS: usize = 2048;

/// Sets up a [`Sequence`]. Made by [`Prefix::sequence`], [`PrefixPool::sequence`] or [`Model::sequence`].
///
/// ```
/// use superslm::{Decoder, Priority};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// let guard = model.sequence().system("You are a guard.").tokens(256);
/// let captain = guard.clone().priority(Priority::High).build()?;
/// let recruit = guard.decoder(Decoder::sample(1)).build()?;
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct SequenceBuilder {
    model: Model,
    home: Home,
    system: Option<Preamble>,
    tokens: Option<usize>,
    when_full: WhenFull,
    priority: Priority,
    decoder: Decoder,
    /// Unless it is the prefix's.
    adapter: Option<Option<Adapter>>,
    chunk: usize,
    pub(super) sources: Sources,
    pub(super) recall: Recall,
}

impl Model {
    /// Starts a character, or any other run of text, with memory of its own. Characters who share a world belong in a
    /// [`PrefixPool`].
    pub fn sequence(&self) -> SequenceBuilder {
        SequenceBuilder::new(self, Home::Alone(Arc::clone(&self.executor)))
    }
}

impl PrefixPool {
    /// Starts a sequence in this pool that has no prefix.
    pub fn sequence(&self) -> SequenceBuilder {
        SequenceBuilder::new(&self.model, Home::Pool(Arc::clone(&self.pool)))
    }
}

impl Prefix {
    /// Starts a character on this prefix.
    pub fn sequence(&self) -> SequenceBuilder {
        SequenceBuilder::new(&self.model, Home::Prefix(self.pooled.clone()))
    }
}

impl SequenceBuilder {
    fn new(model: &Model, home: Home) -> Self {
        let (when_full, priority, decoder) = Default::default();
        Self {
            model: model.clone(),
            home,
            system: None,
            tokens: None,
            when_full,
            priority,
            decoder,
            adapter: None,
            chunk: LONG_BATCH,
            sources: Sources::default(),
            recall: Recall::default(),
        }
    }

    /// The system prompt: who the character is. Without one, or a prefix, the first request brings the template's own.
    ///
    /// On a prefix it is added to the prefix's text, for this sequence alone, and stays through a
    /// [`rebase`](Sequence::rebase).
    pub fn system(mut self, text: impl Into<String>) -> Self {
        self.system = Some(Preamble { tools: self.system.and_then(|system| system.tools), ..Preamble::new(text) });
        self
    }

    /// Tells the model of `tools`, after the system prompt. To share their tokens among characters, declare them
    /// [in a prefix](Preamble::tools) instead.
    pub fn tools(mut self, tools: &Tools) -> Self {
        self.system = Some(self.system.unwrap_or_else(|| Preamble::new("")).tools(tools));
        self
    }

    /// How many tokens the sequence holds after its prefix and system prompt: requests, replies and the chat template's
    /// text around them.
    ///
    /// Their KV cache is reserved by [`build`](Self::build). The default is the size that the pool was
    /// [planned for](crate::PoolBuilder::sequences), or else 2,048. The most is the model's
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

    /// The [`Adapter`] for its system prompt and its turns, or `None`. The default is its prefix's.
    ///
    /// The prefix keeps its own adapter, so characters with different adapters still share it.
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

    /// The most tokens of a prompt that are prefilled in one batch, from 1 to 256. The default of 256 is the
    /// fastest. A batch has 64 at most on the CPU, and 32 under a budget of layer units.
    ///
    /// A smaller chunk makes each [layer unit](crate::Budget::layers) of a prefill shorter. It never changes a reply.
    pub fn chunk(mut self, tokens: usize) -> Self {
        self.chunk = tokens;
        self
    }

    /// Reserves the sequence's KV cache. It does no model work.
    ///
    /// # Errors
    ///
    /// [`Error::PoolFull`], or without a pool [`Error::OutOfMemory`]. [`Error::TooLong`] if the system prompt fills the
    /// model's context. [`Error::OutOfRange`], [`Error::Decoder`] or [`Error::OtherModel`] for a setting that cannot
    /// be. [`Error::MissingAdapter`] or [`Error::NoChatTemplate`] if the model lacks what its adapter or system prompt
    /// needs. [`Error::Conflict`] if its lore and its memories have different embedders.
    pub fn build(self) -> Result<Sequence, Error> {
        let (model, recaller) = (self.model.clone(), self.sources.clone().into_recaller(&self.model));
        Ok(Sequence::new(self.session()?, model, false, None, recaller))
    }

    fn session(self) -> Result<Session, Error> {
        let Self { model, home, system, tokens, when_full, priority, decoder, adapter, chunk, sources, recall } = self;
        recall.check()?;
        let mind = Mind { built: recall.clone(), recall, ..sources.mind()? };
        decoder.check(model.weights())?;
        let start = home.prefix_with(system)?;
        let allowance = match tokens {
            Some(count) => home.check_tokens(count)?,
            None => home.planned_tokens(&start).unwrap_or(DEFAULT_TOKENS),
        };
        let chunk = in_range("the chunk size", chunk, 1, LONG_BATCH)?;
        let mut transcript = Transcript::new(Arc::clone(home.weights()), start, allowance, when_full);
        if let Some(chosen) = adapter {
            transcript.adapter = model.weights().own_adapter(chosen.as_ref())?;
        }
        let mut session = Session::new(home, Conversation::new(transcript, decoder))?;
        (session.state.priority, session.state.queue.chunk_limit) = (priority, chunk);
        session.mind = mind;
        Ok(session)
    }

    /// Builds a sequence that is just large enough for a golden run, and gives the digests of that run.
    pub(crate) async fn golden_run(
        self,
        prompt: &[u32],
        steps: usize,
        units: usize,
        patience: Patience,
    ) -> Result<Vec<Digest>, Error> {
        let session = self.tokens(prompt.len().saturating_add(steps)).when_full(WhenFull::Refuse).session()?;
        golden::digests(session, prompt, steps, units, patience).await
    }
}
