use std::fmt;

use bevy::prelude::*;
use serde::{Deserialize, Serialize};

/// A talker's conversation, for the game's save file. The default is that of a talker who has heard nothing.
///
/// It works with serde and with Bevy's reflection. A full save has megabytes, so keep that in a binary format.
#[derive(Reflect, Serialize, Deserialize, Clone, Default, PartialEq, Eq)]
#[reflect(opaque, Serialize, Deserialize, Clone, Default)]
pub struct TalkerSave {
    /// Empty if the talker had not been built.
    #[serde(with = "serde_bytes")]
    pub(crate) sequence: Vec<u8>,
    pub(crate) words: String,
    pub(crate) is_speaking: bool,
    /// A sequence cannot tell a call that waits from one that was skipped.
    pub(crate) is_acting: bool,
}

impl fmt::Debug for TalkerSave {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TalkerSave").field("bytes", &self.sequence.len()).finish_non_exhaustive()
    }
}
