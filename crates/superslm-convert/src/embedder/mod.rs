//! Converts a sentence-transformers checkpoint into an embedder's file.

mod bert;
mod bert_reference;
mod character_map;
mod characters;
mod checkpoint;
mod conversion;
mod modules;
mod pieces;
mod probe;

#[cfg(feature = "hub")]
pub(crate) use checkpoint::Checkpoint;
pub use checkpoint::is_embedder;
pub use conversion::{EmbedderConversion, EmbedderSummary};
pub(crate) use modules::files;
