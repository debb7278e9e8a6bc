//! The open device. Every wgpu call that can fail goes through here, and comes out as a typed error.

use std::future::poll_fn;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use superslm_core::{BackendError, Patience, without_waiting};
use wgpu::{BufferUsages, ErrorFilter};

use crate::ticket::Ticket;
use crate::{GpuApi, GpuDevice, Instruments, device};

/// The time between polls, where the driver's own wait cannot be used.
const NAP: Duration = Duration::from_micros(200);

#[derive(Debug)]
pub(crate) struct Connection {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) instruments: Arc<Instruments>,
    /// Why nothing that the device gives can be trusted any more.
    failure: Arc<OnceLock<String>>,
    /// OpenGL's wait holds the context, which would stall a step on another thread.
    waits_under_lock: bool,
}

/// A buffer that is counted while it lives.
#[derive(Debug)]
pub(crate) struct Allocation {
    buffer: wgpu::Buffer,
    instruments: Arc<Instruments>,
}

impl Connection {
    pub(crate) async fn open(
        gpu: &GpuDevice,
        subgroups: bool,
        instruments: Arc<Instruments>,
    ) -> Result<Self, BackendError> {
        let features =
            if subgroups && gpu.has_subgroups() { wgpu::Features::SUBGROUP } else { wgpu::Features::empty() };
        let features = features | (gpu.adapter.features() & wgpu::Features::TIMESTAMP_QUERY);
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("superslm"),
            required_features: features,
            required_limits: device::limits(),
            // The other hint reserves blocks of hundreds of megabytes, which the game needs more.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let opened = gpu.adapter.request_device(&descriptor).await;
        let (device, queue) = opened.map_err(|error| BackendError::GpuUnusable(error.to_string()))?;
        let failure = Arc::<OnceLock<String>>::default();
        let (lost, uncaptured) = (Arc::clone(&failure), Arc::clone(&failure));
        device.set_device_lost_callback(move |reason, message| {
            _ = lost.set(format!("{reason:?} {message}").trim().to_owned())
        });
        // Without a handler, wgpu panics.
        device.on_uncaptured_error(Arc::new(move |error| _ = uncaptured.set(one_line(&error))));
        Ok(Self { device, queue, instruments, failure, waits_under_lock: gpu.api() == GpuApi::Gl })
    }

    pub(crate) fn check(&self) -> Result<(), BackendError> {
        self.failure.get().map_or(Ok(()), |cause| Err(BackendError::DeviceLost(cause.clone())))
    }

    pub(crate) fn fail(&self, cause: impl ToString) -> BackendError {
        BackendError::DeviceLost(self.failure.get_or_init(|| cause.to_string()).clone())
    }

    /// Makes a resource of about `bytes`. If that fails, the device is still good.
    pub(crate) fn create<T>(&self, bytes: u64, make: impl FnOnce(&wgpu::Device) -> T) -> Result<T, BackendError> {
        let filters = [ErrorFilter::Internal, ErrorFilter::Validation, ErrorFilter::OutOfMemory];
        let [internal, validation, memory] = filters.map(|filter| self.device.push_error_scope(filter));
        let made = make(&self.device);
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
        let (limits, instruments) = (device::limits(), Arc::clone(&self.instruments));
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
        instruments.live_bytes.fetch_add(size, Relaxed);
        Ok(Allocation { buffer, instruments })
    }

    /// A buffer that kernels use and copies can reach.
    pub(crate) fn storage(&self, label: &str, size: u64) -> Result<Allocation, BackendError> {
        self.buffer(label, size, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    /// Binds `resources` in order from binding 0.
    pub(crate) fn bind<const N: usize>(
        &self,
        layout: &wgpu::BindGroupLayout,
        resources: [wgpu::BindingResource<'_>; N],
    ) -> Result<wgpu::BindGroup, BackendError> {
        self.instruments.bind_groups.fetch_add(1, Relaxed);
        let entries: Vec<_> =
            (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
        self.create(0, |device| {
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
        })
    }

    pub(crate) fn submit(&self, commands: Option<wgpu::CommandBuffer>, ticket: &Arc<Ticket>) {
        match self.queue.submit(commands) {
            Some(index) => _ = ticket.submission.set(index),
            // A browser never gives an index.
            None if cfg!(target_family = "wasm") => {}
            None => _ = self.fail("the queue refused work"),
        }
        let ticket = Arc::clone(ticket);
        self.queue.on_submitted_work_done(move || ticket.arrive());
        let instruments = &self.instruments;
        if instruments.submissions.fetch_add(1, Relaxed) + 1 == instruments.destroy_after_submission.load(Relaxed) {
            self.device.destroy();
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
        self.submit(None, &ticket);
        match patience {
            Patience::Block => self.wait(&ticket),
            Patience::Yield => poll_fn(|context| self.poll(&ticket, Some(context.waker()))?.map(Ok)).await,
        }
    }

    fn maintain(&self, kind: wgpu::PollType) -> Result<(), BackendError> {
        self.check()?;
        match self.guarded(|| self.device.poll(kind))? {
            Ok(_) | Err(wgpu::PollError::Timeout) => Ok(()),
            Err(error) => Err(self.fail(error)),
        }
    }

    /// wgpu panics if a driver reports the loss of the device during a poll, or holds OpenGL's context too long.
    pub(crate) fn guarded<T>(&self, call: impl FnOnce() -> T) -> Result<T, BackendError> {
        let result = catch_unwind(AssertUnwindSafe(call)).map_err(|_| self.fail("the driver stopped answering"))?;
        self.check().map(|()| result)
    }
}

fn one_line(error: &wgpu::Error) -> String {
    error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Deref for Allocation {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.buffer
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.instruments.live_bytes.fetch_sub(self.buffer.size(), Relaxed);
    }
}
