//! The types that a game holds, and their builders. Each checks its arguments and calls the layers beneath.
//!
//! A method that makes something is in the file of the thing that it makes: `Model::sequence` is in
//! `sequence_builder.rs`.

mod adapter;
mod backend;
mod cast;
mod embedder;
mod feed;
#[cfg(feature = "gpu")]
mod gpu;
#[cfg(test)]
mod handoff_tests;
mod history;
mod index;
mod intents;
mod model;
mod model_builder;
mod passage;
mod pool;
mod pool_builder;
mod pool_stats;
mod prefix;
mod recall;
mod recaller;
mod request;
mod restore;
mod save;
mod save_bytes;
mod schema;
mod schema_of_type;
mod sequence;
mod sequence_builder;
mod tools;
mod typed_schema;
mod workers;

pub use backend::Backend;
pub use cast::Cast;
pub use embedder::Embedder;
pub use index::Index;
pub use intents::Intents;
pub use model::Model;
pub use model_builder::ModelBuilder;
pub use passage::{Passage, Query};
pub use pool::PrefixPool;
pub use pool_builder::PoolBuilder;
pub use pool_stats::PoolStats;
pub use prefix::Prefix;
pub use request::Request;
pub use restore::RestoreBuilder;
pub use save_bytes::SaveBytes;
pub use schema::Schema;
pub use sequence::Sequence;
pub use sequence_builder::SequenceBuilder;
pub use tools::Tools;
pub use typed_schema::TypedSchema;
