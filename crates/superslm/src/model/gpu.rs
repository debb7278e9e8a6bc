//! Puts a model on a GPU.

use std::sync::Arc;

use superslm_core::Patience;
use superslm_format::Golden;
use superslm_gpu::{Gpu, Options};

use super::{Backend, Model, ModelBuilder};
use crate::engine::Device;
use crate::{Error, GpuDevice, plumbing};

/// Where a model came to be, and why.
#[derive(Debug, Clone)]
pub(super) enum Placement {
    Cpu,
    Gpu(GpuDevice),
    FellBack(Arc<Error>),
}

impl ModelBuilder {
    /// On a GPU, runs the output head on the CPU's threads instead of the device.
    ///
    /// That saves the video memory of the model's largest matrix, and costs the CPU a read of it for each token.
    pub fn head_on_host(mut self, on_host: bool) -> Self {
        self.gpu.head_on_host = on_host;
        self
    }

    /// On a GPU, the most bytes of K/V that one pool, or one sequence without a pool, may reserve. The default is 2 GiB.
    ///
    /// Raise it with care: some drivers drop the device when they are asked for more.
    pub fn gpu_pool_limit(mut self, bytes: u64) -> Self {
        self.gpu.pool_limit = bytes;
        self
    }

    /// Replaces every GPU option, those for tests too.
    #[doc(hidden)]
    pub fn gpu_options(mut self, options: Options) -> Self {
        self.gpu = options;
        self
    }
}

impl Model {
    /// The device that the model runs on, or `None` for the CPU.
    pub fn gpu(&self) -> Option<&GpuDevice> {
        if let Placement::Gpu(device) = &self.placement { Some(device) } else { None }
    }

    /// Why the model is on the CPU, if [`Backend::GpuOrCpu`] or [`Backend::DeviceOrCpu`] put it there.
    pub fn fallback_reason(&self) -> Option<&Error> {
        if let Placement::FellBack(reason) = &self.placement { Some(reason) } else { None }
    }

    /// The bytes of video memory that the model takes on a GPU, with or without
    /// [`head_on_host`](ModelBuilder::head_on_host). Each pool adds its [K/V](Self::kv_bytes_per_token).
    ///
    /// It can be asked of a model on the CPU, before choosing. The driver's own needs are not counted.
    pub fn video_memory(&self, head_on_host: bool) -> u64 {
        superslm_gpu::video_memory(self.file(), head_on_host)
    }

    /// Moves a model from the CPU to where `backend` says.
    pub(super) async fn place(self, backend: Backend, options: Options, patience: Patience) -> Result<Self, Error> {
        let (device, may_fall_back) = match backend {
            Backend::Cpu => return Ok(self),
            Backend::Gpu => (GpuDevice::best().await, false),
            Backend::GpuOrCpu => (GpuDevice::best().await.filter(|device| !device.is_software()), true),
            Backend::Device(device) => (Some(device), false),
            Backend::DeviceOrCpu(device) => (Some(device), true),
        };
        let outcome = match device {
            Some(device) => self.on_gpu(device, options, patience).await,
            None => Err(Error::NoGpu),
        };
        match outcome {
            Err(reason) if may_fall_back => Ok(Self { placement: Placement::FellBack(Arc::new(reason)), ..self }),
            outcome => outcome,
        }
    }

    async fn on_gpu(&self, device: GpuDevice, options: Options, patience: Patience) -> Result<Self, Error> {
        let gpu = Gpu::open(&device, Arc::clone(&self.cpu), options, patience).await?;
        let model = Self {
            engine: Device::engine(Arc::new(gpu)),
            pace: Arc::default(),
            schemas: Arc::clone(&self.schemas),
            adapters: Arc::default(),
            most_guesses: 0,
            placement: Placement::Gpu(device),
            cpu: Arc::clone(&self.cpu),
        };
        // Drivers have bugs, so nothing is trusted to one before it has given the right bits.
        plumbing::replay_async(model.sequence(), &self.short_golden()?, usize::MAX, patience).await?;
        Ok(model)
    }

    /// The file's own, or else what the CPU gives for a few tokens.
    fn short_golden(&self) -> Result<Golden, Error> {
        if let Some(golden) = self.file().goldens().first() {
            return Ok(golden.clone());
        }
        let prompt: Vec<_> =
            (0..self.context().min(5)).map(|index| (index * 97 % self.vocabulary_size()) as u32).collect();
        let steps = (self.context() - prompt.len()).min(1);
        Ok(Golden { digests: plumbing::digests(self.sequence(), &prompt, steps, usize::MAX)?, prompt, steps })
    }
}
