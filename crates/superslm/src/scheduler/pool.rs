//! A pool of pages, and the prefixes that live in it.

use std::sync::{Arc, Mutex, Weak};

use sha2::{Digest as _, Sha256};
use superslm_core::{Output, Saturation, lock};
use superslm_format::Digest;

use super::executor::Executor;
use super::prefix::import_prefix;
use super::state::SequenceState;
use crate::cache::{Base, PagePool, PrefixProgress, SavedKv, Shared};
use crate::chat::{Preamble, TokenizedPrefix};
use crate::error::Error;
use crate::tokenizer::common_length;

#[derive(Debug)]
pub(crate) struct Pool {
    pub(crate) executor: Arc<Executor>,
    pub(crate) pages: Arc<PagePool>,
    /// The size of sequence that it was planned for, and the pages that it has for each.
    pub(super) plan: Option<(usize, usize)>,
    prefixes: Mutex<Vec<Known>>,
}

/// A prefix that may still be alive.
#[derive(Debug)]
struct Known {
    identity: Digest,
    shared: Weak<Shared<SequenceState>>,
}

/// A prefix's text, and its KV cache in a pool.
#[derive(Debug, Clone)]
pub(crate) struct PooledPrefix {
    pub(crate) pool: Arc<Pool>,
    pub(crate) text: Arc<TokenizedPrefix>,
    shared: Arc<Shared<SequenceState>>,
}

impl Pool {
    pub(crate) fn new(
        executor: &Arc<Executor>,
        tokens: usize,
        plan: Option<(usize, usize)>,
    ) -> Result<Arc<Self>, Error> {
        let pages = PagePool::new(&executor.weights, tokens, false)?;
        Ok(Arc::new(Self { executor: Arc::clone(executor), pages, plan, prefixes: Mutex::default() }))
    }

    pub(crate) fn live_prefixes(&self) -> usize {
        lock(&self.prefixes).iter().filter(|known| known.shared.strong_count() > 0).count()
    }

    /// The top of this stack of prefixes, if it has any. Those that are not alive are made.
    pub(crate) fn stack(self: &Arc<Self>, preambles: &[Preamble]) -> Result<Option<PooledPrefix>, Error> {
        let Some((_, below)) = preambles.split_last() else { return Ok(None) };
        self.find_or_make(preambles.to_vec(), || self.stack(below)).map(Some)
    }

    /// The prefix that says `preambles`. If none is alive, it is made on `parent`.
    pub(crate) fn find_or_make(
        self: &Arc<Self>,
        preambles: Vec<Preamble>,
        parent: impl FnOnce() -> Result<Option<PooledPrefix>, Error>,
    ) -> Result<PooledPrefix, Error> {
        let text = TokenizedPrefix::new(&self.executor.weights, preambles)?;
        // A pool has one model, so the tokens and their adapters decide the KV cache.
        let identity: Digest = text.adapters.hash(Sha256::new(), [&text.tokens[..]]).finalize().into();
        let find = |all: &[Known]| {
            all.iter().filter(|known| known.identity == identity).find_map(|known| known.shared.upgrade())
        };
        let found = find(&lock(&self.prefixes));
        if let Some(shared) = found {
            return Ok(PooledPrefix { pool: Arc::clone(self), text, shared });
        }

        let base = parent()?.map(|parent| parent.base_for(&text));
        let mut all = lock(&self.prefixes);
        // Another thread may have made it meanwhile, or the parent may have the same tokens.
        let shared = match find(&all) {
            Some(shared) => shared,
            None => {
                let mut owner = SequenceState::new(&self.executor, &self.pages, base.clone(), text.tokens.len())?;
                owner.sync_tokens(0, [&text.tokens[..]], text.adapters.clone());
                owner.enqueue((!text.tokens.is_empty()).then_some((Output::None, 0)));
                let shared = Shared::new(owner, base);
                all.retain(|known| known.shared.strong_count() > 0);
                all.push(Known { identity, shared: Arc::downgrade(&shared) });
                shared
            }
        };
        Ok(PooledPrefix { pool: Arc::clone(self), text, shared })
    }
}

impl PooledPrefix {
    /// What a sequence that starts with `text` can take from this prefix.
    pub(super) fn base_for(&self, text: &TokenizedPrefix) -> Base<SequenceState> {
        let same = common_length(&self.text.tokens, &text.tokens).min(self.text.adapters.agreement(&text.adapters));
        let tokens = same.min(text.shared_length);
        Base { shared: Arc::clone(&self.shared), tokens }
    }

    /// Whether both are one prefix. Texts that differ only in their last words can share a KV cache.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared) && self.text.preambles == other.text.preambles
    }

    pub(crate) fn progress(&self) -> PrefixProgress {
        self.shared.progress()
    }

    /// How many of its tokens have been prefilled, in it or in the prefixes beneath it, and how many there are.
    pub(crate) fn prefill_progress(&self) -> (usize, usize) {
        let base = self.base_for(&self.text);
        (base.cached(), base.tokens)
    }

    /// A sequence whose only work is to wait for this prefix. Stepping that prefills the prefix.
    pub(crate) fn follower(&self) -> SequenceState {
        SequenceState::follower(&self.pool.executor, &self.pool.pages, self.base_for(&self.text))
    }

    /// Takes its KV cache from a save, and its `saturation` too if that was saved.
    pub(crate) fn import(&self, saved: SavedKv<'_>, saturation: Option<Saturation>) -> Result<(), Error> {
        Ok(import_prefix(&self.shared, saved, saturation)?)
    }
}
