//! One sequence's part of a batch, from its start to its end.

use std::task::Poll;

use superslm_core::BackendError;

use super::queue::{Chunk, Cursor};
use super::state::SequenceState;
use crate::backend::{OpenPass, TableSegment};
use crate::weights::Adapter;

/// Starts up to `most` tokens of one adapter on their way, and says how many.
pub(super) fn start(state: &mut SequenceState, most: usize) -> usize {
    let position = state.cache.cached;
    let (_, with_this_adapter) = state.cache.adapters.at(position);
    let mut rows = most.min(state.queue.chunk_limit).min(state.pending()).min(with_this_adapter);
    match state.first_uncounted().checked_sub(position) {
        Some(0) => {
            state.cache.table.clear_counts();
            state.saturation.has_strays = false;
        }
        Some(counted) => rows = rows.min(counted),
        None => {}
    }
    state.queue.chunk = (rows > 0).then_some(Chunk { rows, cursor: Cursor::START, rows_done: 0 });
    rows
}

/// Gets the chunk pages of its own, rows, and room for its outputs, and says whether it lacked pages or rows. It is
/// pending if another thread has the pages.
pub(super) fn equip(state: &mut SequenceState, pass: &mut dyn OpenPass) -> Result<Poll<bool>, BackendError> {
    let (position, rows) = (state.cache.cached, state.queue.chunk().rows);
    if result_rows(state) > 0 {
        let queue = &state.queue;
        let outputs = (queue.end - queue.first_result()).max(1 + queue.draft_room);
        state.cache.table.reserve_outputs(outputs * queue.output().room(state.executor.config()))?;
    }
    state.cache.table.prepare()?;
    let Poll::Ready(lacked_pages) = state.cache.own(position..position + rows)? else { return Ok(Poll::Pending) };
    Ok(Poll::Ready(lacked_pages | pass.lend_rows(&mut *state.cache.table, rows)?))
}

pub(super) fn has_adapter(state: &SequenceState) -> bool {
    state.cache.adapters.at(state.cache.cached).0.is_some()
}

/// Up to `most` of the rows that have not been through the present operation.
pub(super) fn segment(state: &mut SequenceState, most: usize) -> TableSegment<'_> {
    let Chunk { rows, rows_done, .. } = *state.queue.chunk();
    let (position, count) = (state.cache.cached + rows_done, most.min(rows - rows_done));
    TableSegment {
        table: &mut *state.cache.table,
        rows: rows_done..rows_done + count,
        position,
        length: state.queue.end,
        tokens: &state.cache.tokens[position..position + count],
        first_result: state.queue.first_result(),
        output: state.queue.output(),
        listed: &state.queue.listed,
        adapter: state.cache.adapters.at(state.cache.cached).0.map(Adapter::weights),
    }
}

/// How many of the chunk's rows have outputs.
pub(super) fn result_rows(state: &mut SequenceState) -> usize {
    let rows = state.queue.chunk().rows;
    (state.cache.cached + rows).saturating_sub(state.queue.first_result()).min(rows)
}

/// The chunk has been through all its cursor's operations. It goes on from the layers to its output, or is done.
pub(super) fn end_stage(state: &mut SequenceState, pass: &mut dyn OpenPass) {
    if !state.queue.chunk().cursor.is_past_layers() && result_rows(state) > 0 {
        state.queue.chunk().cursor.output = state.queue.output().batched();
        return;
    }
    state.cache.cached += state.queue.chunk().rows;
    state.queue.chunk = None;
    pass.take_back_rows(&mut *state.cache.table);
}
