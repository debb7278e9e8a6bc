use superslm_core::random::split_mix;

use super::candidates::Candidate;
use super::decoder::{ONE, Sampling};

/// The number for one token. It is a function and not a stream, so nothing has to be saved, copied or wound back.
pub(super) fn random(seed: u64, turn: usize, position: usize) -> u64 {
    [turn, position].into_iter().fold(split_mix(seed), |state, key| split_mix(state.wrapping_add(key as u64)))
}

/// Candidates are put in bands by their distance from the best. With a band of a sixteenth to an eighth of the
/// temperature, these cover all that have any weight.
const BANDS: usize = 384;

/// The candidates in order of score, each with its weight. Only the band that a question falls in is sorted.
struct Ranking<'a> {
    candidates: &'a mut [Candidate],
    weights: [u64; BANDS],
    best: Candidate,
    temperature: i64,
}

pub(super) fn choose(sampling: Sampling, candidates: &mut Vec<Candidate>, random: u64) -> u32 {
    let (best, temperature) = (*candidates.iter().min().expect("some token is allowed"), sampling.temperature);
    let least = (best.weight(best, temperature) * sampling.min_p as u64 / ONE as u64).max(1);
    let (mut weights, mut total) = ([0; BANDS], 0);
    candidates.retain(|candidate| {
        let weight = candidate.weight(best, temperature);
        total += weight;
        weights[band(*candidate, best, temperature)] += if weight >= least { weight } else { 0 };
        weight >= least
    });

    let enough = (u128::from(total) * sampling.top_p as u128).div_ceil(ONE as u128) as u64;
    let (all, mut ranking) = (weights.iter().sum(), Ranking { candidates, weights, best, temperature });
    let kept = if enough >= all { all } else { ranking.reach(enough.max(1)).0 };
    let point = ((u128::from(random) * u128::from(kept)) >> 64) as u64;
    ranking.reach(point + 1).1
}

fn band(candidate: Candidate, best: Candidate, temperature: i64) -> usize {
    ((best.score.0 - candidate.score.0) >> temperature.ilog2().saturating_sub(3)).min(BANDS as i64 - 1) as usize
}

impl Ranking<'_> {
    /// The first token at which the weights add up to `target`, which they must, and their sum there.
    fn reach(&mut self, target: u64) -> (u64, u32) {
        let (mut sum, mut wanted, mut count) = (0, 0, 0);
        while sum + self.weights[wanted] < target {
            sum += self.weights[wanted];
            wanted += 1;
        }
        for index in 0..self.candidates.len() {
            if band(self.candidates[index], self.best, self.temperature) == wanted {
                self.candidates.swap(count, index);
                count += 1;
            }
        }
        self.candidates[..count].sort_unstable();
        for candidate in &self.candidates[..count] {
            sum += candidate.weight(self.best, self.temperature);
            if sum >= target {
                return (sum, candidate.token);
            }
        }
        unreachable!("the band has the weight that was added up for it")
    }
}
