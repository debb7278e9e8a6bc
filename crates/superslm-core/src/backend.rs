use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use superslm_format::{Activation, AdapterFile, ModelFile, Norm, Projection};

use crate::{Operation, Output, Saturation};

/// Positions in a page of KV cache.
pub const PAGE: usize = 16;
/// The most rows in a batch on the CPU. With fewer, a fast CPU would wait for the weights' memory.
pub const MAX_BATCH: usize = 64;
/// The most rows in a batch on a GPU, which needs so many to be busy.
pub const LONG_BATCH: usize = 256;
/// The most rows in a layer unit, and so in a batch of an embedder. On a GPU, no more rows of a batch have results.
pub const UNIT_BATCH: usize = 32;
/// The most positions in one export: with the most layers, a GPU then still has room for its dispatches.
pub const MAX_EXPORT: usize = 8 * PAGE;

/// Why a backend could not do what was asked. Unless the device is lost, the operation can be repeated.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BackendError {
    /// An allocation of this many bytes failed on the host.
    OutOfMemory(usize),
    /// An allocation of this many bytes failed on the device.
    OutOfVideoMemory(u64),
    /// The device has this many sequences, and takes no more.
    TooManySequences(usize),
    /// The game's parallel-for broke its contract.
    ParallelFor,
    /// The driver refused the device or the kernels.
    GpuUnusable(String),
    /// Nothing on the device can be used any more.
    DeviceLost(String),
    /// A browser cannot wait.
    WouldBlock,
}

/// A device that holds one model's weights and runs the operations of its forward pass.
///
/// Everything that belongs to a sequence is an owned handle, so sequences can be stepped from many threads at once,
/// and dropping one frees its memory.
pub trait ComputeBackend: Debug + Send + Sync + Sized + 'static {
    /// The activations of one token on its way through the layers.
    type Row: Debug + Send + Sync;
    /// The keys and values of [`PAGE`] positions, in every layer.
    type Page: Debug + Send + Sync;
    /// Where one sequence's results and saturation counts wait to be [collected](Pass::collect).
    type OutputBuffer: Debug + Default + Send + Sync;
    /// The weights of a LoRA adapter.
    type Adapter: Debug + Send + Sync;
    /// The operations of one step.
    type Pass<'a>: Pass<Self>;

    /// The model.
    fn file(&self) -> &ModelFile;

    /// Whether `operation` is only recorded by a pass, and done after its end.
    fn defers(&self, _operation: &Operation) -> bool {
        false
    }

    /// The most rows in a batch that starts now.
    fn most_rows(&self) -> usize {
        MAX_BATCH
    }

    /// The most tokens in one pool of pages.
    fn most_pool_tokens(&self) -> usize {
        usize::MAX
    }

    /// Makes an adapter of this model ready for use.
    fn load_adapter(&self, file: Arc<AdapterFile>) -> Result<Self::Adapter, BackendError>;

    /// Allocates a row.
    fn new_row(&self) -> Result<Self::Row, BackendError>;

    /// Allocates pages that one block table may mix: at least one, and no more than hold the most tokens.
    fn new_pool(&self, pages: usize) -> Result<Vec<Self::Page>, BackendError>;

    /// If one block table may mix the pages of all pools: a page whose memory is allocated, but not written. It must be
    /// [touched](Self::touch_page) before any other use.
    fn new_loose_page(&self) -> Result<Option<Self::Page>, BackendError> {
        Ok(None)
    }

    /// Has the operating system supply a page's memory now, unless it has already.
    fn touch_page(&self, _page: &mut Self::Page) {}

    /// Copies a page, of any pool. That comes after every pass that has ended, and before all others.
    fn copy_page(&self, from: &Self::Page, to: &mut Self::Page) -> Result<(), BackendError>;

    /// Fills a page's first positions from [canonical](crate::kv) `words`, in the same order of events as a copy.
    fn import_page(&self, words: &[i32], to: &mut Self::Page) -> Result<(), BackendError>;

    /// Sets the saturation counts to zero, before the next operation that has this output buffer.
    fn clear_counts(&self, output_buffer: &mut Self::OutputBuffer);

    /// The device's time for the pass that [started the stopwatch](Pass::start_stopwatch), once that is done.
    fn read_stopwatch(&self) -> Option<Duration> {
        None
    }

    /// Makes room for `values` results. If it has to grow, earlier results are lost; counts stay.
    ///
    /// An output buffer needs this once before any operation, and again between a release and the next operation that
    /// has results or collects.
    fn reserve(&self, output_buffer: &mut Self::OutputBuffer, values: usize) -> Result<(), BackendError>;

    /// Takes that room back for other output buffers, unless work that fills it is in flight. The counts stay.
    fn release(&self, output_buffer: &mut Self::OutputBuffer);

    /// Starts a step in which no sequence is longer than `positions`.
    fn begin(&self, positions: usize) -> Result<Self::Pass<'_>, BackendError>;

    /// Whether the sequence's earlier steps are done, as they must be before it joins another. Never waits.
    fn poll(&self, _output_buffer: &mut Self::OutputBuffer, _waker: Option<&Waker>) -> Result<Poll<()>, BackendError> {
        Ok(Poll::Ready(()))
    }

    /// Blocks until [`poll`](Self::poll) would be ready.
    fn wait(&self, _output_buffer: &mut Self::OutputBuffer) -> Result<(), BackendError> {
        Ok(())
    }
}

