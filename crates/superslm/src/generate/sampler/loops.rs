//! Finds the tokens that would go on repeating something that the character has said.

use arrayvec::ArrayVec;
use superslm_format::Vocabulary;

use crate::tokenizer::{is_alphanumeric, joins_words};

/// The most tokens that are penalised at once.
pub(super) const MOST_LOOPS: usize = 16;
/// The tokens that can repeat at no cost, and the most that are counted.
const FREE_TOKENS: usize = 2;
const LONGEST: usize = 32;

/// Each such token, with how many tokens it would have repeated beyond the free ones, summed over the earlier places.
/// The last of `replies` is the one under way.
pub(super) fn find<'a>(
    vocabulary: &Vocabulary<'_>,
    replies: impl DoubleEndedIterator<Item = &'a [u32]> + Clone,
) -> ArrayVec<(u32, i64), MOST_LOOPS> {
    let (reply, mut loops) = (replies.clone().next_back().unwrap_or_default(), ArrayVec::<(u32, i64), _>::new());
    for earlier in replies.rev() {
        for (end, &token) in earlier.iter().enumerate().rev() {
            let pairs = earlier[..end].iter().rev().zip(reply.iter().rev()).take(LONGEST);
            let length = pairs.take_while(|(a, b)| a == b).count();
            if length <= FREE_TOKENS || !starts_a_word(vocabulary, token) {
                continue;
            }
            match loops.iter_mut().find(|(known, _)| *known == token) {
                Some((_, excess)) => *excess += (length - FREE_TOKENS) as i64,
                None => _ = loops.try_push((token, (length - FREE_TOKENS) as i64)),
            }
        }
    }
    loops
}

/// A penalty on any other token would misspell a name, or change a number.
fn starts_a_word(vocabulary: &Vocabulary<'_>, token: u32) -> bool {
    let text = vocabulary.token_bytes(token).utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let is_word = |first| is_alphanumeric(vocabulary, first) && !first.is_ascii_digit();
    match text.strip_prefix(' ') {
        Some(word) => word.starts_with(is_word),
        None => text.starts_with(|first| is_word(first) && !joins_words(vocabulary, first)),
    }
}
