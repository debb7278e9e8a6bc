//! One sequence's KV cache.

use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

use superslm_core::BackendError;

use super::page_pool::PagePool;
use super::saved::SavedKv;
use crate::backend::BlockTable;
use crate::error::{Error, reserve};
use crate::tokenizer::common_length;
use crate::weights::AdapterSpans;

/// A run of tokens, and the keys and values of the first of them. Those always equal a fresh prefill of the tokens.
#[derive(Debug)]
pub(crate) struct KvCache {
    pub(crate) tokens: Vec<u32>,
    pub(crate) adapters: AdapterSpans,
    /// How many of the tokens have their keys and values, or on a GPU have had that work recorded.
    pub(crate) cached: usize,
    capacity: usize,
    pub(crate) table: Box<dyn BlockTable>,
    pool: Arc<PagePool>,
}

impl KvCache {
    pub(crate) fn new(pool: &Arc<PagePool>, capacity: usize) -> Self {
        let (tokens, adapters) = Default::default();
        Self { tokens, adapters, cached: 0, capacity, table: pool.new_table(), pool: Arc::clone(pool) }
    }

    /// Allocates now what steps would have to.
    pub(crate) fn prepare(&mut self) -> Result<(), Error> {
        reserve(&mut self.tokens, self.capacity)?;
        self.table.reserve_table(self.capacity);
        Ok(self.table.prepare()?)
    }

    pub(crate) fn pool(&self) -> &Arc<PagePool> {
        &self.pool
    }

    /// The most tokens that it holds.
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Drops the keys and values from `position` on, and any rows that are under way. The tokens stay.
    pub(crate) fn truncate(&mut self, position: usize) {
        self.cached = self.cached.min(position);
        self.table.truncate(self.cached);
    }

    /// Replaces the tokens from `start` on, and all adapters if those are given. Gives the first position that has
    /// changed, to which the caller must truncate.
    #[must_use]
    pub(crate) fn replace_tokens<'a>(
        &mut self,
        start: usize,
        runs: impl IntoIterator<Item = &'a [u32]>,
        adapters: Option<AdapterSpans>,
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
        let mut first_change = first_change.unwrap_or(length);
        if let Some(adapters) = adapters {
            first_change = first_change.min(self.adapters.agreement(&adapters));
            self.adapters = adapters;
        }
        first_change
    }

    /// Starts over with the keys and values of the first `count` tokens of `other`. They share the pages if they can.
    pub(crate) fn share(&mut self, other: &Self, count: usize) -> Result<(), BackendError> {
        self.table.share(&*other.table, count)?;
        self.cached = count;
        Ok(())
    }

    /// How many of its first tokens are also those of `tokens`, with the same `adapters`.
    pub(crate) fn agreement(&self, tokens: &[u32], adapters: &AdapterSpans) -> usize {
        common_length(&self.tokens, tokens).min(self.adapters.agreement(adapters))
    }

    /// The same for the tokens of `saved`, up to its last position.
    pub(crate) fn agreement_with_save(&self, saved: &SavedKv) -> usize {
        let adapters = self.adapters.agreement_with_changes(saved.adapters().iter().copied());
        common_length(&self.tokens, saved.tokens()).min(adapters)
    }

    /// Takes pages of its own for `positions`, and says whether it had to. It is pending if another thread has those.
    pub(crate) fn own(&mut self, positions: Range<usize>) -> Result<Poll<bool>, BackendError> {
        self.with_pages(|table| table.own(positions.clone()))
    }

    /// Adds a page with the `words` of `count` more tokens. It must end at a whole page.
    pub(crate) fn import(&mut self, words: &[i32], count: usize) -> Result<Poll<()>, BackendError> {
        Ok(self.with_pages(|table| table.import(words))?.map(|()| self.cached += count))
    }

    fn with_pages<T>(
        &mut self,
        mut take: impl FnMut(&mut dyn BlockTable) -> Result<Poll<T>, BackendError>,
    ) -> Result<Poll<T>, BackendError> {
        loop {
            let outcome = take(&mut *self.table)?;
            if outcome.is_ready() || !self.pool.spares.evict() {
                return Ok(outcome);
            }
        }
    }
}
