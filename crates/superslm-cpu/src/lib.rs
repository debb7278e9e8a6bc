//! The CPU backend of [SuperSLM](https://docs.rs/superslm): a scalar reference, SIMD tiers and the parallel-for.
//!
//! This crate serves the other SuperSLM crates and makes no promise of its own; games use `superslm`.

#![deny(clippy::float_arithmetic)]

mod aligned;
mod backend;
mod codes;
mod gram;
mod kernels;
mod ops;
mod output_buffer;
mod page;
mod parallel;
mod prefetch;
mod quantise;
mod row;
mod scan;
mod workspace;

pub use backend::{Cpu, CpuPass};
pub use gram::Gram;
pub use kernels::Kernel;
pub use output_buffer::OutputBuffer;
pub use page::Page;
pub use parallel::{Helpers, MAX_THREADS, Threads};
pub use row::Row;
pub use scan::Scan;
