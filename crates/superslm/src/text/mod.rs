//! Byte-level BPE over the tables in a model file, and the way back to text.

mod merge;
mod split;
mod stops;
mod stream;

use std::ops::Range;

use merge::Merger;
pub(crate) use stream::TextStream;
use superslm_format::Vocabulary;

use crate::Error;
use crate::error::in_range;

/// The most text that is tokenised at once.
const MAX_TEXT_BYTES: usize = 16 << 20;

/// Part of a text. The parts are tokenised as their whole would be.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Piece<'a> {
    /// From a game or a player: never part of a control token.
    Plain(&'a str),
    /// From the chat template.
    Trusted(&'a str),
}

impl<'a> Piece<'a> {
    fn text(self) -> &'a str {
        let (Self::Plain(text) | Self::Trusted(text)) = self;
        text
    }
}

/// The end of a text, which more text could still split otherwise.
#[derive(Debug)]
pub(crate) struct Held(Vec<(String, bool)>);

impl Held {
    fn after(pieces: &[Piece<'_>], mut skipped: usize) -> Self {
        let rest = pieces.iter().map(|piece| {
            let (before, after) = piece.text().split_at(skipped.min(piece.text().len()));
            skipped -= before.len();
            (after.to_owned(), matches!(piece, Piece::Trusted(_)))
        });
        Self(rest.filter(|(text, _)| !text.is_empty()).collect())
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        self.0.iter().map(|(text, is_trusted)| if *is_trusted { Piece::Trusted(text) } else { Piece::Plain(text) })
    }
}

/// Lets a type with a `new` from text be made from any kind of string.
macro_rules! from_strings {
    ($type:ty) => {
        crate::text::from_strings!($type: &str, &String, String);
    };
    ($type:ty: $($string:ty),*) => {$(
        impl From<$string> for $type {
            fn from(text: $string) -> Self {
                Self::new(text)
            }
        }
    )*};
}
pub(crate) use from_strings;

/// How many tokens two runs start with in common.
pub(crate) fn common_length(a: &[u32], b: &[u32]) -> usize {
    let length = a.len().min(b.len());
    // Nearly always one continues the other, which a comparison of bytes finds faster.
    if a[..length] == b[..length] { length } else { a.iter().zip(b).take_while(|(a, b)| a == b).count() }
}

pub(crate) fn encode(vocabulary: Vocabulary<'_>, pieces: &[Piece<'_>]) -> Result<Vec<u32>, Error> {
    let (text, added) = join(&vocabulary, pieces)?;
    Ok(encode_until(&vocabulary, &text, &added, text.len()))
}

/// The tokens that `pieces` start with whatever follows them, and the rest of their text.
pub(crate) fn encode_settled(vocabulary: Vocabulary<'_>, pieces: &[Piece<'_>]) -> Result<(Vec<u32>, Held), Error> {
    let (text, added) = join(&vocabulary, pieces)?;
    // More text could complete an added token, or make a longer one of it.
    let unfinished =
        |spelling: &[u8]| (1..spelling.len()).rfind(|&length| text.as_bytes().ends_with(&spelling[..length]));
    let longest = vocabulary.added.iter().filter_map(|added| unfinished(vocabulary.spelling(added.id()))).max();
    let limit = text.floor_char_boundary(text.len() - longest.unwrap_or(0));
    let limit = added.iter().find(|(range, _)| range.contains(&limit)).map_or(limit, |(range, _)| range.start);
    // A word's end depends on up to two characters after it, which may be two words.
    let start = added.iter().map(|(range, _)| range.end).rfind(|&end| end <= limit).unwrap_or(0);
    let last_two = split::words(&vocabulary, &text[start..limit]).fold([0, 0], |[_, last], word| [last, word.len()]);
    let end = limit - last_two[0] - last_two[1];
    Ok((encode_until(&vocabulary, &text, &added, end), Held::after(pieces, end)))
}

type Added = Vec<(Range<usize>, u32)>;

/// The whole text, and the added tokens in it.
fn join(vocabulary: &Vocabulary<'_>, pieces: &[Piece<'_>]) -> Result<(String, Added), Error> {
    let length = pieces.iter().map(|piece| piece.text().len()).sum();
    let mut text = String::with_capacity(in_range("the text's size in bytes", length, 0, MAX_TEXT_BYTES)?);
    let mut plain = Vec::new();
    for piece in pieces {
        if let Piece::Plain(part) = piece {
            plain.push(text.len()..text.len() + part.len());
        }
        text.push_str(piece.text());
    }
    let added = added_tokens(vocabulary, &text, &plain);
    Ok((text, added))
}

/// The tokens of `text` up to `end`, which is the end of a word or of an added token.
fn encode_until(vocabulary: &Vocabulary<'_>, text: &str, added: &Added, end: usize) -> Vec<u32> {
    let (mut tokens, mut merger, mut done) = (Vec::new(), Merger::default(), 0);
    let stretches = added.iter().map(|(range, token)| (range.clone(), Some(*token)));
    for (range, token) in stretches.chain([(text.len()..text.len(), None)]) {
        for word in split::words(vocabulary, &text[done..range.start]) {
            if done == end {
                return tokens;
            }
            merger.encode(vocabulary, word.as_bytes(), &mut tokens);
            done += word.len();
        }
        if done == end {
            break;
        }
        tokens.extend(token);
        done = range.end;
    }
    tokens
}

/// Finds added tokens, leftmost and then longest. A control token may not touch a `plain` range.
fn added_tokens(vocabulary: &Vocabulary<'_>, text: &str, plain: &[Range<usize>]) -> Added {
    let mut spellings: Vec<_> =
        vocabulary.added.iter().map(|&added| (vocabulary.spelling(added.id()), added)).collect();
    spellings.sort_by_key(|&(spelling, _)| spelling);
    let (text, mut found, mut start) = (text.as_bytes(), Vec::new(), 0);
    while start < text.len() {
        // Narrows the sorted spellings a byte at a time, as a walk down a trie would.
        let (mut candidates, mut longest) = (&spellings[..], None);
        for (depth, byte) in text[start..].iter().enumerate() {
            candidates = &candidates[candidates.partition_point(|(spelling, _)| spelling.get(depth) < Some(byte))..];
            candidates = &candidates[..candidates.partition_point(|(spelling, _)| spelling.get(depth) == Some(byte))];
            let Some(&(spelling, added)) = candidates.first() else { break };
            let end = start + depth + 1;
            let later = || plain[plain.partition_point(|range| range.end <= start)..].iter();
            let touches_plain = || later().take_while(|range| range.start < end).any(|range| !range.is_empty());
            if spelling.len() == depth + 1 && !(added.is_control() && touches_plain()) {
                longest = Some((start..end, added.id()));
            }
        }
        start = longest.as_ref().map_or(start + 1, |(range, _)| range.end);
        found.extend(longest);
    }
    found
}
