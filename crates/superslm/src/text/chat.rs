//! Puts the model's chat frames around turns.

use superslm_format::Frames;

use super::Piece::{self, Plain, Trusted};

/// What a conversation starts with.
pub(crate) fn opening<'a>(frames: &'a Frames, system: Option<&'a str>) -> Vec<Piece<'a>> {
    match system {
        Some(text) => vec![Trusted(&frames.system.open), Plain(text), Trusted(&frames.system.close)],
        None => vec![Trusted(&frames.no_system)],
    }
}

/// A user's turn and the start of the reply, after closing the reply before it if that is still open.
pub(crate) fn turn<'a>(frames: &'a Frames, after_reply: bool, text: &'a str) -> [Piece<'a>; 5] {
    [
        Trusted(if after_reply { &frames.assistant.close } else { "" }),
        Trusted(&frames.user.open),
        Plain(text),
        Trusted(&frames.user.close),
        Trusted(&frames.reply),
    ]
}
