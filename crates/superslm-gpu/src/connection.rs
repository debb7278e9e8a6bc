//! The open device. Every wgpu call that can fail goes through here, and comes out as a typed error.

use std::fmt::Debug;
use std::future::poll_fn;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use superslm_core::{BackendError, Patience, without_waiting};
use wgpu::{BufferUsages, ErrorFilter};

use crate::held::{Held, Holder};
use crate::layout::PARAMS_STRIDE;
use crate::ticket::Ticket;
use crate::{GpuApi, GpuDevice, Instruments, device};

/// The time between polls, where the driver's own wait cannot be used.
const NAP: Duration = Duration::from_micros(200);

#[derive(Debug)]
pub(crate) struct Connection {
    handles: Held<(wgpu::Device, wgpu::Queue)>,
    holder: Holder,
    pub(crate) features: wgpu::Features,
    pub(crate) instruments: Arc<Instruments>,
    /// Why nothing that the device gives can be trusted any more.
    failure: Arc<OnceLock<String>>,
    /// OpenGL's wait holds the context, which would stall a step on another thread.
    waits_under_lock: bool,
}

pub(crate) type Buffer = Held<wgpu::Buffer>;
pub(crate) type BindGroup = Held<wgpu::BindGroup>;
pub(crate) type BindGroupLayout = Held<wgpu::BindGroupLayout>;

/// A buffer that is counted while it lives.
#[derive(Debug)]
pub(crate) struct Allocation {
    buffer: Buffer,
    pub(crate) size: u64,
    instruments: Arc<Instruments>,
}

/// Counts a device for as long as wgpu keeps its handler of errors, which is until the last handle to it is gone.
struct LiveDevice(Arc<Instruments>);

impl Connection {
    /// For a model of so many `layers`.
    pub(crate) async fn open(
        gpu: &GpuDevice,
        layers: usize,
        subgroups: bool,
        instruments: Arc<Instruments>,
    ) -> Result<Self, BackendError> {
        let mut features = wgpu::Features::TIMESTAMP_QUERY | wgpu::Features::PIPELINE_CACHE;
        features.set(wgpu::Features::SUBGROUP, subgroups && gpu.has_subgroups());
        let adapter = gpu.adapter().await?;
        let features = features & adapter.features();
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("superslm"),
            required_features: features,
            required_limits: device::limits(layers),
            // The other hint reserves blocks of hundreds of megabytes, which the game needs more.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let opened = adapter.request_device(&descriptor).await;
        let (device, queue) = opened.map_err(|error| BackendError::GpuUnusable(error.to_string()))?;
        let failure = Arc::<OnceLock<String>>::default();
        let (lost, uncaptured) = (Arc::clone(&failure), Arc::clone(&failure));
        device.set_device_lost_callback(move |reason, message| {
            _ = lost.set(format!("{reason:?} {message}").trim().to_owned())
        });
        instruments.live_devices.fetch_add(1, Relaxed);
        let (live, holder) = (LiveDevice(Arc::clone(&instruments)), Holder::default());
        // Without a handler, wgpu panics.
        device.on_uncaptured_error(Arc::new(move |error| {
            let _counted = &live;
            _ = uncaptured.set(one_line(&error));
        }));
        let (handles, waits_under_lock) = (holder.hold((device, queue)), gpu.api() == GpuApi::Gl);
        Ok(Self { handles, holder, features, instruments, failure, waits_under_lock })
    }

    pub(crate) fn check(&self) -> Result<(), BackendError> {
        self.failure.get().map_or(Ok(()), |cause| Err(self.fail(cause)))
    }

    /// Gives up the device and all that is on it, so that the card can be opened again.
    pub(crate) fn fail(&self, cause: impl ToString) -> BackendError {
        let cause = self.failure.get_or_init(|| cause.to_string());
        self.holder.release_all();
        BackendError::DeviceLost(cause.clone())
    }

