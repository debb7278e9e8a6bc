use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use superslm_format::Config;

use super::cost_model::CostModel;
use super::device_timing::DeviceTiming;
use super::drafter::{CHEAP_ROWS, MAX_DRAFT};
use crate::backend::Engine;
use crate::weights::Weights;

/// A model's weights, and what the scheduler knows of them. Sequences can share a batch if they have the same executor.
#[derive(Debug)]
pub(crate) struct Executor {
    pub(crate) weights: Arc<Weights>,
    /// How many tokens of a reply may be drafted at once.
    pub(super) max_draft: usize,
    /// A `DraftModel`. That is built on executors and their sequences, so its type is not known here.
    pub(super) draft_model: Option<Box<dyn Any + Send + Sync>>,
    /// How many of its layers make a layer unit. Those of a draft model are smaller than a budget counts in.
    pub(super) layers_a_unit: u64,
    pub(super) costs: CostModel,
    pub(super) timing: DeviceTiming,
    /// Rises whenever one of its sequences is asked for something, or is stepped for that.
    pub(super) demand: AtomicU64,
    /// What full saves have earned meanwhile towards their next piece.
    pub(super) export_credit: AtomicU64,
}

impl Executor {
    /// One that drafts nothing.
    pub(crate) fn new(weights: Arc<Weights>) -> Self {
        let (costs, timing, demand, export_credit) = Default::default();
        Self { weights, max_draft: 0, draft_model: None, layers_a_unit: 1, costs, timing, demand, export_credit }
    }

    /// One that drafts from earlier text, and with a `draft_model` if there is one.
    pub(crate) fn speculating(weights: Arc<Weights>, draft_model: Option<Box<dyn Any + Send + Sync>>) -> Self {
        Self { max_draft: MAX_DRAFT, draft_model, ..Self::new(weights) }
    }

    /// The rows up to which a shadow fills the batches of replies. A draft model would leave it none of the cheap ones.
    pub(super) fn rows_with_rider(&self) -> usize {
        if self.draft_model.is_some() { 2 * CHEAP_ROWS } else { CHEAP_ROWS }
    }

    pub(super) fn engine(&self) -> &dyn Engine {
        &*self.weights.engine
    }

    pub(super) fn config(&self) -> &Config {
        self.weights.config()
    }
}
