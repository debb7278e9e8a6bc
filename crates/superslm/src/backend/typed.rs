use std::sync::{Arc, Mutex};

use superslm_core::{BackendError, ComputeBackend, MAX_BATCH, lock};

/// The rows that are kept for the next batches.
pub(super) const MOST_SPARE_ROWS: usize = 2 * MAX_BATCH;

/// The same for an embedder, whose texts have all their rows at once.
const MOST_EMBEDDER_ROWS: usize = 512;

/// A backend, and the rows that tokens borrow on their way through it.
#[derive(Debug)]
pub(super) struct TypedBackend<B: ComputeBackend> {
    pub(super) backend: Arc<B>,
    spare_rows: Mutex<Vec<B::Row>>,
    /// Empty lists, one for each pass that has been open at once. On the stack, one would take over 100 KB of a game's
    /// thread.
    spare_lists: Mutex<Vec<Vec<B::Row>>>,
}

impl<B: ComputeBackend> TypedBackend<B> {
    pub(super) fn new(backend: Arc<B>) -> Self {
        let list = || Vec::with_capacity(MOST_SPARE_ROWS);
        Self { backend, spare_rows: Mutex::new(list()), spare_lists: Mutex::new(vec![list()]) }
    }

    pub(super) fn borrow_list(&self) -> Vec<B::Row> {
        let spare = lock(&self.spare_lists).pop();
        spare.unwrap_or_else(|| Vec::with_capacity(MOST_SPARE_ROWS))
    }

    pub(super) fn return_list(&self, list: Vec<B::Row>) {
        lock(&self.spare_lists).push(list);
    }

    pub(super) fn borrow_row(&self) -> Result<B::Row, BackendError> {
        let spare = lock(&self.spare_rows).pop();
        spare.map_or_else(|| self.backend.new_row(), Ok)
    }

    /// Takes back rows, on which no pass that is still open may have worked.
    pub(super) fn return_rows(&self, rows: impl Iterator<Item = B::Row>) {
        let mut spare = lock(&self.spare_rows);
        let most = if self.backend.file().embedder().is_some() { MOST_EMBEDDER_ROWS } else { MOST_SPARE_ROWS };
        let room = most - spare.len();
        spare.extend(rows.take(room));
    }
}
