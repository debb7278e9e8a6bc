use std::ops::Range;
use std::sync::Arc;

use superslm_core::fixed::EXACT_POSITIONS;
use superslm_core::{Batch, MAX_BATCH, kv};
use superslm_format::Norm;

use super::{GpuPass, Which};
use crate::params::Params;
use crate::recording::Source;
use crate::source::{ATTENTION_THREADS, EntryPoint};
use crate::{Gpu, OutputBuffer, Page};

/// A split shorter than this is not worth a workgroup.
const SHORTEST_SPLIT: usize = 256;
/// At least sixteen invocations share a split's positions, and each must sum its share within 32 bits.
const LONGEST_SPLIT: usize = 16 * EXACT_POSITIONS;
const MOST_SPLITS: usize = 16;

impl GpuPass<'_> {
    /// Attends for segments whose pages are all in one pool.
    pub(super) fn record_attention(&mut self, layer: usize, batch: Batch<'_, '_, Gpu>) {
        let (config, layout) = (self.config, self.gpu.layout);
        let mut params = Params { wide: config.attention(layer).wide_keys.into(), ..self.list_rows(batch, Which::All) };
        let (pages, rows) = (Some(batch[0].pages[0].pool.layer(layer)), params.rows as usize);
        if config.attention(layer).qk_norm {
            params.qk_norm = 1;
            (params.gains_at, params.gains_exponent) = self.gains(Norm::Query(layer));
            (params.key_gains_at, params.key_gains_exponent) = self.gains(Norm::Key(layer));
        }
        self.record().dispatch(EntryPoint::Store, pages, params, [config.heads + 2 * config.kv_heads, rows, 1]);

        // The scratch buffer holds the sums of a batch's worth of splits, and scores up to an ordinary depth.
        let depth = batch.iter().map(|segment| segment.position + segment.rows.len()).fold(1, usize::max);
        let fewest_splits = depth.div_ceil(LONGEST_SPLIT);
        let at_once = (MAX_BATCH / fewest_splits).min((layout.scratch - layout.scores) / (config.heads * depth));
        for first in (0..rows).step_by(at_once) {
            let count = at_once.min(rows - first);
            let splits = depth.div_ceil(SHORTEST_SPLIT).min(MOST_SPLITS).min(MAX_BATCH / count);
            let rows_at = params.rows_at + 4 * first as u32;
            let params = Params { rows_at, rows: count as u32, splits: splits as u32, stride: depth as u32, ..params };
            self.record().dispatch(
                EntryPoint::Score,
                pages,
                params,
                [config.heads, depth.div_ceil(ATTENTION_THREADS), count],
            );
            self.record().dispatch(EntryPoint::Mix, pages, params, [config.heads, splits, count]);
            self.each_row(EntryPoint::Join, params);
        }
    }

    pub(super) fn record_export(
        &mut self,
        pages: &[Arc<Page>],
        positions: Range<usize>,
        output_buffer: &mut OutputBuffer,
    ) {
        let (config, stride) = (self.config, kv::position_words(self.config));
        let counter = output_buffer.join(&mut self.recording);
        output_buffer.results_are_on_host = false;
        let params = Params { list_at: self.block_table(counter, pages), stride: stride as u32, ..Params::default() };
        let at_once = self.gpu.layout.scratch / stride;
        for first in positions.clone().step_by(at_once) {
            let count = at_once.min(positions.end - first);
            for layer in 0..config.layers.len() {
                let (destination, wide) =
                    (kv::layer_words(config, layer).start as u32, config.attention(layer).wide_keys.into());
                let params = Params { first_output: first as u32, destination, wide, ..params };
                let grid = [config.kv_heads, count, 1];
                self.record().dispatch(EntryPoint::Canonical, Some(pages[0].pool.layer(layer)), params, grid);
            }
            let start = (first - positions.start) * stride;
            self.record().copy(Source::Scratch, 0, count * stride, output_buffer.target(start, start + count * stride));
        }
    }
}
