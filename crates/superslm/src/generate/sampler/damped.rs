use std::cmp::Reverse;

use super::candidates::Candidate;
use super::decoder::{Damping, MAX_DAMPED_K, ONE};

/// Probabilities have this many fraction bits.
const POINT: u32 = 30;

/// The candidate with the largest `p - alpha * q`. The last of `replies` is the one under way.
pub(super) fn choose<'a>(
    damping: Damping,
    candidates: &[Candidate],
    replies: impl DoubleEndedIterator<Item = &'a [u32]> + Clone,
) -> u32 {
    let reply = replies.clone().next_back().unwrap_or_default();
    let (mut mixed, mut mixed_weight, mut weight) = ([0u64; MAX_DAMPED_K], 0, ONE as u64);
    for order in (1..=damping.order).rev() {
        let (mut counts, mut seen) = ([0u64; MAX_DAMPED_K], 0);
        if let Some(context) = reply.len().checked_sub(order - 1).map(|start| &reply[start..]) {
            for run in replies.clone().flat_map(|reply| reply.windows(order)).filter(|run| run.starts_with(context)) {
                seen += 1;
                if let Some(index) = candidates.iter().position(|candidate| candidate.token == run[order - 1]) {
                    counts[index] += 1;
                }
            }
        }
        if let Some(seen) = std::num::NonZero::<u64>::new(seen) {
            for (mixed, count) in mixed.iter_mut().zip(counts) {
                *mixed += weight * ((count << POINT) / seen);
            }
            mixed_weight += weight;
        }
        weight = weight * 9 / 10;
    }

    let best = *candidates.iter().min().expect("some token is allowed");
    let total: u64 = candidates.iter().map(|candidate| candidate.weight(best, ONE)).sum();
    let damp = |(candidate, mixed): (&Candidate, u64)| {
        let (p, q) = ((candidate.weight(best, ONE) << POINT) / total, mixed / mixed_weight.max(1));
        Candidate { score: Reverse(p as i64 - damping.alpha * q as i64 / ONE), ..*candidate }
    };
    candidates.iter().zip(mixed).map(damp).fold(damp((&candidates[0], mixed[0])), Candidate::min).token
}
