//! Attention in an encoder with narrow heads. Its queries all see the same positions, so they share all but the
//! arithmetic itself.

use arrayvec::ArrayVec;
use bytemuck::{cast, cast_slice};
use superslm_core::curves::score_scale;
use superslm_core::fixed::{ACTIVATION_POINT, EXACT_POSITIONS, KV_SCALE_POINT, SCORE_POINT, bits, shift_for};
use superslm_core::{PAGE, Scale};
use superslm_format::{PANEL, QUAD};

use super::Simd;
use super::abreast::Abreast;
use super::attention::SLOTS;
use super::curves::exp2_negative;
use super::elementwise::{largest_lane, shifted, sum_lanes};
use super::tile::Line;
use crate::codes::NarrowHead;
use crate::kernels::{LEAST_HEAD, MASKED};
use crate::page::HeadPages;

/// Queries that go through each step together.
const Q: usize = 4;
const WORDS: usize = LEAST_HEAD / QUAD;
const GROUPS: usize = LEAST_HEAD / PANEL;
const PAIRS: usize = PAGE / 2;
const PAGES: usize = EXACT_POSITIONS / PAGE;
/// The bits in the product of a query and a key.
const DOT_BITS: u32 = bits(LEAST_HEAD as u32 * 127 * 128);

/// One head's part of a page. Its scales are zero past the end of the text.
struct Page<'a, V> {
    key_scales: V,
    value_scales: V,
    /// Zero within the text.
    mask: V,
    keys: &'a [Line; WORDS],
    values: &'a [[[i8; 2 * PANEL]; PAIRS]; GROUPS],
}

type Vectors<S> = [<S as Simd>::Vector; Q];

#[inline(always)]
pub(super) fn try_attend<S: Simd>(
    simd: S,
    pages: HeadPages<'_>,
    length: usize,
    queries: &[&NarrowHead],
    results: &mut [[i32; LEAST_HEAD]],
) -> bool {
    if length > EXACT_POSITIONS {
        return false;
    }
    let (mut text, mut peaks) = (ArrayVec::<_, PAGES>::new(), [simd.splat(0); 2]);
    for index in 0..length.div_ceil(PAGE) {
        let (page, slots) = (pages.get(index), simd.load(&SLOTS));
        let within = simd.shr(simd.sub(slots, simd.splat((length - index * PAGE) as i32)), 31);
        let scales = [simd.and(simd.load(page.key_scales), within), simd.and(simd.load(page.value_scales), within)];
        peaks = [simd.max(peaks[0], scales[0]), simd.max(peaks[1], scales[1])];
        let mask = simd.and(simd.xor(within, simd.splat(-1)), simd.splat(MASKED));
        let (keys, values) = (&cast_slice(page.keys)[0], &cast_slice(page.values)[0]);
        text.push(Page { key_scales: scales[0], value_scales: scales[1], mask, keys, values });
    }
    let (key_bits, value_bits) = (bits(largest_lane(simd, peaks[0]) as u32), bits(largest_lane(simd, peaks[1]) as u32));
    let (mut scores, mut weights) = (ArrayVec::<Vectors<S>, PAGES>::new(), ArrayVec::new());
    for (queries, results) in queries.chunks(Q).zip(results.chunks_mut(Q)) {
        // A short last tile repeats its first query.
        let (mut tile, mut shifts) = ([queries[0]; Q], [0; Q]);
        let mut mantissas = [0; Q];
        for index in 0..Q {
            tile[index] = queries.get(index).unwrap_or(&queries[0]);
            let scale = tile[index].scale * const { score_scale(LEAST_HEAD) };
            (mantissas[index], shifts[index]) =
                (scale.mantissa(), shift_for(scale.exponent() + 15 - KV_SCALE_POINT + SCORE_POINT));
            if DOT_BITS + key_bits > shifts[index] + 29 {
                return false;
            }
        }
        let largest = score(simd, &text, tile, (mantissas, shifts), &mut scores);
        let units = weigh(simd, &text, (largest, value_bits.max(1)), &mut scores, &mut weights);
        let sums = mix(simd, &text, &weights);
        for (index, result) in results.iter_mut().enumerate() {
            let ((multiplier, exponent), mut lanes) = (units[index], [[0; PANEL]; GROUPS]);
            for group in 0..GROUPS {
                let shift = shift_for(exponent + ACTIVATION_POINT);
                lanes[group] = simd.lanes(simd.mul_shift(sums[index][group], simd.splat(multiplier), shift));
            }
            // A mean of values whose scales are below 64 is below 8,192, so nothing is clamped.
            *result = cast(lanes);
        }
    }
    true
}

