//! What a talker triggers on its entity. Each is in the order that it happened.

use bevy::prelude::*;
use superslm::{Reply, ToolCall, Turn};

use crate::error::TalkError;
use crate::save::TalkerSave;

/// More of a reply has come. [`Talker::words`](crate::Talker::words) has all of it so far.
#[derive(EntityEvent, Debug)]
#[non_exhaustive]
pub struct Said {
    /// The talker.
    pub entity: Entity,
    /// The new text, which is a word or a part of one, or several words.
    pub text: String,
}

/// A sentence of a reply is whole, as speech synthesis needs it. Its words have come in [`Said`] too.
#[derive(EntityEvent, Debug)]
#[non_exhaustive]
pub struct SaidSentence {
    /// The talker.
    pub entity: Entity,
    /// The sentence, without the white space around it.
    pub text: String,
}

/// A talker wants to use a tool, and waits for the game's [answer](crate::Talker::answer). That may come frames later.
#[derive(EntityEvent, Debug)]
#[non_exhaustive]
pub struct Called {
    /// The talker.
    pub entity: Entity,
    /// It has valid arguments, but it may be the wrong call: check it before you act.
    pub call: ToolCall,
    /// Whether the call comes again, because the talker was waiting for its answer when a loaded save was made. If the
    /// game had begun to act on it by then, do not begin again.
    pub is_from_save: bool,
}

/// A reply is finished, or was interrupted. A reply that calls tools gives [`Called`] instead, and another follows it.
///
/// A turn ends without this if it is undone, if it is interrupted while its calls wait, or if its request is refused. If
/// its work has [`Failed`], it counts as interrupted. To know when a talker is free, look at its
/// [`Activity`](crate::Activity).
#[derive(EntityEvent, Debug)]
#[non_exhaustive]
pub struct Replied {
    /// The talker.
    pub entity: Entity,
    /// Its text, why it ended, and what was recalled for it.
    pub reply: Reply,
}

/// A talker has forgotten old turns to make room. Unless it [remembers](crate::Persona::remembers), this is the last
/// chance to keep them.
#[derive(EntityEvent, Debug)]
#[non_exhaustive]
pub struct Forgot {
    /// The talker.
    pub entity: Entity,
    /// Oldest first.
    pub turns: Vec<Turn>,
}

/// A [full save](crate::Talker::request_full_save) is ready.
#[derive(EntityEvent, Debug)]
#[non_exhaustive]
pub struct Saved {
    /// The talker, which may have been despawned.
    pub entity: Entity,
    /// It has megabytes, so take it with `std::mem::take` rather than clone it.
    pub save: TalkerSave,
}

/// Something that a talker was given has been refused, or its work has failed. The error is logged too.
///
/// A refused request is dropped, and the next one starts. A refused save changes nothing.
#[derive(EntityEvent, Debug)]
#[non_exhaustive]
pub struct Failed {
    /// The talker.
    pub entity: Entity,
    /// The cause.
    pub error: TalkError,
}

/// An event that waits for the plug-in's system, since a talker does not know its entity.
#[derive(Debug)]
pub(crate) enum News {
    /// No event: it marks where the news begins that an undo takes back.
    TurnStarted,
    Said(String),
    Sentence(String),
    Called {
        call: ToolCall,
        is_from_save: bool,
    },
    Replied(Box<Reply>),
    Forgot(Vec<Turn>),
    Saved(TalkerSave),
    Failed(TalkError),
}

impl News {
    /// Words and calls from before a load belong to a game that is no longer being played.
    pub(crate) fn outlasts_a_load(&self) -> bool {
        matches!(self, Self::Saved(_) | Self::Failed(_))
    }

    pub(crate) fn outlasts_an_undo(&self) -> bool {
        self.outlasts_a_load() || matches!(self, Self::Forgot(_))
    }
}
