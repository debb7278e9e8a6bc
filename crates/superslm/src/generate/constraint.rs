//! Holds one reply to its schema, or its calls to their tools.

use std::sync::Arc;

use superslm_format::Vocabulary;
use superslm_format::chat::Piece;
use superslm_schema::{MARKS, Mask, Matcher, Source, Tokens};

use crate::tokenizer;

/// The most allowed tokens whose logits are computed alone. Each costs a panel of the head's rows.
pub(super) const MOST_LISTED: usize = 128;
/// The most forced text that is tokenized at once.
const MOST_FORCED_BYTES: usize = 4096;

#[derive(Debug, Clone)]
pub(crate) struct Constraint {
    pub(crate) matcher: Matcher,
    /// For calls: all that the model was told of. Only what this forces is added without the model, so that a value or
    /// a tool which the game has forced on the model counts against the call's probability.
    declared: Option<Matcher>,
    /// Whether the token limit has ever kept the decoder from its favourite token, and whether a `maxLength` has.
    pub(crate) was_hurried: bool,
    pub(crate) was_cut: bool,
    /// The length of the text when the model was last asked whether it would have gone past a `maxLength`.
    pub(super) probed_at: Option<usize>,
    /// For the next token, once that is planned: what the schema allows, and what of that can still finish in time.
    pub(super) masks: Option<[Arc<Mask>; 2]>,
}

/// The bytes that `token` is in a grammar. It has none if no document or call may have it.
pub(super) fn spelling<'a>(tokens: &Tokens, vocabulary: &Vocabulary<'a>, token: u32) -> &'a [u8] {
    let bytes = vocabulary.token_bytes(token);
    let is_reserved = vocabulary.is_control(token) || vocabulary.is_markup(token) || vocabulary.ends.contains(&token);
    tokens.mark(token).unwrap_or(if is_reserved || bytes.iter().any(|byte| MARKS.contains(byte)) { &[] } else { bytes })
}

impl Constraint {
    pub(crate) fn new(matcher: Matcher, declared: Option<Matcher>) -> Self {
        Self { matcher, declared, was_hurried: false, was_cut: false, probed_at: None, masks: None }
    }

    pub(crate) fn source(&self) -> &Source {
        self.matcher.grammar().source()
    }

    pub(crate) fn is_of_calls(&self) -> bool {
        self.declared.is_some()
    }

    /// The same, before its first byte.
    pub(super) fn restarted(&self) -> Self {
        let anew = |matcher: &Matcher| Matcher::new(Arc::clone(matcher.grammar()));
        let Self { was_hurried, was_cut, .. } = *self;
        Self { was_hurried, was_cut, ..Self::new(anew(&self.matcher), self.declared.as_ref().map(anew)) }
    }

    pub(super) fn spelling<'a>(&self, vocabulary: &Vocabulary<'a>, token: u32) -> &'a [u8] {
        spelling(self.matcher.grammar().tokens(), vocabulary, token)
    }

    /// The tokens of the text that must come next, less a last one that could merge with what follows.
    pub(super) fn forced_tokens(&mut self, vocabulary: Vocabulary<'_>) -> Vec<u32> {
        let matcher = self.declared.as_mut().unwrap_or(&mut self.matcher);
        let forced = matcher.forced(MOST_FORCED_BYTES);
        let whole = forced.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if whole.is_empty() {
            return Vec::from_iter(forced.first().and_then(|&byte| matcher.grammar().tokens().marked(byte)));
        }
        let mut tokens = tokenizer::encode(vocabulary, &[Piece::Plain(whole)]).unwrap_or_default();
        tokens.pop_if(|&mut last| {
            let bytes = vocabulary.token_bytes(last);
            !whole.as_bytes().ends_with(bytes) || matcher.could_merge(whole.as_bytes(), bytes.len())
        });
        tokens
    }

    /// Goes on with `bytes`, if the schema allows them and the document can then be finished in `spare` more tokens.
    pub(super) fn push(&mut self, bytes: &[u8], spare: usize) -> bool {
        let is_allowed = !bytes.is_empty() && self.matcher.push(bytes, spare);
        if is_allowed
            && let Some(declared) = &mut self.declared
            && !declared.push(bytes, usize::MAX)
        {
            // A narrowed range has fewer digits before its point, and so may have more after it.
            *declared = self.matcher.clone();
        }
        is_allowed
    }

    /// Whether a string has reached its `maxLength`, and the model has yet to say if it was done.
    pub(super) fn needs_probe(&mut self) -> bool {
        !self.was_cut && self.probed_at != Some(self.matcher.text().len()) && self.matcher.characters_left() == Some(0)
    }

    /// Takes note if `favourite` is more of a string than its `maxLength` has room for.
    pub(super) fn note_favourite(&mut self, vocabulary: &Vocabulary<'_>, favourite: u32) {
        let bytes = self.spelling(vocabulary, favourite);
        let is_text = bytes.iter().all(|&byte| (b' '..MARKS[0]).contains(&byte) && !b"\"<".contains(&byte));
        let characters = bytes.iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
        let is_too_long = self.matcher.characters_left().is_some_and(|left| characters > left as usize);
        self.was_cut |= is_text && is_too_long && !self.matcher.allows(bytes, usize::MAX);
    }
}
