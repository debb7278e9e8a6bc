//! Renders messages in one model's chat format.

use std::sync::LazyLock;

use superslm_format::CharClass;
use superslm_format::chat::{ChatLayout, Message, Piece, Position, Renderer, Role};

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
        let vocabulary = self.weights.vocabulary();
        self.renderer.message(message, |character| vocabulary.class(character) == CharClass::Space);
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

    /// Adds a turn that the game gave as text.
    pub(super) fn turn(&mut self, turn: &'a Turn) -> Result<(), Error> {
        if turn.raw {
            self.raw([turn.request(), turn.reply()].into_iter().flatten());
            return Ok(());
        }
        for (role, text) in [(Role::User, turn.request()), (Role::Assistant, turn.reply())] {
            if let Some(text) = text {
                self.message(&Message::text(role, text))?;
            }
        }
        Ok(())
    }

    /// Its pieces, and where the next turn goes on from.
    pub(super) fn finish(self) -> (Vec<Piece<'a>>, Position) {
        let position = self.renderer.position();
        (self.renderer.into_pieces(), position)
    }
}

pub(super) fn layout(weights: &Weights, for_thinking: bool) -> Result<&ChatLayout, Error> {
    if for_thinking {
        Ok(&weights.thinking()?.layout)
    } else {
        Ok(weights.file().chat_format().map_or(&NO_LAYOUT, |format| &format.layout))
    }
}
