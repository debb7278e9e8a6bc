//! The one place where the backends are told apart. Everything above it is the same for all of them.

mod lane;
mod session;
mod store;

use std::any::Any;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub(crate) use lane::Lane;
use session::BackendSession;
pub(crate) use session::{Part, Session};
use store::BackendStore;
pub(crate) use store::Store;
use superslm_core::{Backend, BackendError, MAX_BATCH, Operation, lock};
use superslm_format::AdapterFile;

/// The rows that are kept for the next batches.
const MOST_SPARE_ROWS: usize = 2 * MAX_BATCH;

/// A backend with a model on it.
pub(crate) trait Engine: Debug + Send + Sync {
    fn most_pool_tokens(&self) -> usize;

    fn defers(&self, operation: &Operation) -> bool;

    fn read_stopwatch(&self) -> Option<Duration>;

    /// Gives what a [`Part`] takes as its adapter.
    fn load_adapter(&self, file: Arc<AdapterFile>) -> Result<Box<dyn Any + Send + Sync>, BackendError>;

    /// Allocates `pages`, and if `touch` is set has the operating system supply them now.
    fn store(self: Arc<Self>, pages: usize, touch: bool) -> Result<Arc<dyn Store>, BackendError>;

    /// Runs `work` in one pass, in which no sequence is longer than `positions`.
    fn in_pass(&self, positions: usize, work: &mut dyn FnMut(&mut dyn Session)) -> Result<(), BackendError>;

    /// Whether work is done only after the pass that asks for it.
    fn is_remote(&self) -> bool {
        self.defers(&Operation::Embed)
    }
}

/// A backend, and the rows that tokens borrow on their way through it.
#[derive(Debug)]
pub(crate) struct Device<B: Backend> {
    backend: Arc<B>,
    spare_rows: Mutex<Vec<B::Row>>,
}

impl<B: Backend> Device<B> {
    pub(crate) fn engine(backend: Arc<B>) -> Arc<dyn Engine> {
        Arc::new(Self { backend, spare_rows: Mutex::new(Vec::with_capacity(MOST_SPARE_ROWS)) })
    }

    fn borrow_row(&self) -> Result<B::Row, BackendError> {
        let spare = lock(&self.spare_rows).pop();
        spare.map_or_else(|| self.backend.new_row(), Ok)
    }

    /// Takes back rows, on which no pass that is still open may have worked.
    fn return_rows(&self, rows: impl Iterator<Item = B::Row>) {
        let mut spare = lock(&self.spare_rows);
        let room = MOST_SPARE_ROWS - spare.len();
        spare.extend(rows.take(room));
    }
}

impl<B: Backend> Engine for Device<B> {
    fn most_pool_tokens(&self) -> usize {
        self.backend.most_pool_tokens()
    }

    fn defers(&self, operation: &Operation) -> bool {
        self.backend.defers(operation)
    }

    fn read_stopwatch(&self) -> Option<Duration> {
        self.backend.read_stopwatch()
    }

    fn load_adapter(&self, file: Arc<AdapterFile>) -> Result<Box<dyn Any + Send + Sync>, BackendError> {
        Ok(Box::new(self.backend.load_adapter(file)?))
    }

    fn store(self: Arc<Self>, pages: usize, touch: bool) -> Result<Arc<dyn Store>, BackendError> {
        Ok(Arc::new(BackendStore::new(self, pages, touch)?))
    }

    fn in_pass(&self, positions: usize, work: &mut dyn FnMut(&mut dyn Session)) -> Result<(), BackendError> {
        let mut session = BackendSession::begin(self, positions)?;
        work(&mut session);
        session.end()
    }
}
