//! Renders messages in one model's chat format.

use std::sync::LazyLock;

use superslm_format::CharClass;
use superslm_format::chat::{ChatLayout, Message, Part, Piece, Position, Renderer, Role};
use superslm_schema::ToolList;

use super::tool_call::ToolCall;
use super::turn::Turn;
use crate::error::Error;
use crate::weights::Weights;

/// Stands in for a base model's layout. Only raw text is rendered with it.
static NO_LAYOUT: LazyLock<ChatLayout> = LazyLock::new(ChatLayout::default);

/// Some text of a conversation, on its way to the tokenizer.
pub(super) struct Prompt<'a> {
    weights: &'a Weights,
    renderer: Renderer<'a>,
}

impl<'a> Prompt<'a> {
    /// Goes on from `position`, in the usual layout or the one for thinking.
    pub(super) fn new(weights: &'a Weights, for_thinking: bool, position: Position) -> Result<Self, Error> {
        Ok(Self { weights, renderer: Renderer::new(layout(weights, for_thinking)?, position) })
    }

    pub(super) fn message(&mut self, message: &Message<'a>) -> Result<(), Error> {
        self.weights.chat_format()?;
        self.renderer.message(message, self.is_space());
        Ok(())
    }

    pub(super) fn generation_prompt(&mut self) {
        self.renderer.generation_prompt();
    }

    /// Adds text that is no message. At the very start, it follows the token that the tokenizer starts every text with.
    pub(super) fn raw(&mut self, texts: impl IntoIterator<Item = &'a str>) {
        let vocabulary = self.weights.vocabulary();
        if let (Position::Start, Some(token)) = (self.renderer.position(), vocabulary.start) {
            self.renderer.raw(str::from_utf8(vocabulary.token_bytes(token)).ok().map(Piece::Trusted));
        }
        self.renderer.raw(texts.into_iter().map(Piece::Plain));
    }

    /// Makes way for tokens that the game gives as they are.
    pub(super) fn tokens(&mut self) {
        self.renderer.raw([]);
    }

    pub(super) fn system_with_tools(
        &mut self,
        before: Vec<&'a str>,
        tools: &ToolList,
        after: Vec<&'a str>,
    ) -> Result<(), Error> {
        self.weights.chat_format()?;
        self.renderer.system_with_tools(before, tools.definitions(), after, self.is_space());
        Ok(())
    }

    /// Adds all that a turn has as text, with `context` before its request.
    pub(super) fn turn(&mut self, turn: &'a Turn, context: &'a str) -> Result<(), Error> {
        if turn.raw {
            let label = turn.speaker().into_iter().flat_map(|name| [name, ": "]);
            self.raw([context].into_iter().chain(label).chain(turn.request()).chain(turn.reply()));
            return Ok(());
        }
        self.weights.chat_format()?;
        if let Some(text) = turn.request() {
            let parts = match turn.speaker() {
                // On one line, so that nobody can start a line with another's name.
                Some(name) => vec![Part::Context(context), Part::Line(name), Part::Text(": "), Part::Line(text)],
                None => vec![Part::Context(context), Part::Text(text)],
            };
            self.message(&Message { role: Role::User, parts })?;
        }
        for round in turn.rounds() {
            let arguments = |call: &ToolCall| serde_json::from_str(call.arguments()).unwrap_or_default();
            let calls: Vec<_> = round.iter().map(|call| (call.name(), arguments(call))).collect();
            self.renderer.calls(round[0].preface(), &calls, self.is_space());
            self.renderer.results(round.iter().filter_map(ToolCall::result));
        }
        turn.reply().map_or(Ok(()), |text| self.message(&Message::text(Role::Assistant, text)))
    }

    fn is_space(&self) -> impl Fn(char) -> bool + Copy + use<'a> {
        let vocabulary = self.weights.vocabulary();
        move |character| vocabulary.class(character) == CharClass::Space
    }

    pub(super) fn pieces(&self) -> Vec<Piece<'_>> {
        self.renderer.pieces()
    }

    /// Where the next turn goes on from.
    pub(super) fn position(&self) -> Position {
        self.renderer.position()
    }
}

pub(super) fn layout(weights: &Weights, for_thinking: bool) -> Result<&ChatLayout, Error> {
    if for_thinking {
        Ok(&weights.thinking()?.layout)
    } else {
        Ok(weights.file().chat_format().map_or(&NO_LAYOUT, |format| &format.layout))
    }
}
