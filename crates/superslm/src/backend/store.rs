use std::sync::{Arc, Mutex};

use superslm_core::{BackendError, ComputeBackend, lock};

use super::typed::TypedBackend;

/// How a pool's pages are allocated.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Supply {
    /// All are allocated and written now, so that the system cannot run short of them later.
    Shared,
    /// For one sequence. Where the backend allows, only so many are allocated now, and none is written until it is
    /// used.
    Private { at_first: usize },
}

/// The pages of one pool.
#[derive(Debug)]
pub(super) struct TypedStore<B: ComputeBackend> {
    pub(super) typed: Arc<TypedBackend<B>>,
    /// Whether it allocates a page when it has none. Two such stores can share pages, since neither has to get them
    /// back.
    pub(super) is_elastic: bool,
    /// A page is only let go under this lock, so that exactly one of its holders finds itself the last.
    free: Mutex<Vec<Arc<B::Page>>>,
    size: usize,
}

impl<B: ComputeBackend> TypedStore<B> {
    pub(super) fn new(typed: Arc<TypedBackend<B>>, size: usize, supply: Supply) -> Result<Self, BackendError> {
        let (backend, mut free) = (&typed.backend, Vec::with_capacity(size));
        let count = if let Supply::Private { at_first } = supply { at_first } else { size };
        while free.len() < count {
            let Some(mut page) = backend.new_loose_page()? else { break };
            if let Supply::Shared = supply {
                backend.touch_page(&mut page);
            }
            free.push(Arc::new(page));
        }
        let is_elastic = !free.is_empty() && matches!(supply, Supply::Private { .. });
        if free.is_empty() {
            free.extend(backend.new_pool(size)?.into_iter().map(Arc::new));
        }
        free.reverse();
        Ok(Self { typed, is_elastic, free: Mutex::new(free), size })
    }

    pub(super) fn free_count(&self) -> usize {
        lock(&self.free).len()
    }

    /// Adds a page to `pages` and has it filled, and says whether there was one. If that fails, the page stays free.
    pub(super) fn push(
        &self,
        pages: &mut Vec<Arc<B::Page>>,
        fill: impl FnOnce(&mut B::Page) -> Result<(), BackendError>,
    ) -> Result<bool, BackendError> {
        let page = self.take(&mut lock(&self.free), fill)?;
        Ok(page.map(|page| pages.push(page)).is_some())
    }

    /// Replaces a shared `page` with a copy, and says whether there was a page for that.
    pub(super) fn unshare(&self, page: &mut Arc<B::Page>) -> Result<bool, BackendError> {
        // Locked until the original is let go: for that moment the block table holds a page more than it reserved,
        // which is there only as long as the original's other holder is.
        let free = &mut *lock(&self.free);
        if Arc::get_mut(page).is_some() {
            return Ok(true);
        }
        let Some(copy) = self.take(free, |copy| self.typed.backend.copy_page(page, copy))? else { return Ok(false) };
        self.put(free, std::mem::replace(page, copy));
        Ok(true)
    }

    /// Lets go of `pages`, which are free again if nobody else has them.
    pub(super) fn release(&self, pages: impl Iterator<Item = Arc<B::Page>>) {
        let free = &mut *lock(&self.free);
        pages.for_each(|page| self.put(free, page));
    }

    fn take(
        &self,
        free: &mut Vec<Arc<B::Page>>,
        fill: impl FnOnce(&mut B::Page) -> Result<(), BackendError>,
    ) -> Result<Option<Arc<B::Page>>, BackendError> {
        if free.is_empty() && self.is_elastic {
            free.extend(self.typed.backend.new_loose_page()?.map(Arc::new));
        }
        let Some(page) = free.last_mut() else { return Ok(None) };
        let page = Arc::get_mut(page).expect("nobody else has a free page");
        self.typed.backend.touch_page(page);
        fill(page)?;
        Ok(free.pop())
    }

    fn put(&self, free: &mut Vec<Arc<B::Page>>, mut page: Arc<B::Page>) {
        if Arc::get_mut(&mut page).is_some() && free.len() < self.size {
            free.push(page);
        }
    }
}
