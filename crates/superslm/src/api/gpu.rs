//! Puts a model on a GPU.

use std::sync::Arc;

use superslm_core::Patience;
use superslm_format::Golden;
use superslm_gpu::{Candidates, Gpu, GpuDevice, Options};

use super::backend::Backend;
use super::model::{Model, Placement};
use crate::backend::engine;
use crate::embed::Encoder;
use crate::error::Error;
use crate::golden;
use crate::scheduler::Executor;
use crate::weights::Weights;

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
    /// [`head_on_host`](crate::ModelBuilder::head_on_host). Each pool adds its [KV cache](Self::kv_bytes_per_token).
    ///
    /// It can be asked of a model on the CPU, before choosing. The driver's own needs are not counted.
    pub fn video_memory(&self, head_on_host: bool) -> u64 {
        superslm_gpu::video_memory(self.weights().file(), head_on_host)
    }
}

/// Moves a model from the CPU to where `backend` says.
pub(super) async fn place(
    model: Model,
    backend: Backend,
    options: Options,
    patience: Patience,
) -> Result<Model, Error> {
    let may_fall_back = matches!(backend, Backend::GpuOrCpu | Backend::DeviceOrCpu(_));
    let outcome = match backend {
        Backend::Cpu => return Ok(model),
        Backend::Gpu | Backend::GpuOrCpu => on_any_gpu(&model, !may_fall_back, options, patience).await,
        Backend::Device(device) | Backend::DeviceOrCpu(device) => on_gpu(&model, device, options, patience).await,
    };
    match outcome {
        Err(reason) if may_fall_back => Ok(Model { placement: Placement::FellBack(Arc::new(reason)), ..model }),
        outcome => outcome,
    }
}

/// Tries each device in turn. If none works, the error is that of the best.
async fn on_any_gpu(
    on_cpu: &Model,
    mut takes_software: bool,
    options: Options,
    patience: Patience,
) -> Result<Model, Error> {
    let (mut candidates, mut first_error) = (Candidates::new().await, None);
    while let Some(device) = candidates.take().await.filter(|device| takes_software || !device.is_software()) {
        // A software driver would hide a card's failure behind a model that is a hundred times as slow.
        takes_software = device.is_software();
        let error = match on_gpu(on_cpu, device.clone(), options.clone(), patience).await {
            Err(error) => error,
            opened => return opened,
        };
        if matches!(error, Error::OutOfVideoMemory { .. }) {
            candidates.avoid(&device);
        }
        first_error.get_or_insert(error);
    }
    Err(first_error.unwrap_or(Error::NoGpu))
}

async fn on_gpu(on_cpu: &Model, device: GpuDevice, options: Options, patience: Patience) -> Result<Model, Error> {
    let cpu = &on_cpu.weights().cpu;
    let is_embedder = on_cpu.weights().file().embedder().is_some();
    // An embedder never runs its head, so that need not take video memory.
    let options = Options { head_on_host: options.head_on_host || is_embedder, ..options };
    let gpu = Gpu::open(&device, Arc::clone(cpu), options, patience).await?;
    let model = Model {
        executor: Arc::new(Executor::new(Weights::new(engine(Arc::new(gpu)), Arc::clone(cpu)))),
        grammars: Arc::clone(&on_cpu.grammars),
        background: None,
        placement: Placement::Gpu(device),
    };
    // Drivers have bugs, so nothing is trusted to one before it has given the right bits.
    if is_embedder {
        let [own, expected] = [&model, on_cpu].map(|model| Encoder::new(Arc::clone(&model.executor.weights)));
        let (own, expected) =
            (golden::of_embedder(&own?, patience).await?, golden::of_embedder(&expected?, patience).await?);
        return golden::compare_embedder(own, expected).map(|()| model);
    }
    let golden = short_golden(on_cpu).await?;
    let found = model.sequence().golden_run(&golden.prompt, golden.steps, usize::MAX, patience).await?;
    golden::compare(&found, &golden)?;
    Ok(model)
}

/// The file's own, or else what the CPU gives for a few tokens.
async fn short_golden(on_cpu: &Model) -> Result<Golden, Error> {
    if let Some(golden) = on_cpu.weights().file().goldens().first() {
        return Ok(golden.clone());
    }
    let length = on_cpu.context().min(5);
    let prompt: Vec<_> = (0..length).map(|index| (index * 97 % on_cpu.vocabulary_size()) as u32).collect();
    let steps = (on_cpu.context() - length).min(1);
    let digests = on_cpu.sequence().golden_run(&prompt, steps, usize::MAX, Patience::Block).await?;
    Ok(Golden { prompt, steps, digests })
}
