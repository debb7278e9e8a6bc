//! Speculative decoding by prompt lookup: drafts a reply's next tokens from what followed the same ones before.
//!
//! The model checks every drafted token, so a draft decides only how many rows a batch has.

/// The rows that take little longer than one, on any tier, since the weights' memory bounds them all.
pub(super) const CHEAP_ROWS: usize = 4;
/// The most tokens that are drafted at once.
pub(super) const MAX_DRAFT: usize = CHEAP_ROWS - 1;
/// The range of how many of the last tokens must have occurred before.
const SHORTEST_MATCH: usize = 2;
const LONGEST_MATCH: usize = 16;

/// How many tokens each may draft, if this many members have work.
pub(super) fn room(working: usize) -> usize {
    (CHEAP_ROWS / working.max(1)).saturating_sub(1)
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Drafter {
    /// Rises with each draft that is wrong at once, and falls with each that is wholly right.
    least_match: usize,
    /// How many of the sequence's last tokens are drafts.
    pending: usize,
}

impl Default for Drafter {
    fn default() -> Self {
        Self { least_match: SHORTEST_MATCH + 1, pending: 0 }
    }
}

impl Drafter {
    pub(super) fn pending(self) -> usize {
        self.pending
    }

    /// Adds up to `most` drafts to `tokens`: the longer the match, the more.
    pub(super) fn extend(&mut self, tokens: &mut Vec<u32>, most: usize) {
        let (length, next) = if most > 0 { longest_match(tokens) } else { (0, 0) };
        self.pending = (length + 1).saturating_sub(self.least_match).min(most);
        for index in next..next + self.pending {
            tokens.push(tokens[index]);
        }
    }

    /// Adds tokens that are `drafted` already to `tokens`, in place of its own, and says how many they are.
    pub(super) fn replace(&mut self, tokens: &mut Vec<u32>, drafted: &[u32]) -> usize {
        self.retract(tokens);
        tokens.extend(drafted);
        self.pending = drafted.len();
        self.pending
    }

    /// Takes its drafts off `tokens` again, and gives them.
    pub(super) fn retract(&mut self, tokens: &mut Vec<u32>) -> arrayvec::ArrayVec<u32, MAX_DRAFT> {
        tokens.drain(tokens.len() - std::mem::take(&mut self.pending)..).collect()
    }

    pub(super) fn learn(&mut self, drafted: usize, accepted: usize) {
        if drafted > 0 && accepted == 0 {
            self.least_match = LONGEST_MATCH.min(self.least_match + 1);
        } else if drafted > 0 && accepted == drafted {
            self.least_match = SHORTEST_MATCH.max(self.least_match - 1);
        }
    }

    pub(super) fn give_up(&mut self) {
        self.least_match = usize::MAX;
    }

    pub(super) fn has_given_up(self) -> bool {
        self.least_match == usize::MAX
    }
}

/// The longest end of `tokens` that occurs earlier too, and where the latest such place ends.
fn longest_match(tokens: &[u32]) -> (usize, usize) {
    let mut best = (0, 0);
    for end in (1..tokens.len()).rev().filter(|&end| tokens.last() == Some(&tokens[end - 1])) {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev()).take(LONGEST_MATCH);
        best = best.max((pairs.take_while(|(earlier, last)| earlier == last).count(), end));
        if best.0 == LONGEST_MATCH {
            break;
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drafts(drafter: &mut Drafter, known: &[u32]) -> Vec<u32> {
        let mut tokens = known.to_vec();
        drafter.extend(&mut tokens, MAX_DRAFT);
        let drafts = drafter.retract(&mut tokens);
        assert_eq!(tokens, known);
        drafts.to_vec()
    }

    #[test]
    fn the_longest_match_is_followed_and_then_the_latest() {
        let drafter = &mut Drafter::default();
        assert_eq!(drafts(drafter, &[1, 2, 3, 4, 5, 6, 0, 2, 3, 4, 7, 1, 2, 3, 4]), [5, 6]);
        assert_eq!(drafts(drafter, &[2, 3, 4, 5, 2, 3, 4, 7, 2, 3, 4]), [7]);
        assert_eq!(drafts(drafter, &[8, 9, 8, 9, 8, 9, 8]), [9, 8, 9]);
        assert!([&[][..], &[1], &[3, 4, 5, 3, 4]].iter().all(|known| drafts(drafter, known).is_empty()));
    }

    #[test]
    fn wrong_drafts_make_it_ask_for_more_and_right_ones_for_less() {
        let (drafter, known) = (&mut Drafter::default(), [1, 2, 3, 4, 9, 1, 2, 3, 4]);
        (0..2).for_each(|_| drafter.learn(1, 0));
        assert!(drafts(drafter, &known).is_empty());
        (0..9).for_each(|_| drafter.learn(2, 2));
        assert_eq!(drafts(drafter, &known), [9, 1, 2]);
    }
}
