use crate::error::within;
use crate::{Container, FormatError, Tag, limits};

/// The text around one role's turn. It may spell control tokens.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Frame {
    /// What comes before the turn's text.
    pub open: String,
    /// What comes after it.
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
    /// What asks the model to reply.
    pub reply: String,
}

impl Frames {
    /// Every piece, in stored order.
    pub fn pieces(&self) -> [&str; 8] {
        let Self { system, no_system, user, assistant, reply } = self;
        [&system.open, &system.close, no_system, &user.open, &user.close, &assistant.open, &assistant.close, reply]
    }

    /// The bytes of the frames section.
    pub fn to_bytes(&self) -> Vec<u8> {
        let stored = |piece: &str| [&(piece.len() as u32).to_le_bytes(), piece.as_bytes()].concat();
        self.pieces().into_iter().flat_map(stored).collect()
    }

    pub(crate) fn read(file: &Container) -> Result<Option<Self>, FormatError> {
        let id = Tag::FRAMES.at(0);
        let Some(mut rest) = file.get(id) else { return Ok(None) };
        let mut piece = || {
            let (length, after) = rest.split_first_chunk().ok_or_else(|| id.error("ends early"))?;
            let most = after.len().min(limits::FRAME_BYTES);
            let length = within("the length of a chat frame", u32::from_le_bytes(*length) as usize, 0..=most)?;
            rest = &after[length..];
            str::from_utf8(&after[..length]).map(str::to_owned).map_err(|_| id.error("is not UTF-8"))
        };
        let frames = Self {
            system: Frame { open: piece()?, close: piece()? },
            no_system: piece()?,
            user: Frame { open: piece()?, close: piece()? },
            assistant: Frame { open: piece()?, close: piece()? },
            reply: piece()?,
        };
        if rest.is_empty() { Ok(Some(frames)) } else { Err(id.error("has bytes past its end")) }
    }
}
