//! Finds the likeliest of the allowed tokens.

use std::cmp::Reverse;

use superslm_core::OutputValues;
use superslm_core::curves::{LOG2_E, exp2_negative};
use superslm_core::fixed::SCORE_POINT;
use superslm_schema::Mask;

/// The best is the least, so a tie goes to the lower id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    pub(super) score: Reverse<i64>,
    pub(super) token: u32,
}

/// The logit of `token`, if the backend gave it.
pub(crate) fn logit_of(logits: OutputValues<'_>, token: u32) -> Option<i32> {
    match logits {
        OutputValues::AllLogits(logits) => logits.get(token as usize).copied(),
        OutputValues::ListedLogits(tokens, logits) => tokens.binary_search(&token).ok().map(|index| logits[index]),
        OutputValues::TopK(best) => best.iter().find(|entry| entry.token == token).map(|entry| entry.logit),
        OutputValues::None | OutputValues::Hidden(_) => None,
    }
}

impl Candidate {
    /// `exp((score - best) / temperature)`, with 30 fraction bits.
    pub(super) fn weight(self, best: Self, temperature: i64) -> u64 {
        let (divisor, gap) = ((temperature as u64) << (30 - SCORE_POINT), (best.score.0 - self.score.0) as u64);
        // A gap that saturates is far past the last distance that has any weight.
        let distance = gap.saturating_mul(LOG2_E as u64).saturating_add(divisor / 2) / divisor;
        exp2_negative(distance.min(31 << SCORE_POINT) as u32) as u64
    }
}

/// Fills `best` with the first `count` tokens that the mask has and that pass the test, in no order. `adjusted`, in
/// order of token, replace their logits.
pub(super) fn find_best(
    logits: OutputValues<'_>,
    (mask, test): (Option<&Mask>, &mut dyn FnMut(u32) -> bool),
    adjusted: &[Candidate],
    count: usize,
    best: &mut Vec<Candidate>,
) {
    let mut is_allowed = |token| mask.is_none_or(|mask| mask.contains(token)) && test(token);
    // Gathers twice as many as it needs, and then keeps the better half. Nothing below the last of those can matter.
    let mut floor = i64::MIN;
    let mut offer = |candidate: Candidate, floor: &mut i64| {
        best.push(candidate);
        if best.len() == count.saturating_mul(2) {
            *floor = best.select_nth_unstable(count - 1).1.score.0;
            best.truncate(count);
        }
    };
    for &candidate in adjusted.iter().filter(|candidate| is_allowed(candidate.token)) {
        offer(candidate, &mut floor);
    }
    let mut consider = |token: u32, logit: i32, floor: &mut i64| {
        if i64::from(logit) >= *floor
            && is_allowed(token)
            && adjusted.binary_search_by_key(&token, |other| other.token).is_err()
        {
            offer(Candidate { score: Reverse(logit.into()), token }, floor);
        }
    };
    match logits {
        OutputValues::None | OutputValues::Hidden(_) => {}
        OutputValues::TopK(likeliest) => {
            for entry in likeliest {
                consider(entry.token, entry.logit, &mut floor);
            }
        }
        OutputValues::ListedLogits(tokens, logits) => {
            for (&token, &logit) in tokens.iter().zip(logits) {
                consider(token, logit, &mut floor);
            }
        }
        OutputValues::AllLogits(logits) => {
            for (index, run) in
                logits.chunks(64).enumerate().filter(|&(index, _)| mask.is_none_or(|mask| mask.words()[index] != 0))
            {
                // Asking whether a run holds anything good enough vectorises, and it seldom does.
                let least = floor.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
                if run.iter().fold(false, |is_any, &logit| is_any | (logit >= least)) {
                    (64 * index as u32..).zip(run).for_each(|(token, &logit)| consider(token, logit, &mut floor));
                }
            }
        }
    }
    if best.len() > count {
        best.select_nth_unstable(count - 1);
        best.truncate(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_are_those_that_sorting_gives_and_ties_go_to_the_lower_id() {
        let logits: Vec<i32> = (0..1000).map(|token| token * token % 37 - 20).collect();
        let adjusted = [(5, 99), (400, 16), (401, -99), (999, 16)]
            .map(|(token, score)| Candidate { score: Reverse(score), token });
        let mut all: Vec<_> =
            (0..).zip(&logits).map(|(token, &logit)| Candidate { score: Reverse(logit.into()), token }).collect();
        adjusted.iter().for_each(|&candidate| all[candidate.token as usize] = candidate);
        all.sort();
        for count in [1, 2, 3, 40, 499, 500, 1000] {
            let mut best = Vec::new();
            find_best(OutputValues::AllLogits(&logits), (None, &mut |_| true), &adjusted, count, &mut best);
            best.sort();
            assert_eq!(best, all[..count]);
        }
    }
}
