//! Holds one reply to its schema.

use std::sync::Arc;

use superslm_format::Vocabulary;
use superslm_format::chat::Piece;
use superslm_schema::{Mask, Matcher};

use crate::tokenizer;

/// The most allowed tokens whose logits are computed alone. Each costs a panel of the head's rows.
pub(super) const MOST_LISTED: usize = 128;
/// The most forced text that is tokenized at once.
const MOST_FORCED_BYTES: usize = 4096;

#[derive(Debug, Clone)]
pub(crate) struct Constraint {
    pub(crate) matcher: Matcher,
    /// Whether the token limit has ever kept the decoder from its favourite token.
    pub(crate) was_hurried: bool,
    /// For the next token, once that is planned: what the schema allows, and what of that can still finish in time.
    pub(super) masks: Option<[Arc<Mask>; 2]>,
}

impl Constraint {
    pub(crate) fn new(matcher: Matcher) -> Self {
        Self { matcher, was_hurried: false, masks: None }
    }

    /// The tokens of the text that must come next, less a last one that could merge with what follows.
    pub(super) fn forced_tokens(&mut self, vocabulary: Vocabulary<'_>) -> Vec<u32> {
        let forced = self.matcher.forced(MOST_FORCED_BYTES);
        let whole = forced.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if whole.is_empty() {
            return Vec::new();
        }
        let mut tokens = tokenizer::encode(vocabulary, &[Piece::Plain(whole)]).unwrap_or_default();
        tokens.pop_if(|&mut last| {
            let bytes = vocabulary.token_bytes(last);
            !whole.as_bytes().ends_with(bytes) || self.matcher.could_merge(whole.as_bytes(), bytes.len())
        });
        tokens
    }

    /// Goes on with `token`, if the schema allows it and the document can then be finished in `spare` more.
    pub(crate) fn push(&mut self, vocabulary: &Vocabulary<'_>, token: u32, spare: usize) -> bool {
        let bytes = vocabulary.token_bytes(token);
        let is_text = !(bytes.is_empty() || vocabulary.is_control(token) || vocabulary.ends.contains(&token));
        is_text && self.matcher.push(bytes, spare)
    }
}
