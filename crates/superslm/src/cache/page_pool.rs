//! Keeps the books of a pool's pages.
//!
//! A reservation is only a count, and pages are taken as they are written. So a sequence always gets the pages that it
//! has reserved, but it may have to evict a pool's spares first. It waits for a moment if another thread is using
//! those, or if a background thread has yet to let go of a dropped sequence.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use superslm_core::PAGE;

use super::spares::Spares;
use crate::backend::{BlockTable, PageStore, Supply};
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
    pub(crate) spares: Arc<Spares>,
    store: Arc<dyn PageStore>,
    reserved: AtomicUsize,
}

#[derive(Debug)]
pub(crate) struct Reservation {
    pub(crate) pool: Arc<PagePool>,
    pages: usize,
}

impl PagePool {
    pub(crate) fn shared(weights: &Arc<Weights>, tokens: usize) -> Result<Arc<Self>, Error> {
        Self::new(weights, tokens, None)
    }

    /// For one sequence of so many `tokens`, with as many of `spare` more pages as the backend takes.
    pub(crate) fn private(weights: &Arc<Weights>, tokens: usize, spare: usize) -> Result<Arc<Self>, Error> {
        Self::new(weights, tokens, Some(spare))
    }

    fn new(weights: &Arc<Weights>, tokens: usize, spare: Option<usize>) -> Result<Arc<Self>, Error> {
        let (most, needed) = (weights.engine.most_pool_tokens(), tokens.div_ceil(PAGE));
        if tokens > most {
            return Err(Error::PoolTooLarge { tokens, most });
        }
        if !weights.engine.is_remote() {
            // Asked for in one piece first. A system that grants each page would end the game when they are written,
            // and one that grants nearly all would leave nothing for their books, which cannot fail gently.
            let mut trial = Vec::<u8>::new();
            reserve(&mut trial, needed.saturating_mul(PAGE * weights.config().token_kv_bytes() + PAGE_BOOKS))?;
            std::hint::black_box(trial);
        }
        let (pages, is_private) = ((needed + spare.unwrap_or(0)).min(most / PAGE), spare.is_some());
        let supply = if is_private { Supply::Private { at_first: needed } } else { Supply::Shared };
        let (store, (spares, reserved)) = (Arc::clone(&weights.engine).store(pages, supply)?, Default::default());
        Ok(Arc::new(Self { weights: Arc::clone(weights), pages, is_private, spares, store, reserved }))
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
    pub(crate) fn new(pool: &Arc<PagePool>, pages: usize) -> Result<Self, Error> {
        let mut reservation = Self { pool: Arc::clone(pool), pages: 0 };
        reservation.grow(pages).map(|()| reservation)
    }

    pub(crate) fn pages(&self) -> usize {
        self.pages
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

    /// Makes it at most this large.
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
