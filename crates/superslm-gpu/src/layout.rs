//! The sizes of a model's buffers, and where things lie in them.

use std::ops::Range;

use superslm_core::{MAX_TOP_K, PAGE, Residual, UNIT_BATCH, kv};
use superslm_format::{BLOCK, Config, Module, limits};

/// The most that wgpu's default limits let one binding hold.
pub(crate) const BINDING_BYTES: u64 = 128 << 20;
/// Dispatches that one submission has room for.
pub(crate) const MAX_DISPATCHES: usize = 2048;
/// Bytes from one dispatch's parameters to the next: the default alignment of a uniform binding.
pub(crate) const PARAMS_STRIDE: usize = 256;
/// Words of row lists, block tables and embeddings that one submission has room for.
pub(crate) const TABLE_WORDS: usize = 1 << 20;
/// Sequences that can be alive at once.
pub(crate) const MAX_COUNTERS: usize = 4096;
/// Words in one sequence's saturation counts: two for each site, and spare.
pub(crate) const COUNTER_WORDS: usize = 32;
/// Bytes in the timestamps at a submission's start and end.
pub(crate) const TIMESTAMP_BYTES: u64 = 16;
/// The most workgroups in a matmul that prepares its own input. Each has a work area and an input to itself.
pub(crate) const MOST_PREPARERS: usize = 64;
/// The most parts into which the search for a row's likeliest tokens is split.
pub(crate) const MOST_SHORTLISTS: usize = 32;
/// The most bytes that the rows of a batch take, unless a layer unit needs more.
const BATCH_BYTES: usize = 32 << 20;
/// The depth up to which a layer unit attends in one go.
const ORDINARY_DEPTH: usize = 4096;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Layout {
    // In a row's values, by fours. The residual stream is at 0.
    pub(crate) attended: usize,
    /// A result that waits for a post-norm.
    pub(crate) branch: usize,
    pub(crate) projected: usize,
    /// The activation of the feed-forward part's first factor.
    pub(crate) opened: usize,
    pub(crate) work: usize,
    pub(crate) row_values: usize,
    // In a row's codes, by words. The input's scale is at 0, and its codes follow.
    pub(crate) low_plane: usize,
    pub(crate) queries: usize,
    pub(crate) query_scales: usize,
    pub(crate) mix_units: usize,
    pub(crate) middles: usize,
    pub(crate) top_k: usize,
    pub(crate) row_codes: usize,
    // In the scratch buffer, by words. Attention's sums are at 0, and so are results and exports.
    pub(crate) scores: usize,
    pub(crate) shortlists: usize,
    pub(crate) scratch: usize,
    // The sizes of a preparer's work area and input. Those come before the rows, in their values and their codes.
    pub(crate) spare_values: usize,
    pub(crate) spare_codes: usize,
    /// The most rows in a batch.
    pub(crate) batch: usize,
}

impl Layout {
    pub(crate) fn new(config: &Config, head_on_host: bool, most_batch: usize) -> Self {
        let branch = config.hidden / 2;
        let projected = branch + config.hidden / 4;
        let opened = projected + config.widest_output() / 4;
        let work = opened + config.feed_forward / 4;
        let row_values = work + config.widest_input() / 4;
        let low_plane = 2 + config.widest_input() / 4;
        let queries = low_plane + config.hidden / 4;
        let query_scales = queries + config.query_width() / 2;
        let middles = query_scales + 4 * config.heads;
        let top_k = middles + Module::MOST_STACKED * (2 + limits::RANK);
        let row_codes = top_k + 2 * MAX_TOP_K;
        let fitting = BATCH_BYTES / (16 * row_values + 4 * row_codes);
        // An encoder's texts go through a layer unit at a time.
        let batch = if config.is_encoder() { UNIT_BATCH } else { 1 << fitting.clamp(UNIT_BATCH, most_batch).ilog2() };
        let scores = batch * config.query_width() * 2;
        let attention = scores + config.heads * config.context.max(UNIT_BATCH * config.context.min(ORDINARY_DEPTH));
        let widest_result = if head_on_host { config.hidden } else { config.hidden.max(config.table_rows()) };
        let shortlists = UNIT_BATCH * widest_result;
        let results = shortlists + UNIT_BATCH * MOST_SHORTLISTS * 2 * MAX_TOP_K;
        Self {
            attended: config.hidden / 4,
            branch,
            projected,
            opened,
            work,
            row_values,
            low_plane,
            queries,
            query_scales,
            mix_units: query_scales + 2 * config.heads,
            middles,
            top_k,
            row_codes,
            scores,
            shortlists,
            scratch: attention.max(results).max(PAGE * kv::position_words(config)),
            spare_values: config.widest_input() / 4,
            spare_codes: low_plane,
            batch,
        }
    }

    /// The rows that there is room for at first: a batch, and a few more sequences.
    pub(crate) fn first_rows(&self) -> usize {
        self.batch + 8
    }

    pub(crate) fn most_rows(&self) -> usize {
        (BINDING_BYTES as usize / 16 - self.values_at(0)) / self.row_values
    }

    /// Where the values of the row in `slot` start, by fours.
    pub(crate) fn values_at(&self, slot: usize) -> usize {
        MOST_PREPARERS * self.spare_values + slot * self.row_values
    }

    /// Where its codes start, by words.
    pub(crate) fn codes_at(&self, slot: usize) -> usize {
        MOST_PREPARERS * self.spare_codes + slot * self.row_codes
    }

    /// Where a row keeps the residual stream that a result is added to, and where it keeps the sum.
    pub(crate) fn residuals(&self, addend: Residual) -> [u32; 2] {
        match addend {
            Residual::BetweenLayers => [0, self.attended as u32],
            Residual::AfterMixer => [self.attended as u32, 0],
        }
    }

    /// The bytes of the values and of the codes of this many rows.
    pub(crate) fn row_bytes(&self, rows: usize) -> [u64; 2] {
        [16 * self.values_at(rows) as u64, 4 * self.codes_at(rows) as u64]
    }
}

/// The bytes of some rows of a matrix: their codes, and a word each for the scale and the exponent.
pub(crate) fn matrix_bytes(rows: usize, columns: usize) -> u64 {
    rows as u64 * (columns as u64 + 4)
}

/// Cuts the rows of a matrix into whole blocks that fit a binding of `limit` bytes.
pub(crate) fn parts(rows: usize, columns: usize, limit: u64) -> impl Iterator<Item = Range<usize>> {
    let most = (limit / matrix_bytes(BLOCK, columns)).max(1) as usize * BLOCK;
    (0..rows).step_by(most).map(move |start| start..rows.min(start + most))
}

/// The bytes of one page in one layer's KV cache.
pub(crate) fn page_bytes(config: &Config, layer: usize) -> u64 {
    (PAGE * config.layer_kv_bytes(layer)) as u64
}

/// The most pages in a pool that may take `limit` bytes, with a binding for each layer.
pub(crate) fn most_pages(config: &Config, limit: u64) -> usize {
    let fit_a_binding = (0..config.layers.len()).map(|layer| BINDING_BYTES / page_bytes(config, layer));
    fit_a_binding.fold(limit / (PAGE * config.token_kv_bytes()) as u64, u64::min) as usize
}
