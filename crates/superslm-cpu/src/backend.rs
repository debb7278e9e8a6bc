use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use arrayvec::ArrayVec;
use superslm_core::{
    BackendError, Batch, ComputeBackend, Delivery, HeadRows, MAX_BATCH, Output, PAGE, Pass, is_worth_keeping, kv, lock,
};
use superslm_format::{Activation, AdapterFile, ModelFile, Norm, Projection};

use crate::aligned::Aligned;
use crate::kernels::{EncoderKernels, Kernels};
use crate::page::LayerLayout;
use crate::parallel::Crew;
use crate::workspace::Workspace;
use crate::{Kernel, MAX_THREADS, OutputBuffer, Page, Row, Threads, ops};

/// The CPU backend. It uses the weights in place.
#[derive(Debug)]
pub struct Cpu {
    file: Arc<ModelFile>,
    kernel: Kernel,
    pub(crate) kernels: &'static dyn Kernels,
    pub(crate) encoder_kernels: Option<&'static dyn EncoderKernels>,
    threads: Threads,
    idle_workspaces: Mutex<Vec<Workspace>>,
    /// Room for results, which sequences borrow while they have any.
    spare_outputs: Mutex<ArrayVec<Aligned<i32>, MAX_BATCH>>,
}

impl Cpu {
    /// As [`new`](Self::new), with the kernels that make an encoder faster.
    pub fn for_embedder(file: Arc<ModelFile>, kernel: Kernel, threads: Threads) -> Option<Self> {
        Some(Self { encoder_kernels: kernel.detect_for_encoder(), ..Self::new(file, kernel, threads)? })
    }

    /// Gives `None` if this CPU lacks `kernel`.
    pub fn new(file: Arc<ModelFile>, kernel: Kernel, threads: Threads) -> Option<Self> {
        assert!((1..=MAX_THREADS).contains(&threads.count()));
        // With room for one, so that a lone caller's step does not allocate to put its workspace back.
        let idle_workspaces = Mutex::new(Vec::with_capacity(1));
        Some(Self {
            file,
            kernel,
            kernels: kernel.detect()?,
            encoder_kernels: None,
            threads,
            idle_workspaces,
            spare_outputs: Mutex::default(),
        })
    }

    /// The same weights and tier, on the caller's thread alone.
    pub fn alone(&self) -> Self {
        Self {
            threads: Threads::Caller,
            encoder_kernels: self.encoder_kernels,
            ..self.with_file(Arc::clone(&self.file))
        }
    }

    /// The same tier and threads, for another model.
    pub fn with_file(&self, file: Arc<ModelFile>) -> Self {
        Self::new(file, self.kernel, self.threads.clone()).expect("the tier was found before")
    }

    /// The model, for another backend to share.
    pub fn shared_file(&self) -> &Arc<ModelFile> {
        &self.file
    }

    /// Calls `work` once with each index below `count`, on its threads.
    pub fn side_by_side(&self, count: usize, work: &(dyn Fn(usize) + Sync)) -> Result<(), BackendError> {
        Crew::gather(&self.threads).run(&Workspace::new(self.threads.count()), count, &|_, index| work(index))
    }

    /// The tier in use.
    pub fn kernel(&self) -> Kernel {
        self.kernel
    }

    /// Who does its work.
    pub fn threads(&self) -> &Threads {
        &self.threads
    }
}

impl ComputeBackend for Cpu {
    type Row = Row;
    type Page = Page;
    type OutputBuffer = OutputBuffer;
    type Adapter = Arc<AdapterFile>;
    type Pass<'a> = CpuPass<'a>;

    fn file(&self) -> &ModelFile {
        &self.file
    }

    fn load_adapter(&self, file: Arc<AdapterFile>) -> Result<Arc<AdapterFile>, BackendError> {
        Ok(file)
    }

    fn new_row(&self) -> Result<Row, BackendError> {
        Row::new(self.file.config())
    }

    fn new_pool(&self, pages: usize) -> Result<Vec<Page>, BackendError> {
        (0..pages).map(|_| Page::new(self.file.config())).collect()
    }

    fn new_loose_page(&self) -> Result<Option<Page>, BackendError> {
        Page::untouched(self.file.config()).map(Some)
    }

    fn touch_page(&self, page: &mut Page) {
        page.touch();
    }

    fn copy_page(&self, from: &Page, to: &mut Page) -> Result<(), BackendError> {
        to.copy_from(from);
        Ok(())
    }

