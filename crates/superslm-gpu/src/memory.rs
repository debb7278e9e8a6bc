//! Says how much video memory a model takes, before any is allocated.

use superslm_format::{GROUP_COLUMNS, GROUP_ROWS, ModelFile, Tables, Tag};

use crate::layout::{
    BINDING_BYTES, COUNTER_WORDS, FIRST_ROWS, Layout, MAX_COUNTERS, MAX_DISPATCHES, PARAMS_STRIDE, TABLE_WORDS,
    TIMESTAMP_BYTES, matrix_bytes, parts,
};

/// The bytes of the buffers that a model needs before it has any sequence.
pub fn video_memory(file: &ModelFile, head_on_host: bool) -> u64 {
    let config = file.config();
    let layout = Layout::new(config, head_on_host);
    let layers = config.matrices().filter(|(id, _)| ![Tag::EMBEDDING, Tag::HEAD].contains(&id.tag()));
    let head = (!head_on_host).then_some((config.table_rows(), config.hidden));
    let weights: u64 =
        layers.map(|(_, shape)| shape).chain(head).map(|(rows, columns)| matrix_bytes(rows, columns)).sum();
    let weights = file.packed().fold(weights, |weights, packed| {
        let (rows, columns) = (packed.scales.len(), packed.columns);
        let instead: u64 = parts(rows, columns, BINDING_BYTES).map(|part| packed_bytes(part.len(), columns)).sum();
        weights + instead - matrix_bytes(rows, columns)
    });
    let constants: usize = config.vectors().into_iter().chain(config.gains()).map(|(_, count)| count).sum();
    let words = constants + layout.scratch + TABLE_WORDS + MAX_COUNTERS * COUNTER_WORDS;
    weights
        + 4 * words as u64
        + (MAX_DISPATCHES * PARAMS_STRIDE) as u64
        + 2 * TIMESTAMP_BYTES
        + layout.row_bytes(FIRST_ROWS).iter().sum::<u64>()
}

/// The bytes of packed rows, which have nibbles and choices for codes, and the tables with them.
fn packed_bytes(rows: usize, columns: usize) -> u64 {
    size_of::<Tables>() as u64 + rows as u64 * (columns / 2 + columns / (GROUP_ROWS * GROUP_COLUMNS) + 4) as u64
}
