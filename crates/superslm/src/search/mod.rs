//! Finds passages by meaning and by words, and labels lines by examples. `docs/internals/search.md` has the formulas.

mod document;
mod intents;
mod query;
mod rows;
mod shard;
mod store;
mod tags;
mod words;

pub(crate) use document::{cut, longest_start, split};
pub use intents::Intent;
pub(crate) use intents::{Classify, Examples};
pub(crate) use query::{CatchUp, Search};
pub(crate) use store::Store;
pub(crate) use tags::Tags;
