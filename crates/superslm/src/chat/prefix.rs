//! What a stack of prefixes says, as tokens.

use std::sync::Arc;

use superslm_format::chat::{Message, Part, Piece, Position, Role};
use superslm_schema::ToolList;

use super::preamble::Preamble;
use super::prompt::{Prompt, layout};
use crate::error::{Error, in_range};
use crate::tokenizer::{self, HeldText, common_length};
use crate::weights::{Adapter, AdapterSpans, Weights};

/// The most prefixes in a stack.
pub(crate) const MAX_DEPTH: usize = 16;

/// All that comes before a sequence's turns.
#[derive(Debug)]
pub(crate) struct TokenizedPrefix {
    /// One for each prefix of the stack, from the bottom. Each names its adapter.
    pub(crate) preambles: Vec<Preamble>,
    /// The sequence's own addition to the system prompt.
    pub(crate) system: Option<Preamble>,
    /// All that those declare.
    pub(crate) tools: Option<Arc<ToolList>>,
    /// The tokens that no later text can change.
    pub(crate) tokens: Vec<u32>,
    /// How many of those belong to the stack, and their adapters. The rest have the first turn's adapter.
    pub(crate) shared_length: usize,
    pub(crate) adapters: AdapterSpans,
    /// The rest of the text, which is tokenized with the first turn, and where that turn goes on from.
    pub(super) held: HeldText,
    pub(super) position: Position,
    for_thinking: bool,
    /// How many tokens it has on its own. If it is empty, how many the chat format puts in its place.
    length: usize,
}

impl TokenizedPrefix {
    pub(crate) fn new(weights: &Weights, preambles: Vec<Preamble>) -> Result<Arc<Self>, Error> {
        Self::in_layout(weights, preambles, false)
    }

    /// The same text, in the layout for thinking.
    pub(super) fn for_thinking(&self, weights: &Weights) -> Result<Arc<Self>, Error> {
        Self::in_layout(weights, self.preambles.clone(), true)?.with_system(weights, self.system.clone())
    }

    fn in_layout(weights: &Weights, mut preambles: Vec<Preamble>, for_thinking: bool) -> Result<Arc<Self>, Error> {
        in_range("the number of prefixes in a stack", preambles.len(), 0, MAX_DEPTH)?;
        let mut beneath = None;
        for preamble in &mut preambles {
            beneath = weights.own_adapter(preamble.adapter.as_ref().unwrap_or(&beneath).as_ref())?;
            preamble.adapter = Some(beneath.clone());
        }
        let mut prefix = Self::tokenize(weights, preambles, None, for_thinking)?;
        for (index, preamble) in prefix.preambles.iter().enumerate() {
            let below = &prefix.preambles[..index];
            if preamble.own_adapter() != below.last().and_then(Preamble::own_adapter) {
                let below = Self::tokenize(weights, below.to_vec(), None, for_thinking)?;
                prefix.adapters.set_from(common_length(&below.tokens, &prefix.tokens), preamble.own_adapter());
            }
        }
        Ok(Arc::new(prefix))
    }

    /// This stack, which has no system prompt of a sequence's yet, with `system` as that.
    pub(crate) fn with_system(
        self: &Arc<Self>,
        weights: &Weights,
        system: Option<Preamble>,
    ) -> Result<Arc<Self>, Error> {
        if system.is_none() {
            return Ok(Arc::clone(self));
        }
        let prefix = Self::tokenize(weights, self.preambles.clone(), system, self.for_thinking)?;
        let shared_length = common_length(&self.tokens, &prefix.tokens);
        Ok(Arc::new(Self { adapters: self.adapters.clone(), shared_length, ..prefix }))
    }

    fn tokenize(
        weights: &Weights,
        preambles: Vec<Preamble>,
        system: Option<Preamble>,
        for_thinking: bool,
    ) -> Result<Self, Error> {
        let (vocabulary, all) = (weights.vocabulary(), Vec::from_iter(preambles.iter().chain(&system)));
        let lists = all.iter().filter_map(|preamble| preamble.tools.clone());
        let tools =
            lists.reduce(|earlier, later| earlier.joined(&later).into()).filter(|list| !list.definitions().is_empty());
        let mut prompt = Prompt::new(weights, for_thinking, Position::Start)?;
        render(&all, tools.as_deref(), &mut prompt)?;
        let ((tokens, held), position) = (tokenizer::encode_settled(vocabulary, &prompt.pieces())?, prompt.position());

        let rest = match position {
            Position::Start => vec![Piece::Trusted(&layout(weights, for_thinking)?.no_system)],
            _ => held.pieces().collect(),
        };
        let (length, context) = (tokens.len() + tokenizer::encode(vocabulary, &rest)?.len(), weights.config().context);
        if !all.is_empty() && length >= context {
            return Err(Error::TooLong { needed: length + 1, available: context });
        }
        let (shared_length, adapters) = (tokens.len(), AdapterSpans::default());
        Ok(Self { preambles, system, tools, tokens, shared_length, adapters, held, position, for_thinking, length })
    }

    /// The adapter that a sequence on it starts with.
    pub(crate) fn adapter(&self) -> Option<&Adapter> {
        self.preambles.last()?.own_adapter()
    }

    /// The tokens that it counts as. Only a first turn of messages brings the chat format's default system prompt.
    pub(crate) fn length(&self, is_before_chat: bool) -> usize {
        if self.position == Position::Start && !is_before_chat { 0 } else { self.length }
    }
}

/// The texts up to the first raw one are the system prompt, and their examples follow that. The tools stand after the
/// last text that declares any, so that whatever is stacked on that shares their tokens.
fn render<'a>(preambles: &[&'a Preamble], tools: Option<&ToolList>, prompt: &mut Prompt<'a>) -> Result<(), Error> {
    let first_raw = preambles.iter().position(|preamble| preamble.raw).unwrap_or(preambles.len());
    if let Some((tools, last)) = tools.zip(preambles.iter().rposition(|preamble| preamble.tools.is_some())) {
        if last >= first_raw {
            return Err(Error::Conflict { first: "tools", second: "a raw prefix" });
        }
        let texts = |preambles: &[&'a Preamble]| preambles.iter().map(|preamble| &*preamble.text).collect();
        prompt.system_with_tools(texts(&preambles[..=last]), tools, texts(&preambles[last + 1..first_raw]))?;
    } else if first_raw > 0 {
        let parts = preambles[..first_raw].iter().map(|preamble| Part::Text(&preamble.text)).collect();
        prompt.message(&Message { role: Role::System, parts })?;
    }
    for (index, preamble) in preambles.iter().enumerate() {
        if index >= first_raw {
            prompt.raw([&*preamble.text]);
        }
        for example in &preamble.examples {
            prompt.turn(example, "")?;
        }
    }
    Ok(())
}
