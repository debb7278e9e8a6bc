//! A conversation's turns, and the tokens of each.

use std::iter;
use std::sync::Arc;

use superslm_format::chat::Position;

use super::input::Input;
use super::prefix::TokenizedPrefix;
use super::prompt::{Prompt, layout};
use super::turn::Turn;
use crate::error::{Error, reserve};
use crate::tokenizer::{self, detokenize};
use crate::weights::{Adapter, AdapterSpans, Weights};

/// What a sequence does when a new turn, with room for its reply, no longer fits beside the old ones.
///
/// ```
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// let witness = model.sequence().tokens(512).when_full(superslm::WhenFull::Refuse).build()?;
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// The room for a reply is its [`max_tokens`](crate::Request::max_tokens), up to half of the sequence's
/// [tokens](crate::SequenceBuilder::tokens); without a limit it is a quarter of them. A
/// [thought](crate::Request::think) adds its own limit, up to a quarter. Nothing is forgotten during a reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// It forgets its oldest whole turns, down to half of its tokens or as far as the new turn needs, and prefills
    /// the rest again. Its prefix and system prompt stay.
    #[default]
    Forget,
    /// It fails with [`Error::Full`], and nothing changes.
    Refuse,
}

#[derive(Debug, Clone)]
pub(crate) struct Transcript {
    pub(crate) weights: Arc<Weights>,
    usual_prefix: Arc<TokenizedPrefix>,
    /// Stands in for that while the conversation is written in the layout for thinking.
    thinking_prefix: Option<Arc<TokenizedPrefix>>,
    /// Tokens allowed after the prefix.
    pub(crate) allowance: usize,
    pub(crate) when_full: WhenFull,
    /// For the turns to come.
    pub(crate) adapter: Option<Adapter>,
    /// Turns that were dropped to make room.
    pub(crate) forgotten: usize,
    turns: Vec<TurnTokens>,
}

/// One turn. Its tokens are its prompt, its thought and its body, in that order.
#[derive(Debug, Clone)]
pub(crate) struct TurnTokens {
    pub(crate) input: Input,
    pub(crate) adapter: Option<Adapter>,
    /// The tokens of `input`, after whatever the prefix or the turn before left open.
    prompt: Vec<u32>,
    /// What the model thought before its reply, with the tags around that. It goes when the turn is over.
    pub(crate) thought: Vec<u32>,
    /// Tokens that never were text: the model's reply, or those that were fed.
    pub(crate) body: Vec<u32>,
    /// Where the next turn is rendered from.
    position: Position,
}

impl TurnTokens {
    pub(crate) fn new(input: Input, adapter: Option<Adapter>, body: Vec<u32>) -> Self {
        Self { input, adapter, prompt: Vec::new(), thought: Vec::new(), body, position: Position::Start }
    }

    pub(super) fn len(&self) -> usize {
        self.prompt.len() + self.thought.len() + self.body.len()
    }

    pub(crate) fn to_turn(&self, weights: &Weights) -> Turn {
        let body = Some(detokenize(weights.vocabulary(), &self.body));
        match &self.input {
            Input::Request { text, raw, .. } => Turn { request: Some(text.clone()), reply: body, raw: *raw },
            Input::Added(turn) => turn.clone(),
            Input::Fed => Turn { request: body, reply: None, raw: true },
        }
    }
}

impl Transcript {
    pub(crate) fn new(
        weights: Arc<Weights>,
        prefix: Arc<TokenizedPrefix>,
        allowance: usize,
        when_full: WhenFull,
    ) -> Self {
        Self {
            weights,
            adapter: prefix.adapter().cloned(),
            usual_prefix: prefix,
            thinking_prefix: None,
            allowance,
            when_full,
            forgotten: 0,
            turns: Vec::new(),
        }
    }

    pub(crate) fn prefix(&self) -> &TokenizedPrefix {
        self.thinking_prefix.as_ref().unwrap_or(&self.usual_prefix)
    }

    pub(crate) fn usual_prefix(&self) -> &TokenizedPrefix {
        &self.usual_prefix
    }

    pub(crate) fn turns(&self) -> &[TurnTokens] {
        &self.turns
    }

