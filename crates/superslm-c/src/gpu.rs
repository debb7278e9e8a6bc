//! What needs the feature `gpu`. Without it `no_gpu.rs` stands in, so that one header serves both builds.

use superslm::{Backend, GpuDevice, Model};

use crate::status::{Failure, Result, SslmStatus};

pub fn names() -> Vec<String> {
    GpuDevice::list().iter().map(ToString::to_string).collect()
}

pub fn only(index: Option<usize>) -> Result<Backend> {
    let Some(index) = index else { return Ok(Backend::Gpu) };
    let missing = || Failure::new(SslmStatus::NoGpu, format!("there is no GPU number {index}"));
    GpuDevice::list().into_iter().nth(index).map(Backend::Device).ok_or_else(missing)
}

/// The card that a player chose may have been taken out since.
pub fn or_cpu(index: Option<usize>) -> Backend {
    index.and_then(|index| GpuDevice::list().into_iter().nth(index)).map_or(Backend::GpuOrCpu, Backend::DeviceOrCpu)
}

pub fn gpu_name(model: &Model) -> Option<String> {
    model.gpu().map(ToString::to_string)
}

pub fn fallback_reason(model: &Model) -> Option<String> {
    model.fallback_reason().map(ToString::to_string)
}
