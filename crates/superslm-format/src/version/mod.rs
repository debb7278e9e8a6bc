//! Format versions. Each kind of file has its own.
//!
//! A file is always written in the latest version. When an older one is opened, the sections whose layout has changed
//! are rewritten in memory, so no code outside this folder knows that there are versions.

mod adapter_v1;
mod model_v1;
mod save_v1;

use crate::{Container, FormatError, Kind, SectionId};

/// The version of the arithmetic that this release's files ask for.
pub const ARITHMETIC_VERSION: u32 = 1;

/// Sections in the latest layout, to stand in for a file's own.
pub(crate) type Migrated = Vec<(SectionId, Vec<u8>)>;

impl Kind {
    /// The latest format version of this kind of file.
    pub const fn format_version(self) -> u32 {
        match self {
            Self::Model => 2,
            Self::Adapter => 2,
            Self::Prefix | Self::Sequence => 2,
            Self::Embedder | Self::Index | Self::Request | Self::Turn => 1,
        }
    }
}

pub(crate) fn migrate(file: &Container, kind: Kind) -> Result<Migrated, FormatError> {
    match (kind, file.version()) {
        (Kind::Model, 1) => model_v1::migrate(file),
        (Kind::Adapter, 1) => adapter_v1::migrate(file),
        (Kind::Sequence, 1) => save_v1::migrate(file),
        _ => Ok(Vec::new()),
    }
}
