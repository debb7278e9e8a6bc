//! The one place where the backends are told apart. Everything above it is the same for all of them.

mod reader;

use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use reader::BackendReader;
use superslm_core::{Backend, Goal, MAX_BATCH};

use crate::{Budget, Error, Saturation, Step};

/// The rows that are kept for the next prompts.
const MOST_SPARE_ROWS: usize = 2 * MAX_BATCH;

/// A sequence's tokens, and how far the model has come through them.
#[derive(Debug)]
pub(crate) struct Tape {
    pub(crate) tokens: Vec<u32>,
    /// Tokens whose K/V is complete, or on a GPU has been submitted.
    pub(crate) read: usize,
    /// Tokens that are to be read. The last token of a reply waits beyond this until there is more to say.
    pub(crate) queued: usize,
    pub(crate) saturation: Saturation,
    goal: Goal,
    first_result: usize,
}

impl Tape {
    pub(crate) fn new(capacity: usize) -> Result<Self, Error> {
        let mut tokens = Vec::new();
        crate::error::reserve(&mut tokens, capacity)?;
        Ok(Self { tokens, read: 0, queued: 0, saturation: Saturation::default(), goal: Goal::Kv, first_result: 0 })
    }

    /// Queues all of `tokens`, with results for the last `results` of them.
    pub(crate) fn queue(&mut self, goal: Goal, results: usize) {
        self.queued = self.tokens.len();
        (self.goal, self.first_result) = (goal, self.queued - results);
    }
}

/// A backend with a model on it.
pub(crate) trait Engine: Debug + Send + Sync {
    fn most_pool_tokens(&self) -> usize;

    /// Reserves what a sequence of `capacity` tokens needs.
    fn reader(self: Arc<Self>, capacity: usize, chunk_limit: usize) -> Result<Box<dyn Reader>, Error>;
}

/// What one sequence holds on a backend.
pub(crate) trait Reader: Debug + Send + Sync {
    /// Makes room for `values` results.
    fn reserve(&mut self, values: usize) -> Result<(), Error>;

    /// Reads on within `budget`. Whenever every queued token is read, `deliver` gets their results and may queue more.
    fn step(
        &mut self,
        tape: &mut Tape,
        budget: &mut Budget,
        deliver: &mut dyn FnMut(&mut Tape, &[i32]),
    ) -> Result<Step, Error>;

    /// Whether the work of earlier steps is done.
    fn poll(&mut self, waker: &Waker) -> Result<Poll<()>, Error>;

    /// Blocks until it is.
    fn wait(&mut self) -> Result<(), Error>;

    /// Asks for one layer's K/V at the first `positions`, in canonical order. The sequence must have no work.
    fn request_kv(&mut self, layer: usize, positions: usize) -> Result<(), Error>;

    /// The results, once the work that makes them is done.
    fn results(&mut self, count: usize) -> Result<Vec<i32>, Error>;
}

/// A backend, and the rows that its sequences borrow while they read a prompt.
#[derive(Debug)]
pub(crate) struct Device<B: Backend> {
    backend: Arc<B>,
    spare_rows: Mutex<Vec<B::Row>>,
}

impl<B: Backend> Device<B> {
    pub(crate) fn engine(backend: Arc<B>) -> Arc<dyn Engine> {
        Arc::new(Self { backend, spare_rows: Mutex::new(Vec::with_capacity(MOST_SPARE_ROWS)) })
    }

    fn spare_rows(&self) -> MutexGuard<'_, Vec<B::Row>> {
        self.spare_rows.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn borrow_row(&self) -> Result<B::Row, Error> {
        let spare = self.spare_rows().pop();
        Ok(spare.map_or_else(|| self.backend.new_row(), Ok)?)
    }

    fn return_rows(&self, rows: impl Iterator<Item = B::Row>) {
        let mut spare = self.spare_rows();
        let room = MOST_SPARE_ROWS - spare.len();
        spare.extend(rows.take(room));
    }
}

impl<B: Backend> Engine for Device<B> {
    fn most_pool_tokens(&self) -> usize {
        self.backend.most_pool_tokens()
    }

    fn reader(self: Arc<Self>, capacity: usize, chunk_limit: usize) -> Result<Box<dyn Reader>, Error> {
        let most = self.most_pool_tokens();
        if capacity > most {
            return Err(Error::PoolTooLarge { tokens: capacity, most });
        }
        Ok(Box::new(BackendReader::new(self, capacity, chunk_limit)?))
    }
}
