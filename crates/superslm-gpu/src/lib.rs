//! The GPU backend of [SuperSLM](https://docs.rs/superslm): the CPU's bits, in WGSL.
//!
//! This crate serves the other SuperSLM crates and makes no promise of its own; games use `superslm` with
//! its feature `gpu`.

#![deny(unsafe_code)]
#![deny(clippy::float_arithmetic)]

mod adapter;
mod arena;
mod backend;
mod bandwidth;
mod connection;
mod device;
mod held;
mod instruments;
mod layout;
mod memory;
mod output_buffer;
mod pages;
mod params;
mod pass;
mod pipeline_cache;
mod pipelines;
mod recording;
mod source;
mod stopwatch;
mod submission;
#[cfg(test)]
mod tests;
mod ticket;
mod weights;

pub use adapter::Adapter;
pub use arena::Row;
pub use backend::{Gpu, Options};
pub use bandwidth::bandwidth;
pub use device::{Candidates, GpuApi, GpuDevice};
pub use instruments::Instruments;
pub use memory::video_memory;
pub use output_buffer::OutputBuffer;
pub use pages::Page;
pub use pass::GpuPass;
pub use source::kernel_sources;
