//! The file container of [SuperSLM](https://docs.rs/superslm): validated views of its files, and their writer.
//!
//! This crate serves the other SuperSLM crates and makes no promise of its own; games use `superslm`.
//! `docs/internals/format.md` in the repository specifies the bytes.

#![deny(clippy::float_arithmetic)]

#[cfg(target_endian = "big")]
compile_error!("SuperSLM uses little-endian files in place, so it needs a little-endian target");

mod adapter;
mod added;
mod bytes;
mod characters;
pub mod chat;
mod config;
mod container;
mod embedder;
mod error;
mod golden;
mod hash;
mod index;
mod layer;
pub mod limits;
mod matrix;
mod model;
mod module;
mod normalisation;
mod packed;
mod pieces;
mod provenance;
mod schemas;
mod section;
mod strings;
#[cfg(test)]
mod tests;
mod threads;
mod vector;
mod version;
mod vocabulary;
mod writer;

pub use adapter::{AdapterFile, AdapterWriter, LowRank};
pub use added::{AddedIndex, AddedKind, AddedSet, AddedToken};
pub use bytes::{Bytes, ReadError, open_regular};
pub use characters::{Rewrites, Runs};
pub use config::Config;
pub use container::{Container, Kind, Section};
pub use embedder::{EmbedderSettings, Pooling, WordRules};
pub use error::FormatError;
pub use golden::Golden;
pub use hash::{Digest, FileHasher, hex};
pub use index::{IndexFile, IndexHead, StoredPassage};
pub use layer::{Activation, Attention, LayerSpec, Layers, Mixer};
pub use matrix::{BLOCK, Matrix, MatrixWriter, PANEL, Projection, QUAD, offset_in_panel, pack};
pub use model::ModelFile;
pub use module::Module;
pub use normalisation::{Normalisation, NormalisationTables};
pub use packed::{
    GROUP_COLUMNS, GROUP_ROWS, Nibbles, PANEL_GROUPS, PackedMatrix, PackedPanels, PackedWriter, Table, Tables,
};
pub use pieces::{PieceRule, PieceTables, Pieces};
pub use provenance::{Fidelity, Origin};
pub use schemas::NamedSchema;
pub use section::{SectionId, Tag};
pub use strings::Strings;
pub use vector::{Gains, LIMIT, Norm};
pub use version::ARITHMETIC_VERSION;
pub use vocabulary::{CharClass, Merge, NO_TOKEN, SplitRule, Vocabulary, VocabularyTables};
pub use writer::{Writer, patch, seal};
