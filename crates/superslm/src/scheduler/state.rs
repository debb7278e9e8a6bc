//! What the scheduler keeps for one sequence or prefix.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use superslm_core::{BackendError, Output, PAGE};
use superslm_format::Bytes;

use super::drafter::Drafter;
use super::drafting::Drafting;
use super::executor::Executor;
use super::foresight::Foresight;
use super::priority::Priority;
use super::queue::{OutputRequest, Queue};
use super::ranking::Scorer;
use super::saturation::{SaturationCounter, SaturationCounts};
use crate::cache::{Base, KvCache, KvExport, PagePool, PrefixOwner, PrefixProgress, SavedKv};
use crate::error::Error;
use crate::weights::AdapterSpans;

/// A KV cache and the work that is queued for it. The methods here keep its parts in step with each other.
#[derive(Debug)]
pub(crate) struct SequenceState {
    /// Its place among all sequences, by age. Others watch the `Arc` to learn that the sequence is gone, or has moved.
    pub(crate) id: Arc<u64>,
    /// Rises whenever anything but a step changes it.
    pub(crate) revision: u64,
    /// Whether it only mirrors a state on a background thread, and has no pages.
    pub(crate) is_stand_in: bool,
    pub(crate) executor: Arc<Executor>,
    pub(crate) priority: Priority,
    /// For a prefix: whether nobody waits for any of the sequences that need it.
    is_for_idle: bool,
    pub(crate) failure: Option<BackendError>,
    pub(crate) queue: Queue,
    pub(super) drafter: Drafter,
    pub(super) drafting: Drafting<Self>,
    pub(crate) saturation: SaturationCounter,
    pub(crate) export: Option<KvExport>,
    /// How many it has been asked for.
    pub(crate) exports: u64,
    pub(crate) import: Option<Arc<SavedKv>>,
    /// Full saves that are of no more use. Steps free them, since that takes milliseconds.
    pub(crate) spent_saves: Vec<Bytes>,
    pub(super) foresight: Foresight,
    /// For the options of a ranking that are being scored.
    pub(super) branches: Vec<Branch>,
    pub(crate) cache: KvCache,
    pub(super) base: Option<Base<Self>>,
}

/// A state that goes on from another one's tokens with one option of a ranking.
#[derive(Debug)]
pub(super) struct Branch {
    pub(super) state: SequenceState,
    pub(super) scorer: Scorer,
}

/// Where a state's KV cache is, and how large it may get.
#[derive(Debug, Clone)]
pub(crate) struct Seat {
    pub(super) executor: Arc<Executor>,
    pub(super) pages: Arc<PagePool>,
    pub(super) base: Option<Base<SequenceState>>,
    pub(super) capacity: usize,
}

impl Seat {
    /// The pages that must be reserved for it: all but the whole pages of its base.
    pub(super) fn own_pages(&self) -> usize {
        self.capacity.div_ceil(PAGE) - self.base.as_ref().map_or(0, |base| base.tokens) / PAGE
    }

    pub(super) fn without_base(self) -> Self {
        Self { base: None, ..self }
    }
}

