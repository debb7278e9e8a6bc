use std::sync::{Arc, Mutex, OnceLock};

use superslm_core::lock;
use superslm_format::SplitRule;
use superslm_format::chat::Piece;
use superslm_schema::{CallSyntax, Compile, Grammar, MARKS, SchemaError, Source, Tokens};

use crate::tokenizer::encode;
use crate::weights::Weights;

/// Grammars that are kept though nobody uses them.
const MOST_IDLE: usize = 16;

/// A model's compiled schemas, so that equal ones share their masks.
#[derive(Debug, Default)]
pub(crate) struct GrammarCache {
    tokens: OnceLock<Arc<Tokens>>,
    /// The most recently asked for is last.
    grammars: Mutex<Vec<Arc<Grammar>>>,
}

impl GrammarCache {
    pub(super) fn tokens(&self, weights: &Weights) -> Arc<Tokens> {
        let vocabulary = weights.vocabulary();
        let bytes = |token| match vocabulary.token_bytes(token) {
            _ if vocabulary.is_control(token) || vocabulary.is_markup(token) => &[][..],
            // SentencePiece has two tokens for `{`, and its models have only ever seen the one that text becomes.
            &[byte]
                if vocabulary.split == SplitRule::SentencePiece
                    && vocabulary.byte_tokens[usize::from(byte)] != token =>
            {
                &[]
            }
            bytes => bytes,
        };
        let sort =
            || Tokens::new((0..vocabulary.count() as u32).map(bytes), vocabulary.ends, call_syntax(weights)).into();
        Arc::clone(self.tokens.get_or_init(sort))
    }

    pub(crate) fn grammar(&self, weights: &Weights, source: Source) -> Result<Arc<Grammar>, SchemaError> {
        self.compiled(weights, source, Grammar::new)
    }

    pub(super) fn compiled(
        &self,
        weights: &Weights,
        source: Source,
        new: Compile,
    ) -> Result<Arc<Grammar>, SchemaError> {
        let known = lock(&self.grammars).iter().find(|grammar| *grammar.source() == source).cloned();
        let grammar = known.map_or_else(|| new(self.tokens(weights), source).map(Arc::new), Ok)?;

        let mut grammars = lock(&self.grammars);
        grammars.retain(|other| !Arc::ptr_eq(other, &grammar));
        let is_idle = |grammar: &mut Arc<Grammar>| Arc::strong_count(grammar) == 1;
        let surplus = grammars.iter_mut().map(is_idle).filter(|&is_idle| is_idle).count().saturating_sub(MOST_IDLE - 1);
        grammars.extract_if(.., is_idle).take(surplus).for_each(drop);
        grammars.push(Arc::clone(&grammar));
        Ok(grammar)
    }
}

/// The model's call format as bytes, and the token of each mark in those.
fn call_syntax(weights: &Weights) -> Option<(CallSyntax, Vec<u32>)> {
    let (vocabulary, mut marks, mut is_spelt) = (weights.vocabulary(), Vec::new(), true);
    let syntax = weights.chat_format().ok()?.layout.tool_format().calls.map(|text| {
        let mut bytes = Vec::new();
        for token in encode(vocabulary, &[Piece::Trusted(text)]).unwrap_or_default() {
            if vocabulary.is_control(token) || vocabulary.is_markup(token) {
                marks.extend(Some(token).filter(|token| !marks.contains(token)));
                is_spelt &= marks.len() <= MARKS.len() && !vocabulary.ends.contains(&token);
                bytes.extend(marks.iter().position(|&mark| mark == token).and_then(|index| MARKS.get(index)));
            } else {
                bytes.extend(vocabulary.token_bytes(token));
            }
        }
        bytes
    });
    (is_spelt && !syntax.open.is_empty()).then_some((syntax, marks))
}
