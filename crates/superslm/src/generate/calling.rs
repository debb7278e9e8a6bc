//! Where a reply turns from words to tool calls, and what those are.

use std::sync::Arc;

use superslm_format::Vocabulary;
use superslm_format::chat::CallFormat;
use superslm_schema::{MARKS, Matcher, SchemaError, Source, Tokens, ToolList};

use super::constraint::{Constraint, spelling};
use super::controls::ToolChoice;
use super::grammars::GrammarCache;
use crate::chat::{ToolCall, Transcript};
use crate::error::Error;
use crate::tokenizer::is_alphanumeric;

/// Where a call starts as plain text, the model picks this much of it itself. A stray `<` then has a low probability.
const SPELT_BYTES: usize = 4;

/// For a reply that has tools, even if it may not call them.
#[derive(Debug, Clone)]
pub(crate) struct Calling {
    tokens: Arc<Tokens>,
    /// What calls would be held to, if there may be any.
    fresh: Option<Constraint>,
    is_required: bool,
    /// The index of the token in which the calls began.
    pub(super) first_token: Option<usize>,
}

/// What a token would do among a reply's words.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Opening {
    Words,
    /// It would start a call, after this many bytes of words.
    Call(usize),
    /// It would show a call or a tag to the player.
    Refused,
}

impl Calling {
    pub(super) fn new(
        tools: &Arc<ToolList>,
        choice: ToolChoice,
        transcript: &Transcript,
        grammars: &GrammarCache,
    ) -> Result<Self, Error> {
        let matcher =
            |list| grammars.compiled(&transcript.weights, Source::Tools(list), tools.compile).map(Matcher::new);
        // A save may have been loaded onto a prefix with other tools.
        let declared =
            transcript.prefix().tools.as_ref().filter(|declared| tools.first_missing_from(Some(declared)).is_none());
        let fresh = match (choice != ToolChoice::None).then(|| matcher(Arc::clone(tools))) {
            None => None,
            Some(Err(SchemaError::Unsatisfiable)) if choice == ToolChoice::Auto => None,
            Some(own) => Some(Constraint::new(own?, Some(matcher(declared.unwrap_or(tools).unnarrowed().into())?))),
        };
        let is_required = choice == ToolChoice::Required;
        Ok(Self { tokens: grammars.tokens(&transcript.weights), fresh, is_required, first_token: None })
    }

    /// The constraint that a reply starts with.
    pub(super) fn begin(&mut self) -> Option<Constraint> {
        self.first_token = self.is_required.then_some(0);
        self.fresh.clone().filter(|_| self.is_required)
    }

    /// For a `token` after these `words`, with room for `spare` more.
    pub(super) fn opening(&mut self, vocabulary: &Vocabulary<'_>, words: &str, token: u32, spare: usize) -> Opening {
        let (bytes, opener) = (spelling(&self.tokens, vocabulary, token), self.opener());
        let Some(offset) = bytes.iter().position(|&byte| Some(byte) == opener) else {
            let is_tag = vocabulary.is_markup(token) || self.tokens.mark(token).is_some();
            return if is_tag && !vocabulary.ends.contains(&token) { Opening::Refused } else { Opening::Words };
        };
        let before = String::from_utf8_lossy(&bytes[..offset]);
        let last = words.chars().chain(before.chars()).rfind(|&character| character != ' ');
        let is_mid_sentence = self.is_spelt() && last.is_some_and(|last| is_alphanumeric(vocabulary, last));
        let fits =
            !is_mid_sentence && self.fresh.as_mut().is_some_and(|fresh| fresh.matcher.allows(&bytes[offset..], spare));
        if fits { Opening::Call(offset) } else { Opening::Refused }
    }

    /// Starts the calls, in the token at `index`.
    pub(super) fn open(&mut self, index: usize) -> Option<Constraint> {
        self.first_token = Some(index);
        self.fresh.clone()
    }

    /// Whether forced text may be added without the model.
    pub(super) fn may_jump(&self, constraint: &Constraint) -> bool {
        self.is_required || !self.is_spelt() || constraint.matcher.text().len() >= SPELT_BYTES
    }

    /// Whether the model was choosing a tool when the token limit kept it from its `favourite` bytes. A call that it
    /// did not have to make is then dropped, since it would be a call of whichever tool is shortest.
    pub(super) fn limit_would_pick_the_tool(&self, text: &[u8], favourite: &[u8]) -> bool {
        let Some(syntax) = self.tokens.call_syntax().filter(|_| !self.is_required) else { return false };
        let ends_in_a_name = |text: &[u8]| {
            let is_name = |byte: &&u8| {
                (b' '..MARKS[0]).contains(*byte) && !CallFormat::NOT_IN_NAMES.contains(&char::from(**byte))
            };
            let start = text.len() - text.iter().rev().take_while(is_name).count();
            let mut openers = syntax.between_calls.iter().chain([&syntax.open]).filter(|opener| !opener.is_empty());
            openers.any(|opener| (start..=text.len()).any(|end| text[..end].ends_with(opener)))
        };
        ends_in_a_name(text) || ends_in_a_name(&[text, favourite].concat())
    }

    fn opener(&self) -> Option<u8> {
        self.tokens.call_syntax()?.open.first().copied()
    }

    /// Whether a call starts with a character, and not with a token of its own.
    fn is_spelt(&self) -> bool {
        self.opener().is_some_and(|byte| !MARKS.contains(&byte))
    }
}

/// The calls of a whole `constraint`, which follow these `words`. `scores` has the log probability of each of `tokens`.
pub(super) fn calls(
    constraint: &mut Constraint,
    vocabulary: &Vocabulary<'_>,
    words: &str,
    tokens: &[u32],
    scores: &[i32],
) -> Vec<ToolCall> {
    let (found, mut start) = (constraint.matcher.calls(), constraint.matcher.text().len());
    let mut logs = vec![0; found.len()];
    for (&token, &score) in tokens.iter().zip(scores).rev() {
        start = start.saturating_sub(constraint.spelling(vocabulary, token).len());
        if let Some(log) = logs.get_mut(found.partition_point(|call| call.end <= start)) {
            *log += i64::from(score);
        }
    }
    let mut preface = Some(words.to_owned());
    let call = |(call, log_probability): (superslm_schema::Call, _)| ToolCall {
        name: call.name,
        arguments: call.arguments,
        log_probability,
        preface: preface.take(),
        result: None,
    };
    found.into_iter().zip(logs).map(call).collect()
}
