use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use superslm_core::{BackendError, ComputeBackend, LONG_BATCH, Operation, PAGE, Patience, UNIT_BATCH, lock};
use superslm_cpu::Cpu;
use superslm_format::{AdapterFile, ModelFile};

use crate::arena::Arena;
use crate::connection::Connection;
use crate::layout::{BINDING_BYTES, Layout, MOST_PREPARERS, most_pages};
use crate::output_buffer::SpareRooms;
use crate::pages::Pool;
use crate::pipelines::Pipelines;
use crate::source::{Extras, shaders};
use crate::stopwatch::Stopwatch;
use crate::weights::{DeviceWeights, Uploader};
use crate::{Adapter, GpuDevice, GpuPass, Instruments, OutputBuffer, Page, Row};

/// How a model is put on a device. Nothing here changes a result.
#[derive(Debug, Clone)]
pub struct Options {
    /// Whether the output head runs on the CPU.
    pub head_on_host: bool,
    /// The most bytes in one pool of KV cache.
    pub pool_limit: u64,
    /// Whether to use packed dot products, where the device has them.
    pub packed_dots: bool,
    /// Whether to use subgroups, where the device has them.
    pub subgroups: bool,
    /// The most bytes of a matrix in one binding.
    pub binding_limit: u64,
    /// The most rows in a batch: a power of two, and at least a layer unit's.
    pub batch: usize,
    /// The workgroups that fill the device, if not what its kind suggests.
    pub workgroups: Option<usize>,
    /// Whether a software driver gets its loops written out as a card does, which takes it long to compile.
    pub always_unrolls: bool,
    /// Counters and faults.
    pub instruments: Arc<Instruments>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            head_on_host: false,
            // A pool of 4 GiB has made a driver drop its device.
            pool_limit: 2 << 30,
            packed_dots: true,
            subgroups: true,
            binding_limit: BINDING_BYTES,
            batch: LONG_BATCH,
            workgroups: None,
            always_unrolls: false,
            instruments: Arc::default(),
        }
    }
}

/// The GPU backend: one model on a device of its own.
#[derive(Debug)]
pub struct Gpu {
    /// Holds the file, and runs the head if that is on the host.
    pub(crate) host: Arc<Cpu>,
    pub(crate) head_on_host: bool,
    /// Whether any of its weights are in 4 bits.
    pub(crate) is_packed: bool,
    pub(crate) layout: Layout,
    /// How many workgroups a streaming matmul is spread over.
    pub(crate) workgroups: usize,
    pub(crate) pipelines: Pipelines,
    pub(crate) weights: DeviceWeights,
    pub(crate) arena: Mutex<Arena>,
    pub(crate) stopwatch: Stopwatch,
    spare_rooms: SpareRooms,
    pub(crate) connection: Connection,
    most_pages: usize,
}

impl Gpu {
    /// Compiles the kernels and uploads the weights. A failure leaves nothing behind.
    pub async fn open(
        device: &GpuDevice,
        host: Arc<Cpu>,
        options: Options,
        patience: Patience,
    ) -> Result<Self, BackendError> {
        let Options { head_on_host, pool_limit, packed_dots, subgroups, binding_limit, batch, instruments, .. } =
            options;
        let (file, config) = (host.file(), host.file().config());
        let connection = Connection::open(device, config.layers.len(), subgroups, instruments).await?;
        let subgroups = connection.features.contains(wgpu::Features::SUBGROUP);
        let unrolled = options.always_unrolls || !device.is_software();
        let extras = Extras { packed_dots: packed_dots && device.packed_dots, subgroups, unrolled };
        let layout = Layout::new(config, head_on_host, batch);
        // Each workgroup repeats the preparing of its input, which a small GPU would have to do one after another.
        let workgroups = match device.info.device_type {
            wgpu::DeviceType::Cpu => 4,
            wgpu::DeviceType::IntegratedGpu => 16,
            _ => MOST_PREPARERS,
        };
        let workgroups = options.workgroups.unwrap_or(workgroups).clamp(1, MOST_PREPARERS);
        let is_packed = file.packed().next().is_some();
        let shaders = shaders(config, is_packed, &layout, extras);
        let pipelines = Pipelines::compile(&connection, shaders, patience).await?;
        let uploader = Uploader {
            connection: &connection,
            layout: &pipelines.weights,
            binding_limit,
            patience: Some(patience),
            staged: 0,
        };
        let weights = DeviceWeights::upload(file, !head_on_host, uploader).await?;
        let arena = Mutex::new(Arena::new(&connection, layout, &pipelines.common, &weights.constants)?);
        let (stopwatch, most_pages) = (Stopwatch::new(&connection)?, most_pages(config, pool_limit));
        let spare_rooms = SpareRooms::default();
        Ok(Self {
            host,
            head_on_host,
            is_packed,
            layout,
            workgroups,
            pipelines,
            weights,
            arena,
            stopwatch,
            spare_rooms,
            connection,
            most_pages,
        })
    }
}

