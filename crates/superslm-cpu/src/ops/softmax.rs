use arrayvec::ArrayVec;
use superslm_core::fixed::{ACTIVATION_POINT, LIMIT, SCORE_POINT, STEP_POINT, bits, ceil_log2, shift_for};
use superslm_core::{PAGE, Scale, curves};

use crate::codes::Codes;
use crate::kernels::{Kernels, MAX_QUERIES};
use crate::page::HeadPages;
use crate::workspace::Scratch;

pub(super) const MAX_HEAD_DIM: usize = 128;
/// So far below every real score that its exponential is zero.
const MASKED: i32 = -LIMIT - (32 << SCORE_POINT);
/// Positions whose weighted values surely sum within 32 bits.
const EXACT_POSITIONS: usize = 512;

pub(super) struct Query<'a> {
    pub(super) codes: Codes<'a>,
    pub(super) step: Scale,
    /// How many positions it sees.
    pub(super) positions: usize,
}

/// Attends with queries that share `pages`, in order of position. Returns the clamps of scores and of results.
pub(super) fn attend_tile(
    kernels: &dyn Kernels,
    pages: HeadPages<'_>,
    queries: &[Query<'_>],
    scratch: &mut Scratch,
    results: &mut [i32],
) -> [u32; 2] {
    let (head_dim, count) = (pages.layout.head_dim, queries[queries.len() - 1].positions.div_ceil(PAGE));
    let (pages, length) = (HeadPages { pages: &pages.pages[..count], ..pages }, count * PAGE);
    let Scratch { key_steps, value_steps, scores, weights, .. } = scratch;
    let steps = key_steps.as_chunks_mut::<PAGE>().0.iter_mut().zip(value_steps.as_chunks_mut::<PAGE>().0);
    for (page, (key_steps, value_steps)) in (0..count).map(|page| pages.get(page)).zip(steps) {
        key_steps.copy_from_slice(page.key_steps);
        value_steps.copy_from_slice(page.value_steps);
    }
    let codes: ArrayVec<_, MAX_QUERIES> = queries.iter().map(|query| query.codes).collect();
    kernels.key_dots(pages, &codes, scores[..queries.len() * length].as_chunks_mut().0);

    let mut clamps = [0, 0];
    let mut units = ArrayVec::<_, MAX_QUERIES>::new();
    let rows = scores.chunks_exact_mut(length).zip(weights.chunks_exact_mut(length));
    for (query, (scores, weights)) in queries.iter().zip(rows) {
        clamps[0] += score(kernels, query, head_dim, &key_steps[..length], scores);
        units.push(softmax(kernels, query.positions, &value_steps[..length], scores, weights));
    }

    let mut totals = [0i64; MAX_QUERIES * MAX_HEAD_DIM];
    let results = &mut results[..queries.len() * head_dim];
    for (run, some) in pages.pages.chunks(EXACT_POSITIONS / PAGE).enumerate() {
        let rows = weights.chunks_exact(length).take(queries.len());
        let rows: ArrayVec<_, MAX_QUERIES> = rows.map(|weights| &weights[run * EXACT_POSITIONS..]).collect();
        results.fill(0);
        kernels.mix(HeadPages { pages: some, ..pages }, &rows, results);
        totals.iter_mut().zip(&*results).for_each(|(total, &sum)| *total += i64::from(sum));
    }

    let sums = totals.chunks_exact(head_dim).zip(results.chunks_exact_mut(head_dim));
    for ((query, (multiplier, exponent)), (totals, result)) in queries.iter().zip(units).zip(sums) {
        let excess = ceil_log2(query.positions.div_ceil(EXACT_POSITIONS));
        result.iter_mut().zip(totals).for_each(|(to, total)| *to = ((total + (1 << excess >> 1)) >> excess) as i32);
        clamps[1] += kernels.scale_clamped(result, multiplier, shift_for(exponent + excess as i32 + ACTIVATION_POINT));
    }
    clamps
}

/// Turns exact products into scores, and masks the positions that the query does not see.
fn score(kernels: &dyn Kernels, query: &Query<'_>, head_dim: usize, key_steps: &[i32], dots: &mut [i32]) -> u32 {
    let step = query.step * curves::score_scale(head_dim);
    dots[query.positions..].fill(0);
    let shift = shift_for(step.exponent() + 15 - STEP_POINT + SCORE_POINT);
    let clamps = kernels.score(dots, key_steps, step.mantissa(), shift);
    dots[query.positions..].fill(MASKED);
    clamps
}

/// Turns scores into 15-bit weights that include the values' steps. Returns their unit: a multiplier and an exponent.
fn softmax(
    kernels: &dyn Kernels,
    positions: usize,
    value_steps: &[i32],
    scores: &mut [i32],
    weights: &mut [i16],
) -> (i32, i32) {
    let (whole, rest) = value_steps[..positions].split_at(positions / PAGE * PAGE);
    let largest_step = rest.iter().fold(kernels.peak(whole), |largest, &step| largest.max(step as u32));
    let shift = bits(largest_step).max(1);
    let largest = kernels.largest(scores);
    let (total, peak) = kernels.weigh(scores, largest, value_steps, shift);
    let lift = 15 - bits(peak) as i32;
    kernels.narrow_wide(scores, lift, weights);
    let (multiplier, exponent) = Scale::new(total, 0).reciprocal();
    (multiplier, exponent + shift as i32 - lift - STEP_POINT)
}
