use superslm_core::random::split_mix;

use super::candidates::Candidate;
use super::decoder::{ONE, Sampling};

/// The number for one token. It is a function and not a stream, so nothing has to be saved, copied or wound back.
pub(super) fn random(seed: u64, turn: usize, position: usize) -> u64 {
    [turn, position].into_iter().fold(split_mix(seed), |state, key| split_mix(state.wrapping_add(key as u64)))
}

pub(super) fn choose(sampling: Sampling, candidates: &mut Vec<Candidate>, random: u64) -> u32 {
    let best = *candidates.iter().min().expect("some token is allowed");
    let weight = |candidate: &Candidate| candidate.weight(best, sampling.temperature);
    let (least, mut total) = ((weight(&best) * sampling.min_p as u64 / ONE as u64).max(1), 0);
    // Before sorting, which is then cheap even for the whole vocabulary.
    candidates.retain(|candidate| {
        let weight = weight(candidate);
        total += weight;
        weight >= least
    });
    candidates.sort_unstable();

    let enough = (u128::from(total) * sampling.top_p as u128).div_ceil(ONE as u128) as u64;
    let sums = candidates.iter().scan(0, |sum, candidate| {
        *sum += weight(candidate);
        Some((*sum, candidate.token))
    });
    let kept = sums.clone().find(|&(sum, _)| sum >= enough).or_else(|| sums.clone().last()).map_or(0, |(sum, _)| sum);
    let point = ((u128::from(random) * u128::from(kept)) >> 64) as u64;
    sums.clone().find(|&(sum, _)| sum > point).map_or(best.token, |(_, token)| token)
}
