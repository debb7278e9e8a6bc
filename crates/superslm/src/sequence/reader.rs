use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use superslm_core::{Backend, Cursor, Goal, PAGE, Pass, Segment};

use crate::error::reserve;
use crate::{Budget, Error, Saturation};

/// A backend, and the rows that its sequences borrow while they read a prompt.
#[derive(Debug)]
pub(crate) struct Device<B: Backend> {
    pub(crate) backend: B,
    spare_rows: Mutex<Vec<B::Row>>,
}

impl<B: Backend> Device<B> {
    pub(crate) fn new(backend: B) -> Self {
        Self { backend, spare_rows: Mutex::default() }
    }

    fn spare_rows(&self) -> MutexGuard<'_, Vec<B::Row>> {
        self.spare_rows.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Takes one sequence's tokens through the model, a chunk at a time.
#[derive(Debug)]
pub(super) struct Reader<B: Backend> {
    pub(super) tokens: Vec<u32>,
    /// Tokens whose K/V is complete.
    pub(super) read: usize,
    /// Tokens that are to be read. The last token of a reply waits beyond this until there is more to say.
    pub(super) queued: usize,
    pub(super) saturation: Saturation,
    goal: Goal,
    first_result: usize,
    chunk_limit: usize,
    /// The tokens after `read` that are under way, and how far they have come.
    chunk: Option<(usize, Cursor)>,
    rows: Vec<B::Row>,
    pages: Vec<Arc<B::Page>>,
    outbox: B::Outbox,
}

impl<B: Backend> Reader<B> {
    pub(super) fn new(backend: &B, capacity: usize, chunk_limit: usize) -> Result<Self, Error> {
        let (mut tokens, mut rows) = (Vec::new(), Vec::with_capacity(chunk_limit));
        reserve(&mut tokens, capacity)?;
        // One row stays for good, so that a reply needs nothing from anyone.
        rows.push(backend.new_row()?);
        let pages = (0..capacity.div_ceil(PAGE)).map(|_| backend.new_page().map(Arc::new)).collect::<Result<_, _>>()?;
        Ok(Self {
            tokens,
            read: 0,
            queued: 0,
            saturation: Saturation::default(),
            goal: Goal::Kv,
            first_result: 0,
            chunk_limit,
            chunk: None,
            rows,
            pages,
            outbox: B::Outbox::default(),
        })
    }

    /// Makes room for `values` results.
    pub(super) fn reserve(&mut self, backend: &B, values: usize) -> Result<(), Error> {
        Ok(backend.reserve(&mut self.outbox, values)?)
    }

    /// Queues all of `tokens`, with results for the last `results` of them.
    pub(super) fn queue(&mut self, goal: Goal, results: usize) {
        self.queued = self.tokens.len();
        (self.goal, self.first_result) = (goal, self.queued - results);
    }

    /// Reads on within `budget`. Once every queued token is read, gives their results.
    pub(super) fn advance(
        &mut self,
        device: &Device<B>,
        pass: &mut B::Pass<'_>,
        budget: &mut Budget,
    ) -> Result<Poll<&[i32]>, Error> {
        while self.read < self.queued {
            if budget.is_spent() || !self.advance_chunk(device, pass, budget)? {
                return Ok(Poll::Pending);
            }
        }
        if self.rows.len() > 1 {
            device.spare_rows().extend(self.rows.drain(1..));
        }
        Ok(pass.collect(&mut self.outbox)?.map(|delivery| {
            self.saturation = *delivery.saturation;
            delivery.values
        }))
    }

    fn advance_chunk(
        &mut self,
        device: &Device<B>,
        pass: &mut B::Pass<'_>,
        budget: &mut Budget,
    ) -> Result<bool, Error> {
        let fresh = (self.chunk_limit.min(self.queued - self.read), Cursor::default());
        let (count, cursor) = self.chunk.get_or_insert(fresh);
        while self.rows.len() < *count {
            let spare = device.spare_rows().pop();
            self.rows.push(spare.map_or_else(|| device.backend.new_row(), Ok)?);
        }
        let end = self.read + *count;
        let segment = Segment {
            position: self.read,
            tokens: &self.tokens[self.read..end],
            rows: &mut self.rows[..*count],
            pages: &mut self.pages,
            first_result: self.first_result,
            outbox: &mut self.outbox,
        };
        let goal = if end > self.first_result { self.goal } else { Goal::Kv };
        let done = cursor.advance(device.backend.file().config(), goal, pass, &mut [segment], &mut budget.units)?;
        if done {
            (self.read, self.chunk) = (end, None);
        }
        Ok(done)
    }

    /// One layer's K/V for every token read, in canonical order.
    pub(super) fn export(&mut self, backend: &B, layer: usize) -> Result<Vec<i32>, Error> {
        let config = backend.file().config();
        let words = self.read * config.kv_heads * config.head_kv_bytes(layer) / 4;
        let mut outbox = B::Outbox::default();
        backend.reserve(&mut outbox, words)?;
        let mut pass = backend.begin(0)?;
        pass.export(layer, &self.pages, self.read, &mut outbox)?;
        pass.end()?;
        loop {
            let mut pass = backend.begin(0)?;
            let delivery = pass.collect(&mut outbox)?;
            pass.end()?;
            if let Poll::Ready(delivery) = delivery {
                return Ok(delivery.values[..words].to_vec());
            }
        }
    }
}
