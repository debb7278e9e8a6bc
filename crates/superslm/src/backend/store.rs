use std::sync::{Arc, Mutex};

use superslm_core::{BackendError, ComputeBackend};

use super::typed::TypedBackend;

/// The pages of one pool.
#[derive(Debug)]
pub(super) struct TypedStore<B: ComputeBackend> {
    pub(super) typed: Arc<TypedBackend<B>>,
    /// A page is only let go under this lock, so that exactly one of its holders finds itself the last.
    pub(super) free: Mutex<FreePages<B>>,
}

#[derive(Debug)]
pub(super) struct FreePages<B: ComputeBackend>(Vec<Arc<B::Page>>);

impl<B: ComputeBackend> TypedStore<B> {
    pub(super) fn new(typed: Arc<TypedBackend<B>>, count: usize, touch: bool) -> Result<Self, BackendError> {
        let mut pages = typed.backend.new_pool(count)?;
        if touch {
            pages.iter_mut().for_each(|page| typed.backend.touch_page(page));
        }
        Ok(Self { typed, free: Mutex::new(FreePages(pages.into_iter().rev().map(Arc::new).collect())) })
    }
}

impl<B: ComputeBackend> FreePages<B> {
    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// Takes a page and has it filled. If that fails, the page stays free.
    pub(super) fn take(
        &mut self,
        fill: impl FnOnce(&mut B::Page) -> Result<(), BackendError>,
    ) -> Result<Arc<B::Page>, BackendError> {
        const RESERVED: &str = "a table takes no more pages than were reserved for it";
        fill(self.0.last_mut().and_then(Arc::get_mut).expect(RESERVED))?;
        Ok(self.0.pop().expect(RESERVED))
    }

    /// Lets go of a page, which is free again if nobody else has it.
    pub(super) fn release(&mut self, mut page: Arc<B::Page>) {
        if Arc::get_mut(&mut page).is_some() {
            self.0.push(page);
        }
    }
}
