//! One sequence's KV cache.

use std::sync::Arc;

use superslm_core::{BackendError, PAGE, kv};

use super::page_pool::{PagePool, Reservation};
use crate::backend::BlockTable;
use crate::error::{Error, reserve};
use crate::tokenizer::common_length;
use crate::weights::{AdapterChange, AdapterSpans};

/// A run of tokens, and the keys and values of the first of them. Those always equal a fresh prefill of the tokens.
#[derive(Debug)]
pub(crate) struct KvCache {
    pub(crate) tokens: Vec<u32>,
    pub(crate) adapters: AdapterSpans,
    /// How many of the tokens have their keys and values, or on a GPU have had that work recorded.
    pub(crate) cached: usize,
    capacity: usize,
    // Dropped in this order, since a page must not outlive the reservation that covers it.
    pub(crate) table: Box<dyn BlockTable>,
    reservation: Reservation,
}

/// Keys and values in canonical order, and the tokens and adapters that gave them.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct SavedKv<'a> {
    pub(crate) tokens: &'a [u32],
    pub(crate) adapters: &'a [AdapterChange],
    pub(crate) words: &'a [i32],
}

impl KvCache {
    /// One that has reserved nothing yet.
    pub(crate) fn new(pool: &Arc<PagePool>) -> Self {
        Self {
            tokens: Vec::new(),
            adapters: AdapterSpans::default(),
            cached: 0,
            capacity: 0,
            table: pool.new_table(),
            reservation: Reservation::empty(pool),
        }
    }

    pub(crate) fn pool(&self) -> &Arc<PagePool> {
        &self.reservation.pool
    }

    /// The most tokens that it holds.
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn cached_tokens(&self) -> &[u32] {
        &self.tokens[..self.cached]
    }

    /// Drops all keys and values, and reserves `capacity` tokens in `pool`, less the whole pages of the first `shared`.
    /// It also makes room for `outputs` values. If it had that room before and this fails, nothing has changed.
    pub(crate) fn move_to(
        &mut self,
        pool: &Arc<PagePool>,
        shared: usize,
        capacity: usize,
        outputs: usize,
    ) -> Result<(), Error> {
        let pages = capacity.div_ceil(PAGE) - shared / PAGE;
        reserve(&mut self.tokens, capacity)?;
        if Arc::ptr_eq(pool, self.pool()) {
            self.table.reserve_outputs(outputs)?;
            self.reservation.grow(pages)?;
            self.truncate(0);
            self.reservation.shrink(pages);
        } else {
            let (mut reservation, mut table) = (Reservation::empty(pool), pool.new_table());
            reservation.grow(pages)?;
            table.reserve_outputs(outputs)?;
            self.truncate(0);
            (self.table, self.reservation) = (table, reservation);
        }
        self.table.reserve_table(capacity);
        self.capacity = capacity;
        Ok(())
    }

    /// Drops the keys and values from `position` on, and any rows that are under way. The tokens stay.
    pub(crate) fn truncate(&mut self, position: usize) {
        self.cached = self.cached.min(position);
        self.table.truncate(self.cached);
    }

    /// Replaces the tokens from `start` on, and all adapters. Gives the first position that has changed, to which the
    /// caller must truncate.
    #[must_use]
    pub(crate) fn replace_tokens<'a>(
        &mut self,
        start: usize,
        runs: impl IntoIterator<Item = &'a [u32]>,
        adapters: AdapterSpans,
    ) -> usize {
        let (mut length, mut first_change) = (start, None);
        for run in runs {
            let same = common_length(&self.tokens[length..], run);
            if same < run.len() {
                first_change.get_or_insert(length + same);
                self.tokens.truncate(length + same);
                self.tokens.extend(&run[same..]);
            }
            length += run.len();
        }
        self.tokens.truncate(length);
        let first_change = first_change.unwrap_or(length).min(self.adapters.agreement(&adapters));
        self.adapters = adapters;
        first_change
    }

    /// Starts over with the keys and values of the first `count` tokens of `other`. In one pool they share the pages.
    pub(crate) fn share(&mut self, other: &Self, count: usize) -> Result<(), BackendError> {
        self.table.share(&*other.table, count)?;
        self.cached = count;
        Ok(())
    }

    /// How many of its first tokens `saved` has the keys and values of.
    pub(crate) fn agreement(&self, saved: SavedKv<'_>) -> usize {
        let adapters = self.adapters.agreement_with_changes(saved.adapters.iter().copied());
        common_length(&self.tokens, saved.tokens).min(adapters)
    }

    /// Takes keys and values from `saved` until it has those of `count` tokens. It must end at a whole page.
    pub(crate) fn import(&mut self, saved: SavedKv<'_>, count: usize) -> Result<(), BackendError> {
        let stride = kv::position_words(self.pool().weights.config());
        let imported = self.table.import(&saved.words[self.cached * stride..count * stride]);
        match imported {
            Ok(()) => self.cached = count,
            Err(_) => self.table.truncate(self.cached),
        }
        imported
    }
}
