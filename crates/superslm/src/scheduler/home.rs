use std::sync::Arc;

use superslm_core::PAGE;

use super::executor::Executor;
use super::pool::{Pool, PooledPrefix};
use super::state::SequenceState;
use crate::cache::{Base, PagePool};
use crate::chat::{TokenizedPrefix, Transcript};
use crate::error::{Error, in_range};
use crate::weights::Weights;

/// Where a sequence's KV cache is.
#[derive(Debug, Clone)]
pub(crate) enum Home {
    /// In memory of its own.
    Alone(Arc<Executor>),
    Pool(Arc<Pool>),
    Prefix(PooledPrefix),
}

impl Home {
    pub(crate) fn executor(&self) -> &Arc<Executor> {
        match self {
            Self::Alone(executor) => executor,
            Self::Pool(pool) | Self::Prefix(PooledPrefix { pool, .. }) => &pool.executor,
        }
    }

    pub(crate) fn weights(&self) -> &Arc<Weights> {
        &self.executor().weights
    }

    pub(crate) fn check_tokens(&self, count: usize) -> Result<usize, Error> {
        in_range("a sequence's size in tokens", count, 1, self.weights().config().context)
    }

    /// The size that its pool was planned for, as far as that fits beside the sequence's own part of `start`.
    pub(crate) fn planned_tokens(&self, start: &TokenizedPrefix) -> Option<usize> {
        let (pool, shared) = match self {
            Self::Alone(_) => return None,
            Self::Pool(pool) => (pool, 0),
            Self::Prefix(prefix) => (&prefix.pool, prefix.base_for(start).tokens),
        };
        let (tokens, pages) = pool.plan?;
        let fitting = ((pages + shared / PAGE) * PAGE).saturating_sub(start.length(true));
        Some(tokens.min(fitting).clamp(1, self.weights().config().context))
    }

    /// What a sequence starts with here, if `system` is its own system prompt.
    pub(crate) fn prefix_with(&self, system: Option<String>) -> Result<Arc<TokenizedPrefix>, Error> {
        match self {
            Self::Prefix(prefix) => prefix.text.with_system(self.weights(), system),
            _ => TokenizedPrefix::new(self.weights(), Vec::new())?.with_system(self.weights(), system),
        }
    }

    /// A state that has reserved all that `transcript` can need.
    pub(crate) fn new_state(&self, transcript: &Transcript) -> Result<SequenceState, Error> {
        let capacity = transcript.most_capacity();
        SequenceState::new(self.executor(), &self.pages(capacity)?, self.base(transcript), capacity)
    }

    /// Whether `state`, which is here, shares and has reserved what `transcript` calls for.
    pub(crate) fn suits(&self, state: &SequenceState, transcript: &Transcript) -> bool {
        let shared = |base: &Option<Base<SequenceState>>| base.as_ref().map(|base| base.tokens);
        state.cache.capacity() >= transcript.most_capacity() && shared(&state.base) == shared(&self.base(transcript))
    }

    /// Brings `state` here for `transcript`, with an empty KV cache and room for `outputs` values.
    pub(crate) fn move_in(
        &self,
        state: &mut SequenceState,
        transcript: &Transcript,
        outputs: usize,
    ) -> Result<(), Error> {
        let capacity = transcript.most_capacity();
        state.move_to(self.executor(), &self.pages(capacity)?, self.base(transcript), capacity, outputs)
    }

    fn pages(&self, capacity: usize) -> Result<Arc<PagePool>, Error> {
        match self {
            Self::Alone(executor) => PagePool::new(&executor.weights, capacity, true),
            Self::Pool(pool) | Self::Prefix(PooledPrefix { pool, .. }) => Ok(Arc::clone(&pool.pages)),
        }
    }

    fn base(&self, transcript: &Transcript) -> Option<Base<SequenceState>> {
        let Self::Prefix(prefix) = self else { return None };
        let base = prefix.base_for(transcript.usual_prefix());
        // A part of the prefix is not worth waiting for the whole, so the layout for thinking shares all of it or none.
        (!transcript.is_in_thinking_layout() || prefix.base_for(transcript.prefix()).tokens >= base.tokens)
            .then_some(base)
    }
}
