use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use superslm_core::{BackendError, ComputeBackend, Operation};
use superslm_format::AdapterFile;

use super::block_table::PageStore;
use super::pass::{OpenPass, TypedPass};
use super::store::{Supply, TypedStore};
use super::typed::TypedBackend;

/// A backend with a model on it.
pub(crate) trait Engine: Send + Sync {
    fn most_rows(&self) -> usize;

    fn most_pool_tokens(&self) -> usize;

    fn defers(&self, operation: &Operation) -> bool;

    fn read_stopwatch(&self) -> Option<Duration>;

    /// Gives what a [`TableSegment`] takes as its adapter.
    fn load_adapter(&self, file: Arc<AdapterFile>) -> Result<Box<dyn Any + Send + Sync>, BackendError>;

    /// Makes a pool of so many `pages`.
    fn store(self: Arc<Self>, pages: usize, supply: Supply) -> Result<Arc<dyn PageStore>, BackendError>;

    /// Runs `work` in one pass, in which no sequence is longer than `positions`.
    fn in_pass(&self, positions: usize, work: &mut dyn FnMut(&mut dyn OpenPass)) -> Result<(), BackendError>;

    /// Whether work is done only after the pass that asks for it.
    fn is_remote(&self) -> bool {
        self.defers(&Operation::Embed)
    }
}

impl<B: ComputeBackend> Engine for TypedBackend<B> {
    fn most_rows(&self) -> usize {
        self.backend.most_rows()
    }

    fn most_pool_tokens(&self) -> usize {
        self.backend.most_pool_tokens()
    }

    fn defers(&self, operation: &Operation) -> bool {
        self.backend.defers(operation)
    }

    fn read_stopwatch(&self) -> Option<Duration> {
        self.backend.read_stopwatch()
    }

    fn load_adapter(&self, file: Arc<AdapterFile>) -> Result<Box<dyn Any + Send + Sync>, BackendError> {
        Ok(Box::new(self.backend.load_adapter(file)?))
    }

    fn store(self: Arc<Self>, pages: usize, supply: Supply) -> Result<Arc<dyn PageStore>, BackendError> {
        Ok(Arc::new(TypedStore::new(self, pages, supply)?))
    }

    fn in_pass(&self, positions: usize, work: &mut dyn FnMut(&mut dyn OpenPass)) -> Result<(), BackendError> {
        let mut pass = TypedPass::begin(self, positions)?;
        work(&mut pass);
        pass.end()
    }
}

/// Hides the type of `backend`.
pub(crate) fn engine<B: ComputeBackend>(backend: Arc<B>) -> Arc<dyn Engine> {
    Arc::new(TypedBackend::new(backend))
}