    fn import_page(&self, words: &[i32], to: &mut Page) -> Result<(), BackendError> {
        let config = self.file.config();
        for layer in 0..config.layers.len() {
            to.import(config, layer, words);
        }
        Ok(())
    }

    fn clear_counts(&self, output_buffer: &mut OutputBuffer) {
        output_buffer.clear_counts();
    }

    fn reserve(&self, output_buffer: &mut OutputBuffer, values: usize) -> Result<(), BackendError> {
        if output_buffer.values.is_empty() && values > 0 {
            output_buffer.values = lock(&self.spare_outputs).pop().unwrap_or_default();
        }
        output_buffer.values.reserve(values)
    }

    fn release(&self, output_buffer: &mut OutputBuffer) {
        let values = std::mem::take(&mut output_buffer.values);
        if is_worth_keeping(self.file.config(), values.len()) && !values.is_empty() {
            // If they are too many, the last is dropped once the lock is let go.
            let _surplus = lock(&self.spare_outputs).try_push(values);
        }
    }

    fn begin(&self, positions: usize) -> Result<CpuPass<'_>, BackendError> {
        let workspace = lock(&self.idle_workspaces).pop().unwrap_or_else(|| Workspace::new(self.threads.count()));
        workspace.reserve(self.file.config(), positions)?;
        let crew = Crew::gather(&self.threads);
        let Self { kernel, kernels, encoder_kernels, .. } = *self;
        Ok(CpuPass { file: &self.file, kernel, kernels, encoder_kernels, crew, workspace, home: &self.idle_workspaces })
    }
}

/// One step on the CPU.
pub struct CpuPass<'a> {
    pub(crate) file: &'a ModelFile,
    pub(crate) kernel: Kernel,
    pub(crate) kernels: &'static dyn Kernels,
    pub(crate) encoder_kernels: Option<&'static dyn EncoderKernels>,
    pub(crate) crew: Crew<'a>,
    pub(crate) workspace: Workspace,
    home: &'a Mutex<Vec<Workspace>>,
}

impl fmt::Debug for CpuPass<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuPass").field("kernels", &self.kernels).finish_non_exhaustive()
    }
}

impl Pass<Cpu> for CpuPass<'_> {
    fn embed(&mut self, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        ops::embed(self, batch)
    }

    fn normalise(&mut self, norm: Norm, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        ops::normalise(self, norm, batch)
    }

    fn adapt(&mut self, layer: usize, projection: Projection, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        ops::adapt(self, layer, projection, batch)
    }

    fn project(
        &mut self,
        layer: usize,
        projection: Projection,
        outputs: Range<usize>,
        batch: Batch<'_, '_, Cpu>,
    ) -> Result<(), BackendError> {
        ops::project(self, layer, projection, outputs, batch)
    }

    fn store(&mut self, layer: usize, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        ops::store(self, layer, batch)
    }

    fn attend(&mut self, layer: usize, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        ops::attend(self, layer, batch)
    }

    fn convolve(&mut self, layer: usize, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        ops::convolve(self, layer, batch)
    }

    fn add_normalised(&mut self, norm: Norm, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        ops::add_normalised(self, norm, batch)
    }

    fn gate(&mut self, activation: Activation, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        ops::gate(self, activation, batch)
    }

    fn head(&mut self, logits: HeadRows<'_>, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        ops::head(self, logits, batch)
    }

    fn top_k(&mut self, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        for segment in batch {
            if let Output::TopK(k) = segment.output {
                let slots = segment.result_slots();
                segment.output_buffer.keep_top_k(self.file, k, slots);
            }
        }
        Ok(())
    }

    fn hidden(&mut self, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
        ops::hidden(self, batch);
        Ok(())
    }

    fn export(
        &mut self,
        pages: &[Arc<Page>],
        positions: Range<usize>,
        output_buffer: &mut OutputBuffer,
    ) -> Result<(), BackendError> {
        let config = self.file.config();
        let stride = kv::position_words(config);
        for layer in 0..config.layers.len() {
            let (layout, range) = (LayerLayout::of(config, layer), kv::layer_words(config, layer));
            for (position, words) in positions.clone().zip(output_buffer.values.chunks_exact_mut(stride)) {
                pages[position / PAGE].export(layout, position % PAGE, &mut words[range.clone()]);
            }
        }
        Ok(())
    }

    fn collect<'a>(&mut self, output_buffer: &'a mut OutputBuffer) -> Result<Poll<Delivery<'a>>, BackendError> {
        Ok(Poll::Ready(output_buffer.delivery()))
    }

    fn end(self) -> Result<(), BackendError> {
        lock(self.home).push(self.workspace);
        Ok(())
    }
}
