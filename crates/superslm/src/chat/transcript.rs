//! A conversation's turns, and the tokens of each.

use std::iter;
use std::sync::Arc;

use superslm_format::chat::Position;

use super::forgotten::Forgotten;
use super::input::Input;
use super::prefix::TokenizedPrefix;
use super::prompt::{Prompt, layout};
use super::turn_tokens::TurnTokens;
use crate::error::{Error, reserve};
use crate::tokenizer;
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
/// [tokens](crate::SequenceBuilder::tokens). By default it is a quarter of them. A [thought](crate::Request::think)
/// adds its own limit, up to a quarter. Nothing is forgotten during a reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WhenFull {
    /// It forgets its oldest whole turns, until the new turn fits and a third of its tokens have been freed. That third
    /// never takes the latest turn. Idle steps prefill the other turns beforehand, so that forgetting need not delay a
    /// reply.
    ///
    /// Its prefix, its system prompt and its [pinned](crate::Sequence::set_pinned) turns stay. The game can
    /// [take](crate::Sequence::take_forgotten) the turns that go.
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
    pub(crate) forgotten: Forgotten,
    /// Whether the request under way has changed the layout, which cancelling it changes back.
    pub(crate) has_switched_layout: bool,
    /// The tokens that the last request wanted, with its context and the room for its reply. The next will want about
    /// as many.
    pub(crate) last_need: usize,
    turns: Vec<TurnTokens>,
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
            forgotten: Forgotten::default(),
            has_switched_layout: false,
            last_need: 0,
            turns: Vec::new(),
        }
    }

    pub(crate) fn prefix(&self) -> &TokenizedPrefix {
        self.thinking_prefix.as_ref().unwrap_or(&self.usual_prefix)
    }

    pub(crate) fn usual_prefix(&self) -> &Arc<TokenizedPrefix> {
        &self.usual_prefix
    }

    pub(crate) fn turns(&self) -> &[TurnTokens] {
        &self.turns
    }

    /// Its turns and those that the last one has displaced, oldest first.
    pub(crate) fn history(&self) -> Vec<&TurnTokens> {
        let mut all: Vec<_> = self.forgotten.displaced.iter().chain(&self.turns).collect();
        all.sort_by_cached_key(|turn| turn.number);
        all
    }

    pub(crate) fn is_displaced(&self, turn: &TurnTokens) -> bool {
        self.turns.binary_search_by_key(&turn.number, |kept| kept.number).is_err()
    }

    pub(crate) fn set_pinned(&mut self, index: usize, is_pinned: bool) {
        self.turns[index].is_pinned = is_pinned;
    }

    /// All its tokens, in order.
    pub(crate) fn runs(&self) -> impl Iterator<Item = &[u32]> {
        self.runs_from(0, false).1
    }

    /// The position of the turn at `index`, and the tokens from there on. The prefix counts as part of the first turn.
    /// With `is_over`, the last turn's tokens are those that it has as history.
    pub(crate) fn runs_from(&self, index: usize, is_over: bool) -> (usize, impl Iterator<Item = &[u32]>) {
        let (start, prefix) =
            if index == 0 { (0, &self.prefix().tokens[..]) } else { (self.turns[index].start, &[][..]) };
        let turns = self.turns[index..].iter().flat_map(move |turn| match is_over {
            true => turn.closed_runs(),
            false => [&turn.prompt[..], &turn.thought, &turn.body],
        });
        (start, iter::once(prefix).chain(turns))
    }

    /// The adapter of each token. A sequence's own system prompt goes with its first turn.
    pub(crate) fn adapters(&self) -> AdapterSpans {
        self.adapters_from(0, &self.prefix().adapters)
    }

    /// The same, if `known` is right up to the turn at `index`.
    pub(crate) fn adapters_from(&self, index: usize, known: &AdapterSpans) -> AdapterSpans {
        let mut adapters = if index == 0 { &self.prefix().adapters } else { known }.clone();
        if index == 0 {
            let first = self.turns.first().map_or(&self.adapter, |first| &first.adapter);
            adapters.set_from(self.prefix().shared_length, first.as_ref());
        }
        for turn in &self.turns[index..] {
            adapters.set_from(turn.start, turn.adapter.as_ref());
        }
        adapters
    }

    /// The names of all who have spoken in its turns, or in those that the last one has displaced.
    pub(crate) fn speakers(&self) -> Vec<String> {
        let turns = self.forgotten.displaced.iter().chain(&self.turns);
        let mut names = Vec::from_iter(turns.filter_map(|turn| turn.input.turn()?.speaker()));
        superslm_core::small_sort(&mut names);
        names.dedup();
        names.into_iter().map(str::to_owned).collect()
    }

    /// The tokens that the model generated in each turn, oldest first.
    pub(crate) fn replies(&self) -> impl DoubleEndedIterator<Item = &[u32]> + Clone {
        self.turns.iter().filter(|turn| matches!(turn.input, Input::Request { .. })).map(|turn| &turn.body[..])
    }

    /// How many turns came before the last, forgotten ones too.
    pub(crate) fn turn_number(&self) -> usize {
        self.forgotten.count.saturating_add(self.forgotten.displaced.len() + self.turns.len().saturating_sub(1))
    }

    pub(crate) fn len(&self) -> usize {
        self.turns.last().map_or(self.prefix().tokens.len(), |last| last.start + last.len())
    }

    /// The tokens that it needs room for, now and when its last turn is over.
    pub(super) fn used(&self) -> usize {
        self.turns.last().map_or(self.len(), |last| last.start + last.room())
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
        self.capacity().saturating_sub(self.used())
    }

    /// Adds a turn, whether or not it fits, and tokenizes its input.
    pub(crate) fn push(&mut self, turn: TurnTokens) -> Result<(), Error> {
        // Without its context, or under another tokenizer, a turn may have come to nothing.
        self.turns.pop_if(|last| last.len() == 0);
        let (prompt, position) = self.tokenize(&turn.input)?;
        let mut closed_prompt = None;
        if let Input::Request { turn: said, ephemeral: Some(ephemeral) } = &turn.input {
            let layout = layout(&self.weights, self.is_in_thinking_layout())?;
            if layout.generation_prompt != layout.assistant.open
                || !ephemeral.context.is_empty()
                || ephemeral.thought_tokens.is_some()
            {
                closed_prompt = Some(self.tokenize(&Input::Request { turn: said.clone(), ephemeral: None })?.0);
            }
        }
        let rendered_from = self.turns.last().map(|last| last.position);
        self.turns.push(TurnTokens { start: self.len(), prompt, closed_prompt, position, rendered_from, ..turn });
        Ok(())
    }

    /// The same for a turn that was tokenized in this layout. Its tokens are kept if it follows the same kind of turn.
    fn push_again(&mut self, turn: &TurnTokens) -> Result<(), Error> {
        if self.turns.last().is_some_and(|last| last.len() > 0 && turn.rendered_from == Some(last.position)) {
            self.turns.push(TurnTokens { start: self.len(), ..turn.clone() });
            return Ok(());
        }
        self.push(turn.clone())
    }

    /// The tokens of `input` as the next turn, and where the turn after that is rendered from.
    fn tokenize(&self, input: &Input) -> Result<(Vec<u32>, Position), Error> {
        let thinks = input.thought_tokens().is_some();
        if input.is_chat() {
            self.weights.chat_format()?;
        } else if thinks {
            return Err(Error::CannotThink);
        }
        let (mut pieces, start) = match self.turns.last() {
            Some(last) => (Vec::new(), last.position),
            None => (self.prefix().held.pieces().collect(), self.prefix().position),
        };
        let mut prompt = Prompt::new(&self.weights, thinks || self.is_in_thinking_layout(), start)?;
        input.render(&mut prompt)?;
        pieces.extend(prompt.pieces());
        Ok((tokenizer::encode(self.weights.vocabulary(), &pieces)?, prompt.position()))
    }

    /// Adds a turn that has no body yet, for the present adapter.
    pub(crate) fn begin(&mut self, input: Input) -> Result<(), Error> {
        let number = self.turns.last().map_or(0, |last| last.number + 1);
        self.push(TurnTokens::new(number, input, self.adapter.clone(), Vec::new()))
    }

    /// Gives the last turn another input, whether or not that fits. If this fails, the turn is gone.
    pub(crate) fn replace_input(&mut self, input: Input) -> Result<(), Error> {
        self.turns.pop().map_or(Ok(()), |last| self.push(TurnTokens { input, ..last }))
    }

    pub(crate) fn pop(&mut self) {
        self.turns.pop();
    }

    pub(crate) fn clear(&mut self) {
        self.turns.clear();
        self.forgotten.clear();
        (self.thinking_prefix, self.has_switched_layout) = (None, false);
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
        let kept = self.body().len().saturating_sub(self.used().saturating_sub(self.capacity()));
        self.last_mut().body.truncate(kept);
    }

    /// The turns that the last one displaced are now gone for good.
    pub(crate) fn settle(&mut self) {
        self.forgotten.settle(&self.weights);
        self.has_switched_layout = false;
    }

    pub(crate) fn is_in_thinking_layout(&self) -> bool {
        self.thinking_prefix.is_some()
    }

    /// Whether it is written as a request that thinks needs it, or one that does not. In most chat formats it is both.
    pub(crate) fn is_in_layout(&self, for_thinking: bool) -> bool {
        let differs = self.weights.file().chat_format().is_some_and(|format| format.depends_on_thinking());
        (for_thinking && differs) == self.is_in_thinking_layout()
    }

    /// The same conversation, written that way.
    pub(crate) fn into_layout(self, for_thinking: bool) -> Result<Self, Error> {
        if self.is_in_layout(for_thinking) {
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
        let mut moved = Self { usual_prefix: prefix, thinking_prefix, ..self.without_turns() };
        if for_thinking == self.is_in_thinking_layout() {
            return moved.with_turns(&self.turns);
        }
        for turn in &self.turns {
            moved.push(turn.clone())?;
        }
        Ok(moved)
    }

    /// The same conversation, in which the turns at these rising `indices` are displaced.
    pub(super) fn displacing(&self, indices: &[usize]) -> Result<Self, Error> {
        let mut shorter = self.without_turns();
        for (index, turn) in self.turns.iter().enumerate() {
            if indices.binary_search(&index).is_ok() {
                shorter.forgotten.displaced.push(turn.clone());
            } else {
                shorter.push_again(turn)?;
            }
        }
        Ok(shorter)
    }

    /// The same conversation with its displaced turns back in their places, whether or not they fit.
    pub(super) fn with_displaced(&self) -> Result<Self, Error> {
        let mut whole = self.without_turns();
        whole.forgotten.displaced.clear();
        whole.with_turns(self.history())
    }

    /// Moves it out, without a copy of its turns.
    pub(crate) fn take(&mut self) -> Self {
        std::mem::replace(self, self.without_turns())
    }

    fn without_turns(&self) -> Self {
        Self {
            weights: Arc::clone(&self.weights),
            usual_prefix: Arc::clone(&self.usual_prefix),
            thinking_prefix: self.thinking_prefix.clone(),
            adapter: self.adapter.clone(),
            forgotten: self.forgotten.clone(),
            turns: Vec::new(),
            ..*self
        }
    }

    fn with_turns<'a>(mut self, turns: impl IntoIterator<Item = &'a TurnTokens>) -> Result<Self, Error> {
        for turn in turns {
            self.push_again(turn)?;
        }
        Ok(self)
    }

    /// Moves it to another backend with the same model file, which must have the same adapters.
    pub(crate) fn move_to(&mut self, weights: &Arc<Weights>) -> Result<(), Error> {
        let turns = self.turns.iter_mut().chain(&mut self.forgotten.displaced);
        for adapter in turns.map(|turn| &mut turn.adapter).chain([&mut self.adapter]) {
            *adapter = weights.own_adapter(adapter.as_ref())?;
        }
        self.weights = Arc::clone(weights);
        Ok(())
    }
}
