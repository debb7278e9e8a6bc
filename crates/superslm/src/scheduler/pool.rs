//! A pool of pages, and the prefixes that live in it.

use std::any::Any;
use std::sync::{Arc, Mutex, Weak};

use sha2::{Digest as _, Sha256};
use superslm_core::{Output, Saturation, lock};
use superslm_format::Digest;

use super::executor::Executor;
use super::import;
use super::state::{Seat, SequenceState};
use crate::cache::{Base, PagePool, PrefixProgress, Reservation, SavedKv, Shared};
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
    claim: Weak<Claim>,
}

/// A prefix's room in its pool. Only the game's own objects hold this, so the room is free as soon as those are
/// dropped, even if a background thread still has the pages.
#[derive(Debug)]
struct Claim {
    /// What has a background thread prefill it, which this layer does not know.
    link: Mutex<Option<Box<dyn Any + Send>>>,
    /// The text that it was made for.
    text: Arc<TokenizedPrefix>,
    shared: Arc<Shared<SequenceState>>,
    _reservation: Reservation,
    _parent: Option<Arc<Claim>>,
}

/// A prefix's text, and its KV cache in a pool.
#[derive(Debug, Clone)]
pub(crate) struct PooledPrefix {
    pub(crate) pool: Arc<Pool>,
    pub(crate) text: Arc<TokenizedPrefix>,
    claim: Arc<Claim>,
}

impl Pool {
    pub(crate) fn new(
        executor: &Arc<Executor>,
        tokens: usize,
        plan: Option<(usize, usize)>,
    ) -> Result<Arc<Self>, Error> {
        let pages = PagePool::shared(&executor.weights, tokens)?;
        Ok(Arc::new(Self { executor: Arc::clone(executor), pages, plan, prefixes: Mutex::default() }))
    }

    pub(crate) fn live_prefixes(&self) -> usize {
        lock(&self.prefixes).iter().filter(|known| known.claim.strong_count() > 0).count()
    }

    /// The top of this stack of prefixes, if it has any. Those that are not alive are made.
    pub(crate) fn stack(self: &Arc<Self>, preambles: &[Preamble]) -> Result<Option<PooledPrefix>, Error> {
        let Some((_, below)) = preambles.split_last() else { return Ok(None) };
        // A save names its adapters, as a live prefix does, so it can usually find that without being tokenized.
        let alive: Vec<_> = lock(&self.prefixes).iter().filter_map(|known| known.claim.upgrade()).collect();
        if let Some(claim) = alive.into_iter().find(|claim| claim.text.preambles == preambles) {
            return Ok(Some(PooledPrefix { pool: Arc::clone(self), text: Arc::clone(&claim.text), claim }));
        }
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
            all.iter().filter(|known| known.identity == identity).find_map(|known| known.claim.upgrade())
        };
        let found = find(&lock(&self.prefixes));
        if let Some(claim) = found {
            return Ok(PooledPrefix { pool: Arc::clone(self), text, claim });
        }

        let parent = parent()?;
        let mut all = lock(&self.prefixes);
        // Another thread may have made it meanwhile, or the parent may have the same tokens.
        let claim = match find(&all) {
            Some(claim) => claim,
            None => {
                let claim = self.claim(&text, parent)?;
                all.retain(|known| known.claim.strong_count() > 0);
                all.push(Known { identity, claim: Arc::downgrade(&claim) });
                claim
            }
        };
        Ok(PooledPrefix { pool: Arc::clone(self), text, claim })
    }

    fn claim(&self, text: &Arc<TokenizedPrefix>, parent: Option<PooledPrefix>) -> Result<Arc<Claim>, Error> {
        let base = parent.as_ref().map(|parent| parent.base_for(text));
        let seat = self.seat(base.clone(), text.tokens.len());
        let reservation = Reservation::new(&self.pages, seat.own_pages())?;
        let mut owner = SequenceState::new(seat);
        owner.cache.prepare()?;
        owner.sync_tokens(0, [&text.tokens[..]], Some(text.adapters.clone()));
        owner.extend_queue((!text.tokens.is_empty()).then_some((Output::None, 0)));
        Ok(Arc::new(Claim {
            link: Mutex::default(),
            text: Arc::clone(text),
            shared: Shared::new(owner, base),
            _reservation: reservation,
            _parent: parent.map(|parent| parent.claim),
        }))
    }

    pub(super) fn seat(&self, base: Option<Base<SequenceState>>, capacity: usize) -> Seat {
        Seat { executor: Arc::clone(&self.executor), pages: Arc::clone(&self.pages), base, capacity }
    }
}

impl PooledPrefix {
    /// What a sequence that starts with `text` can take from this prefix.
    pub(super) fn base_for(&self, text: &TokenizedPrefix) -> Base<SequenceState> {
        let same = common_length(&self.text.tokens, &text.tokens).min(self.text.adapters.agreement(&text.adapters));
        let tokens = same.min(text.shared_length);
        Base { shared: Arc::clone(&self.claim.shared), tokens }
    }

    /// Whether both are one prefix. Texts that differ only in their last words can share a KV cache.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.claim.shared, &other.claim.shared) && self.text.preambles == other.text.preambles
    }

    pub(crate) fn progress(&self) -> PrefixProgress {
        self.claim.shared.progress()
    }

    /// How many of its tokens have been prefilled, in it or in the prefixes beneath it, and how many there are.
    pub(crate) fn prefill_progress(&self) -> (usize, usize) {
        let base = self.base_for(&self.text);
        (base.cached(), base.tokens)
    }

    /// A sequence whose only work is to wait for this prefix. Stepping that prefills the prefix. It writes no page, so
    /// it needs no reservation.
    pub(crate) fn follower(&self) -> SequenceState {
        let base = self.base_for(&self.text);
        let (end, mut follower) = (base.tokens, SequenceState::new(self.pool.seat(Some(base), 0)));
        follower.queue.end = end;
        follower
    }

    /// A place for something that must be dropped with the prefix.
    pub(crate) fn link(&self) -> &Mutex<Option<Box<dyn Any + Send>>> {
        &self.claim.link
    }

    /// Takes its KV cache from a save, and its `saturation` too if that was saved.
    pub(crate) fn import(&self, saved: SavedKv, saturation: Option<Saturation>) -> Result<(), Error> {
        Ok(import::into_prefix(&self.claim.shared, &Arc::new(saved), saturation)?)
    }
}
