//! Chooses how many tokens a draft model drafts, from how often it has been right. No clock has a say.

/// A chance, or a cost in passes of the model, of one.
pub(super) const ONE: u64 = 1 << 10;
/// About how many checked tokens it remembers.
const MEMORY: u64 = 32;
/// The range of the tokens between two tries of a draft model that does not pay.
const SHORTEST_REST: u64 = 8;
const LONGEST_REST: u64 = 128;

#[derive(Debug, Clone, Copy)]
pub(super) struct Acceptance {
    /// The drafted tokens that were checked, and those that were right, of which older ones count less.
    checked: u64,
    right: u64,
    /// The drafts in a row that were wrong at once.
    misses: u64,
    /// The tokens until it tries again, while drafting does not pay.
    rest: u64,
}

impl Default for Acceptance {
    fn default() -> Self {
        Self { checked: 3 * ONE / 2, right: 3 * ONE / 4, misses: 0, rest: 0 }
    }
}

impl Acceptance {
    /// How many tokens to draft now, up to `most`, if each has this `cost`.
    pub(super) fn length(&mut self, cost: u64, most: usize) -> usize {
        let chance = self.right * ONE / self.checked;
        // The tokens that a pass is expected to give, and what it costs.
        let (mut tokens, mut spent, mut reached, mut length) = (ONE, ONE, chance, 0);
        while length < most && reached * spent > cost * tokens {
            (tokens, spent, reached, length) = (tokens + reached, spent + cost, reached * chance / ONE, length + 1);
        }
        self.rest = self.rest.saturating_sub(1);
        length.max(usize::from(self.rest == 0)).min(most)
    }

    /// Tokens after the first that was not accepted were never checked, so they say nothing.
    pub(super) fn learn(&mut self, accepted: usize, was_next_wrong: bool) {
        for index in 0..accepted + usize::from(was_next_wrong) {
            self.checked = self.checked - self.checked / MEMORY + ONE;
            self.right = self.right - self.right / MEMORY + if index < accepted { ONE } else { 0 };
        }
        self.misses = if accepted == 0 { LONGEST_REST.min(self.misses + u64::from(was_next_wrong)) } else { 0 };
        self.rest = (self.misses * self.misses).clamp(SHORTEST_REST, LONGEST_REST);
    }

    /// Drafts nothing for a while.
    pub(super) fn rest(&mut self) {
        *self = Self { right: 0, misses: LONGEST_REST, rest: LONGEST_REST, ..*self };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The drafts' lengths over so many passes, if `accepted` says how much of each is right.
    fn lengths(acceptance: &mut Acceptance, cost: u64, passes: usize, accepted: fn(usize) -> usize) -> Vec<usize> {
        let pass = |_| {
            let length = acceptance.length(cost, 3);
            if length > 0 {
                acceptance.learn(accepted(length), accepted(length) < length);
            }
            length
        };
        (0..passes).map(pass).collect()
    }

    #[test]
    fn a_cheaper_draft_model_drafts_more() {
        assert_eq!([20, 10, 3].map(|share| Acceptance::default().length(ONE / share, 3)), [3, 2, 1]);
        assert_eq!([0, 1].map(|most| Acceptance::default().length(ONE / 10, most)), [0, 1]);
    }

    #[test]
    fn one_that_is_never_right_costs_little_and_is_used_again_once_it_is() {
        for cost in [ONE / 20, ONE / 10, ONE / 3, 3 * ONE / 4] {
            let acceptance = &mut Acceptance::default();
            let drafted: usize = lengths(acceptance, cost, 256, |_| 0).iter().sum();
            assert!(drafted > 0 && drafted as u64 * cost <= 256 * ONE / 35, "{drafted} tokens at {cost}");
            assert_eq!(lengths(acceptance, cost, 600, |all| all).last(), Some(&3), "at {cost}");
        }
    }
}
