//! Byte-level BPE over the tables in a model file, and the way back to text.

pub(crate) mod chat;
mod merge;
mod split;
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

pub(crate) fn encode(vocabulary: Vocabulary<'_>, pieces: &[Piece<'_>]) -> Result<Vec<u32>, Error> {
    let length = pieces.iter().map(|piece| piece.text().len()).sum();
    let mut text = String::with_capacity(in_range("the text's size in bytes", length, 0, MAX_TEXT_BYTES)?);
    let mut plain = Vec::new();
    for piece in pieces {
        if let Piece::Plain(part) = piece {
            plain.push(text.len()..text.len() + part.len());
        }
        text.push_str(piece.text());
    }

    let (mut tokens, mut merger) = (Vec::new(), Merger::default());
    let mut encode_words = |text: &str, tokens: &mut Vec<u32>| {
        split::words(&vocabulary, text).for_each(|word| merger.encode(&vocabulary, word.as_bytes(), tokens));
    };
    let mut done = 0;
    for (range, token) in added_tokens(&vocabulary, &text, &plain) {
        encode_words(&text[done..range.start], &mut tokens);
        tokens.push(token);
        done = range.end;
    }
    encode_words(&text[done..], &mut tokens);
    Ok(tokens)
}

/// Finds added tokens, leftmost and then longest. A control token may not touch a `plain` range.
fn added_tokens(vocabulary: &Vocabulary<'_>, text: &str, plain: &[Range<usize>]) -> Vec<(Range<usize>, u32)> {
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
            let touches_plain = || plain.iter().any(|range| range.start.max(start) < range.end.min(end));
            if spelling.len() == depth + 1 && !(added.is_control() && touches_plain()) {
                longest = Some((start..end, added.id()));
            }
        }
        start = longest.as_ref().map_or(start + 1, |(range, _)| range.end);
        found.extend(longest);
    }
    found
}