impl ComputeBackend for Gpu {
    type Row = Row;
    type Page = Page;
    type OutputBuffer = OutputBuffer;
    type Adapter = Adapter;
    type Pass<'a> = GpuPass<'a>;

    fn file(&self) -> &ModelFile {
        self.host.file()
    }

    fn defers(&self, operation: &Operation) -> bool {
        !(self.head_on_host && matches!(operation, Operation::Head(_) | Operation::TopK | Operation::ListedHead))
    }

    /// A batch keeps its rows from frame to frame, so a few long ones would leave none for other sequences.
    fn most_rows(&self) -> usize {
        if lock(&self.arena).rows_taken() <= self.layout.most_rows() / 4 { self.layout.batch } else { UNIT_BATCH }
    }

    fn most_pool_tokens(&self) -> usize {
        self.most_pages * PAGE
    }

    fn load_adapter(&self, file: Arc<AdapterFile>) -> Result<Adapter, BackendError> {
        Adapter::upload(self, &file)
    }

    fn new_row(&self) -> Result<Row, BackendError> {
        lock(&self.arena).take_row(&self.connection)
    }

    fn new_pool(&self, pages: usize) -> Result<Vec<Page>, BackendError> {
        Pool::pages(&self.connection, &self.pipelines.pages, self.file().config(), pages)
    }

    fn copy_page(&self, from: &Page, to: &mut Page) -> Result<(), BackendError> {
        self.connection.guarded(|| to.copy_from(&self.connection, self.file().config(), from, &lock(&self.arena)))
    }

    fn import_page(&self, words: &[i32], to: &mut Page) -> Result<(), BackendError> {
        self.connection.guarded(|| to.import(&self.connection, self.file().config(), words))
    }

    fn clear_counts(&self, output_buffer: &mut OutputBuffer) {
        output_buffer.clear_counts();
    }

    fn read_stopwatch(&self) -> Option<Duration> {
        self.stopwatch.read(&self.connection)
    }

    fn reserve(&self, output_buffer: &mut OutputBuffer, values: usize) -> Result<(), BackendError> {
        if output_buffer.counter.is_none() {
            output_buffer.counter = Some(lock(&self.arena).take_counter()?);
        }
        if self.head_on_host {
            self.host.reserve(&mut output_buffer.host, values)?;
            return output_buffer.reserve(
                &self.connection,
                &self.spare_rooms,
                values.max(UNIT_BATCH * self.file().config().hidden),
            );
        }
        output_buffer.reserve(&self.connection, &self.spare_rooms, values)
    }

    fn release(&self, output_buffer: &mut OutputBuffer) {
        self.host.release(&mut output_buffer.host);
        output_buffer.release(self.file().config(), &self.spare_rooms);
    }

    fn begin(&self, _positions: usize) -> Result<GpuPass<'_>, BackendError> {
        self.connection.check().map(|()| GpuPass::new(self))
    }

    fn poll(&self, output_buffer: &mut OutputBuffer, waker: Option<&Waker>) -> Result<Poll<()>, BackendError> {
        match &output_buffer.ticket {
            Some(ticket) if self.connection.poll(ticket, waker)?.is_pending() => Ok(Poll::Pending),
            _ => output_buffer.land(&self.connection).map(Poll::Ready),
        }
    }

    fn wait(&self, output_buffer: &mut OutputBuffer) -> Result<(), BackendError> {
        output_buffer.ticket.iter().try_for_each(|ticket| self.connection.wait(ticket))?;
        output_buffer.land(&self.connection)
    }
}
