//! Takes one batch through the forward pass, in pieces that fit the budget.

use std::ops::Range;

use superslm_core::{BackendError, Goal, Operation, kv_operations, operations};
use superslm_format::BLOCK;

use super::pace::Work;
use super::{Meter, Reader};
use crate::Model;
use crate::engine::Session;

/// Some consecutive tokens of one reader, on their way through the model.
#[derive(Debug)]
pub(super) struct Chunk {
    pub(super) rows: usize,
    pub(super) cursor: Cursor,
    /// The first rows, which need no more of the present operation.
    pub(super) rows_done: usize,
}

/// How far a chunk has come. Chunks can share a batch when their cursors are equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Cursor {
    /// [`Goal::Kv`] until the layers are done, since those are the same for every goal.
    pub(super) goal: Goal,
    operations_done: usize,
    /// Outputs of the present operation that are done, if it is a product.
    outputs_done: usize,
}

impl Cursor {
    pub(super) const START: Self = Self { goal: Goal::Kv, operations_done: 0, outputs_done: 0 };

    pub(super) fn is_past_layers(self) -> bool {
        self.goal != Goal::Kv
    }
}

struct Batch<'a, 'r, 'm> {
    session: &'a mut dyn Session,
    model: &'a Model,
    readers: &'a mut [&'r mut Reader],
    meter: &'a mut Meter<'m>,
}

/// Takes readers with equal cursors onwards, and says whether they reached their cursor's goal.
///
/// After an error the cursors stand at the piece that failed.
pub(super) fn advance(
    session: &mut dyn Session,
    model: &Model,
    readers: &mut [&mut Reader],
    meter: &mut Meter<'_>,
) -> Result<bool, BackendError> {
    let Cursor { goal, operations_done, .. } = readers[0].chunk().cursor;
    let is_adapted = readers.iter().any(|reader| reader.adapter().is_some());
    let kv_operations = kv_operations(model.config());
    let mut batch = Batch { session, model, readers, meter };
    for mut operation in operations(model.config(), goal).skip(operations_done) {
        let is_whole = match operation.outputs().cloned() {
            Some(outputs) => batch.run_by_outputs(&operation, outputs)?,
            None if !is_adapted && matches!(operation, Operation::Adapt(..)) => true,
            None => batch.run_by_rows(&operation)?,
        };
        if !is_whole {
            return Ok(false);
        }
        batch.meter.spend(operation.ends_a_unit().into());
        for reader in batch.readers.iter_mut() {
            let (result_rows, Chunk { rows, cursor, rows_done }) = (reader.result_rows(), reader.chunk());
            (cursor.operations_done, cursor.outputs_done) = (cursor.operations_done + 1, 0);
            *rows_done = if cursor.operations_done < kv_operations { 0 } else { *rows - result_rows };
        }
    }
    Ok(true)
}

impl Batch<'_, '_, '_> {
    fn run_by_outputs(&mut self, operation: &Operation, outputs: Range<usize>) -> Result<bool, BackendError> {
        let rows = self.readers.iter_mut().map(|reader| reader.chunk().rows - reader.chunk().rows_done).sum();
        if rows == 0 {
            return Ok(true);
        }
        let block = Work::block(self.model.config(), operation, rows);
        let mut start = outputs.start + self.readers[0].chunk().cursor.outputs_done;
        while start < outputs.end {
            let Some(blocks) = self.allow(operation, block, (outputs.end - start) / BLOCK) else { return Ok(false) };
            let mut piece = operation.clone();
            piece.outputs().into_iter().for_each(|outputs| *outputs = start..start + blocks * BLOCK);
            let parts = self.readers.iter_mut().map(|reader| reader.part(usize::MAX));
            let mut parts = parts.filter(|part| !part.rows.is_empty());
            self.meter.measure(self.model, operation, block.times(blocks), || self.session.run(piece, &mut parts))?;
            start += blocks * BLOCK;
            self.readers.iter_mut().for_each(|reader| reader.chunk().cursor.outputs_done = start - outputs.start);
        }
        Ok(true)
    }

    fn run_by_rows(&mut self, operation: &Operation) -> Result<bool, BackendError> {
        let (mut all, mut left, mut depth) = (0, 0, 0);
        for reader in self.readers.iter_mut() {
            let Chunk { rows, rows_done, .. } = *reader.chunk();
            (all, left, depth) = (all + rows, left + rows - rows_done, depth.max(reader.read + rows));
        }
        let row = Work::row(self.model.config(), operation, all / self.readers.len(), depth);
        while left > 0 {
            let Some(rows) = self.allow(operation, row, left) else { return Ok(false) };
            let mut wanted = rows;
            let parts = self.readers.iter_mut().map(|reader| {
                let part = reader.part(wanted);
                wanted -= part.rows.len();
                part
            });
            let mut parts = parts.filter(|part| !part.rows.is_empty());
            self.meter
                .measure(self.model, operation, row.times(rows), || self.session.run(operation.clone(), &mut parts))?;
            let mut done = rows;
            for chunk in self.readers.iter_mut().map(|reader| reader.chunk()) {
                let share = done.min(chunk.rows - chunk.rows_done);
                (chunk.rows_done, done) = (chunk.rows_done + share, done - share);
            }
            left -= rows;
        }
        Ok(true)
    }

    /// How many of `count` items, each `item` large, to do now.
    fn allow(&mut self, operation: &Operation, item: Work, count: usize) -> Option<usize> {
        if self.session.must_pause() { None } else { self.meter.allow(self.model, operation, item, count) }
    }
}
