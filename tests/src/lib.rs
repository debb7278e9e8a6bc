//! Fixtures for the tests and benchmarks that span the crates.

mod checkpoint;
mod smol;

pub use checkpoint::Checkpoint;
pub use smol::{Smol, smol};
