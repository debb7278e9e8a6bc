//! What starts a turn, and the messages that it becomes.

use superslm_format::chat::{Message, Part, Role};

use super::prompt::Prompt;
use super::turn::Turn;
use crate::error::Error;
use crate::hit::Hit;

#[derive(Debug, Clone)]
pub(crate) enum Input {
    /// A turn that lacks only its reply. It has `ephemeral` parts until its turn is over.
    Request { turn: Turn, ephemeral: Option<Ephemeral> },
    /// A turn that the game added.
    Added(Turn),
    /// Any number of feeds in a row, with one adapter.
    Fed,
}

/// The parts of a request that never enter the history.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ephemeral {
    pub(crate) context: String,
    /// The most tokens that the model may think for, if it is to think.
    pub(crate) thought_tokens: Option<usize>,
    /// Until passages have been recalled for it: what to search for, and the most tokens that those may take.
    pub(crate) query: Option<(String, usize)>,
    /// The passages at the start of the context.
    pub(crate) recalled: Vec<Hit>,
}

impl Input {
    pub(crate) fn turn(&self) -> Option<&Turn> {
        if let Self::Request { turn, .. } | Self::Added(turn) = self { Some(turn) } else { None }
    }

    pub(crate) fn ephemeral(&self) -> Option<&Ephemeral> {
        if let Self::Request { ephemeral, .. } = self { ephemeral.as_ref() } else { None }
    }

    pub(crate) fn thought_tokens(&self) -> Option<usize> {
        self.ephemeral()?.thought_tokens
    }

    /// Whether it is made of messages, and not of raw text or tokens.
    pub(crate) fn is_chat(&self) -> bool {
        matches!(self.turn(), Some(Turn { raw: false, .. }))
    }

    pub(super) fn render<'a>(&'a self, prompt: &mut Prompt<'a>) -> Result<(), Error> {
        match self {
            Self::Request { turn, ephemeral } => {
                prompt.turn(turn, ephemeral.as_ref().map_or("", |ephemeral| &ephemeral.context))?;
                if turn.raw {
                    return Ok(());
                }
                if ephemeral.is_some() {
                    prompt.generation_prompt();
                } else {
                    prompt.message(&Message { role: Role::Assistant, parts: vec![Part::Generated] })?;
                }
            }
            Self::Added(turn) => prompt.turn(turn, "")?,
            Self::Fed => prompt.tokens(),
        }
        Ok(())
    }
}
