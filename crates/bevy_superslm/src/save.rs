use std::fmt;

use bevy::prelude::*;
use serde::{Deserialize, Serialize};
use superslm::{Error, Model, Request, Turn};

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
    pub(crate) queue: Vec<SavedLine>,
}

#[derive(Serialize, Deserialize, Clone, PartialEq, Eq)]
pub(crate) enum SavedLine {
    Request(#[serde(with = "serde_bytes")] Vec<u8>),
    Turn(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// What waits in a talker's queue.
#[derive(Debug, Clone)]
pub(crate) enum Line {
    Request(Box<Request>),
    Turn(Turn),
}

impl Line {
    pub(crate) fn save(&self) -> SavedLine {
        match self {
            Self::Request(request) => SavedLine::Request(request.save()),
            Self::Turn(turn) => SavedLine::Turn(turn.save()),
        }
    }
}

impl SavedLine {
    pub(crate) fn restore(self, model: &Model) -> Result<Line, Error> {
        match self {
            Self::Request(bytes) => Ok(Line::Request(Box::new(model.restore_request(&bytes)?))),
            Self::Turn(bytes) => Turn::restore(&bytes).map(Line::Turn),
        }
    }
}

impl fmt::Debug for TalkerSave {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TalkerSave").field("bytes", &self.sequence.len()).finish_non_exhaustive()
    }
}
