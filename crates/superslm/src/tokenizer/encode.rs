//! The ways to tokenize a text, and their limits.

use std::ops::Range;

use superslm_format::chat::Piece;
use superslm_format::{Vocabulary, limits};

use super::encoder::Encoder;
use crate::error::{Error, in_range};

/// The most in a turn or a stack of prefixes: 8 bytes a token of the largest context. What does not fit a sequence is
/// found out only by tokenizing it, and this keeps that short.
pub(super) const MAX_PROMPT_BYTES: usize = 1 << 20;

/// The end of a text, which more text could still split otherwise.
#[derive(Debug)]
pub(crate) struct HeldText(Vec<(String, bool)>);

impl HeldText {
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

/// How many tokens two runs start with in common.
pub(crate) fn common_length(a: &[u32], b: &[u32]) -> usize {
    let length = a.len().min(b.len());
    // Nearly always one continues the other, which a comparison of bytes finds faster.
    if a[..length] == b[..length] { length } else { a.iter().zip(b).take_while(|(a, b)| a == b).count() }
}

/// The tokens of a text that need not fit a sequence.
pub(crate) fn encode_document(vocabulary: Vocabulary<'_>, piece: Piece<'_>) -> Result<Vec<u32>, Error> {
    let length = in_range("the text's size in bytes", piece.text().len(), 0, limits::DOCUMENT_BYTES)?;
    let (plain, mut encoder) = (matches!(piece, Piece::Plain(_)).then_some(0..length), Encoder::new(vocabulary));
    encoder.whole(piece.text(), plain.as_slice());
    Ok(encoder.tokens)
}

/// The tokens of the whole text of `pieces`.
///
/// # Errors
///
/// If that text is longer than a prompt may be.
pub fn encode(vocabulary: Vocabulary<'_>, pieces: &[Piece<'_>]) -> Result<Vec<u32>, Error> {
    let ((text, plain), mut encoder) = (join(pieces)?, Encoder::new(vocabulary));
    encoder.whole(&text, &plain);
    Ok(encoder.tokens)
}

/// The tokens that `pieces` start with whatever follows them, and the rest of their text.
pub(crate) fn encode_settled(vocabulary: Vocabulary<'_>, pieces: &[Piece<'_>]) -> Result<(Vec<u32>, HeldText), Error> {
    let ((text, plain), mut encoder) = (join(pieces)?, Encoder::new(vocabulary));
    let end = encoder.settled(&text, &plain);
    Ok((encoder.tokens, HeldText::after(pieces, end)))
}

/// The whole text, and where its plain pieces are.
fn join(pieces: &[Piece<'_>]) -> Result<(String, Vec<Range<usize>>), Error> {
    let length = pieces.iter().map(|piece| piece.text().len()).sum();
    let mut text = String::with_capacity(in_range("the prompt's size in bytes", length, 0, MAX_PROMPT_BYTES)?);
    let mut plain = Vec::new();
    for piece in pieces {
        if let Piece::Plain(part) = piece {
            plain.push(text.len()..text.len() + part.len());
        }
        text.push_str(piece.text());
    }
    Ok((text, plain))
}
