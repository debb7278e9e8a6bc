//! Says how much video memory a model takes, before any is allocated.

use superslm_core::LONG_BATCH;
use superslm_format::{GROUP_COLUMNS, GROUP_ROWS, ModelFile, Tables, Tag};

use crate::layout::{
    BINDING_BYTES, COUNTER_WORDS, Layout, MAX_COUNTERS, MAX_DISPATCHES, PARAMS_STRIDE, TABLE_WORDS, TIMESTAMP_BYTES,
    matrix_bytes, parts,
};

/// The bytes of the buffers that a model needs before it has any sequence.
pub fn video_memory(file: &ModelFile, head_on_host: bool) -> u64 {
    let config = file.config();
    let layout = Layout::new(config, head_on_host, LONG_BATCH);
    let layers = config.matrices().filter(|(id, _)| ![Tag::EMBEDDING, Tag::HEAD].contains(&id.tag()));
    let head = (!head_on_host).then_some((config.table_rows(), config.hidden));
    let weights: u64 =
        layers.map(|(_, shape)| shape).chain(head).map(|(rows, columns)| matrix_bytes(rows, columns)).sum();
    let weights = config.projections().fold(weights, |weights, (layer, projection)| {
        let (rows, columns) = config.shape(projection);
        let packed_rows = file.projection(layer, projection).0.map_or(0, |packed| packed.scales.len());
        let with_tables = parts(rows, columns, BINDING_BYTES).filter(|part| part.start < packed_rows).count();
        let saved = packed_rows * (columns / 2 - columns / (GROUP_ROWS * GROUP_COLUMNS));
        weights + (with_tables * size_of::<Tables>()) as u64 - saved as u64
    });
    let constants: usize = config.vectors().into_iter().chain(config.gains()).map(|(_, count)| count).sum();
    let words = constants + layout.scratch + TABLE_WORDS + MAX_COUNTERS * COUNTER_WORDS;
    weights
        + 4 * words as u64
        + (MAX_DISPATCHES * PARAMS_STRIDE) as u64
        + 2 * TIMESTAMP_BYTES
        + layout.row_bytes(layout.first_rows()).iter().sum::<u64>()
}
