//! What the scheduler keeps for one sequence or prefix.

use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use superslm_core::{BackendError, Output};
use superslm_format::Writer;

use super::drafter::Drafter;
use super::executor::Executor;
use super::priority::Priority;
use super::queue::{OutputRequest, Queue};
use super::saturation::{SaturationCounter, SaturationCounts};
use crate::cache::{Base, KvCache, KvExport, PagePool, PrefixOwner, PrefixProgress};
use crate::error::Error;
use crate::weights::AdapterSpans;

/// A KV cache and the work that is queued for it. The methods here keep its parts in step with each other.
#[derive(Debug)]
pub(crate) struct SequenceState {
    /// Its place among all sequences, by age. A ledger watches the `Arc` to learn that the sequence is gone.
    pub(super) id: Arc<u64>,
    pub(crate) executor: Arc<Executor>,
    pub(crate) priority: Priority,
    /// For a prefix: whether nobody waits for any of the sequences that need it.
    is_for_idle: bool,
    pub(crate) failure: Option<BackendError>,
    pub(crate) queue: Queue,
    pub(super) drafter: Drafter,
    pub(crate) saturation: SaturationCounter,
    pub(super) export: Option<KvExport>,
    // Dropped in this order, since a page must not outlive the reservation that covers it, which may be the prefix's.
    pub(crate) cache: KvCache,
    pub(super) base: Option<Base<Self>>,
}

impl SequenceState {
    /// Reserves the KV cache of `capacity` tokens, less the whole pages of `base`.
    pub(super) fn new(
        executor: &Arc<Executor>,
        pages: &Arc<PagePool>,
        base: Option<Base<Self>>,
        capacity: usize,
    ) -> Result<Self, Error> {
        let mut state = Self::empty(executor, pages);
        state.move_to(executor, pages, base, capacity, 0)?;
        Ok(state)
    }

    /// One that only waits for `base` and then holds its pages. It writes none, so it reserves none.
    pub(super) fn follower(executor: &Arc<Executor>, pages: &Arc<PagePool>, base: Base<Self>) -> Self {
        let mut state = Self::empty(executor, pages);
        (state.queue.end, state.base) = (base.tokens, Some(base));
        state
    }