impl SequenceState {
    pub(crate) fn new(Seat { executor, pages, base, capacity }: Seat) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            id: Arc::new(MADE.fetch_add(1, Relaxed)),
            revision: 0,
            is_stand_in: false,
            priority: Priority::default(),
            is_for_idle: false,
            failure: None,
            queue: Queue::default(),
            drafter: Drafter::default(),
            drafting: Drafting::default(),
            saturation: SaturationCounter::default(),
            export: None,
            exports: 0,
            import: None,
            spent_saves: Vec::new(),
            foresight: Foresight { demand: executor.demand.load(Relaxed), ..Foresight::default() },
            branches: Vec::new(),
            cache: KvCache::new(&pages, capacity),
            base,
            executor,
        }
    }

    pub(crate) fn seat(&self) -> Seat {
        let (executor, pages) = (Arc::clone(&self.executor), Arc::clone(self.cache.pool()));
        Seat { executor, pages, base: self.base.clone(), capacity: self.cache.capacity() }
    }

    /// Empties the KV cache and puts it in another seat. If this fails, nothing has changed.
    pub(super) fn move_to(&mut self, Seat { executor, pages, base, capacity }: Seat) -> Result<(), Error> {
        let mut cache = KvCache::new(&pages, capacity);
        cache.prepare()?;
        self.drop_draft();
        self.drafting = Drafting::default();
        self.truncate(0);
        self.foresight.drop_shadow();
        self.branches.clear();
        if !Arc::ptr_eq(&pages, self.cache.pool()) {
            self.failure = None;
        }
        self.export.iter_mut().for_each(KvExport::stop_gathering);
        cache.tokens.extend(&self.cache.tokens);
        cache.adapters = std::mem::take(&mut self.cache.adapters);
        self.end_import();
        (self.cache, self.id) = (cache, Arc::new(*self.id));
        (self.executor, self.base) = (executor, base);
        Ok(())
    }

    /// Makes this new state stand where `other` does, with nothing queued.
    pub(crate) fn copy_from(&mut self, other: &Self) -> Result<(), BackendError> {
        self.copy_kv(other, other.cache.cached)?;
        (self.queue.end, self.queue.chunk_limit) = (self.cache.cached, other.queue.chunk_limit);
        self.saturation = SaturationCounter { has_strays: true, ..other.saturation };
        (self.priority, self.drafter, self.import) = (other.priority, other.drafter, other.import.clone());
        self.drafting.acceptance = other.drafting.acceptance;
        self.foresight.forgotten = other.foresight.forgotten;
        Ok(())
    }

    /// Gives this new state the tokens of `other`, and the keys and values of the first `count`.
    pub(super) fn copy_kv(&mut self, other: &Self, count: usize) -> Result<(), BackendError> {
        if other.is_stand_in {
            (self.cache.cached, self.is_stand_in) = (count, true);
        } else {
            self.cache.share(&other.cache, count)?;
        }
        self.cache.tokens.extend(&other.cache.tokens);
        self.cache.adapters = other.cache.adapters.clone();
        Ok(())
    }

    /// Exchanges keys and values with a state in the same pool, along with the work and the clamps that are under way.
    pub(super) fn swap_kv(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.cache.table, &mut other.cache.table);
        std::mem::swap(&mut self.cache.cached, &mut other.cache.cached);
        std::mem::swap(&mut self.queue.chunk, &mut other.queue.chunk);
        std::mem::swap(&mut self.saturation.has_strays, &mut other.saturation.has_strays);
        self.cache.table.reserve_table(self.cache.capacity());
        self.queue.start = self.cache.cached;
    }

    /// Its tokens, without those that are only drafted.
    pub(crate) fn settled_tokens(&self) -> &[u32] {
        &self.cache.tokens[..self.cache.tokens.len() - self.drafter.pending()]
    }

    /// How many queued tokens have yet to go through the model.
    pub(crate) fn pending(&self) -> usize {
        self.queue.end.saturating_sub(self.cache.cached)
    }

    /// Whether it has work that was asked for.
    pub(crate) fn has_work(&self) -> bool {
        self.failure.is_none() && !self.is_done()
    }

    /// Whether someone waits for its rows.
    pub(crate) fn is_urgent(&self) -> bool {
        self.needs_rows() && self.urgency().is_some() && self.failure.is_none()
    }

    /// Whether the game waits for that, or for a full save.
    pub(crate) fn is_waited_for(&self) -> bool {
        self.is_urgent() || (self.is_exporting() && self.failure.is_none())
    }

    /// Whether a step that has nothing urgent would find something to prepare for it.
    pub(crate) fn can_look_ahead(&self) -> bool {
        self.failure.is_none() && (self.has_tail() || self.foresight.wants_shadow())
    }

    /// Whether its KV cache lacks tokens. One alone is not worth a batch, since it can go with the next request.
    pub(super) fn has_tail(&self) -> bool {
        let is_lacking = self.cache.tokens.len() > self.cache.cached + 1 || self.missing_base().is_some();
        is_lacking && !self.foresight.has_failed
    }

    fn note_request(&mut self) {
        self.foresight.note_request();
        self.note_demand();
    }

    /// Whoever has the highest is the likeliest to be asked next.
    pub(super) fn likelihood(&self) -> (u64, u64) {
        (self.foresight.recency, *self.id)
    }

    /// Rises whenever any sequence of its model is asked for something, or is stepped for that.
    pub(crate) fn demand(&self) -> u64 {
        self.executor.demand.load(Relaxed)
    }

    pub(crate) fn note_demand(&mut self) {
        self.foresight.demand = self.executor.demand.fetch_add(1, Relaxed) + 1;
    }

    /// For a change to the conversation that leaves its tokens as they are, but may alter which it will forget.
    pub(crate) fn note_change(&mut self, may_forget: bool) {
        self.foresight.needs_forecast = may_forget;
        self.revision += 1;
    }

    pub(super) fn is_done(&self) -> bool {
        !self.needs_rows() && !self.is_exporting() && self.spent_saves.is_empty()
    }

    /// Whether it has more to do than saving, of which other lockstep peers know nothing.
    pub(crate) fn needs_rows(&self) -> bool {
        self.pending() > 0 || self.queue.is_awaited()
    }

    /// Whether it is past its prefill: someone waits for outputs, and only the tokens that a reply just added are
    /// pending.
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
        let Some(shared) = self.missing_base().map(|base| Arc::clone(&base.shared)) else { return true };
        shared.lock().owner.as_deref().is_some_and(|owner| self.adopt_from(owner))
    }

    /// The same, from the `owner` of its base.
    pub(super) fn adopt_from(&mut self, owner: &Self) -> bool {
        let Some(tokens) = self.missing_base().map(|base| base.tokens) else { return true };
        // Only what has been counted is sure to have left the device's queue.
        let is_ready = owner.cache.cached.min(owner.saturation.counts.tokens) >= tokens;
        if is_ready {
            self.cache.share(&owner.cache, tokens).expect("pages of one pool are shared without a copy");
        }
        is_ready
    }

    pub(crate) fn take_error(&mut self) -> Option<Error> {
        self.revision += u64::from(self.failure.is_some());
        self.failure.take().map(Error::from)
    }

    /// Replaces the tokens from `start` on, and all adapters if those are given, and stops waiting for outputs. The KV
    /// cache is kept up to the first token that differs.
    pub(super) fn sync_tokens<'a>(
        &mut self,
        start: usize,
        runs: impl IntoIterator<Item = &'a [u32]>,
        adapters: Option<AdapterSpans>,
    ) {
        self.drop_draft();
        self.branches.clear();
        let same = self.cache.replace_tokens(start, runs, adapters);
        let first_result = self.queue.request.take().map_or(same, |request| request.first_result);
        self.truncate(same.min(first_result));
        (self.queue.end, self.queue.needs_plan) = (self.queue.end.min(same), false);
        self.saturation.counts.tokens = self.saturation.counts.tokens.min(same);
        self.cache.table.release_outputs();
        self.revision += 1;
    }

    /// Queues every token. With `outputs`, someone waits for them, and for that output of the last so many.
    pub(crate) fn enqueue(&mut self, outputs: Option<(Output, usize)>) {
        self.queue.epoch += u64::from(self.pending() == 0);
        self.queue.draft_room = 0;
        self.extend_queue(outputs);
        if outputs.is_some() {
            self.note_request();
        }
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
        self.note_request();
    }

    /// Drops whatever is queued or half done, and any failure of that work.
    pub(crate) fn halt(&mut self) {
        self.drop_draft();
        self.truncate(self.cache.cached);
        (self.queue.end, self.queue.request, self.queue.needs_plan) = (self.cache.cached, None, false);
        self.failure = None;
        self.branches.clear();
        self.cache.table.release_outputs();
        if self.cache.tokens.len() <= self.cache.cached + 1 {
            self.end_import();
        }
        self.revision += 1;
    }

    /// Leaves what its KV cache lacks to idle steps. It must not be waiting for outputs.
    pub(crate) fn unqueue(&mut self) {
        self.queue.end = self.cache.cached;
    }

    /// Forgets how well drafting has gone, and what a draft model has read.
    pub(crate) fn reset_drafter(&mut self) {
        self.drop_draft();
        (self.drafter, self.drafting) = Default::default();
    }

    pub(super) fn drop_draft(&mut self) {
        self.drafting.cancel(Self::halt);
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
        if position < self.cache.cached + self.queue.chunk.as_ref().map_or(0, |chunk| chunk.rows) {
            self.cache.truncate(position);
            (self.queue.chunk, self.queue.start) = (None, self.queue.start.min(self.cache.cached));
            self.saturation.has_strays = true;
        }
    }

    /// Whether `saved` has any of the keys and values that it lacks.
    pub(super) fn can_import(&self, saved: &SavedKv) -> bool {
        self.importable(saved) > self.cache.cached.max(saved.positions.start)
    }

    /// The position up to which it could take them. A token whose output is wanted has to go through the model.
    pub(super) fn importable(&self, saved: &SavedKv) -> usize {
        self.cache.agreement_with_save(saved).min(self.queue.first_result())
    }

    pub(super) fn end_import(&mut self) {
        self.spent_saves.extend(self.import.take().and_then(SavedKv::into_bytes));
    }

    pub(crate) fn start_export(&mut self, export: KvExport) {
        let replaced = self.export.replace(export);
        self.spent_saves.extend(replaced.and_then(|export| Bytes::new(export.into_file()).ok()));
        self.exports += 1;
    }

    pub(crate) fn is_exporting(&self) -> bool {
        self.export.as_ref().is_some_and(|export| !export.is_done())
    }

    /// The full save, once it is whole.
    pub(crate) fn take_export(&mut self) -> Option<Vec<u8>> {
        self.export.take_if(|export| export.is_done()).map(KvExport::into_file)
    }

    /// Whether the work of earlier steps is done.
    pub(crate) fn poll(&mut self, waker: Option<&Waker>) -> Result<Poll<()>, BackendError> {
        if let Some(table) = self.export.as_mut().and_then(|export| export.table.as_mut())
            && table.poll(waker)?.is_pending()
        {
            return Ok(Poll::Pending);
        }
        for branch in &mut self.branches {
            if branch.state.poll(waker)?.is_pending() {
                return Ok(Poll::Pending);
            }
        }
        self.cache.table.poll(waker)
    }

    /// Blocks until it is, and while another thread or a device works on a base that it waits for, or on its shadow.
    pub(crate) fn wait(&mut self) -> Result<(), BackendError> {
        if let Some(base) = self.missing_base().filter(|_| self.pending() > 0 || self.has_tail()) {
            base.shared.lend_when_returned().wait()?;
        }
        if let Some(table) = self.export.as_mut().and_then(|export| export.table.as_mut()) {
            table.wait()?;
        }
        if let Some(spare) = &self.foresight.spare
            && let Some(mut shadow) = spare.take::<Self>()
        {
            let outcome = shadow.wait();
            spare.put(shadow);
            outcome?;
        }
        self.branches.iter_mut().try_for_each(|branch| branch.state.wait())?;
        self.cache.table.wait()
    }
}

impl PrefixOwner for SequenceState {
    fn cached(&self) -> usize {
        self.cache.cached
    }

    fn progress(&self) -> PrefixProgress {
        PrefixProgress { is_done: self.is_done(), saturation: self.saturation.counts.total }
    }
}
