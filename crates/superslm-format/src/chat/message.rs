//! One message of a conversation.

/// Who a message is from. [`ChatLayout::wrapper`](super::ChatLayout::wrapper) gives the text around each role's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The system prompt, which can only come first.
    System,
    /// The player, or the game on the player's behalf.
    User,
    /// The model.
    Assistant,
}

impl Role {
    /// What chat templates call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}

/// Part of a message. No part is ever tokenized as a control token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part<'a> {
    /// Text.
    Text(&'a str),
    /// Text whose line breaks become spaces.
    Line(&'a str),
    /// Facts for one request only. A blank line follows them, unless they are empty.
    Context(&'a str),
    /// The rest of the message is tokens that the model generated. The caller adds those, and the next message closes
    /// this one.
    Generated,
}

/// What one role says.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message<'a> {
    /// Who says it.
    pub role: Role,
    /// What is said, with nothing between the parts.
    pub parts: Vec<Part<'a>>,
}

impl<'a> Message<'a> {
    /// A message that is only text.
    pub fn text(role: Role, text: &'a str) -> Self {
        Self { role, parts: vec![Part::Text(text)] }
    }
}
