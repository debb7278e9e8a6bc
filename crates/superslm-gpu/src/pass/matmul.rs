use std::ops::Range;

use superslm_core::{Batch, Route};
use superslm_format::{PANEL, Projection, SectionId};

use super::{GpuPass, Which};
use crate::Gpu;
use crate::params::Params;
use crate::source::{ADDEND_IN_CONSTANTS, ADDEND_IN_ROW, EntryPoint, Matmul, SHARED_ROWS, TILE_OUTPUTS};

/// Up to this many rows stream the weights, four rows to each load. More share tiles.
const STREAMED_ROWS: usize = 16;
/// The most panels that a workgroup streams at once. With more, a team would load less than a cache line at a time.
const MOST_TEAMS: usize = 16;
const NO_ADDEND: (u32, u32) = (0, 0);

impl GpuPass<'_> {
    pub(super) fn record_projection(
        &mut self,
        layer: usize,
        projection: Projection,
        outputs: Range<usize>,
        batch: Batch<'_, '_, Gpu>,
    ) {
        let (spec, layout) = (self.config.layers[layer], self.gpu.layout);
        let Route { addend, site, point } = Route::of_projection(self.config, layer, projection);
        let has_bias = spec.has_bias(projection);
        let bias = has_bias.then(|| (ADDEND_IN_CONSTANTS, self.gpu.weights.start(projection.bias_tag().at(layer))));
        let ends_a_part = matches!(projection, Projection::Output | Projection::ConvolutionOut | Projection::Down);
        let ((addend, addend_at), destination) = match addend.map(|addend| layout.residuals(addend)) {
            Some([from, to]) => ((ADDEND_IN_ROW, from), to),
            None => (bias.unwrap_or(NO_ADDEND), if ends_a_part { layout.branch } else { layout.projected } as u32),
        };
        let is_opened = matches!(projection, Projection::GateUp | Projection::Up);
        let (end_opened, activation) =
            (if is_opened { self.config.feed_forward as u32 } else { 0 }, spec.activation as u32);
        let (columns, site) = (self.config.shape(projection).1 as u32, site as u32);
        let rows = self.list_rows(batch, Which::All);
        let rest = self.take_preparation(rows, |waiting| rows.rows == 1 && waiting.preparation != 0);
        let params = Params { columns, site, point, addend, addend_at, destination, end_opened, activation, ..rest };
        self.record_matmul(false, projection.tag().at(layer), outputs.clone(), params);
        self.record_terms((layer, projection), outputs, Params { preparation: 0, ..params }, batch);
    }

    /// A dispatch for each part of the matrix that has some of `outputs`. The first does any preparing of the input.
    pub(super) fn record_matmul(
        &mut self,
        is_head: bool,
        matrix: SectionId,
        outputs: Range<usize>,
        mut params: Params,
    ) {
        let rows = params.rows as usize;
        for part in self.gpu.weights.parts(matrix) {
            let outputs = outputs.start.max(part.rows.start)..outputs.end.min(part.rows.end);
            if outputs.is_empty() || rows == 0 {
                continue;
            }
            let kernel = match rows {
                1 => Matmul::Stream,
                ..=STREAMED_ROWS => Matmul::SharedStream,
                _ => Matmul::Tile,
            };
            let grid = if kernel == Matmul::Tile {
                [rows.div_ceil(if is_head { 32 } else { 64 }), outputs.len() / TILE_OUTPUTS, 1]
            } else {
                let all = outputs.len() / PANEL;
                let panels = all.div_ceil(self.gpu.workgroups).min(kernel.most_panels(is_head));
                let teams = panels.div_ceil(panels.div_ceil(MOST_TEAMS));
                let threads = kernel.threads(!is_head && self.gpu.is_packed);
                (params.panels, params.lanes) = (panels as u32, (threads / 4 / teams * 4) as u32);
                [rows.div_ceil(SHARED_ROWS), all.div_ceil(panels), 1]
            };
            (params.first_output, params.end_output) = (outputs.start as u32, outputs.end as u32);
            (params.part_start, params.part_rows) = (part.rows.start as u32, part.rows.len() as u32);
            params.packed_rows = part.packed_rows as u32;
            self.record().dispatch(EntryPoint::matmul(kernel, is_head), Some(&part.group), params, grid);
            params.preparation = 0;
        }
    }
}
