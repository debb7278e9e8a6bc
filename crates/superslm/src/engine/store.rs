use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use superslm_core::{Backend, BackendError, lock};

use super::lane::BackendLane;
use super::{Device, Lane};

/// The pages of one pool.
pub(crate) trait Store: Debug + Send + Sync {
    /// A lane with no pages yet, which takes them from here.
    fn lane(self: Arc<Self>) -> Box<dyn Lane>;

    fn free_pages(&self) -> usize;
}

#[derive(Debug)]
pub(super) struct BackendStore<B: Backend> {
    pub(super) device: Arc<Device<B>>,
    /// A page is only let go under this lock, so that exactly one of its holders finds itself the last.
    pub(super) free: Mutex<FreePages<B>>,
}

#[derive(Debug)]
pub(super) struct FreePages<B: Backend>(Vec<Arc<B::Page>>);

impl<B: Backend> BackendStore<B> {
    pub(super) fn new(device: Arc<Device<B>>, count: usize, touch: bool) -> Result<Self, BackendError> {
        let mut pages = device.backend.new_pool(count)?;
        pages.iter_mut().filter(|_| touch).for_each(|page| device.backend.touch_page(page));
        Ok(Self { device, free: Mutex::new(FreePages(pages.into_iter().rev().map(Arc::new).collect())) })
    }
}

impl<B: Backend> Store for BackendStore<B> {
    fn lane(self: Arc<Self>) -> Box<dyn Lane> {
        Box::new(BackendLane::new(self))
    }

    fn free_pages(&self) -> usize {
        lock(&self.free).0.len()
    }
}

impl<B: Backend> FreePages<B> {
    /// Takes a page and has it filled. If that fails, the page stays free.
    pub(super) fn take(
        &mut self,
        fill: impl FnOnce(&mut B::Page) -> Result<(), BackendError>,
    ) -> Result<Arc<B::Page>, BackendError> {
        const RESERVED: &str = "a lane takes no more pages than were reserved for it";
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