/// Consecutive tokens of one sequence.
#[derive(Debug)]
pub struct Segment<'a, B: ComputeBackend> {
    /// The position of the first token.
    pub position: usize,
    /// The tokens in the whole text, all of which each row of an encoder sees. Other models ignore it.
    pub length: usize,
    /// One token for each row.
    pub tokens: &'a [u32],
    /// The tokens' activations.
    pub rows: &'a mut [B::Row],
    /// The sequence's block table, from position 0. The pages of these rows must not be shared.
    pub pages: &'a mut [Arc<B::Page>],
    /// Rows from this position on have results, which go to the output buffer one after another.
    pub first_result: usize,
    /// What those results are.
    pub output: Output,
    /// The tokens whose logits [`Output::ListedLogits`] gives.
    pub listed: &'a [u32],
    /// The adapter that these tokens are computed with.
    pub adapter: Option<&'a B::Adapter>,
    /// Where results and saturation counts go.
    pub output_buffer: &'a mut B::OutputBuffer,
}

impl<B: ComputeBackend> Segment<'_, B> {
    /// How many of the first rows have no results.
    pub fn rows_without_results(&self) -> usize {
        self.first_result.saturating_sub(self.position).min(self.rows.len())
    }

    /// The places in the output buffer of the other rows' results.
    pub fn result_slots(&self) -> Range<usize> {
        let first = self.position.saturating_sub(self.first_result);
        first..first + self.rows.len() - self.rows_without_results()
    }
}

/// Segments of different sequences, with no more rows between them than
/// [`most_rows`](ComputeBackend::most_rows) has allowed.
pub type Batch<'a, 'b, B> = &'a mut [Segment<'b, B>];

/// Which logits the head computes.
#[derive(Debug, Clone)]
pub enum HeadRows<'a> {
    /// Whole blocks of [`table_rows`](superslm_format::Config::table_rows). A row's result is the whole vocabulary.
    Range(Range<usize>),
    /// These tokens: no more than the vocabulary has, or than 65,535. A row's result is one logit for each.
    Tokens(&'a [u32]),
}

/// The contents of an output buffer.
#[derive(Debug, Clone, Copy)]
pub struct Delivery<'a> {
    /// At least as many as were reserved. [`Output::read`] gives them their type.
    pub values: &'a [i32],
    /// Every clamp since the counts were cleared.
    pub saturation: &'a Saturation,
}

/// The operations of the forward pass. The CPU runs each at once; a GPU records it.
///
/// An operation never overwrites its own input, so one that failed can be repeated. Rows never affect each other,
/// except that a mixer reads the KV cache of earlier positions: an operation can be run for a few rows at a time, in
/// order of position, and a row can join another batch between any two operations.
pub trait Pass<B: ComputeBackend> {
    /// Starts each row's residual stream from its token.
    fn embed(&mut self, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// Normalises the residual stream into the input of the next matmul. [`Norm::Final`] skips rows without results.
    /// In an encoder it also makes what the next result is added to.
    fn normalise(&mut self, norm: Norm, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// Takes the input of the next matmul through the first matrices of each row's adapter, if it has one.
    fn adapt(&mut self, layer: usize, projection: Projection, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// Computes `outputs` of a matmul, in whole blocks. Adds what its [`Route`](crate::Route) says, and an adapter's
    /// term.
    fn project(
        &mut self,
        layer: usize,
        projection: Projection,
        outputs: Range<usize>,
        batch: Batch<'_, '_, B>,
    ) -> Result<(), BackendError>;

    /// Stores each row's key and value in a layer of an encoder. That comes before any row of its text attends there.
    fn store(&mut self, layer: usize, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// Attends to the keys and values that each row sees. In a causal layer it first stores the row's own.
    fn attend(&mut self, layer: usize, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// Stores each row's input to a convolution, and convolves it and those before it into the input of the next
    /// matmul.
    fn convolve(&mut self, layer: usize, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// Normalises the last matmul's result with a norm that follows a part of a layer, and adds the residual stream.
    fn add_normalised(&mut self, norm: Norm, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// Multiplies the feed-forward layer's two factors into the input of the next matmul. An encoder has only one.
    fn gate(&mut self, activation: Activation, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// Computes logits for the rows with results, and sends them to the output buffer. A segment that wants
    /// [`Output::TopK`] must be given its ranges in order, and its logits may stay on the device.
    fn head(&mut self, logits: HeadRows<'_>, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// After the whole head, sends the likeliest tokens to the output buffer, for the segments that want
    /// [`Output::TopK`]. This alone may overwrite its input, so it must not fail once it has begun to.
    fn top_k(&mut self, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// Sends the final hidden state to the output buffer, for the rows with results.
    fn hidden(&mut self, batch: Batch<'_, '_, B>) -> Result<(), BackendError>;

    /// Sends the KV cache of up to [`MAX_EXPORT`] `positions` to the output buffer, in [canonical order](crate::kv).
    fn export(
        &mut self,
        pages: &[Arc<B::Page>],
        positions: Range<usize>,
        output_buffer: &mut B::OutputBuffer,
    ) -> Result<(), BackendError>;

    /// Reads an output buffer, unless work that fills it is still in flight. Never waits.
    fn collect<'a>(&mut self, output_buffer: &'a mut B::OutputBuffer) -> Result<Poll<Delivery<'a>>, BackendError>;

    /// Whether the step must end before the next operation: it has no more room, or that needs this step's results.
    fn must_pause(&self) -> bool {
        false
    }

    /// Has what was recorded timed, and says whether it will be. One pass is timed at a time.
    fn start_stopwatch(&mut self) -> bool {
        false
    }

    /// Ends the step. A GPU submits what it recorded.
    fn end(self) -> Result<(), BackendError>;
}
