//! The tests that span the crates, in one binary because linking is slow.

mod accuracy;
mod allocation;
mod backend;
mod convert;
mod determinism;
mod float;
mod gpu;
mod gpu_faults;
mod loader;
mod sequence;
mod threads;
mod tokenizer;

use superslm::plumbing::{GpuOptions, synthetic};
use superslm::{Backend, GpuDevice, Model, ModelBuilder};

fn synthetic_model() -> Model {
    Model::load(synthetic()).unwrap()
}

fn on_gpu(device: &GpuDevice, options: GpuOptions) -> ModelBuilder {
    Model::builder().backend(Backend::Device(device.clone())).gpu_options(options)
}

/// Arbitrary tokens of the synthetic model.
fn tokens(count: usize) -> Vec<u32> {
    (0..count as u32).map(|index| (index * index + 7 * index) % 953).collect()
}
