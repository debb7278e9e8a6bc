use std::ops::Range;

use superslm_core::Batch;
use superslm_format::{Module, Projection};

use super::{GpuPass, Which};
use crate::Gpu;
use crate::params::Params;
use crate::source::{ADAPTER_THREADS, EntryPoint};

impl GpuPass<'_> {
    pub(super) fn record_middles(&mut self, layer: usize, projection: Projection, batch: Batch<'_, '_, Gpu>) {
        let params = Params { columns: self.config.shape(projection).1 as u32, ..Params::default() };
        self.for_each_adapter(EntryPoint::Reduce, (layer, projection), params, Module::of(projection).len(), batch);
    }

    /// Adds each row's term to the `outputs` that a matmul with these `params` has just written.
    pub(super) fn record_terms(
        &mut self,
        matmul: (usize, Projection),
        outputs: Range<usize>,
        params: Params,
        batch: Batch<'_, '_, Gpu>,
    ) {
        let params = Params { first_output: outputs.start as u32, part_rows: outputs.len() as u32, ..params };
        self.for_each_adapter(EntryPoint::Expand, matmul, params, outputs.len().div_ceil(4 * ADAPTER_THREADS), batch);
    }

    /// One dispatch for all the rows of each adapter that changes the projection, with `groups` workgroups a row.
    fn for_each_adapter(
        &mut self,
        kernel: EntryPoint,
        (layer, projection): (usize, Projection),
        params: Params,
        groups: usize,
        batch: Batch<'_, '_, Gpu>,
    ) {
        for index in 0..batch.len() {
            let Some(adapter) = batch[index].adapter else { continue };
            let is_first = !batch[..index].iter().any(|earlier| Which::Adapted(adapter).has(earlier));
            if let Some(binding) = adapter.binding(layer, projection).filter(|_| is_first) {
                let Params { rows_at, rows, .. } = self.list_rows(batch, Which::Adapted(adapter));
                let params = Params { rows_at, rows, ..params };
                self.record().dispatch(kernel, Some(binding), params, [rows as usize, groups, 1]);
            }
        }
    }
}
