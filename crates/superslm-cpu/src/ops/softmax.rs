use std::ops::Range;

use arrayvec::ArrayVec;
use superslm_core::fixed::{
    ACTIVATION_POINT, EXACT_POSITIONS, KV_SCALE_POINT, SCORE_POINT, bits, ceil_log2, shift_for,
};
use superslm_core::{PAGE, Scale, curves};

use crate::codes::Codes;
use crate::kernels::{Kernels, KvScales, MAX_QUERIES, Scoring};
use crate::page::HeadPages;
use crate::workspace::Scratch;

const MAX_HEAD_DIM: usize = 256;

pub(super) struct Query<'a> {
    pub(super) codes: Codes<'a>,
    pub(super) scale: Scale,
    /// The positions that it sees, counted from the first of the pages.
    pub(super) seen: Range<usize>,
}

/// Attends with queries that share `pages`, in order of position, into the scratch vector. Returns the clamps of scores
/// and of results.
pub(super) fn attend_tile(
    kernels: &dyn Kernels,
    pages: HeadPages<'_>,
    queries: &[Query<'_>],
    scratch: &mut Scratch,
) -> [u32; 2] {
    let (first, last) = (&queries[0].seen, &queries[queries.len() - 1].seen);
    let (head_dim, count) = (pages.layout.head_dim, last.end.div_ceil(PAGE));
    let (pages, length) = (HeadPages { pages: &pages.pages[..count], ..pages }, count * PAGE);
    let Scratch { vector: results, key_scales, value_scales, scores, weights, .. } = scratch;
    let codes: ArrayVec<_, MAX_QUERIES> = queries.iter().map(|query| query.codes).collect();
    let scales = [key_scales.as_chunks_mut().0, value_scales.as_chunks_mut().0];
    kernels.key_dots(pages, &codes, scores[..queries.len() * length].as_chunks_mut().0, scales);

    // Past the last query's positions a page holds whatever was there before.
    key_scales[last.end..length].fill(0);
    let key_scales = KvScales { values: &key_scales[..length], peak: kernels.peak(&key_scales[..length]) };
    // The whole pages that every query sees, of which a short window may leave none.
    let shared = last.start.next_multiple_of(PAGE)..first.end / PAGE * PAGE;
    let largest_shared = value_scales.get(shared.clone()).map_or(0, |scales| kernels.peak(scales));

    // All go through a stage before any starts the next, since each stage of one ends in a chain of waits.
    let (mut clamps, mut largest, mut weighed) = ([0, 0], [0; MAX_QUERIES], [(0, 0, 0); MAX_QUERIES]);
    let dot_bits = if pages.layout.wide { u32::BITS } else { bits(head_dim as u32 * 127 * 128) };
    for ((query, dots), largest) in queries.iter().zip(scores.chunks_exact_mut(length)).zip(&mut largest) {
        let scale = query.scale * curves::score_scale(head_dim);
        let shift = shift_for(scale.exponent() + 15 - KV_SCALE_POINT + SCORE_POINT);
        let scoring = Scoring { mantissa: scale.mantissa(), shift, seen: query.seen.clone(), dot_bits };
        let (count, score) = kernels.score(dots, key_scales, &scoring);
        (clamps[0], *largest) = (clamps[0] + count, score);
    }
    for (index, (query, scores)) in queries.iter().zip(scores.chunks_exact_mut(length)).enumerate() {
        let Range { start, end } = query.seen;
        let (before, after) = (shared.start.clamp(start, end), shared.end.clamp(start, end));
        let own = value_scales[start..before].iter().chain(&value_scales[after..end]);
        let shift = bits(own.fold(largest_shared, |all, &scale| all | scale as u32)).max(1);
        let (total, peak) = kernels.weigh(scores, largest[index], &value_scales[..length], shift);
        weighed[index] = (shift, total, peak);
    }
    // The weights have 15 bits, and include the values' scales. Their unit is a multiplier and an exponent.
    let mut units = ArrayVec::<_, MAX_QUERIES>::new();
    let rows = scores.chunks_exact(length).zip(weights.chunks_exact_mut(length));
    for (&(shift, total, peak), (scores, weights)) in weighed[..queries.len()].iter().zip(rows) {
        let (lift, (multiplier, exponent)) = (15 - bits(peak) as i32, Scale::new(total, 0).reciprocal());
        kernels.narrow_wide(scores, lift, weights);
        units.push((multiplier, exponent + shift as i32 - lift - KV_SCALE_POINT));
    }

    let results = &mut results[..queries.len() * head_dim];
    let excess = |query: &Query<'_>| ceil_log2(query.seen.len().div_ceil(EXACT_POSITIONS));
    let rows: ArrayVec<_, MAX_QUERIES> = weights.chunks_exact(length).take(queries.len()).collect();
    let mix_from = |start: usize, sums: &mut [i32]| {
        kernels.mix(pages, start / PAGE..count.min((start + EXACT_POSITIONS) / PAGE), &rows, sums);
    };
    if length <= EXACT_POSITIONS {
        mix_from(0, results);
    } else {
        let mut totals = [0i64; MAX_QUERIES * MAX_HEAD_DIM];
        for start in (0..length).step_by(EXACT_POSITIONS) {
            mix_from(start, results);
            totals.iter_mut().zip(&*results).for_each(|(total, &sum)| *total += i64::from(sum));
        }
        let sums = totals.chunks_exact(head_dim).zip(results.chunks_exact_mut(head_dim));
        for (excess, (totals, result)) in queries.iter().map(excess).zip(sums) {
            result.iter_mut().zip(totals).for_each(|(to, total)| *to = ((total + (1 << excess >> 1)) >> excess) as i32);
        }
    }

    for ((query, (multiplier, exponent)), result) in queries.iter().zip(units).zip(results.chunks_exact_mut(head_dim)) {
        let shift = shift_for(exponent + excess(query) as i32 + ACTIVATION_POINT);
        clamps[1] += kernels.scale_clamped(result, multiplier, shift);
    }
    clamps
}
