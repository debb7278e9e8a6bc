use crate::text::Piece::{self, Plain};
use crate::text::push_framed;
use crate::{Error, Model};

/// One step of a conversation: what the user said, what the character said, or both.
///
/// [`Sequence::history`](crate::Sequence::history) gives them, and [`add_turn`](crate::Sequence::add_turn) takes them.
///
/// ```
/// use superslm::Turn;
///
/// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// mara.add_turn(Turn::user("(The player draws a sword.)"))?;
/// mara.add_turn(Turn::assistant("Put that away!"))?;
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Turn {
    pub(crate) request: Option<String>,
    pub(crate) reply: Option<String>,
    pub(crate) raw: bool,
}

impl Turn {
    /// The user's words and the character's answer.
    pub fn new(request: impl Into<String>, reply: impl Into<String>) -> Self {
        Self { reply: Some(reply.into()), ..Self::user(request) }
    }

    /// Words to the character that got no answer, or something that it saw happen.
    pub fn user(text: impl Into<String>) -> Self {
        Self { request: Some(text.into()), reply: None, raw: false }
    }

    /// Words that the character said unasked, such as a line from the script.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self { request: None, reply: Some(text.into()), raw: false }
    }

    /// What the user said, or what was fed.
    pub fn request(&self) -> Option<&str> {
        self.request.as_deref()
    }

    /// What the character said.
    pub fn reply(&self) -> Option<&str> {
        self.reply.as_deref()
    }

    /// Whether it has no chat template around it: a [raw request](crate::Request::raw), or a feed.
    pub fn is_raw(&self) -> bool {
        self.raw
    }

    pub(crate) fn push_pieces<'a>(&'a self, model: &'a Model, pieces: &mut Vec<Piece<'a>>) -> Result<(), Error> {
        if self.raw {
            pieces.extend([self.request(), self.reply()].into_iter().flatten().map(Plain));
            return Ok(());
        }
        let frames = model.frames()?;
        for (text, frame) in [(self.request(), &frames.user), (self.reply(), &frames.assistant)] {
            text.into_iter().for_each(|text| push_framed(pieces, &model.file().vocabulary(), frame, [text]));
        }
        Ok(())
    }
}
