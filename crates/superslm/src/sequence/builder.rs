use superslm_core::MAX_BATCH;

use super::Sequence;
use crate::engine::Tape;
use crate::error::in_range;
use crate::text::{self, chat};
use crate::{Error, Model};

const DEFAULT_TOKENS: usize = 2048;

/// Sets up a [`Sequence`]. Made by [`Model::sequence`].
#[derive(Debug, Clone)]
#[must_use]
pub struct SequenceBuilder {
    model: Model,
    system: Option<String>,
    tokens: Option<usize>,
    chunk: usize,
}

impl SequenceBuilder {
    pub(crate) fn new(model: Model) -> Self {
        Self { model, system: None, tokens: None, chunk: MAX_BATCH }
    }

    /// The system turn: who the character is. Without one, the first request brings the template's own.
    pub fn system(mut self, text: impl Into<String>) -> Self {
        self.system = Some(text.into());
        self
    }

    /// How many tokens the sequence holds after its system turn: prompts, replies and the frames around them.
    ///
    /// Their K/V is reserved by [`build`](Self::build). The default is 2,048, and the most is the model's
    /// [context](Model::context). The system turn counts towards that context, so the sequence may end sooner.
    pub fn tokens(mut self, count: usize) -> Self {
        self.tokens = Some(count);
        self
    }

    /// The most prompt tokens that are read in one batch.
    #[doc(hidden)]
    pub fn chunk(mut self, tokens: usize) -> Self {
        self.chunk = tokens;
        self
    }

    /// Reserves the sequence's K/V. It does no model work.
    pub fn build(self) -> Result<Sequence, Error> {
        let Self { model, system, tokens, chunk } = self;
        let (file, context) = (model.file(), model.context());
        let tokens =
            tokens.map_or(Ok(DEFAULT_TOKENS), |count| in_range("a sequence's size in tokens", count, 1, context))?;
        let opening = match (file.frames(), &system) {
            (Some(frames), _) => text::encode(file.vocabulary(), &chat::opening(frames, system.as_deref()))?.len(),
            (None, Some(_)) => return Err(Error::NoChatTemplate),
            (None, None) => 0,
        };
        if system.is_some() && opening >= context {
            return Err(Error::TooLong { needed: opening + 1, available: context });
        }
        let chunk = in_range("the chunk size", chunk, 1, MAX_BATCH)?;
        let capacity = context.min(opening + tokens);
        let reader = model.engine.clone().reader(capacity, chunk)?;
        Ok(Sequence::new(model, reader, Tape::new(capacity)?, system, opening, tokens))
    }
}
