//! The work that one sequence has asked for, and how far that has come.

use std::time::Duration;

use superslm_core::{LONG_BATCH, Output};

#[derive(Debug)]
pub(crate) struct Queue {
    /// The positions that were queued for the forward pass. `start` is only for reporting progress.
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) request: Option<OutputRequest>,
    /// The tokens of [`Output::ListedLogits`].
    pub(super) listed: Vec<u32>,
    /// Whether a reply must be asked what it wants next, before any more work is done.
    pub(super) needs_plan: bool,
    /// How many tokens a reply last added at once, drafted ones included.
    pub(super) last_added: usize,
    /// How many tokens a reply may draft. Room is borrowed for their outputs too, so that it seldom has to grow.
    pub(super) draft_room: usize,
    /// How long its last outputs took to hand over, under a time budget.
    pub(super) delivery_time: Duration,
    pub(super) chunk: Option<Chunk>,
    /// The most tokens in a chunk.
    pub(crate) chunk_limit: usize,
    /// Counts the times that the game gave it work when it had none.
    pub(crate) epoch: u64,
}

/// The outputs that someone waits for: those of the queued tokens from `first_result` on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct OutputRequest {
    pub(super) output: Output,
    pub(super) first_result: usize,
}

/// The next few queued tokens, on their way through the model.
#[derive(Debug, Clone, Copy)]
pub(super) struct Chunk {
    pub(super) rows: usize,
    pub(super) cursor: Cursor,
    /// The first rows, which need no more of the present operation.
    pub(super) rows_done: usize,
}

/// How far a chunk has come. Chunks can share a batch when their cursors are equal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Cursor {
    /// [`Output::None`] until the layers are done, since those are the same for every output.
    pub(super) output: Output,
    pub(super) operations_done: usize,
    /// Outputs of the present operation that are done, if it is a matmul.
    pub(super) outputs_done: usize,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            start: 0,
            end: 0,
            request: None,
            listed: Vec::new(),
            needs_plan: false,
            last_added: 1,
            draft_room: 0,
            delivery_time: Duration::ZERO,
            chunk: None,
            chunk_limit: LONG_BATCH,
            epoch: 0,
        }
    }
}

impl Queue {
    pub(super) fn output(&self) -> Output {
        self.request.map_or(Output::None, |request| request.output)
    }

    /// The first position that has an output, or `usize::MAX`.
    // Inlined, it branches on a `None`'s unset field before it looks at the tag. That is harmless, but valgrind reports
    // it to whoever checks a C program.
    #[inline(never)]
    pub(super) fn first_result(&self) -> usize {
        match self.request {
            Some(request) if request.output != Output::None => request.first_result,
            _ => usize::MAX,
        }
    }

    /// Whether anyone waits for its work to be done.
    pub(super) fn is_awaited(&self) -> bool {
        self.request.is_some() || self.needs_plan
    }

    pub(super) fn chunk(&mut self) -> &mut Chunk {
        self.chunk.as_mut().expect("only a sequence with a chunk joins a batch")
    }
}

impl Cursor {
    pub(super) const START: Self = Self { output: Output::None, operations_done: 0, outputs_done: 0 };

    pub(super) fn is_past_layers(self) -> bool {
        self.output != Output::None
    }
}
