use std::any::Any;
use std::ops::Range;
use std::task::Poll;

use arrayvec::ArrayVec;
use superslm_core::{Backend, BackendError, Delivery, MAX_BATCH, Operation, Pass, Segment};

use super::lane::BackendLane;
use super::{Device, Lane, MOST_SPARE_ROWS};

/// Some of the rows that one lane has under way. The fields are those of [`Segment`].
pub(crate) struct Part<'a> {
    pub(crate) lane: &'a mut dyn Lane,
    pub(crate) rows: Range<usize>,
    pub(crate) position: usize,
    pub(crate) tokens: &'a [u32],
    pub(crate) first_result: usize,
    pub(crate) listed: &'a [u32],
    pub(crate) adapter: Option<&'a dyn Any>,
}

/// An open [`Pass`], over lanes of its model.
pub(crate) trait Session {
    /// Sees that `lane` has `count` rows, and says whether it lacked any.
    fn lend_rows(&mut self, lane: &mut dyn Lane, count: usize) -> Result<bool, BackendError>;

    fn take_back_rows(&mut self, lane: &mut dyn Lane);

    fn run(&mut self, operation: Operation, parts: &mut dyn Iterator<Item = Part<'_>>) -> Result<(), BackendError>;

    /// Sends K/V of one lane to the outbox of another.
    fn export(&mut self, from: &dyn Lane, positions: Range<usize>, to: &mut dyn Lane) -> Result<(), BackendError>;

    fn collect<'a>(&mut self, lane: &'a mut dyn Lane) -> Result<Poll<Delivery<'a>>, BackendError>;

    fn must_pause(&self) -> bool;

    fn start_stopwatch(&mut self) -> bool;
}

pub(super) struct BackendSession<'a, B: Backend> {
    device: &'a Device<B>,
    pass: B::Pass<'a>,
    /// Kept until the pass ends, or another thread's work on them could be submitted ahead of ours.
    used_rows: ArrayVec<B::Row, MOST_SPARE_ROWS>,
}

impl<'a, B: Backend> BackendSession<'a, B> {
    pub(super) fn begin(device: &'a Device<B>, positions: usize) -> Result<Self, BackendError> {
        Ok(Self { device, pass: device.backend.begin(positions)?, used_rows: ArrayVec::new() })
    }

    pub(super) fn end(mut self) -> Result<(), BackendError> {
        let ended = self.pass.end();
        self.device.return_rows(self.used_rows.drain(..));
        ended
    }
}

impl<B: Backend> Session for BackendSession<'_, B> {
    fn lend_rows(&mut self, lane: &mut dyn Lane, count: usize) -> Result<bool, BackendError> {
        let rows = &mut BackendLane::<B>::of_mut(lane).rows;
        let lacks_any = rows.len() < count;
        while rows.len() < count {
            rows.push(self.used_rows.pop().map_or_else(|| self.device.borrow_row(), Ok)?);
        }
        Ok(lacks_any)
    }

    fn take_back_rows(&mut self, lane: &mut dyn Lane) {
        let rows = &mut BackendLane::<B>::of_mut(lane).rows;
        self.used_rows.extend(rows.drain(rows.len().saturating_sub(self.used_rows.remaining_capacity())..));
    }

    fn run(&mut self, operation: Operation, parts: &mut dyn Iterator<Item = Part<'_>>) -> Result<(), BackendError> {
        let mut batch = ArrayVec::<_, MAX_BATCH>::new();
        for Part { lane, rows: range, position, tokens, first_result, listed, adapter } in parts {
            let BackendLane::<B> { pages, rows, outbox, .. } = BackendLane::of_mut(lane);
            let adapter = adapter.map(|adapter| adapter.downcast_ref().expect("an adapter is of its lane's model"));
            let rows = &mut rows[range];
            batch.push(Segment { position, tokens, rows, pages, first_result, listed, adapter, outbox });
        }
        operation.run(&mut self.pass, &mut batch)
    }

    fn export(&mut self, from: &dyn Lane, positions: Range<usize>, to: &mut dyn Lane) -> Result<(), BackendError> {
        self.pass.export(&BackendLane::<B>::of(from).pages, positions, &mut BackendLane::<B>::of_mut(to).outbox)
    }

    fn collect<'a>(&mut self, lane: &'a mut dyn Lane) -> Result<Poll<Delivery<'a>>, BackendError> {
        self.pass.collect(&mut BackendLane::<B>::of_mut(lane).outbox)
    }

    fn must_pause(&self) -> bool {
        self.pass.must_pause()
    }

    fn start_stopwatch(&mut self) -> bool {
        self.pass.start_stopwatch()
    }
}
