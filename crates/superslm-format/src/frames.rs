use crate::error::within;
use crate::{Container, FormatError, Tag, limits};

/// The text around one role's turn. It may spell control tokens.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frame {
    /// What comes before the turn's text.
    pub open: String,
    /// What comes after it.
    pub close: String,
    /// Whether the white space at both ends of the text is dropped.
    pub trims: bool,
}

/// How a model thinks before it replies.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Thinking {
    /// What asks the model to think and then reply.
    pub reply: String,
    /// What the model starts its thought with.
    pub open: String,
    /// What ends the thought. The model's own choice of its first token does too.
    pub close: String,
}

/// A chat template, reduced to the text that it puts around each turn.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frames {
    /// Around the system turn, which comes first.
    pub system: Frame,
    /// What comes first when there is no system turn.
    pub no_system: String,
    /// Around a user's turn.
    pub user: Frame,
    /// Around a finished turn of the model's.
    pub assistant: Frame,
    /// What asks the model to reply at once.
    pub reply: String,
    /// If the model can think.
    pub thinking: Option<Thinking>,
}

const THINKS: u32 = 8;

impl Frames {
    /// Every piece, in stored order.
    pub fn pieces(&self) -> impl Iterator<Item = &str> {
        let Self { system, no_system, user, assistant, reply, thinking } = self;
        let turns =
            [&system.open, &system.close, no_system, &user.open, &user.close, &assistant.open, &assistant.close, reply];
        let thought = thinking.iter().flat_map(|Thinking { reply, open, close }| [reply, open, close]);
        turns.into_iter().chain(thought).map(String::as_str)
    }

    /// The bytes of the frames section.
    pub fn to_bytes(&self) -> Vec<u8> {
        let flags = [self.system.trims, self.user.trims, self.assistant.trims, self.thinking.is_some()];
        let flags = (0..).zip(flags).map(|(bit, is_set)| u32::from(is_set) << bit).sum::<u32>();
        let stored = |piece: &str| [&(piece.len() as u32).to_le_bytes(), piece.as_bytes()].concat();
        flags.to_le_bytes().into_iter().chain(self.pieces().flat_map(stored)).collect()
    }

    pub(crate) fn read(file: &Container) -> Result<Option<Self>, FormatError> {
        let id = Tag::FRAMES.at(0);
        let Some(bytes) = file.get(id) else { return Ok(None) };
        let (flags, mut rest) = bytes.split_first_chunk().ok_or_else(|| id.error("ends early"))?;
        let flags = within("the chat frames' flags", u32::from_le_bytes(*flags), 0..=2 * THINKS - 1)?;
        let mut piece = || {
            let (length, after) = rest.split_first_chunk().ok_or_else(|| id.error("ends early"))?;
            let most = after.len().min(limits::FRAME_BYTES);
            let length = within("the length of a chat frame", u32::from_le_bytes(*length) as usize, 0..=most)?;
            rest = &after[length..];
            str::from_utf8(&after[..length]).map(str::to_owned).map_err(|_| id.error("is not UTF-8"))
        };
        let frames = Self {
            system: Frame { open: piece()?, close: piece()?, trims: flags & 1 != 0 },
            no_system: piece()?,
            user: Frame { open: piece()?, close: piece()?, trims: flags & 2 != 0 },
            assistant: Frame { open: piece()?, close: piece()?, trims: flags & 4 != 0 },
            reply: piece()?,
            thinking: match flags & THINKS {
                0 => None,
                _ => Some(Thinking { reply: piece()?, open: piece()?, close: piece()? }),
            },
        };
        if rest.is_empty() { Ok(Some(frames)) } else { Err(id.error("has bytes past its end")) }
    }
}