    /// All its tokens, in order.
    pub(crate) fn runs(&self) -> impl Iterator<Item = &[u32]> {
        let turns = self.turns.iter().flat_map(|turn| [&turn.prompt[..], &turn.thought, &turn.body]);
        iter::once(&self.prefix().tokens[..]).chain(turns)
    }

    /// Their adapters. A sequence's own system prompt goes with its first turn.
    pub(crate) fn adapters(&self) -> AdapterSpans {
        let (mut adapters, mut position) = (self.prefix().adapters.clone(), self.prefix().tokens.len());
        let first = self.turns.first().map_or(&self.adapter, |first| &first.adapter);
        adapters.set_from(self.prefix().shared_length, first.as_ref());
        for turn in &self.turns {
            adapters.set_from(position, turn.adapter.as_ref());
            position += turn.len();
        }
        adapters
    }

    /// The tokens that the model generated in each turn, oldest first.
    pub(crate) fn replies(&self) -> impl DoubleEndedIterator<Item = &[u32]> + Clone {
        self.turns.iter().filter(|turn| matches!(turn.input, Input::Request { .. })).map(|turn| &turn.body[..])
    }

    /// How many turns came before the last, forgotten ones too.
    pub(crate) fn turn_number(&self) -> usize {
        self.forgotten.saturating_add(self.turns.len().saturating_sub(1))
    }

    pub(crate) fn len(&self) -> usize {
        self.runs().map(<[u32]>::len).sum()
    }

    pub(super) fn prefix_length(&self) -> usize {
        self.prefix().length(self.turns.first().is_none_or(|first| first.input.is_chat()))
    }

    /// The most tokens that it may have as it stands.
    pub(crate) fn capacity(&self) -> usize {
        self.weights.config().context.min(self.prefix_length() + self.allowance)
    }

    /// The most that it may have, however it starts, and also after it is cleared.
    pub(crate) fn most_capacity(&self) -> usize {
        let prefix = self.prefix().length(true).max(self.usual_prefix.length(true));
        self.weights.config().context.min(prefix + self.allowance)
    }

    /// The allowance, unless the model's context leaves less.
    pub(crate) fn size(&self) -> usize {
        self.capacity().saturating_sub(self.prefix_length())
    }

    /// The tokens that should be free for a reply.
    pub(crate) fn reply_room(&self, max_tokens: Option<usize>) -> usize {
        max_tokens.map_or(self.size() / 4, |tokens| tokens.min(self.size() / 2))
    }

    pub(crate) fn free(&self) -> usize {
        self.capacity().saturating_sub(self.len())
    }

    /// Adds a turn, whether or not it fits, and tokenizes its input.
    pub(crate) fn push(&mut self, turn: TurnTokens) -> Result<(), Error> {
        // Without its context, or under another tokenizer, a turn may have come to nothing.
        self.turns.pop_if(|last| last.len() == 0);
        let thinks = turn.input.thought_tokens().is_some();
        if thinks && !turn.input.is_chat() {
            return Err(Error::CannotThink);
        }
        let (mut pieces, start) = match self.turns.last() {
            Some(last) => (Vec::new(), last.position),
            None => (self.prefix().held.pieces().collect(), self.prefix().position),
        };
        if turn.input.is_chat() {
            self.weights.chat_format()?;
        }
        let mut prompt = Prompt::new(&self.weights, thinks || self.is_in_thinking_layout(), start)?;
        turn.input.render(&mut prompt)?;
        let (own, position) = prompt.finish();
        pieces.extend(own);
        let prompt = tokenizer::encode(self.weights.vocabulary(), &pieces)?;
        self.turns.push(TurnTokens { prompt, position, ..turn });
        Ok(())
    }

    /// Adds a turn that has no body yet, for the present adapter.
    pub(crate) fn begin(&mut self, input: Input) -> Result<(), Error> {
        self.push(TurnTokens::new(input, self.adapter.clone(), Vec::new()))
    }

    pub(crate) fn pop(&mut self) {
        self.turns.pop();
    }

    pub(crate) fn clear(&mut self) {
        self.turns.clear();
        (self.forgotten, self.thinking_prefix) = (0, None);
    }

    pub(crate) fn last_is_empty(&self) -> bool {
        self.turns.last().is_some_and(|turn| turn.len() == 0)
    }

    /// The last turn's body.
    pub(crate) fn body(&self) -> &[u32] {
        self.turns.last().map_or(&[], |turn| &turn.body)
    }

