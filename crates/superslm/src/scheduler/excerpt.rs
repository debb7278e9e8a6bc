//! Which of a sequence's tokens a draft model reads: the first few and the latest, with one gap between them.
//!
//! A small model gains little from the rest. Without it, no prompt, restore or forgetting costs more than a short read.

use std::ops::Range;

use crate::tokenizer::common_length;

/// The most tokens in an excerpt.
pub(super) const MOST_TOKENS: usize = 512;
/// The most that it reads to catch up.
const MOST_UNREAD: usize = 192;
/// Attention goes astray without the first tokens.
const FIRST_TOKENS: usize = 8;

pub(super) fn around<'a>(gap: &Range<usize>, tokens: &'a [u32]) -> [&'a [u32]; 2] {
    [&tokens[..gap.start], &tokens[gap.end..]]
}

/// The gap in `tokens` that leaves no more than `room`, and little that is not `known`. It is the `last` if that does.
pub(super) fn gap(last: Range<usize>, tokens: &[u32], known: &[u32], room: usize) -> Range<usize> {
    let most_unread = MOST_UNREAD.min(room / 2);
    if last.end < tokens.len() {
        let ([first, latest], length) = (around(&last, tokens), tokens.len() - last.len());
        let same = known.strip_prefix(first).map_or(0, |rest| first.len() + common_length(rest, latest));
        // A read is spread over a few tokens of the reply, which add to it.
        if length <= room && length - same <= most_unread + FIRST_TOKENS {
            return last;
        }
    }
    let left_out = tokens.len().saturating_sub(most_unread);
    if left_out == 0 { 0..0 } else { FIRST_TOKENS..FIRST_TOKENS + left_out }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gap_moves_only_if_too_much_is_unread_or_does_not_fit() {
        let tokens = Vec::from_iter(0..2000);
        let read = |gap: Range<usize>, length: usize| around(&gap, &tokens[..length]).concat();
        assert_eq!(gap(0..0, &tokens[..200], &[], 500), 0..0);
        assert_eq!(gap(0..0, &tokens[..450], &tokens[..300], 500), 0..0);
        assert_eq!(gap(0..0, &tokens[..1000], &[], 500), 8..816);
        assert_eq!(gap(8..816, &tokens[..1001], &read(8..816, 850), 500), 8..816);
        assert_eq!(gap(8..816, &tokens[..1308], &read(8..816, 1307), 500), 8..816);
        assert_eq!(gap(8..816, &tokens[..1309], &read(8..816, 1308), 500), 8..1125);
        // After forgetting, and after an undo.
        assert_eq!(gap(8..816, &tokens[100..1200], &read(8..816, 1200), 500), 8..916);
        assert_eq!(gap(8..816, &tokens[..100], &read(8..816, 1000), 500), 0..0);
    }
}
