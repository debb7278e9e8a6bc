use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker};

use superslm_core::{BackendError, Goal, MAX_BATCH, PAGE};

use super::advance::Chunk;
use super::export::Export;
use super::guess::Guesser;
use super::{Base, Counts};
use crate::adapter::Attribution;
use crate::engine::Lane;
use crate::memory::{Memory, Reservation};
use crate::text::common_length;
use crate::{Error, Model, Priority};

/// A run of tokens, and how far the model has come through them. Its K/V is always what reading them afresh gives.
#[derive(Debug)]
pub(crate) struct Reader {
    pub(super) tokens: Vec<u32>,
    pub(crate) adapters: Attribution,
    /// Tokens whose K/V is complete, or on a GPU has been recorded.
    pub(super) read: usize,
    /// Tokens that are to be read, and where reading stood when they were queued.
    pub(super) queued: usize,
    queued_at: usize,
    pub(super) wanted: Option<Wanted>,
    /// Whether its listener must be asked what it wants before more is read.
    pub(super) lacks_plan: bool,
    /// The tokens whose logits are wanted, if not all are.
    pub(super) listed: Vec<u32>,
    /// How many tokens its reply last added at once, with those that were guessed.
    pub(super) spoken: usize,
    pub(super) guesser: Guesser,
    pub(super) chunk: Option<Chunk>,
    pub(super) export: Option<Export>,
    pub(crate) counts: Counts,
    /// Whether the backend's counts may include work that was thrown away, or lack work that was done elsewhere.
    pub(super) has_stray_counts: bool,
    pub(crate) failure: Option<BackendError>,
    pub(crate) chunk_limit: usize,
    pub(crate) priority: Priority,
    /// One more than the batches that it has missed.
    pub(super) waited: u64,
    /// Whether it was left out of a batch that has not ended.
    pub(super) is_passed_over: bool,
    /// Its place among all readers, by age.
    pub(super) serial: u64,
    pub(super) capacity: usize,
    // Dropped in this order, since a page must not outlive the reservation that covers it: ours or a prefix's.
    pub(super) lane: Box<dyn Lane>,
    reservation: Reservation,
    pub(super) base: Option<Base>,
}

/// What someone waits to be given when every queued token is read.
#[derive(Debug, Clone, Copy)]
pub(super) struct Wanted {
    pub(super) goal: Goal,
    pub(super) first_result: usize,
}

impl Reader {
    /// Reserves the K/V of `capacity` tokens, less the whole pages of `base`.
    pub(crate) fn new(memory: &Arc<Memory>, base: Option<Base>, capacity: usize) -> Result<Self, Error> {
        let mut reader = Self::empty(memory, None);
        reader.move_to(memory, base, capacity, 0)?;
        Ok(reader)
    }

    /// A reader that only waits for `base` and then holds its pages. It writes none, so it reserves none.
    pub(crate) fn follower(memory: &Arc<Memory>, base: Base) -> Self {
        let queued = base.tokens;
        Self { queued, ..Self::empty(memory, Some(base)) }
    }

    fn empty(memory: &Arc<Memory>, base: Option<Base>) -> Self {
        static READERS_MADE: AtomicU64 = AtomicU64::new(0);
        Self {
            tokens: Vec::new(),
            adapters: Attribution::default(),
            read: 0,
            queued: 0,
            queued_at: 0,
            wanted: None,
            lacks_plan: false,
            listed: Vec::new(),
            spoken: 1,
            guesser: Guesser::default(),
            chunk: None,
            export: None,
            counts: Counts::default(),
            has_stray_counts: false,
            failure: None,
            chunk_limit: MAX_BATCH,
            priority: Priority::default(),
            waited: 1,
            is_passed_over: false,
            serial: READERS_MADE.fetch_add(1, Relaxed),
            capacity: 0,
            lane: memory.lane(),
            reservation: Reservation::empty(memory),
            base,
        }
    }

    /// Starts reading over, on another base and perhaps in another pool, with room for `values` results. If it had that
    /// room before and this fails, nothing has changed.
    pub(crate) fn move_to(
        &mut self,
        memory: &Arc<Memory>,
        base: Option<Base>,
        capacity: usize,
        values: usize,
    ) -> Result<(), Error> {
        let pages = capacity.div_ceil(PAGE) - base.as_ref().map_or(0, |base| base.tokens / PAGE);
        crate::error::reserve(&mut self.tokens, capacity)?;
        if Arc::ptr_eq(memory, self.memory()) {
            self.lane.reserve_results(values)?;
            self.reservation.grow(pages)?;
            self.rewind(0);
            self.reservation.shrink(pages);
        } else {
            let (mut reservation, mut lane) = (Reservation::empty(memory), memory.lane());
            reservation.grow(pages)?;
            lane.reserve_results(values)?;
            self.rewind(0);
            (self.lane, self.reservation, self.failure) = (lane, reservation, None);
        }
        self.lane.reserve_table(capacity);
        (self.base, self.capacity) = (base, capacity);
        Ok(())
    }

    /// A reader with the same tokens and K/V, and nothing queued.
    pub(crate) fn fork(&self) -> Result<Self, Error> {
        let memory = match self.memory() {
            memory if memory.is_private => &Memory::new(&memory.model, self.capacity, true)?,
            memory => memory,
        };
        let mut fork = Self::new(memory, self.base.clone(), self.capacity)?;
        fork.lane.share(&*self.lane, self.read)?;
        fork.tokens.extend(&self.tokens);
        (fork.read, fork.queued, fork.counts) = (self.read, self.read, self.counts);
        (fork.adapters, fork.has_stray_counts) = (self.adapters.clone(), true);
        (fork.chunk_limit, fork.priority, fork.guesser) = (self.chunk_limit, self.priority, self.guesser);
        Ok(fork)
    }

