use std::any::Any;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use superslm_core::{BackendError, ComputeBackend, MAX_BATCH, PAGE, kv, lock};

use super::store::TypedStore;

/// The pages of one pool.
pub(crate) trait PageStore: Debug + Send + Sync {
    /// A block table with no pages yet, which takes them from here.
    fn new_table(self: Arc<Self>) -> Box<dyn BlockTable>;

    fn free_pages(&self) -> usize;
}

/// The list of pages that hold one sequence's KV cache, in order of position. The rest of what the sequence has on a
/// backend goes with it: the rows of its tokens that are under way, and its output buffer.
///
/// No pass that is still open may have worked on a block table when these are called, unless it says otherwise.
pub(crate) trait BlockTable: Any + Debug + Send + Sync {
    /// Makes room for `values` results.
    fn reserve_outputs(&mut self, values: usize) -> Result<(), BackendError>;

    /// Makes room in the list, so that a step need not allocate.
    fn reserve_table(&mut self, positions: usize);

    /// Lets go of the rows, and of the pages past the first `positions`.
    fn truncate(&mut self, positions: usize);

    /// Starts over with the first `positions` of another block table on the same model. Pages of another pool are copied.
    fn share(&mut self, other: &dyn BlockTable, positions: usize) -> Result<(), BackendError>;

    /// Takes pages for `positions`, or copies of those that it shares, and says whether it had to. Allowed in a pass.
    fn own(&mut self, positions: Range<usize>) -> Result<bool, BackendError>;

    /// Adds pages with canonical `words`.
    fn import(&mut self, words: &[i32]) -> Result<(), BackendError>;

    /// Allowed in a pass.
    fn clear_counts(&mut self);

    /// Whether the work of earlier passes is done.
    fn poll(&mut self, waker: Option<&Waker>) -> Result<Poll<()>, BackendError>;

    /// Blocks until it is.
    fn wait(&mut self) -> Result<(), BackendError>;
}

#[derive(Debug)]
pub(super) struct TypedTable<B: ComputeBackend> {
    store: Arc<TypedStore<B>>,
    pub(super) pages: Vec<Arc<B::Page>>,
    pub(super) rows: Vec<B::Row>,
    pub(super) output_buffer: B::OutputBuffer,
}

const SAME_BACKEND: &str = "tables meet only others of their own model";

impl<B: ComputeBackend> TypedTable<B> {
    pub(super) fn new(store: Arc<TypedStore<B>>) -> Self {
        Self {
            store,
            pages: Vec::new(),
            rows: Vec::with_capacity(MAX_BATCH),
            output_buffer: B::OutputBuffer::default(),
        }
    }

    pub(super) fn of(table: &dyn BlockTable) -> &Self {
        (table as &dyn Any).downcast_ref().expect(SAME_BACKEND)
    }

    pub(super) fn of_mut(table: &mut dyn BlockTable) -> &mut Self {
        (table as &mut dyn Any).downcast_mut().expect(SAME_BACKEND)
    }
}

impl<B: ComputeBackend> BlockTable for TypedTable<B> {
    fn reserve_outputs(&mut self, values: usize) -> Result<(), BackendError> {
        self.store.typed.backend.reserve(&mut self.output_buffer, values)
    }

    fn reserve_table(&mut self, positions: usize) {
        self.pages.reserve(positions.div_ceil(PAGE).saturating_sub(self.pages.len()));
    }

    fn truncate(&mut self, positions: usize) {
        self.store.typed.return_rows(self.rows.drain(..));
        let (mut free, kept) = (lock(&self.store.free), positions.div_ceil(PAGE).min(self.pages.len()));
        self.pages.drain(kept..).rev().for_each(|page| free.release(page));
    }

    fn share(&mut self, other: &dyn BlockTable, positions: usize) -> Result<(), BackendError> {
        self.truncate(0);
        let (other, backend) = (Self::of(other), &self.store.typed.backend);
        for page in &other.pages[..positions.div_ceil(PAGE)] {
            self.pages.push(match Arc::ptr_eq(&self.store, &other.store) {
                true => Arc::clone(page),
                false => lock(&self.store.free).take(|copy| backend.copy_page(page, copy))?,
            });
        }
        Ok(())
    }

    fn own(&mut self, positions: Range<usize>) -> Result<bool, BackendError> {
        let mut has_taken = false;
        for index in positions.start / PAGE..positions.end.div_ceil(PAGE) {
            if self.pages.get_mut(index).is_some_and(|page| Arc::get_mut(page).is_some()) {
                continue;
            }
            // Locked until the original is let go: for that moment this block table holds a page more than it reserved, which
            // is there only as long as the original's other holder is.
            let mut free = lock(&self.store.free);
            match self.pages.get_mut(index) {
                None => self.pages.push(free.take(|_| Ok(()))?),
                Some(page) => {
                    if Arc::get_mut(page).is_none() {
                        let copy = free.take(|copy| self.store.typed.backend.copy_page(page, copy))?;
                        free.release(std::mem::replace(page, copy));
                    }
                }
            }
            has_taken = true;
        }
        Ok(has_taken)
    }

    fn import(&mut self, words: &[i32]) -> Result<(), BackendError> {
        let backend = &self.store.typed.backend;
        for words in words.chunks(PAGE * kv::position_words(backend.file().config())) {
            self.pages.push(lock(&self.store.free).take(|page| backend.import_page(words, page))?);
        }
        Ok(())
    }

    fn clear_counts(&mut self) {
        self.store.typed.backend.clear_counts(&mut self.output_buffer);
    }

    fn poll(&mut self, waker: Option<&Waker>) -> Result<Poll<()>, BackendError> {
        self.store.typed.backend.poll(&mut self.output_buffer, waker)
    }

    fn wait(&mut self) -> Result<(), BackendError> {
        self.store.typed.backend.wait(&mut self.output_buffer)
    }
}

impl<B: ComputeBackend> Drop for TypedTable<B> {
    fn drop(&mut self) {
        self.truncate(0);
    }
}

impl<B: ComputeBackend> PageStore for TypedStore<B> {
    fn new_table(self: Arc<Self>) -> Box<dyn BlockTable> {
        Box::new(TypedTable::new(self))
    }

    fn free_pages(&self) -> usize {
        lock(&self.free).count()
    }
}
