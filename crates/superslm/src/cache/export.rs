//! Moves keys and values from a KV cache into a save, and hashes that, a piece at a time.

use std::io::Cursor;
use std::ops::Range;
use std::task::Poll;

use superslm_core::{BackendError, MAX_EXPORT, PAGE, kv};
use superslm_format::{FileHasher, Writer};

use super::kv_cache::KvCache;
use crate::backend::{BlockTable, OpenPass};
use crate::weights::AdapterSpans;

const IN_MEMORY: &str = "memory takes every write";

/// A KV cache on its way into the last section of a file.
#[derive(Debug)]
pub(crate) struct KvExport {
    stage: Stage,
    /// What the file says that its keys and values are of. The cache may have other tokens by the time that they are
    /// gathered.
    source: (Vec<u32>, AdapterSpans),
    /// The positions that the file still lacks.
    left: Range<usize>,
    /// How many of those have been asked of the backend, and not collected yet.
    asked: usize,
    /// Only its output buffer is used, since the cache's own may hold half a result.
    pub(crate) table: Option<Box<dyn BlockTable>>,
}

#[derive(Debug, Clone)]
enum Stage {
    Gathering(Writer<Cursor<Vec<u8>>>),
    Hashing(Vec<u8>, Box<FileHasher>),
    Done(Vec<u8>),
}

impl KvExport {
    /// Of the positions of `source` from `first` on, as far as the cache turns out to have them. `file` has room for
    /// them all.
    pub(crate) fn new(file: Writer<Cursor<Vec<u8>>>, source: (Vec<u32>, AdapterSpans), first: usize) -> Self {
        Self { left: first..source.0.len(), source, ..Self::at(Stage::Gathering(file)) }
    }

    /// One that was made elsewhere.
    pub(crate) fn done(file: Vec<u8>) -> Self {
        Self::at(Stage::Done(file))
    }

    fn at(stage: Stage) -> Self {
        Self { stage, source: Default::default(), left: 0..0, asked: 0, table: None }
    }

    /// Gives away the work that is left. What stays makes the same save, with no more of the KV cache than it has now.
    pub(crate) fn split_off(&mut self) -> Option<Self> {
        (!self.is_done()).then(|| std::mem::replace(self, Self::at(self.stage.clone())))
    }

    pub(crate) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done(_))
    }

    /// Its bytes, which are a whole save only if it is done.
    pub(crate) fn into_file(self) -> Vec<u8> {
        match self.stage {
            Stage::Gathering(file) => file.finish_unsealed().expect(IN_MEMORY).into_inner(),
            Stage::Hashing(file, _) | Stage::Done(file) => file,
        }
    }

    /// Gathers no more, and lets go of the backend. A restore prefills whatever is then missing.
    pub(crate) fn stop_gathering(&mut self) {
        (self.left, self.table) = (0..0, None);
    }

    /// Does the next piece of the work, unless the device has yet to deliver that.
    pub(crate) fn advance(&mut self, cache: &KvCache, pass: &mut dyn OpenPass) -> Result<Poll<()>, BackendError> {
        self.left.end = self.left.end.min(cache.cached).min(cache.agreement(&self.source.0, &self.source.1));
        if !self.left.is_empty() {
            return self.gather(cache, pass);
        }
        let (mut file, mut hasher) = match std::mem::replace(&mut self.stage, Stage::Done(Vec::new())) {
            Stage::Gathering(file) => (file.finish_unsealed().expect(IN_MEMORY).into_inner(), Box::default()),
            Stage::Hashing(file, hasher) => (file, hasher),
            Stage::Done(_) => unreachable!("a finished export is not advanced"),
        };
        self.stage = if hasher.seal(&mut file) { Stage::Done(file) } else { Stage::Hashing(file, hasher) };
        Ok(Poll::Ready(()))
    }

    fn gather(&mut self, cache: &KvCache, pass: &mut dyn OpenPass) -> Result<Poll<()>, BackendError> {
        let Stage::Gathering(file) = &mut self.stage else { unreachable!("it hashes only once nothing is left") };
        let (weights, table) = (&cache.pool().weights, self.table.get_or_insert_with(|| cache.pool().new_table()));
        let stride = kv::position_words(weights.config());
        if self.asked == 0 {
            // A GPU gives one piece a frame, whatever its size.
            let count = self.left.len().min(if weights.engine.is_remote() { MAX_EXPORT } else { PAGE });
            table.reserve_outputs(count * stride)?;
            pass.export(&*cache.table, self.left.start..self.left.start + count, &mut **table)?;
            self.asked = count;
        }
        let Poll::Ready(delivery) = pass.collect(&mut **table)? else { return Ok(Poll::Pending) };
        file.append(&delivery.values[..self.asked * stride]).expect(IN_MEMORY);
        self.left.start += std::mem::take(&mut self.asked);
        Ok(Poll::Ready(()))
    }
}
