//! Hides whether a model is on the CPU or a GPU. Every layer above this one is the same for both.
//!
//! Each trait here has one implementation, named `Typed...`, which is generic over `superslm_core::ComputeBackend`.

mod block_table;
mod engine;
mod pass;
mod store;
mod typed;

pub(crate) use block_table::{BlockTable, PageStore};
pub(crate) use engine::{Engine, engine};
pub(crate) use pass::{OpenPass, TableSegment};
pub(crate) use store::Supply;
