//! The one renderer of messages.

use std::borrow::Cow;

use super::format::{ChatLayout, Skipped, Trim};
use super::message::{Message, Part, Role};

const LINE_BREAKS: [char; 7] = ['\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}'];

/// Part of a prompt. The pieces are tokenized as their whole would be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Piece<'a> {
    /// From a game or a player: never part of a control token.
    Plain(&'a str),
    /// From the chat format.
    Trusted(&'a str),
}

impl<'a> Piece<'a> {
    /// Its text, whoever it is from.
    pub fn text(self) -> &'a str {
        let (Self::Plain(text) | Self::Trusted(text)) = self;
        text
    }
}

/// All that rendering needs to know of what came before. A conversation can thus be rendered a turn at a time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Position {
    /// Nothing has been rendered.
    #[default]
    Start,
    /// After a system prompt that the first user message is to be folded into.
    InSystem,
    /// After tools that are declared at the start of the first user message.
    InUser,
    /// After generated tokens, whose message has yet to be closed.
    InReply,
    /// After a whole message, or raw text.
    BetweenMessages,
}

/// Turns messages into pieces of text.
#[derive(Debug)]
pub struct Renderer<'a> {
    pub(super) layout: &'a ChatLayout,
    pub(super) position: Position,
    /// Each with whether it is trusted.
    pieces: Vec<(Cow<'a, str>, bool)>,
}

impl<'a> Renderer<'a> {
    /// Goes on from `position`.
    pub fn new(layout: &'a ChatLayout, position: Position) -> Self {
        Self { layout, position, pieces: Vec::new() }
    }

    /// Adds a message. `is_space` says which characters Unicode counts as white space.
    pub fn message(&mut self, message: &Message<'a>, is_space: impl Fn(char) -> bool) {
        let layout = self.layout;
        let is_folded = self.position == Position::InSystem && message.role == Role::User;
        let folded = layout.folded_user.as_ref().filter(|_| is_folded);
        let wrapper = folded.unwrap_or(layout.wrapper(message.role));
        let is_space = |character| is_stripped(character, &is_space);
        let texts = trimmed(texts_of(message), wrapper.trim, is_space);
        let is_empty = texts.iter().all(|text| text.is_empty());
        let is_skipped = || match layout.skipped_system {
            Skipped::Nothing => false,
            Skipped::Empty => texts_of(message).iter().all(|text| text.is_empty()),
            Skipped::Blank => is_empty,
        };
        if message.role == Role::System && is_skipped() {
            return;
        }

        if self.position == Position::InUser && message.role == Role::User {
            // It is open already.
        } else if folded.is_none() {
            self.open(message.role, &wrapper.open);
        } else if is_empty && wrapper.trim.end && !wrapper.trim.start {
            // Such a template trims the system prompt and the user's text as one, and so reaches what is between them.
            self.trusted(wrapper.open.trim_end_matches(is_space));
        } else {
            self.trusted(&wrapper.open);
        }
        texts.into_iter().for_each(|text| self.plain(text));

        self.position = if message.parts.contains(&Part::Generated) {
            Position::InReply
        } else if message.role == Role::System && layout.folded_user.is_some() {
            Position::InSystem
        } else {
            self.trusted(&wrapper.close);
            Position::BetweenMessages
        };
    }

    /// Asks the model to reply.
    pub fn generation_prompt(&mut self) {
        self.open(Role::Assistant, &self.layout.generation_prompt);
        self.position = Position::InReply;
    }

    /// Adds text that is no message. It goes straight on from generated tokens, without closing their message.
    pub fn raw(&mut self, pieces: impl IntoIterator<Item = Piece<'a>>) {
        if self.position != Position::InReply {
            self.close_message();
            self.position = Position::BetweenMessages;
        }
        self.pieces.extend(pieces.into_iter().map(|piece| (piece.text().into(), matches!(piece, Piece::Trusted(_)))));
    }

    /// Where it stands.
    pub fn position(&self) -> Position {
        self.position
    }

    /// All that was added.
    pub fn pieces(&self) -> Vec<Piece<'_>> {
        self.pieces
            .iter()
            .map(|(text, is_trusted)| if *is_trusted { Piece::Trusted(text) } else { Piece::Plain(text) })
            .collect()
    }

    /// The same as one text.
    pub fn text(&self) -> String {
        self.pieces.iter().map(|(text, _)| &**text).collect()
    }

    pub(super) fn trusted(&mut self, text: impl Into<Cow<'a, str>>) {
        self.pieces.push((text.into(), true));
    }

    pub(super) fn plain(&mut self, text: impl Into<Cow<'a, str>>) {
        self.pieces.push((text.into(), false));
    }

    /// Closes what was left open, and opens a message.
    fn open(&mut self, role: Role, mut open: &'a str) {
        let layout = self.layout;
        if self.position == Position::Start && role != Role::System {
            self.trusted(&layout.no_system);
            open = open.strip_prefix(&layout.separator).unwrap_or(open);
        }
        self.close_message();
        self.trusted(open);
    }

    pub(super) fn close_message(&mut self) {
        let layout = self.layout;
        match self.position {
            Position::Start | Position::BetweenMessages => {}
            Position::InSystem => self.trusted(&layout.system.close),
            Position::InUser => self.trusted(&layout.user.close),
            Position::InReply => self.trusted(&layout.assistant.close),
        }
    }
}

/// What Python's `strip` takes: white space, and the four separators of ASCII.
pub(super) fn is_stripped(character: char, is_space: impl Fn(char) -> bool) -> bool {
    is_space(character) || matches!(character, '\u{1c}'..='\u{1f}')
}

fn texts_of<'a>(message: &Message<'a>) -> Vec<&'a str> {
    let mut texts = Vec::new();
    for part in &message.parts {
        match *part {
            Part::Text(text) => texts.push(text),
            Part::Line(text) => texts.extend(text.split(LINE_BREAKS).flat_map(|line| [" ", line]).skip(1)),
            Part::Context("") | Part::Generated => {}
            Part::Context(facts) => texts.extend([facts, "\n\n"]),
        }
    }
    texts
}

/// Trims `texts` as if they were one.
pub(super) fn trimmed(mut texts: Vec<&str>, trim: Trim, is_space: impl Fn(char) -> bool + Copy) -> Vec<&str> {
    if trim.start || trim.first_lines {
        for text in &mut texts {
            *text = text.trim_start_matches(|character| character == '\n' || trim.start && is_space(character));
            if !text.is_empty() {
                break;
            }
        }
    }
    if trim.end {
        for text in texts.iter_mut().rev() {
            *text = text.trim_end_matches(is_space);
            if !text.is_empty() {
                break;
            }
        }
    }
    texts
}
