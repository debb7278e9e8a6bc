//! Takes one batch through the forward pass, in pieces that fit the budget.

use std::ops::Range;

use superslm_core::{BackendError, Operation, kv_operations, operations};
use superslm_format::BLOCK;

use super::chunk;
use super::cost_model::Cost;
use super::executor::Executor;
use super::member::Member;
use super::meter::Meter;
use super::queue::{Chunk, Cursor};
use crate::backend::OpenPass;

/// Members whose chunks have equal cursors.
pub(super) struct Forward<'a, 'b, 'c, 'd> {
    pub(super) pass: &'a mut dyn OpenPass,
    pub(super) executor: &'a Executor,
    pub(super) members: &'a mut [&'b mut Member<'c>],
    pub(super) meter: &'a mut Meter<'d>,
}

impl Forward<'_, '_, '_, '_> {
    /// Runs the cursor's operations, and says whether it got through them all.
    ///
    /// After an error the cursors stand at the piece that failed.
    pub(super) fn run(&mut self) -> Result<bool, BackendError> {
        let (config, Cursor { output, operations_done, .. }) = (self.executor.config(), self.cursor());
        let kv_operations = kv_operations(config);
        for mut operation in operations(config, output).skip(operations_done) {
            let is_needed = self
                .members
                .iter()
                .any(|member| operation.is_needed(member.state.queue.output(), chunk::has_adapter(member.state)));
            let is_whole = match operation.outputs().cloned() {
                _ if !is_needed => true,
                Some(outputs) => self.run_by_outputs(&operation, outputs)?,
                None => self.run_by_rows(&operation)?,
            };
            if !is_whole {
                return Ok(false);
            }
            if operation.ends_a_unit(config) {
                self.meter.spend_layer(self.executor);
            }
            for member in self.members.iter_mut() {
                let result_rows = chunk::result_rows(member.state);
                let Chunk { rows, cursor, rows_done } = member.state.queue.chunk();
                (cursor.operations_done, cursor.outputs_done) = (cursor.operations_done + 1, 0);
                *rows_done = if cursor.operations_done < kv_operations { 0 } else { *rows - result_rows };
            }
        }
        Ok(true)
    }

    fn cursor(&mut self) -> Cursor {
        self.members[0].state.queue.chunk().cursor
    }

    fn chunks(&mut self) -> impl Iterator<Item = &mut Chunk> {
        self.members.iter_mut().map(|member| member.state.queue.chunk())
    }

    /// A matmul is cut into blocks of outputs, each of which is done for all rows.
    fn run_by_outputs(&mut self, operation: &Operation, outputs: Range<usize>) -> Result<bool, BackendError> {
        let rows = self.chunks().map(|chunk| chunk.rows - chunk.rows_done).sum();
        if rows == 0 {
            return Ok(true);
        }
        let block = Cost::block(self.executor.config(), operation, rows);
        let mut start = outputs.start + self.cursor().outputs_done;
        while start < outputs.end {
            let Some(blocks) = self.allow(operation, block, (outputs.end - start) / BLOCK) else { return Ok(false) };
            let mut piece = operation.clone();
            if let Some(outputs) = piece.outputs() {
                *outputs = start..start + blocks * BLOCK;
            }
            self.run_piece(piece, rows, block.times(blocks))?;
            start += blocks * BLOCK;
            for chunk in self.chunks() {
                chunk.cursor.outputs_done = start - outputs.start;
            }
        }
        Ok(true)
    }

    /// Any other operation is cut into rows.
    fn run_by_rows(&mut self, operation: &Operation) -> Result<bool, BackendError> {
        let (mut all, mut left, mut depth) = (0, 0, 0);
        for member in self.members.iter_mut() {
            let Chunk { rows, rows_done, .. } = *member.state.queue.chunk();
            all += rows;
            left += rows - rows_done;
            depth = depth.max(member.state.cache.cached + rows);
        }
        let row = Cost::row(self.executor.config(), operation, all / self.members.len(), depth);
        while left > 0 {
            let Some(mut rows) = self.allow(operation, row, left) else { return Ok(false) };
            self.run_piece(operation.clone(), rows, row.times(rows))?;
            left -= rows;
            for chunk in self.chunks() {
                let share = rows.min(chunk.rows - chunk.rows_done);
                chunk.rows_done += share;
                rows -= share;
            }
        }
        Ok(true)
    }

    /// Runs `piece` on the first `rows` that have not been through it.
    fn run_piece(&mut self, piece: Operation, mut rows: usize, cost: Cost) -> Result<(), BackendError> {
        let mut segments = self.members.iter_mut().filter_map(|member| {
            let segment = chunk::segment(member.state, rows);
            rows -= segment.rows.len();
            (!segment.rows.is_empty()).then_some(segment)
        });
        self.meter.measure(self.executor, &piece, cost, || self.pass.run(piece.clone(), &mut segments))
    }

    /// How many of `count` items, each of which costs `item`, to do now.
    fn allow(&mut self, operation: &Operation, item: Cost, count: usize) -> Option<usize> {
        if self.pass.must_pause() { None } else { self.meter.allow(self.executor, operation, item, count) }
    }
}
