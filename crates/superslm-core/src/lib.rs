//! The integer arithmetic of [SuperSLM](https://docs.rs/superslm), the [`ComputeBackend`] trait, and the transformer,
//! written once against it; also the synthetic models, the clock, the lock and the random numbers that the crates above
//! share.
//!
//! This crate serves the other SuperSLM crates and makes no promise of its own; games use `superslm`.
//! `docs/internals/arithmetic.md` in the repository specifies every rounding.

#![forbid(unsafe_code)]
#![deny(clippy::float_arithmetic)]

mod backend;
mod clock;
pub mod curves;
pub mod fixed;
mod forward;
pub mod kv;
mod lock;
mod output;
mod patience;
pub mod probability;
pub mod random;
mod route;
mod saturation;
mod scale;
mod sort;
pub mod synthetic;

pub use backend::{
    BackendError, Batch, ComputeBackend, Delivery, HeadRows, LONG_BATCH, MAX_BATCH, MAX_EXPORT, PAGE, Pass, Segment,
    UNIT_BATCH,
};
pub use clock::Instant;
pub use forward::{Operation, kv_operations, layer_operations, operations, units};
pub use lock::lock;
pub use output::{MAX_TOP_K, Output, OutputValues, TokenLogit, argmax, is_worth_keeping, top_k};
pub use patience::{Patience, without_waiting};
pub use route::{Residual, Route};
pub use saturation::{SITES, Saturation, Site};
pub use scale::{Levels, Scale};
pub use sort::small_sort;
