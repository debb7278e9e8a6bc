//! The integer arithmetic of [SuperSLM](https://docs.rs/superslm), the [`Backend`] trait, and the transformer,
//! written once against it; also the clock, the lock and the random numbers that the crates above share.
//!
//! This crate is plumbing for the other SuperSLM crates and makes no promise of its own; games use `superslm`.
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
mod patience;
pub mod random;
mod saturation;
mod scale;

pub use backend::{Backend, BackendError, Batch, Delivery, Logits, MAX_BATCH, MAX_EXPORT, PAGE, Pass, Segment};
pub use clock::Instant;
pub use forward::{Goal, Operation, kv_operations, operations, projection_result, units};
pub use lock::lock;
pub use patience::{Patience, without_waiting};
pub use saturation::{SITES, Saturation, Site};
pub use scale::{Levels, Scale};