    fn empty(executor: &Arc<Executor>, pages: &Arc<PagePool>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            id: Arc::new(MADE.fetch_add(1, Relaxed)),
            executor: Arc::clone(executor),
            priority: Priority::default(),
            is_for_idle: false,
            failure: None,
            queue: Queue::default(),
            drafter: Drafter::default(),
            saturation: SaturationCounter::default(),
            export: None,
            cache: KvCache::new(pages),
            base: None,
        }
    }

    /// Empties the KV cache and puts it on another base, perhaps in another pool, with room for `outputs` values. If it
    /// had that room before and this fails, nothing has changed.
    pub(super) fn move_to(
        &mut self,
        executor: &Arc<Executor>,
        pages: &Arc<PagePool>,
        base: Option<Base<Self>>,
        capacity: usize,
        outputs: usize,
    ) -> Result<(), Error> {
        let (had_work, is_other_pool) = (self.worked_up_to() > 0, !Arc::ptr_eq(pages, self.cache.pool()));
        self.cache.move_to(pages, base.as_ref().map_or(0, |base| base.tokens), capacity, outputs)?;
        if had_work {
            self.note_truncation(0);
        }
        if is_other_pool {
            self.failure = None;
        }
        (self.executor, self.base) = (Arc::clone(executor), base);
        Ok(())
    }

    /// One with the same tokens and KV cache, and nothing queued.
    pub(crate) fn fork(&self) -> Result<Self, Error> {
        let (cache, mut pages) = (&self.cache, Arc::clone(self.cache.pool()));
        if pages.is_private {
            pages = PagePool::new(&pages.weights, cache.capacity(), true)?;
        }
        let mut fork = Self::new(&self.executor, &pages, self.base.clone(), cache.capacity())?;
        fork.cache.share(cache, cache.cached)?;
        fork.cache.tokens.extend(&cache.tokens);
        fork.cache.adapters = cache.adapters.clone();
        (fork.queue.end, fork.queue.chunk_limit) = (cache.cached, self.queue.chunk_limit);
        fork.saturation = SaturationCounter { has_strays: true, ..self.saturation };
        (fork.priority, fork.drafter) = (self.priority, self.drafter);
        Ok(fork)
    }

    /// How many queued tokens have yet to go through the model.
    pub(crate) fn pending(&self) -> usize {
        self.queue.end.saturating_sub(self.cache.cached)
    }

    /// Whether a step would do anything for it.
    pub(crate) fn has_work(&self) -> bool {
        self.failure.is_none() && !self.is_done()
    }

    pub(super) fn is_done(&self) -> bool {
        !self.needs_rows() && !self.is_exporting()
    }

    /// Whether it has more to do than saving, of which other lockstep peers know nothing.
    pub(super) fn needs_rows(&self) -> bool {
        self.pending() > 0 || self.queue.is_awaited()
    }

    /// Whether it is past its prefill: someone waits for outputs, and only the tokens that a reply just added are pending.
    pub(crate) fn is_decoding(&self) -> bool {
        self.pending() <= self.queue.last_added && (self.queue.output() != Output::None || self.queue.needs_plan)
    }

    /// Its priority, or `None` if nobody waits for its work.
    pub(super) fn urgency(&self) -> Option<Priority> {
        // A follower has no tokens, and stands for a game that waits for its prefix.
        let is_awaited = self.queue.is_awaited() || self.cache.tokens.is_empty();
        (is_awaited && !self.is_for_idle).then_some(self.priority)
    }

    /// A prefix takes on the urgency of those who need it.
    pub(super) fn set_urgency(&mut self, urgency: Option<Priority>) {
        (self.priority, self.is_for_idle) = (urgency.unwrap_or(Priority::Low), urgency.is_none());
    }

    /// How many of the queued tokens have been prefilled, by it or by its base, and how many there are.
    pub(crate) fn prefill_progress(&self) -> (usize, usize) {
        let (start, end) = (self.queue.start.min(self.queue.end), self.queue.end);
        (self.reached().clamp(start, end) - start, end - start)
    }

    fn reached(&self) -> usize {
        self.missing_base().map_or(self.cache.cached, Base::cached)
    }

    /// Its base, if it has yet to take that one's pages.
    pub(super) fn missing_base(&self) -> Option<&Base<Self>> {
        self.base.as_ref().filter(|base| self.cache.cached < base.tokens)
    }

    /// Takes its base's pages if it lacks them and they are ready, and says whether it has them now.
    pub(crate) fn adopt_base(&mut self) -> bool {
        let Some(Base { shared, tokens }) = self.base.as_ref().filter(|base| self.cache.cached < base.tokens) else {
            return true;
        };
        let slot = shared.lock();
        // Only what has been counted is sure to have left the device's queue.
        let is_ready = |owner: &&Self| owner.cache.cached.min(owner.saturation.counts.tokens) >= *tokens;
        let Some(owner) = slot.owner.as_deref().filter(is_ready) else { return false };
        self.cache.share(&owner.cache, *tokens).expect("pages of one pool are shared without a copy");
        true
    }

    pub(crate) fn take_error(&mut self) -> Option<Error> {
        self.failure.take().map(Error::from)
    }

    /// Replaces the tokens from `start` on, and all adapters, and stops waiting for outputs. The KV cache is kept up to the
    /// first token that differs.
    pub(crate) fn sync_tokens<'a>(
        &mut self,
        start: usize,
        runs: impl IntoIterator<Item = &'a [u32]>,
        adapters: AdapterSpans,
    ) {
        self.drop_draft();
        let same = self.cache.replace_tokens(start, runs, adapters);
        let first_result = self.queue.request.take().map_or(same, |request| request.first_result);
        self.truncate(same.min(first_result));
        (self.queue.end, self.queue.needs_plan) = (self.queue.end.min(same), false);
        self.saturation.counts.tokens = self.saturation.counts.tokens.min(same);
    }

    /// Queues every token. With `outputs`, someone waits for them, and for that output of the last so many.
    pub(crate) fn enqueue(&mut self, outputs: Option<(Output, usize)>) {
        self.queue.epoch += u64::from(self.pending() == 0);
        self.extend_queue(outputs);
    }

    /// The same, for more of the work that it was doing.
    pub(super) fn extend_queue(&mut self, outputs: Option<(Output, usize)>) {
        let (was_idle, end) = (self.pending() == 0, self.cache.tokens.len());
        (self.queue.end, self.queue.needs_plan, self.queue.last_added) = (end, false, 1);
        self.queue.request = outputs.map(|(output, rows)| OutputRequest { output, first_result: end - rows });
        self.truncate(self.queue.request.map_or(end, |request| request.first_result));
        if was_idle {
            self.queue.start = self.reached();
        }
    }

    /// Queues every token, for a reply that will say in the next step which output it wants.
    pub(crate) fn enqueue_for_reply(&mut self) {
        self.enqueue(None);
        self.queue.needs_plan = true;
    }

    /// Drops whatever is queued or half done, and any failure of that work.
    pub(crate) fn halt(&mut self) {
        self.drop_draft();
        self.truncate(self.cache.cached);
        (self.queue.end, self.queue.request, self.queue.needs_plan) = (self.cache.cached, None, false);
        self.failure = None;
    }

    /// Forgets how well drafting has gone.
    pub(crate) fn reset_drafter(&mut self) {
        self.drop_draft();
        self.drafter = Drafter::default();
    }

    pub(super) fn drop_draft(&mut self) {
        if !self.drafter.retract(&mut self.cache.tokens).is_empty() {
            self.queue.end = self.cache.tokens.len();
            self.truncate(self.queue.end);
        }
    }

    /// Goes back to earlier counts. If they differ, the tokens that they do not cover are to be counted again.
    pub(crate) fn revert_counts(&mut self, earlier: SaturationCounts) {
        let counts = &mut self.saturation.counts;
        let has_changed = earlier.total != counts.total;
        *counts = SaturationCounts { tokens: earlier.tokens.min(counts.tokens), ..earlier };
        if has_changed {
            self.truncate(self.first_uncounted());
        }
    }

    /// The first token whose clamps are neither in its own total nor in its base's.
    pub(super) fn first_uncounted(&self) -> usize {
        self.saturation.counts.tokens.max(self.base.as_ref().map_or(0, |base| base.tokens))
    }

    /// Forgets all work on the tokens from `position` on.
    pub(super) fn truncate(&mut self, position: usize) {
        if position < self.worked_up_to() {
            self.cache.truncate(position);
            self.note_truncation(position);
        }
    }

    fn worked_up_to(&self) -> usize {
        self.cache.cached + self.queue.chunk.as_ref().map_or(0, |chunk| chunk.rows)
    }

    fn note_truncation(&mut self, position: usize) {
        (self.queue.chunk, self.queue.start) = (None, self.queue.start.min(self.cache.cached));
        self.saturation.has_strays = true;
        if let Some(export) = &mut self.export {
            export.truncate(position);
        }
    }

    /// Has the next steps add all that is in the KV cache now to `file`, which has room for it.
    pub(crate) fn start_export(&mut self, file: Writer<Cursor<Vec<u8>>>) -> Result<(), Error> {
        self.export = Some(KvExport::new(&self.cache, file)?);
        Ok(())
    }

    pub(crate) fn is_exporting(&self) -> bool {
        self.export.as_ref().is_some_and(|export| !export.is_done())
    }

    /// The file, once it has all its keys and values.
    pub(crate) fn take_export(&mut self) -> Option<Writer<Cursor<Vec<u8>>>> {
        self.export.take_if(|export| export.is_done()).map(|export| export.file)
    }

    /// Whether the work of earlier steps is done.
    pub(crate) fn poll(&mut self, waker: Option<&Waker>) -> Result<Poll<()>, BackendError> {
        if let Some(export) = &mut self.export
            && export.table.poll(waker)?.is_pending()
        {
            return Ok(Poll::Pending);
        }
        self.cache.table.poll(waker)
    }

    /// Blocks until it is, and while another thread or a device works on a base that it waits for.
    pub(crate) fn wait(&mut self) -> Result<(), BackendError> {
        if let Some(base) = self.missing_base().filter(|_| self.pending() > 0) {
            base.shared.lend_when_returned().wait()?;
        }
        if let Some(export) = &mut self.export {
            export.table.wait()?;
        }
        self.cache.table.wait()
    }
}

impl PrefixOwner for SequenceState {
    fn progress(&self) -> PrefixProgress {
        PrefixProgress { cached: self.cache.cached, is_done: self.is_done(), saturation: self.saturation.counts.total }
    }
}