    pub(crate) fn memory(&self) -> &Arc<Memory> {
        &self.reservation.memory
    }

    pub(crate) fn model(&self) -> &Model {
        &self.memory().model
    }

    pub(crate) fn tokens_read(&self) -> &[u32] {
        &self.tokens[..self.read]
    }

    pub(crate) fn unread(&self) -> usize {
        self.queued.saturating_sub(self.read)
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
        self.unread() > 0 || self.wanted.is_some() || self.lacks_plan
    }

    /// How many of the queued tokens have been read, by it or its base, and how many there are.
    pub(crate) fn progress(&self) -> (usize, usize) {
        let start = self.queued_at.min(self.queued);
        (self.reached().clamp(start, self.queued) - start, self.queued - start)
    }

    fn reached(&self) -> usize {
        self.base.as_ref().filter(|base| self.read < base.tokens).map_or(self.read, Base::progress)
    }

    pub(crate) fn take_error(&mut self) -> Option<Error> {
        self.failure.take().map(Error::from)
    }

    /// Makes room for `values` results. None may be awaited.
    pub(crate) fn reserve_results(&mut self, values: usize) -> Result<(), Error> {
        Ok(self.lane.reserve_results(values)?)
    }

    /// Replaces the tokens and their adapters, keeps the K/V of the start that is the same, and stops waiting for results.
    pub(crate) fn retell<'a>(&mut self, runs: impl IntoIterator<Item = &'a [u32]>, adapters: Attribution) {
        self.drop_guesses();
        let (mut length, mut common) = (0, None);
        for run in runs {
            let same = common_length(&self.tokens[length..], run);
            if same < run.len() {
                common.get_or_insert(length + same);
                self.tokens.truncate(length + same);
                self.tokens.extend(&run[same..]);
            }
            length += run.len();
        }
        self.tokens.truncate(length);
        let common = common.unwrap_or(length).min(self.adapters.agreement(&adapters));
        (self.adapters, self.lacks_plan) = (adapters, false);
        let first_result = self.wanted.take().map_or(common, |wanted| wanted.first_result);
        self.rewind(common.min(first_result));
        (self.queued, self.counts.tokens) = (self.queued.min(common), self.counts.tokens.min(common));
    }

    /// Queues every token. With a goal, someone waits for them, and for the results of the last so many.
    pub(crate) fn queue(&mut self, results: Option<(Goal, usize)>) {
        let was_idle = self.unread() == 0;
        (self.queued, self.lacks_plan, self.spoken) = (self.tokens.len(), false, 1);
        self.wanted = results.map(|(goal, rows)| Wanted { goal, first_result: self.queued - rows });
        self.rewind(self.wanted.map_or(self.queued, |wanted| wanted.first_result));
        if was_idle {
            (self.queued_at, self.waited, self.is_passed_over) = (self.reached(), 1, false);
        }
    }

    /// Queues every token, for a reply that will say in the next step what it wants of them.
    pub(crate) fn queue_for_reply(&mut self) {
        self.queue(None);
        self.lacks_plan = true;
    }

    /// Drops whatever is queued or half read, and any failure of that work.
    pub(crate) fn halt(&mut self) {
        self.drop_guesses();
        self.rewind(self.read);
        (self.queued, self.wanted, self.lacks_plan, self.failure) = (self.read, None, false, None);
    }

    /// Forgets how well guessing has gone.
    pub(crate) fn reset_guesser(&mut self) {
        self.drop_guesses();
        self.guesser = Guesser::default();
    }

    pub(super) fn drop_guesses(&mut self) {
        if !self.guesser.retract(&mut self.tokens).is_empty() {
            self.queued = self.tokens.len();
            self.rewind(self.queued);
        }
    }

    /// Goes back to earlier counts. If they differ, the tokens that they do not cover are to be counted again.
    pub(crate) fn revert_counts(&mut self, earlier: Counts) {
        let has_changed = earlier.total != self.counts.total;
        self.counts = Counts { tokens: earlier.tokens.min(self.counts.tokens), ..earlier };
        if has_changed {
            self.rewind(self.first_uncounted());
        }
    }

    /// The first token whose clamps are neither in the total nor the base's.
    pub(super) fn first_uncounted(&self) -> usize {
        self.counts.tokens.max(self.base.as_ref().map_or(0, |base| base.tokens))
    }

    /// Forgets all work on the tokens from `position` on.
    pub(super) fn rewind(&mut self, position: usize) {
        if position < self.read + self.chunk.as_ref().map_or(0, |chunk| chunk.rows) {
            (self.read, self.chunk, self.has_stray_counts) = (self.read.min(position), None, true);
            self.queued_at = self.queued_at.min(self.read);
            self.lane.truncate(self.read);
            self.export.iter_mut().for_each(|export| export.end = export.end.min(position));
        }
    }

    /// Whether the work of earlier steps is done.
    pub(crate) fn poll(&mut self, waker: Option<&Waker>) -> Result<Poll<()>, BackendError> {
        let export = self.export.as_mut().map_or(Ok(Poll::Ready(())), |export| export.lane.poll(waker))?;
        if export.is_ready() { self.lane.poll(waker) } else { Ok(Poll::Pending) }
    }

    /// Blocks until it is, and likewise for a base that it waits for.
    pub(crate) fn wait(&mut self) -> Result<(), BackendError> {
        let awaited = self.base.iter().filter(|base| self.read < base.tokens.min(self.queued));
        awaited.into_iter().try_for_each(|base| base.shared.wait())?;
        self.export.iter_mut().try_for_each(|export| export.lane.wait())?;
        self.lane.wait()
    }
}