/// Gives each query's largest score, in every lane.
#[inline(always)]
fn score<S: Simd>(
    simd: S,
    text: &[Page<'_, S::Vector>],
    queries: [&NarrowHead; Q],
    (mantissas, shifts): ([i32; Q], [u32; Q]),
    scores: &mut ArrayVec<Vectors<S>, PAGES>,
) -> Vectors<S> {
    let (mut words, mut starts, mut largest) = ([[0; WORDS]; Q], [simd.splat(0); Q], [simd.splat(MASKED); Q]);
    for query in 0..Q {
        words[query] = queries[query].words;
        starts[query] = simd.splat(-S::OFFSET * queries[query].sum);
    }
    scores.clear();
    for page in text {
        let mut dots = starts;
        for word in 0..WORDS {
            let quads = simd.load_quads(&page.keys[word]);
            for query in 0..Q {
                dots[query] = simd.dot_quads(dots[query], quads, words[query][word]);
            }
        }
        let (high, low) = (simd.shr(page.key_scales, 15), simd.and(page.key_scales, simd.splat((1 << 15) - 1)));
        for query in 0..Q {
            for spill in if S::SPILLS { queries[query].codes().spills } else { &[] } {
                dots[query] =
                    simd.dot_quads(dots[query], simd.load_quads(&page.keys[spill.index as usize]), spill.word);
            }
            let fraction = simd.shr(simd.dot_pairs(simd.splat(1 << 14), low, mantissas[query]), 15);
            let factor = simd.dot_pairs(fraction, high, mantissas[query]);
            dots[query] = simd.add(simd.mul_shift(dots[query], factor, shifts[query]), page.mask);
            largest[query] = simd.max(largest[query], dots[query]);
        }
        scores.push(dots);
    }
    for query in 0..Q {
        largest[query] = simd.splat(largest_lane(simd, largest[query]));
    }
    largest
}

/// Turns scores into 15-bit weights, and gives their unit for each query: a multiplier and an exponent.
#[inline(always)]
fn weigh<S: Simd>(
    simd: S,
    text: &[Page<'_, S::Vector>],
    (largest, shift): (Vectors<S>, u32),
    scores: &mut [Vectors<S>],
    weights: &mut ArrayVec<[[i32; PAIRS]; Q], PAGES>,
) -> [(i32, i32); Q] {
    let all = Abreast::<S, Q>(simd);
    let (mut wrapped, mut upper, mut peaks) = (all.splat(0), all.splat(0), all.splat(0));
    for (page, scores) in text.iter().zip(&mut *scores) {
        let exponentials = exp2_negative(all, all.sub(largest, *scores));
        *scores = all.mul_shift(exponentials, [page.value_scales; Q], shift);
        (wrapped, upper) = (all.add(wrapped, exponentials), all.add(upper, all.shr(exponentials, 15)));
        peaks = all.max(peaks, *scores);
    }
    let (lower, mut lifts, mut units) = (all.sub(wrapped, all.shl(upper, 15)), [0; Q], [(0, 0); Q]);
    for query in 0..Q {
        lifts[query] = 15 - bits(largest_lane(simd, peaks[query]) as u32) as i32;
        let total = ((sum_lanes(simd, upper[query]) as u64) << 15) + sum_lanes(simd, lower[query]) as u64;
        let (multiplier, exponent) = Scale::new(total, 0).reciprocal();
        units[query] = (multiplier, exponent + shift as i32 - lifts[query] - KV_SCALE_POINT);
    }
    weights.clear();
    for scores in &*scores {
        let mut pairs = [[0; PAIRS]; Q];
        for query in 0..Q {
            pairs[query] = cast(simd.to_i16(shifted(simd, scores[query], lifts[query])));
        }
        weights.push(pairs);
    }
    units
}

#[inline(always)]
fn mix<S: Simd>(simd: S, text: &[Page<'_, S::Vector>], weights: &[[[i32; PAIRS]; Q]]) -> [[S::Vector; GROUPS]; Q] {
    let mut sums = [[simd.splat(0); GROUPS]; Q];
    for (page, weights) in text.iter().zip(weights) {
        for pair in 0..PAIRS {
            for group in 0..GROUPS {
                let values = simd.widen_pairs(&page.values[group][pair]);
                for query in 0..Q {
                    sums[query][group] = simd.dot_pairs(sums[query][group], values, weights[query][pair]);
                }
            }
        }
    }
    sums
}
