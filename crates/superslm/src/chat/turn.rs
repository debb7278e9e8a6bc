use super::tool_call::ToolCall;

/// One turn of a conversation: what the user said, what the character said, or both, and any tools that it called.
///
/// ```
/// use superslm::Turn;
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// mara.add_turn(Turn::user("(The player draws a sword.)"))?;
/// mara.add_turn(Turn::assistant("Put that away!"))?;
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// [`Sequence::history`](crate::Sequence::history) gives turns, and [`add_turn`](crate::Sequence::add_turn) takes them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Turn {
    pub(crate) request: Option<String>,
    pub(crate) speaker: Option<String>,
    pub(crate) calls: Vec<ToolCall>,
    pub(crate) reply: Option<String>,
    pub(crate) raw: bool,
    pub(crate) is_pinned: bool,
}

impl Turn {
    pub(crate) const EMPTY: Self =
        Self { request: None, speaker: None, calls: Vec::new(), reply: None, raw: false, is_pinned: false };

    /// The user's words and the character's answer.
    pub fn new(request: impl Into<String>, reply: impl Into<String>) -> Self {
        Self { reply: Some(reply.into()), ..Self::user(request) }
    }

    /// Words to the character that got no answer, or something that it saw happen.
    pub fn user(text: impl Into<String>) -> Self {
        Self { request: Some(text.into()), ..Self::EMPTY }
    }

    /// Words that the character said unasked, such as a line from the script.
    pub fn assistant(text: impl Into<String>) -> Self {
        Self { reply: Some(text.into()), ..Self::EMPTY }
    }

    /// The same turn, whose request is said by someone with this name. See
    /// [`Request::spoken_by`](crate::Request::spoken_by).
    #[must_use]
    pub fn spoken_by(self, name: impl AsRef<str>) -> Self {
        Self { speaker: Some(name.as_ref().trim().to_owned()).filter(|name| !name.is_empty()), ..self }
    }

    /// The same turn, which a sequence will never forget to make room: a promise, say, or the player's name.
    #[must_use]
    pub fn pinned(self) -> Self {
        Self { is_pinned: true, ..self }
    }

    /// Whether it is [pinned](Self::pinned).
    pub fn is_pinned(&self) -> bool {
        self.is_pinned
    }

    /// What the user said, or what was fed.
    pub fn request(&self) -> Option<&str> {
        self.request.as_deref()
    }

    /// Who said that, if they were [named](Self::spoken_by).
    pub fn speaker(&self) -> Option<&str> {
        self.speaker.as_deref()
    }

    /// The tools that the character called before its reply, in order, with their results.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.calls
    }

    /// The calls of each message of the character's.
    pub(crate) fn rounds(&self) -> impl DoubleEndedIterator<Item = &[ToolCall]> {
        self.calls.chunk_by(|_, later| later.preface.is_none())
    }

    /// What the character said. It has said nothing yet if it waits for the result of a call.
    pub fn reply(&self) -> Option<&str> {
        self.reply.as_deref()
    }

    /// Whether it has no chat template around it: a [raw request](crate::Request::raw), or a feed.
    pub fn is_raw(&self) -> bool {
        self.raw
    }
}