    /// Every handle that outlasts a call must go through here.
    pub(crate) fn hold<T: Debug + Send + 'static>(&self, handle: T) -> Result<Held<T>, BackendError> {
        let held = self.holder.hold(handle);
        self.check().map(|()| held)
    }

    pub(crate) fn get<T: Clone>(&self, held: &Held<T>) -> Result<T, BackendError> {
        held.get().ok_or_else(|| self.fail("the device was given up"))
    }

    pub(crate) fn handles(&self) -> Result<(wgpu::Device, wgpu::Queue), BackendError> {
        self.get(&self.handles)
    }

    /// Makes a resource of about `bytes`. If that fails, the device is still good.
    pub(crate) fn create<T>(&self, bytes: u64, make: impl FnOnce(&wgpu::Device) -> T) -> Result<T, BackendError> {
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let (device, _) = self.handles()?;
        let [internal, validation, memory] = filters.map(|filter| device.push_error_scope(filter));
        let made = make(&device);
        // A browser answers later. There, a failure shows when the resource is used.
        let errors = [memory, validation, internal].map(|scope| without_waiting(scope.pop()).flatten());
        self.check()?;
        match errors.into_iter().flatten().next() {
            None => Ok(made),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(BackendError::OutOfVideoMemory(bytes)),
            Some(error) => {
                // What is made on a lost device is invalid, and word of the loss comes only with a poll.
                self.maintain(wgpu::PollType::Poll)?;
                Err(BackendError::GpuUnusable(one_line(&error)))
            }
        }
    }

    pub(crate) fn buffer(&self, label: &str, size: u64, usage: BufferUsages) -> Result<Allocation, BackendError> {
        let (limits, instruments) = (device::limits(1), Arc::clone(&self.instruments));
        let is_bound = usage.contains(BufferUsages::STORAGE);
        let most = if is_bound { limits.max_storage_buffer_binding_size } else { limits.max_buffer_size };
        if size > most {
            return Err(BackendError::GpuUnusable(format!("{size} bytes of {label} are past the limit of {most}")));
        }
        let is_doomed = instruments.allocations.fetch_add(1, Relaxed) + 1 == instruments.fail_allocation.load(Relaxed);
        let descriptor = wgpu::BufferDescriptor { label: Some(label), size, usage, mapped_at_creation: false };
        let attempt = || match is_doomed {
            true => Err(BackendError::OutOfVideoMemory(size)),
            false => self.create(size, |device| device.create_buffer(&descriptor)),
        };
        // What was dropped with work in flight is freed only by a poll.
        let buffer = attempt().or_else(|_| self.maintain(wgpu::PollType::Poll).and_then(|()| attempt()))?;
        let buffer = self.hold(buffer)?;
        instruments.live_bytes.fetch_add(size, Relaxed);
        Ok(Allocation { buffer, size, instruments })
    }

    /// A buffer that kernels use and copies can reach.
    pub(crate) fn storage(&self, label: &str, size: u64) -> Result<Allocation, BackendError> {
        self.buffer(label, size, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    /// Binds `buffers` in order from binding 0. Of a uniform buffer, one dispatch's parameters are bound.
    pub(crate) fn bind(&self, layout: &BindGroupLayout, buffers: &[&Buffer]) -> Result<BindGroup, BackendError> {
        self.instruments.bind_groups.fetch_add(1, Relaxed);
        let buffers = buffers.iter().map(|buffer| self.get(buffer)).collect::<Result<Vec<_>, _>>()?;
        let mut entries = Vec::new();
        for (binding, buffer) in (0..).zip(&buffers) {
            let size =
                wgpu::BufferSize::new(PARAMS_STRIDE as u64).filter(|_| buffer.usage().contains(BufferUsages::UNIFORM));
            let resource = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset: 0, size });
            entries.push(wgpu::BindGroupEntry { binding, resource });
        }
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &self.get(layout)?, entries: &entries };
        self.hold(self.create(0, |device| device.create_bind_group(&descriptor))?)
    }

    /// Queues a write, which the next submission makes before its commands.
    pub(crate) fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.handles()?.1.write_buffer(&self.get(buffer)?, offset, bytes);
        Ok(())
    }

    pub(crate) fn encoder(&self) -> Result<wgpu::CommandEncoder, BackendError> {
        Ok(self.handles()?.0.create_command_encoder(&Default::default()))
    }

    /// Lets the device start on the first commands of a submission, while the host encodes the rest.
    pub(crate) fn submit_early(&self, commands: wgpu::CommandBuffer) -> Result<(), BackendError> {
        self.instruments.early_submissions.fetch_add(1, Relaxed);
        self.send(Some(commands)).map(drop)
    }

    pub(crate) fn submit(
        &self,
        commands: Option<wgpu::CommandBuffer>,
        ticket: &Arc<Ticket>,
    ) -> Result<(), BackendError> {
        let ((device, queue), ticket) = (self.handles()?, Arc::clone(ticket));
        self.send(commands)?.into_iter().for_each(|index| _ = ticket.submission.set(index));
        queue.on_submitted_work_done(move || ticket.arrive());
        let instruments = &self.instruments;
        if instruments.submissions.fetch_add(1, Relaxed) + 1 == instruments.destroy_after_submission.load(Relaxed) {
            device.destroy();
        }
        Ok(())
    }

    fn send(&self, commands: Option<wgpu::CommandBuffer>) -> Result<Option<wgpu::SubmissionIndex>, BackendError> {
        match self.handles()?.1.submit(commands) {
            // A browser never gives an index.
            None if cfg!(not(target_family = "wasm")) => Err(self.fail("the queue refused work")),
            index => Ok(index),
        }
    }

    /// Whether the ticket's work is done. Never waits.
    pub(crate) fn poll(&self, ticket: &Ticket, waker: Option<&Waker>) -> Result<Poll<()>, BackendError> {
        waker.into_iter().for_each(|waker| ticket.wake_when_done(waker));
        if !ticket.is_done() {
            self.maintain(wgpu::PollType::Poll)?;
        }
        self.check()?;
        if ticket.is_done() {
            return Ok(Poll::Ready(()));
        }
        // Outside a browser, callbacks run only inside a poll, so the task must come back by itself.
        waker.filter(|_| cfg!(not(target_family = "wasm"))).into_iter().for_each(Waker::wake_by_ref);
        Ok(Poll::Pending)
    }

    pub(crate) fn wait(&self, ticket: &Ticket) -> Result<(), BackendError> {
        while self.poll(ticket, None)?.is_pending() {
            if cfg!(target_family = "wasm") {
                return Err(BackendError::WouldBlock);
            }
            if self.waits_under_lock {
                std::thread::sleep(NAP);
            } else {
                let submission_index = ticket.submission.get().cloned();
                self.maintain(wgpu::PollType::Wait { submission_index, timeout: None })?;
            }
        }
        Ok(())
    }

    /// Sends the writes queued so far, and lets their staging memory go before more is taken.
    pub(crate) async fn drain(&self, patience: Patience) -> Result<(), BackendError> {
        let ticket = Ticket::new();
        self.submit(None, &ticket)?;
        match patience {
            Patience::Block => self.wait(&ticket),
            Patience::Yield => poll_fn(|context| self.poll(&ticket, Some(context.waker()))?.map(Ok)).await,
        }
    }

    /// Lets other tasks run, if any wait for this one.
    pub(crate) async fn give_way(&self, patience: Patience) -> Result<(), BackendError> {
        if patience == Patience::Block {
            return Ok(());
        }
        // A browser draws no frame while a task keeps waking itself, so this waits for the device too.
        self.drain(patience).await?;
        let mut has_yielded = false;
        poll_fn(|context| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(Ok(()));
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await
    }

    fn maintain(&self, kind: wgpu::PollType) -> Result<(), BackendError> {
        self.check()?;
        match self.guarded(|| Ok(self.handles()?.0.poll(kind)))? {
            Ok(_) | Err(wgpu::PollError::Timeout) => Ok(()),
            Err(error) => Err(self.fail(error)),
        }
    }

    /// wgpu panics if a driver reports the loss of the device during a poll, or holds OpenGL's context too long.
    pub(crate) fn guarded<T>(&self, call: impl FnOnce() -> Result<T, BackendError>) -> Result<T, BackendError> {
        let result = catch_unwind(AssertUnwindSafe(call)).map_err(|_| self.fail("the driver stopped answering"))?;
        self.check().and(result)
    }
}

fn one_line(error: &wgpu::Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Deref for Allocation {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.instruments.live_bytes.fetch_sub(self.size, Relaxed);
    }
}

impl Drop for LiveDevice {
    fn drop(&mut self) {
        self.0.live_devices.fetch_sub(1, Relaxed);
    }
}
