use std::ops::Range;

use superslm_core::{Batch, Route};
use superslm_format::{PANEL, Projection, SectionId};

use super::{GpuPass, Which};
use crate::Gpu;
use crate::params::Params;
use crate::source::{ADDEND_IN_CONSTANTS, ADDEND_IN_ROW, EntryPoint, TILE_OUTPUTS};

/// Up to this many rows each stream the weights, and find them in the cache. More share tiles.
const STREAMED_ROWS: u32 = 3;
const NO_ADDEND: (u32, u32) = (0, 0);

impl GpuPass<'_> {
    pub(super) fn record_projection(
        &mut self,
        layer: usize,
        projection: Projection,
        outputs: Range<usize>,
        batch: Batch<'_, '_, Gpu>,
    ) {
        let Route { addend, site, point } = Route::of_projection(self.config, layer, projection);
        let has_bias = self.config.layers[layer].has_bias(projection);
        let bias = has_bias.then(|| (ADDEND_IN_CONSTANTS, self.gpu.weights.start(projection.bias_tag().at(layer))));
        let ((addend, addend_at), destination) = match addend.map(|addend| self.gpu.layout.residuals(addend)) {
            Some([from, to]) => ((ADDEND_IN_ROW, from), to),
            None => (bias.unwrap_or(NO_ADDEND), self.gpu.layout.projected as u32),
        };
        let (columns, rows) = (self.config.shape(projection).1 as u32, self.list_rows(batch, Which::All));
        let params = Params { columns, site: site as u32, point, addend, addend_at, destination, ..rows };
        self.record_matmul([EntryPoint::Stream, EntryPoint::Tile], projection.tag().at(layer), outputs.clone(), params);
        self.record_terms((layer, projection), outputs, params, batch);
    }

    /// A dispatch for each part of the matrix that has some of `outputs`.
    pub(super) fn record_matmul(
        &mut self,
        kernels: [EntryPoint; 2],
        matrix: SectionId,
        outputs: Range<usize>,
        params: Params,
    ) {
        for part in self.gpu.weights.parts(matrix) {
            let outputs = outputs.start.max(part.rows.start)..outputs.end.min(part.rows.end);
            if outputs.is_empty() || params.rows == 0 {
                continue;
            }
            let [stream, tile] =
                if part.is_packed { [EntryPoint::PackedStream, EntryPoint::PackedTile] } else { kernels };
            let (kernel, grid) = match params.rows {
                ..=STREAMED_ROWS => (stream, [params.rows as usize, outputs.len() / PANEL, 1]),
                _ => (tile, [1, outputs.len() / TILE_OUTPUTS, 1]),
            };
            let (part_start, part_rows) = (part.rows.start as u32, part.rows.len() as u32);
            let params = Params { first_output: outputs.start as u32, part_start, part_rows, ..params };
            self.record().dispatch(kernel, Some(&part.group), params, grid);
        }
    }
}
