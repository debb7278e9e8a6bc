//! Keeps banned words out of a reply, and a speaker's label from its start.
//!
//! A word is known only once the token after it has come. So the last few tokens are *unsettled*, and are not shown.
//! If they turn out to be wrong, the reply goes back to the first of them that the sampler picked, and that token is
//! *vetoed* there.

use superslm_format::Vocabulary;
use superslm_schema::Matcher;

use super::bans::Bans;
use super::labels::Label;
use crate::tokenizer::{TextStream, is_inside_word};

/// After this many vetoes in one place, no token may complete a ban, even to go on to a longer word.
const MOST_VETOES: usize = 8;
/// More than the longest ban has.
const CONTEXT_BYTES: usize = 512;

#[derive(Debug, Clone)]
pub(crate) struct Screen {
    bans: Option<Bans>,
    /// Who has spoken in the conversation by name.
    pub(super) speakers: Vec<String>,
    /// The reply as a player would read it. It has a byte for each of the reply's.
    text: TextStream,
    /// Bytes of an escape that are yet to come. After a backslash, it is `None`.
    escape: Option<u8>,
    /// Whether calls have begun, whose strings are nobody's lines.
    has_calls: bool,
    /// For each token, where the text ends after it, unless that is inside a character.
    ends: Vec<Option<usize>>,
    pub(crate) standing: Screening,
}

/// All that a save needs of it, since the rest follows from the tokens.
#[derive(Debug, Clone, Default)]
pub(crate) struct Screening {
    /// How many tokens are settled, and which of the others were picked by the sampler.
    pub(crate) settled: usize,
    pub(crate) picks: Vec<usize>,
    pub(crate) vetoed_at: usize,
    pub(crate) vetoed: Vec<u32>,
    /// Whether a schema has left no other way from there.
    pub(crate) is_waived: bool,
}

/// What the bytes of a token are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Text,
    /// A backslash starts an escape.
    Escaped,
    /// The game's own names, and the text around them.
    Framing,
}

impl Screen {
    /// There is none if it would have nothing to do.
    pub(super) fn new(bans: Option<Bans>, speakers: Vec<String>) -> Option<Self> {
        let (text, ends, standing) = Default::default();
        (bans.is_some() || !speakers.is_empty()).then_some(Self {
            bans,
            speakers,
            text,
            escape: Some(0),
            has_calls: false,
            ends,
            standing,
        })
    }

    /// Drops its text, so that the tokens can be pushed again.
    pub(super) fn rewind(&mut self) {
        self.text.rewind();
        self.ends.clear();
        (self.escape, self.has_calls) = (Some(0), false);
    }

    /// Takes one token, which may be the end of the words and the start of a call.
    pub(super) fn push(&mut self, parts: [(&[u8], Reading); 2]) {
        for (byte, reading) in
            parts.into_iter().flat_map(|(bytes, reading)| bytes.iter().map(move |&byte| (byte, reading)))
        {
            // An escape is a quote, a backslash, or a control character, which parts words as a space does.
            let read;
            (read, self.escape) = match (self.escape, byte) {
                (Some(0), b'\\') if reading != Reading::Text => (b' ', None),
                (Some(0), _) if reading == Reading::Framing => (b'\n', Some(0)),
                (Some(0), _) => (byte, Some(0)),
                (Some(left), _) => (b' ', Some(left - 1)),
                (None, b'u') => (b' ', Some(4)),
                (None, _) => (if byte.is_ascii_alphabetic() { b' ' } else { byte }, Some(0)),
            };
            self.text.push(read);
            self.has_calls |= reading == Reading::Framing;
        }
        self.ends.push((!self.text.is_inside_character()).then_some(self.text.text().len()));
    }

    /// The bytes of the settled tokens.
    pub(crate) fn settled_bytes(&self) -> usize {
        self.ends[..self.standing.settled].last().copied().flatten().unwrap_or(0)
    }

    /// Whether the next token has to be [tested](Self::allows).
    pub(super) fn is_strict(&self) -> bool {
        let Screening { vetoed_at, ref vetoed, is_waived, .. } = self.standing;
        !is_waived && !vetoed.is_empty() && (vetoed_at == self.ends.len() || vetoed.len() >= MOST_VETOES)
    }

    pub(super) fn allows(&self, vocabulary: &Vocabulary<'_>, token: u32) -> bool {
        if !self.is_strict() || vocabulary.ends.contains(&token) {
            return true;
        } else if self.standing.vetoed_at == self.ends.len() && self.standing.vetoed.contains(&token) {
            return false;
        }
        let text = [self.text.text(), &String::from_utf8_lossy(vocabulary.token_bytes(token))].concat();
        self.bans.as_ref().is_none_or(|bans| !bans.occur(vocabulary, &text, self.text.text().len(), true))
    }

    /// Whether a schema leaves a way around the bans after `bytes`. Once the first words of a choice have settled, it
    /// would be too late to find that its last word is banned.
    pub(super) fn has_way_on(&self, vocabulary: &Vocabulary<'_>, matcher: &mut Matcher, bytes: &[u8]) -> bool {
        let Some(bans) = &self.bans else { return true };
        let said = self.text.text();
        let said =
            [&said.as_bytes()[said.floor_char_boundary(said.len().saturating_sub(CONTEXT_BYTES))..], bytes].concat();
        let whole = |bytes: &[u8]| String::from_iter(bytes.utf8_chunks().map(|chunk| chunk.valid()));
        let checked = whole(&said).len();
        matcher.can_finish_text(bytes, |more, is_all| {
            !bans.occur(vocabulary, &whole(&[&said, more].concat()), checked, is_all)
        })
    }

    /// Whether the reply would end in a ban, if it stopped after so many `bytes`.
    pub(super) fn ends_in_a_ban(&self, vocabulary: &Vocabulary<'_>, bytes: usize) -> bool {
        let text = self.text.text();
        self.bans.as_ref().is_some_and(|bans| bans.end(vocabulary, &text[..text.floor_char_boundary(bytes)]))
    }

    /// Settles as many tokens of `reply` as it can. If they are wrong, it vetoes one, and says how many to keep.
    pub(super) fn check(&mut self, vocabulary: &Vocabulary<'_>, reply: &[u32], is_final: bool) -> Option<usize> {
        let (text, checked) = (self.text.text(), self.settled_bytes());
        let has_labels = !self.speakers.is_empty() && self.standing.settled == 0 && !self.has_calls;
        let label =
            if has_labels { Label::of_any(text, &self.speakers).max(Label::of_a_name(text)) } else { Label::No };
        let is_wrong = label == Label::Yes
            || self.bans.as_ref().is_some_and(|bans| bans.occur(vocabulary, text, checked, is_final));
        let standing = &mut self.standing;
        if let Some(&pick) = standing.picks.first().filter(|_| is_wrong && !standing.is_waived) {
            standing.picks.clear();
            standing.vetoed.push(reply[pick]);
            standing.vetoed_at = pick;
            return Some(pick);
        }

        let is_safe =
            |end| label != Label::Maybe && (self.bans.is_none() || !is_inside_word(vocabulary, text, end, false));
        let safe = self.ends[standing.settled..].iter().rposition(|end| end.is_some_and(is_safe));
        standing.settled += safe.map_or(0, |index| index + 1);
        standing.picks.retain(|&pick| pick >= standing.settled);
        if standing.settled > standing.vetoed_at {
            standing.vetoed.clear();
            standing.is_waived = false;
        }
        None
    }
}
