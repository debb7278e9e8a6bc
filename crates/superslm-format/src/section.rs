use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::FormatError;

/// The four letters that say what a section holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tag(pub(crate) [u8; 4]);

impl Tag {
    /// The model's shape.
    pub const CONFIG: Self = Self(*b"CONF");
    /// The embedding matrix, which is also the head when they are tied.
    pub const EMBEDDING: Self = Self(*b"EMBD");
    /// The head's matrix, when it is not tied.
    pub const HEAD: Self = Self(*b"HEAD");
    /// What an encoder adds to the embedding at each position.
    pub const POSITIONS: Self = Self(*b"POSN");
    /// How an embedder turns a text into a vector.
    pub const EMBEDDER: Self = Self(*b"EMBR");
    /// Cosines and sines by position.
    pub const ROPE: Self = Self(*b"ROPE");
    /// A convolution's weights.
    pub const TAPS: Self = Self(*b"CONV");
    /// The kind of checkpoint that a model was made from.
    pub const ORIGIN: Self = Self(*b"ORIG");
    /// How far a model is from that checkpoint.
    pub const FIDELITY: Self = Self(*b"FIDL");
    /// The chat format.
    pub const CHAT: Self = Self(*b"CHAT");
    /// A run whose digests every implementation must reproduce.
    pub const GOLDEN: Self = Self(*b"GOLD");
    /// A JSON Schema and its name.
    pub const SCHEMA: Self = Self(*b"SCHM");
    /// All of a save but its KV cache.
    pub const STATE: Self = Self(*b"STAT");
    /// The hash of that section, in a save that is too large to check at once.
    pub const STATE_HASH: Self = Self(*b"STHS");
    /// The first position of a save's KV cache, if that leaves out a prefix.
    pub const KV_START: Self = Self(*b"KVST");
    /// The tokens that a save's KV cache was computed from.
    pub const KV_TOKENS: Self = Self(*b"KVTK");
    /// The adapters that it was computed with.
    pub const KV_ADAPTERS: Self = Self(*b"KVAD");
    /// A save's KV cache.
    pub const KV: Self = Self(*b"KVAL");

    /// The section with this tag for a layer, or with index 0 where a file has only one.
    pub const fn at(self, index: usize) -> SectionId {
        SectionId { tag: self, index: index as u32 }
    }
}

/// Names one section of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct SectionId {
    tag: Tag,
    index: u32,
}

impl SectionId {
    /// What the section holds.
    pub fn tag(self) -> Tag {
        self.tag
    }

    /// Its layer, or its place among others of its tag.
    pub fn index(self) -> usize {
        self.index as usize
    }

    /// Says what is wrong with this section.
    pub fn error(self, problem: &'static str) -> FormatError {
        FormatError::Section { section: self.to_string(), problem }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

impl fmt::Display for SectionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.tag, self.index)
    }
}
