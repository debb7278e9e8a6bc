use std::sync::{Mutex, MutexGuard};

use superslm_core::{BackendError, MAX_BATCH, PAGE, lock};
use superslm_format::{Config, PANEL, QUAD, limits};

use crate::aligned::Aligned;
use crate::codes::Codes;
use crate::kernels::{BLOCK_PANELS, BLOCK_ROWS, MAX_PARTS, MAX_QUERIES};
use crate::parallel::Claims;

/// What one thread needs while it works on an item. Nothing in it outlives the operation.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    /// Any one vector of a row, two of a mixer's or of the head's, or some heads.
    pub(crate) vector: Aligned<i32>,
    /// The sums of one item of a matmul.
    pub(crate) sums: Aligned<i32>,
    /// The inputs of a matmul, side by side.
    pub(crate) inputs: Aligned<i32>,
    /// Its 4-bit weights, as int8.
    pub(crate) expanded: Aligned<i8>,
    pub(crate) key_scales: Aligned<i32>,
    pub(crate) value_scales: Aligned<i32>,
    pub(crate) scores: Aligned<i32>,
    pub(crate) weights: Aligned<i16>,
}

/// What one step needs. Steps that run at the same time each have their own.
#[derive(Debug)]
pub(crate) struct Workspace {
    scratch: Vec<OwnLines<Mutex<Scratch>>>,
    pub(crate) claims: Claims,
}

/// Keeps a value off its neighbours' cache lines.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct OwnLines<T>(pub(crate) T);

impl Workspace {
    pub(crate) fn new(workers: usize) -> Self {
        Self { scratch: (0..workers).map(|_| OwnLines::default()).collect(), claims: Claims::new(workers) }
    }

    pub(crate) fn reserve(&self, config: &Config, positions: usize) -> Result<(), BackendError> {
        let positions = positions.next_multiple_of(PAGE);
        for worker in 0..self.workers() {
            let mut scratch = self.scratch(worker);
            let heads = MAX_PARTS.max(MAX_QUERIES) * config.head_dim;
            let two = 2 * config.hidden.max(config.query_width()).max(limits::RANK);
            scratch.vector.reserve(config.feed_forward.max(two).max(heads))?;
            scratch.sums.reserve(BLOCK_PANELS * 2 * MAX_BATCH * PANEL)?;
            let [layer, head] = [config.widest_input(), config.hidden].map(|width| Codes::stride(width / QUAD));
            scratch.inputs.reserve((MAX_BATCH + BLOCK_ROWS) * layer.max(2 * head))?;
            scratch.expanded.reserve(BLOCK_PANELS * PANEL * config.widest_input())?;
            scratch.key_scales.reserve(positions)?;
            scratch.value_scales.reserve(positions)?;
            scratch.scores.reserve(MAX_QUERIES * positions)?;
            scratch.weights.reserve(MAX_QUERIES * positions)?;
        }
        Ok(())
    }

    pub(crate) fn workers(&self) -> usize {
        self.scratch.len()
    }

    pub(crate) fn scratch(&self, worker: usize) -> MutexGuard<'_, Scratch> {
        lock(&self.scratch[worker].0)
    }
}
