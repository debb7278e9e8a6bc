use std::sync::{Mutex, MutexGuard};

use superslm_core::{BackendError, MAX_BATCH, PAGE, lock};
use superslm_format::{Config, PANEL, limits};

use crate::aligned::Aligned;
use crate::kernels::{MAX_PANELS, MAX_QUERIES};
use crate::parallel::Claims;

/// What one thread needs while it works on an item. Nothing in it outlives the item.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    /// Any one vector of a row, or the head's two planes.
    pub(crate) vector: Aligned<i32>,
    /// The sums of one item of a product.
    pub(crate) sums: Aligned<i32>,
    /// Its 4-bit weights, as int8.
    pub(crate) expanded: Aligned<i8>,
    pub(crate) key_steps: Aligned<i32>,
    pub(crate) value_steps: Aligned<i32>,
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
        for worker in 0..self.scratch.len() {
            let mut scratch = self.scratch(worker);
            scratch.vector.reserve(config.widest_input().max(2 * config.hidden).max(limits::RANK))?;
            scratch.sums.reserve(MAX_PANELS * 2 * MAX_BATCH * PANEL)?;
            scratch.expanded.reserve(MAX_PANELS * PANEL * config.widest_input())?;
            scratch.key_steps.reserve(positions)?;
            scratch.value_steps.reserve(positions)?;
            scratch.scores.reserve(MAX_QUERIES * positions)?;
            scratch.weights.reserve(MAX_QUERIES * positions)?;
        }
        Ok(())
    }

    pub(crate) fn scratch(&self, worker: usize) -> MutexGuard<'_, Scratch> {
        lock(&self.scratch[worker].0)
    }
}
