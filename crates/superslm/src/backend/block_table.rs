use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use superslm_core::{BackendError, ComputeBackend, MAX_BATCH, PAGE};

use super::store::TypedStore;

/// The pages of one pool.
pub(crate) trait PageStore: Send + Sync {
    /// A block table with no pages yet, which takes them from here.
    fn new_table(self: Arc<Self>) -> Box<dyn BlockTable>;

    fn free_pages(&self) -> usize;
}

/// The list of pages that hold one sequence's KV cache, in order of position. The rest of what the sequence has on a
/// backend goes with it: the rows of its tokens that are under way, and its output buffer.
///
/// No pass that is still open may have worked on a block table when these are called, unless it says otherwise.
pub(crate) trait BlockTable: Any + Send + Sync {
    /// Gets its place for saturation counts, unless it has that. It must before its first operation. Allowed in a pass.
    fn prepare(&mut self) -> Result<(), BackendError>;

    /// Borrows room for `values` results from the model, unless it has that. Allowed in a pass.
    fn reserve_outputs(&mut self, values: usize) -> Result<(), BackendError>;

    /// Gives that room back. Allowed in a pass.
    fn release_outputs(&mut self);

    /// Makes room in the list, so that a step need not allocate.
    fn reserve_table(&mut self, positions: usize);

    /// Lets go of the rows, and of the pages past the first `positions`.
    fn truncate(&mut self, positions: usize);

    /// Starts over with the first `positions` of another block table on the same model. Pages that cannot be shared are
    /// copied, and then this one's pool must have them free.
    fn share(&mut self, other: &dyn BlockTable, positions: usize) -> Result<(), BackendError>;

    /// Takes pages for `positions`, or copies of those that it shares, and says whether it had to. It is pending if the
    /// pool has too few free. Allowed in a pass.
    fn own(&mut self, positions: Range<usize>) -> Result<Poll<bool>, BackendError>;

    /// Adds one page with canonical `words`, if the pool has one free.
    fn import(&mut self, words: &[i32]) -> Result<Poll<()>, BackendError>;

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
    is_prepared: bool,
}

const SAME_BACKEND: &str = "tables meet only others of their own model";

impl<B: ComputeBackend> TypedTable<B> {
    pub(super) fn new(store: Arc<TypedStore<B>>) -> Self {
        Self {
            store,
            pages: Vec::new(),
            rows: Vec::with_capacity(MAX_BATCH),
            output_buffer: B::OutputBuffer::default(),
            is_prepared: false,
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
    fn prepare(&mut self) -> Result<(), BackendError> {
        if !self.is_prepared {
            self.reserve_outputs(0)?;
            self.release_outputs();
        }
        Ok(())
    }

    fn reserve_outputs(&mut self, values: usize) -> Result<(), BackendError> {
        self.store.typed.backend.reserve(&mut self.output_buffer, values)?;
        self.is_prepared = true;
        Ok(())
    }

    fn release_outputs(&mut self) {
        self.store.typed.backend.release(&mut self.output_buffer);
    }

    fn reserve_table(&mut self, positions: usize) {
        self.pages.reserve(positions.div_ceil(PAGE).saturating_sub(self.pages.len()));
    }

    fn truncate(&mut self, positions: usize) {
        // An empty table takes no lock, which a background thread might hold.
        if !self.rows.is_empty() {
            self.store.typed.return_rows(self.rows.drain(..));
        }
        if positions.div_ceil(PAGE) < self.pages.len() {
            self.store.release(self.pages.drain(positions.div_ceil(PAGE)..).rev());
        }
    }

    fn share(&mut self, other: &dyn BlockTable, positions: usize) -> Result<(), BackendError> {
        self.truncate(0);
        let (other, store) = (Self::of(other), &self.store);
        let pages = &other.pages[..positions.div_ceil(PAGE)];
        if Arc::ptr_eq(store, &other.store) || (store.is_elastic && other.store.is_elastic) {
            self.pages.extend_from_slice(pages);
            return Ok(());
        }
        for page in pages {
            let was_free = store.push(&mut self.pages, |copy| store.typed.backend.copy_page(page, copy))?;
            assert!(was_free, "only a new pool of the same size is copied to");
        }
        Ok(())
    }

    fn own(&mut self, positions: Range<usize>) -> Result<Poll<bool>, BackendError> {
        let mut has_taken = false;
        for index in positions.start / PAGE..positions.end.div_ceil(PAGE) {
            if self.pages.get_mut(index).is_some_and(|page| Arc::get_mut(page).is_some()) {
                continue;
            }
            has_taken = match self.pages.get_mut(index) {
                None => self.store.push(&mut self.pages, |_| Ok(()))?,
                Some(page) => self.store.unshare(page)?,
            };
            if !has_taken {
                return Ok(Poll::Pending);
            }
        }
        Ok(Poll::Ready(has_taken))
    }

    fn import(&mut self, words: &[i32]) -> Result<Poll<()>, BackendError> {
        let was_free = self.store.push(&mut self.pages, |page| self.store.typed.backend.import_page(words, page))?;
        Ok(if was_free { Poll::Ready(()) } else { Poll::Pending })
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
        self.release_outputs();
    }
}

impl<B: ComputeBackend> PageStore for TypedStore<B> {
    fn new_table(self: Arc<Self>) -> Box<dyn BlockTable> {
        Box::new(TypedTable::new(self))
    }

    fn free_pages(&self) -> usize {
        self.free_count()
    }
}