    /// The last turn's thought.
    pub(crate) fn thought(&self) -> &[u32] {
        self.turns.last().map_or(&[], |turn| &turn.thought)
    }

    pub(crate) fn last_mut(&mut self) -> &mut TurnTokens {
        self.turns.last_mut().expect("tokens are added only to a turn")
    }

    /// Makes room for as many more tokens of the body as can fit, up to `count`, and says how many that is.
    pub(crate) fn reserve_body(&mut self, count: usize) -> Result<usize, Error> {
        let (count, length) = (count.min(self.free()), self.body().len());
        reserve(&mut self.last_mut().body, length + count).map(|()| count)
    }

    /// Cuts off what does not fit of the body, which only tokenizing something again can have caused.
    pub(crate) fn trim_body(&mut self) {
        let kept = self.body().len().saturating_sub(self.len().saturating_sub(self.capacity()));
        self.last_mut().body.truncate(kept);
    }

    /// Makes the last turn history, with no context or thought, and gives back the room that was kept for its reply.
    pub(crate) fn close_turn(&mut self) {
        let Some(mut turn) = self.turns.pop() else { return };
        turn.body.shrink_to_fit();
        let is_reopened = layout(&self.weights, self.is_in_thinking_layout())
            .is_ok_and(|layout| layout.generation_prompt != layout.assistant.open);
        if let Input::Request { ephemeral, .. } = &mut turn.input
            && let Some(ephemeral) = ephemeral.take()
            && (is_reopened || !ephemeral.context.is_empty() || ephemeral.thought_tokens.is_some())
        {
            // Only a text within a wrapper's length of the limit on its size can fail, and the turn is then dropped.
            if self.push(TurnTokens { thought: Vec::new(), ..turn }).is_err() {
                return;
            }
            self.trim_body();
            // Words can take more tokens without what stood before them.
            if self.len() > self.capacity() {
                self.turns.pop();
            }
        } else {
            self.turns.push(turn);
        }
    }

    pub(crate) fn is_in_thinking_layout(&self) -> bool {
        self.thinking_prefix.is_some()
    }

    /// The same conversation, written as a request that thinks or one that does not needs it. In most chat formats
    /// those are the same.
    pub(crate) fn into_layout(self, for_thinking: bool) -> Result<Self, Error> {
        let differs = self.weights.file().chat_format().is_some_and(|format| format.depends_on_thinking());
        if (for_thinking && differs) == self.is_in_thinking_layout() {
            return Ok(self);
        }
        self.after(Arc::clone(&self.usual_prefix), &self.weights, for_thinking)
    }

    /// The same conversation after a prefix of `weights`, which have the same model file.
    pub(crate) fn after(
        &self,
        prefix: Arc<TokenizedPrefix>,
        weights: &Weights,
        for_thinking: bool,
    ) -> Result<Self, Error> {
        let thinking_prefix = if for_thinking { Some(prefix.for_thinking(weights)?) } else { None };
        Self { usual_prefix: prefix, thinking_prefix, ..self.without_turns() }.with_turns(&self.turns)
    }

    /// The same conversation without its first `count` turns.
    pub(super) fn forgetting(&self, count: usize) -> Result<Self, Error> {
        Self { forgotten: self.forgotten.saturating_add(count), ..self.without_turns() }
            .with_turns(&self.turns[count..])
    }

    fn without_turns(&self) -> Self {
        Self {
            weights: Arc::clone(&self.weights),
            usual_prefix: Arc::clone(&self.usual_prefix),
            thinking_prefix: self.thinking_prefix.clone(),
            adapter: self.adapter.clone(),
            turns: Vec::new(),
            ..*self
        }
    }

    fn with_turns(mut self, turns: &[TurnTokens]) -> Result<Self, Error> {
        for turn in turns {
            self.push(turn.clone())?;
        }
        Ok(self)
    }

    /// Moves it to another backend with the same model file, which must have the same adapters.
    pub(crate) fn move_to(&mut self, weights: &Arc<Weights>) -> Result<(), Error> {
        for adapter in self.turns.iter_mut().map(|turn| &mut turn.adapter).chain([&mut self.adapter]) {
            *adapter = weights.own_adapter(adapter.as_ref())?;
        }
        self.weights = Arc::clone(weights);
        Ok(())
    }
}
