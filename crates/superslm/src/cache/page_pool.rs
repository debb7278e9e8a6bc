//! Keeps the books of a pool's pages.
//!
//! A reservation is only a count, and pages are taken as they are written. Each page that anyone holds lies within
//! some live reservation, so the pages never run out.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use superslm_core::PAGE;

use crate::backend::{BlockTable, PageStore};
use crate::error::{Error, reserve};
use crate::weights::Weights;

/// More bytes than a page takes beside its keys and values: its alignment, its handle and its place in lists.
const PAGE_BOOKS: usize = 256;

#[derive(Debug)]
pub(crate) struct PagePool {
    pub(crate) weights: Arc<Weights>,
    pub(crate) pages: usize,
    /// Whether it was made for one sequence, which the game gave no pool.
    pub(crate) is_private: bool,
    store: Arc<dyn PageStore>,
    reserved: AtomicUsize,
}

#[derive(Debug)]
pub(super) struct Reservation {
    pub(crate) pool: Arc<PagePool>,
    pages: usize,
}

impl PagePool {
    pub(crate) fn new(weights: &Arc<Weights>, tokens: usize, is_private: bool) -> Result<Arc<Self>, Error> {
        let (most, pages) = (weights.engine.most_pool_tokens(), tokens.div_ceil(PAGE));
        if tokens > most {
            return Err(Error::PoolTooLarge { tokens, most });
        }
        if !weights.engine.is_remote() {
            // Asked for in one piece first. A system that grants each page would end the game when they are written,
            // and one that grants nearly all would leave nothing for their books, which cannot fail gently.
            let mut trial = Vec::<u8>::new();
            reserve(&mut trial, pages.saturating_mul(PAGE * weights.config().token_kv_bytes() + PAGE_BOOKS))?;
            std::hint::black_box(trial);
        }
        let store = Arc::clone(&weights.engine).store(pages, !is_private)?;
        Ok(Arc::new(Self { weights: Arc::clone(weights), pages, is_private, store, reserved: AtomicUsize::new(0) }))
    }

    pub(super) fn new_table(&self) -> Box<dyn BlockTable> {
        Arc::clone(&self.store).new_table()
    }

    pub(crate) fn reserved_pages(&self) -> usize {
        self.reserved.load(SeqCst)
    }

    pub(crate) fn used_pages(&self) -> usize {
        self.pages - self.store.free_pages()
    }
}

impl Reservation {
    pub(crate) fn empty(pool: &Arc<PagePool>) -> Self {
        Self { pool: Arc::clone(pool), pages: 0 }
    }

    /// Makes it at least this large.
    pub(crate) fn grow(&mut self, pages: usize) -> Result<(), Error> {
        let (pool, more) = (&self.pool, pages.saturating_sub(self.pages));
        let add = |reserved| Some(reserved + more).filter(|&reserved| reserved <= pool.pages);
        let full = |reserved| Error::PoolFull { needed: more * PAGE, available: (pool.pages - reserved) * PAGE };
        pool.reserved.fetch_update(SeqCst, SeqCst, add).map_err(full)?;
        self.pages += more;
        Ok(())
    }

    /// Makes it at most this large. The pages that it covered must have been let go.
    pub(crate) fn shrink(&mut self, pages: usize) {
        let fewer = self.pages.saturating_sub(pages);
        self.pool.reserved.fetch_sub(fewer, SeqCst);
        self.pages -= fewer;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink(0);
    }
}
