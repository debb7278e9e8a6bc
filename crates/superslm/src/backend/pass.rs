use std::any::Any;
use std::ops::Range;
use std::task::Poll;

use arrayvec::ArrayVec;
use superslm_core::{BackendError, ComputeBackend, Delivery, MAX_BATCH, Operation, Output, Pass, Segment};

use super::block_table::{BlockTable, TypedTable};
use super::typed::{MOST_SPARE_ROWS, TypedBackend};

/// Some of the rows that one block table has under way. The fields are those of [`Segment`].
pub(crate) struct TableSegment<'a> {
    pub(crate) table: &'a mut dyn BlockTable,
    pub(crate) rows: Range<usize>,
    pub(crate) position: usize,
    pub(crate) length: usize,
    pub(crate) tokens: &'a [u32],
    pub(crate) first_result: usize,
    pub(crate) output: Output,
    pub(crate) listed: &'a [u32],
    pub(crate) adapter: Option<&'a dyn Any>,
}

/// An open [`Pass`], over block tables of its model.
pub(crate) trait OpenPass {
    /// Sees that `table` has `count` rows, and says whether it lacked any.
    fn lend_rows(&mut self, table: &mut dyn BlockTable, count: usize) -> Result<bool, BackendError>;

    fn take_back_rows(&mut self, table: &mut dyn BlockTable);

    fn run(
        &mut self,
        operation: Operation,
        segments: &mut dyn Iterator<Item = TableSegment<'_>>,
    ) -> Result<(), BackendError>;

    /// Sends keys and values from one block table to the output buffer of another.
    fn export(
        &mut self,
        from: &dyn BlockTable,
        positions: Range<usize>,
        to: &mut dyn BlockTable,
    ) -> Result<(), BackendError>;

    fn collect<'a>(&mut self, table: &'a mut dyn BlockTable) -> Result<Poll<Delivery<'a>>, BackendError>;

    fn must_pause(&self) -> bool;

    fn start_stopwatch(&mut self) -> bool;
}

pub(super) struct TypedPass<'a, B: ComputeBackend> {
    typed: &'a TypedBackend<B>,
    pass: B::Pass<'a>,
    /// Kept until the pass ends, or another thread's work on them could be submitted ahead of ours.
    used_rows: Vec<B::Row>,
}

impl<'a, B: ComputeBackend> TypedPass<'a, B> {
    pub(super) fn begin(typed: &'a TypedBackend<B>, positions: usize) -> Result<Self, BackendError> {
        Ok(Self { typed, pass: typed.backend.begin(positions)?, used_rows: typed.borrow_list() })
    }

    pub(super) fn end(mut self) -> Result<(), BackendError> {
        let ended = self.pass.end();
        self.typed.return_rows(self.used_rows.drain(..));
        self.typed.return_list(self.used_rows);
        ended
    }
}

impl<B: ComputeBackend> OpenPass for TypedPass<'_, B> {
    fn lend_rows(&mut self, table: &mut dyn BlockTable, count: usize) -> Result<bool, BackendError> {
        let rows = &mut TypedTable::<B>::of_mut(table).rows;
        let lacks_any = rows.len() < count;
        while rows.len() < count {
            rows.push(self.used_rows.pop().map_or_else(|| self.typed.borrow_row(), Ok)?);
        }
        Ok(lacks_any)
    }

    fn take_back_rows(&mut self, table: &mut dyn BlockTable) {
        let rows = &mut TypedTable::<B>::of_mut(table).rows;
        // A GPU's batches are longer. On the CPU the list must not grow, so the table keeps any rows past its room.
        let is_remote = self.typed.backend.defers(&Operation::Embed);
        let room = if is_remote { usize::MAX } else { MOST_SPARE_ROWS - self.used_rows.len() };
        self.used_rows.extend(rows.drain(rows.len().saturating_sub(room)..));
    }

    fn run(
        &mut self,
        operation: Operation,
        segments: &mut dyn Iterator<Item = TableSegment<'_>>,
    ) -> Result<(), BackendError> {
        let mut batch = ArrayVec::<_, MAX_BATCH>::new();
        for TableSegment { table, rows: range, position, length, tokens, first_result, output, listed, adapter } in
            segments
        {
            let TypedTable::<B> { pages, rows, output_buffer, .. } = TypedTable::of_mut(table);
            let adapter = adapter.map(|adapter| adapter.downcast_ref().expect("an adapter is of its table's model"));
            let rows = &mut rows[range];
            batch.push(Segment {
                position,
                length,
                tokens,
                rows,
                pages,
                first_result,
                output,
                listed,
                adapter,
                output_buffer,
            });
        }
        operation.run(&mut self.pass, &mut batch)
    }

    fn export(
        &mut self,
        from: &dyn BlockTable,
        positions: Range<usize>,
        to: &mut dyn BlockTable,
    ) -> Result<(), BackendError> {
        self.pass.export(&TypedTable::<B>::of(from).pages, positions, &mut TypedTable::<B>::of_mut(to).output_buffer)
    }

    fn collect<'a>(&mut self, table: &'a mut dyn BlockTable) -> Result<Poll<Delivery<'a>>, BackendError> {
        self.pass.collect(&mut TypedTable::<B>::of_mut(table).output_buffer)
    }

    fn must_pause(&self) -> bool {
        self.pass.must_pause()
    }

    fn start_stopwatch(&mut self) -> bool {
        self.pass.start_stopwatch()
    }
}
