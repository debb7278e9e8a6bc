use superslm_core::fixed::EXACT_POSITIONS;
use superslm_core::{Batch, Segment};
use superslm_format::{Norm, Tag};

use super::{GpuPass, Which};
use crate::Gpu;
use crate::params::{Params, Preparation};
use crate::source::{ATTENTION_THREADS, EntryPoint};

/// A split shorter than this is not worth a workgroup.
const SHORTEST_SPLIT: usize = 256;
const MOST_SPLITS: usize = 16;

impl GpuPass<'_> {
    /// What storing and attending are both told.
    fn attention_params(&mut self, layer: usize, batch: Batch<'_, '_, Gpu>, which: Which<'_>) -> Params {
        let spec = self.config.attention(layer);
        Params {
            wide: spec.wide_keys.into(),
            head_gates: spec.head_gates.into(),
            span: spec.seen(self.config.context - 1).len() as u32,
            ..self.list_rows(batch, which)
        }
    }

    /// Stores the keys and values of segments whose pages are all in one pool.
    pub(super) fn record_store(&mut self, layer: usize, batch: Batch<'_, '_, Gpu>) {
        let (config, spec) = (self.config, self.config.attention(layer));
        let mut params = Params {
            rope: spec.rope.is_some().into(),
            rope_at: spec.rope.map_or(0, |table| self.gpu.weights.start(Tag::ROPE.at(table.into()))),
            ..self.attention_params(layer, batch, Which::All)
        };
        if spec.qk_norm {
            params.qk_norm = 1;
            (params.gains_at, params.gains_exponent) = self.gains(Norm::Query(layer));
            (params.key_gains_at, params.key_gains_exponent) = self.gains(Norm::Key(layer));
        }
        let grid = [config.heads + 2 * config.kv_heads, params.rows as usize, 1];
        self.record().dispatch(EntryPoint::Store, Some(batch[0].pages[0].pool.layer(layer)), params, grid);
    }

    /// Attends for such segments.
    pub(super) fn record_attention(&mut self, layer: usize, batch: Batch<'_, '_, Gpu>) {
        let (config, layout, spec) = (self.config, self.gpu.layout, self.config.attention(layer));
        let which = if config.is_encoder() { Which::Bidirectional } else { Which::All };
        let params = self.attention_params(layer, batch, which);
        let (pages, rows) = (Some(batch[0].pages[0].pool.layer(layer)), params.rows as usize);

        // The scratch buffer holds the sums of a batch's worth of splits, and scores up to an ordinary depth.
        let end = |segment: &Segment<'_, Gpu>| match which {
            Which::Bidirectional => segment.length,
            _ => segment.position + segment.rows.len(),
        };
        let depth = batch.iter().map(end).fold(1, usize::max);
        let depth = spec.seen(depth - 1).len();
        // An invocation takes sixteen elements of some of a split's positions, and must sum those within 32 bits.
        let fewest_splits = depth.div_ceil(ATTENTION_THREADS / (config.head_dim / 16).max(8) * EXACT_POSITIONS);
        let at_once = (layout.batch / fewest_splits).min((layout.scratch - layout.scores) / (config.heads * depth));
        for first in (0..rows).step_by(at_once) {
            let count = at_once.min(rows - first);
            let splits = depth.div_ceil(SHORTEST_SPLIT).min(MOST_SPLITS).min(layout.batch / count).max(fewest_splits);
            let rows_at = params.rows_at + 4 * first as u32;
            let params = Params { rows_at, rows: count as u32, splits: splits as u32, stride: depth as u32, ..params };
            self.record().dispatch(
                EntryPoint::Score,
                pages,
                params,
                [config.heads, depth.div_ceil(ATTENTION_THREADS), count],
            );
            self.record().dispatch(EntryPoint::Mix, pages, params, [config.heads, splits, count]);
            self.prepare(Params { preparation: Preparation::Join as u32, ..params });
        }
    }
}
