use superslm_format::chat::Position;

use super::input::Input;
use super::tool_call::ToolCall;
use super::turn::Turn;
use crate::tokenizer::detokenize;
use crate::weights::{Adapter, Weights};

/// One turn. Its tokens are its prompt, its thought and its body, in that order.
#[derive(Debug, Clone)]
pub(crate) struct TurnTokens {
    /// Rises from turn to turn, so that a turn that was taken out finds its place again.
    pub(super) number: usize,
    pub(crate) input: Input,
    pub(crate) adapter: Option<Adapter>,
    pub(crate) is_pinned: bool,
    /// The position of its first token.
    pub(super) start: usize,
    /// The tokens of `input`, after whatever the prefix or the turn before left open.
    pub(super) prompt: Vec<u32>,
    /// What those become when the turn is over, if that differs.
    pub(super) closed_prompt: Option<Vec<u32>>,
    /// What the model thought before its reply, with the tags around that. It goes when the turn is over.
    pub(crate) thought: Vec<u32>,
    /// Tokens that never were text: the model's reply, or those that were fed.
    pub(crate) body: Vec<u32>,
    /// The calls that the body ends in. Once the game answers one, they all move to the input.
    pub(crate) calls: Vec<ToolCall>,
    /// Where the next turn is rendered from.
    pub(super) position: Position,
    /// Where this one was rendered from, unless it was the first or has not been.
    pub(super) rendered_from: Option<Position>,
    /// Whether its reply has finished, so that its context and its thought take no room.
    pub(crate) is_finished: bool,
}

impl TurnTokens {
    /// One that has yet to be tokenized.
    pub(crate) fn new(number: usize, input: Input, adapter: Option<Adapter>, body: Vec<u32>) -> Self {
        let is_pinned = input.turn().is_some_and(Turn::is_pinned);
        let (start, prompt, closed_prompt, thought, position, rendered_from, is_finished) = Default::default();
        Self {
            number,
            input,
            adapter,
            is_pinned,
            start,
            prompt,
            closed_prompt,
            thought,
            body,
            calls: Vec::new(),
            position,
            rendered_from,
            is_finished,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.prompt.len() + self.thought.len() + self.body.len()
    }

    /// Its tokens once it is over.
    pub(super) fn closed_runs(&self) -> [&[u32]; 3] {
        [self.closed_prompt.as_ref().unwrap_or(&self.prompt), &[], &self.body]
    }

    /// The tokens that it needs room for. Words can take more tokens without the context that stood before them.
    pub(super) fn room(&self) -> usize {
        let prompt = self.closed_runs()[0].len();
        self.body.len() + if self.is_finished { prompt } else { prompt.max(self.prompt.len()) + self.thought.len() }
    }

    /// Makes it history, with no context or thought, and gives back the room that was kept for its reply.
    pub(super) fn close(&mut self) {
        if let Input::Request { ephemeral, .. } = &mut self.input {
            *ephemeral = None;
        }
        if let Some(closed) = self.closed_prompt.take() {
            self.prompt = closed;
        }
        self.thought = Vec::new();
        self.body.shrink_to_fit();
    }

    pub(crate) fn to_turn(&self, weights: &Weights) -> Turn {
        let body = Some(detokenize(weights.vocabulary(), &self.body));
        let turn = match &self.input {
            Input::Request { turn, .. } if self.calls.is_empty() => Turn { reply: body, ..turn.clone() },
            Input::Request { turn, .. } => Turn { calls: [&turn.calls[..], &self.calls].concat(), ..turn.clone() },
            Input::Added(turn) => turn.clone(),
            Input::Fed => Turn { request: body, raw: true, ..Turn::EMPTY },
        };
        Turn { is_pinned: self.is_pinned, ..turn }
    }
}
