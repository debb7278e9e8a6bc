use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use superslm_format::Config;

use super::cost_model::CostModel;
use crate::backend::Engine;
use crate::weights::Weights;

/// A model's weights, and what the scheduler knows of them. Sequences can share a batch if they have the same executor.
#[derive(Debug)]
pub(crate) struct Executor {
    pub(crate) weights: Arc<Weights>,
    /// How many tokens of a reply may be drafted at once.
    pub(crate) max_draft: usize,
    pub(super) costs: CostModel,
    /// Rises whenever one of its sequences is asked for something, or is stepped for that.
    pub(super) demand: AtomicU64,
    /// What full saves have earned meanwhile towards their next piece.
    pub(super) export_credit: AtomicU64,
}

impl Executor {
    pub(crate) fn new(weights: Arc<Weights>, max_draft: usize) -> Arc<Self> {
        let (costs, demand, export_credit) = Default::default();
        Arc::new(Self { weights, max_draft, costs, demand, export_credit })
    }

    pub(super) fn engine(&self) -> &dyn Engine {
        &*self.weights.engine
    }

    pub(super) fn config(&self) -> &Config {
        self.weights.config()
    }
}
