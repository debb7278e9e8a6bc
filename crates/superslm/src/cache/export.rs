//! Moves keys and values from a KV cache into a save, a piece at a time.

use std::io::Cursor;
use std::task::Poll;

use superslm_core::{BackendError, MAX_EXPORT, PAGE, kv};
use superslm_format::Writer;

use super::kv_cache::KvCache;
use crate::backend::{BlockTable, OpenPass};

/// A KV cache on its way into the last section of a file.
#[derive(Debug)]
pub(crate) struct KvExport {
    pub(crate) file: Writer<Cursor<Vec<u8>>>,
    /// Only its output buffer is used, since the cache's own may hold half a result.
    pub(crate) table: Box<dyn BlockTable>,
    piece: usize,
    done: usize,
    /// Positions that have been asked of the backend, and not collected yet.
    asked: usize,
    end: usize,
}

impl KvExport {
    /// Of all that `cache` has now. `file` has room for that.
    pub(crate) fn new(cache: &KvCache, file: Writer<Cursor<Vec<u8>>>) -> Result<Self, BackendError> {
        let weights = &cache.pool().weights;
        // A GPU gives one piece a frame, whatever its size.
        let piece = if weights.engine.is_remote() { MAX_EXPORT } else { PAGE };
        let mut table = cache.pool().new_table();
        table.reserve_outputs(piece.min(cache.cached) * kv::position_words(weights.config()))?;
        Ok(Self { file, table, piece, done: 0, asked: 0, end: cache.cached })
    }

    pub(crate) fn is_done(&self) -> bool {
        self.done >= self.end
    }

    /// The cache has lost the positions from here on. A restore prefills whatever is then missing.
    pub(crate) fn truncate(&mut self, position: usize) {
        self.end = self.end.min(position);
    }

    /// Asks for the next piece, and adds it to the file if it is there.
    pub(crate) fn advance(&mut self, cache: &KvCache, pass: &mut dyn OpenPass) -> Result<Poll<()>, BackendError> {
        if self.asked == 0 {
            let count = self.piece.min(self.end - self.done);
            pass.export(&*cache.table, self.done..self.done + count, &mut *self.table)?;
            self.asked = count;
        }
        let Poll::Ready(delivery) = pass.collect(&mut *self.table)? else { return Ok(Poll::Pending) };
        let words = self.asked * kv::position_words(cache.pool().weights.config());
        self.file.append(&delivery.values[..words]).expect("memory takes every write");
        self.done += std::mem::take(&mut self.asked);
        Ok(Poll::Ready(()))
    }
}
