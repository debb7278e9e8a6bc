use superslm_core::PAGE;
use superslm_format::PANEL;

use super::elementwise::{exp2_negative, largest_lane, may_clamp};
use super::product::{Line, Prefetch, tile};
use super::{Simd, vectors, vectors_mut};
use crate::codes::Codes;
use crate::kernels::reference::Reference;
use crate::kernels::{Kernels, Lanes};
use crate::page::HeadPages;

/// Pages lie far apart, where the CPU's own prefetcher cannot follow.
const PAGES_AHEAD: usize = 2;

/// Calls a function that is generic over the number of queries.
macro_rules! for_count {
    ($count:expr, $function:ident($($argument:expr),*)) => {
        match $count {
            1 => $function::<S, 1>($($argument),*),
            2 => $function::<S, 2>($($argument),*),
            3 => $function::<S, 3>($($argument),*),
            4 => $function::<S, 4>($($argument),*),
            count => unreachable!("{count} queries at once"),
        }
    };
}

#[inline(always)]
pub(super) fn key_dots<S: Simd>(simd: S, pages: HeadPages<'_>, queries: &[Codes<'_>], dots: &mut [Lanes]) {
    for_count!(queries.len(), key_dots_of(simd, pages, queries, dots));
}

#[inline(always)]
fn key_dots_of<S: Simd, const Q: usize>(simd: S, pages: HeadPages<'_>, queries: &[Codes<'_>], dots: &mut [Lanes]) {
    let count = pages.count();
    for page in 0..count {
        let (keys, ahead) = (pages.get(page).keys, pages.get((page + PAGES_AHEAD).min(count - 1)).keys);
        let sums = if pages.layout.wide {
            wide_dots::<S, Q>(simd, vectors(keys), queries, ahead)
        } else {
            let ahead = Prefetch { address: ahead.as_ptr().cast(), stride: size_of::<Line>(), panel: 0 };
            tile::<S, 1, Q>(simd, bytemuck::cast_slice(keys), queries, ahead)[0]
        };
        for (query, sum) in sums.into_iter().enumerate() {
            dots[query * count + page] = simd.lanes(sum);
        }
    }
}

#[inline(always)]
fn wide_dots<S: Simd, const Q: usize>(simd: S, keys: &[Lanes], queries: &[Codes<'_>], ahead: &[i32]) -> [S::Vector; Q] {
    let mut sums = [simd.splat(0); Q];
    for (index, pairs) in keys.iter().enumerate() {
        simd.prefetch(ahead.as_ptr().wrapping_add(index * PAGE).cast());
        for (sum, query) in sums.iter_mut().zip(queries) {
            *sum = simd.dot_pairs(*sum, simd.load(pairs), query.words[index]);
        }
    }
    sums
}

#[inline(always)]
pub(super) fn score<S: Simd>(simd: S, dots: &mut [i32], key_steps: &[i32], query_mantissa: i32, shift: u32) -> u32 {
    let mut clamps = 0;
    for (lanes, steps) in vectors_mut(dots).iter_mut().zip(vectors(key_steps)) {
        let (dot, factor) = (simd.load(lanes), simd.mul_shift(simd.load(steps), simd.splat(query_mantissa), 15));
        if simd.is_zero(may_clamp(simd, dot, factor, shift)) {
            *lanes = simd.lanes(simd.mul_shift(dot, factor, shift));
        } else {
            clamps += Reference.score(lanes, steps, query_mantissa, shift);
        }
    }
    clamps
}

#[inline(always)]
pub(super) fn weigh<S: Simd>(simd: S, scores: &mut [i32], largest: i32, value_steps: &[i32], shift: u32) -> (u64, u32) {
    // Each lane sums its exponentials whole, wrapping, and their upper bits exactly; together they give the sum.
    let (mut wrapped, mut upper, mut peak) = (simd.splat(0), simd.splat(0), simd.splat(0));
    for (lanes, steps) in vectors_mut(scores).iter_mut().zip(vectors(value_steps)) {
        let exponential = exp2_negative(simd, simd.sub(simd.splat(largest), simd.load(lanes)));
        wrapped = simd.add(wrapped, exponential);
        upper = simd.add(upper, simd.shr(exponential, 15));
        let weight = simd.mul_shift(exponential, simd.load(steps), shift);
        peak = simd.max(peak, weight);
        *lanes = simd.lanes(weight);
    }
    let lower = simd.sub(wrapped, simd.shl(upper, 15));
    let mut total = 0;
    for (upper, lower) in simd.lanes(upper).into_iter().zip(simd.lanes(lower)) {
        total += ((upper as u64) << 15) + lower as u64;
    }
    (total, largest_lane(simd, peak) as u32)
}

#[inline(always)]
pub(super) fn mix<S: Simd>(simd: S, pages: HeadPages<'_>, weights: &[&[i16]], sums: &mut [i32]) {
    for_count!(weights.len(), mix_of(simd, pages, weights, vectors_mut(sums)));
}

#[inline(always)]
fn mix_of<S: Simd, const Q: usize>(simd: S, pages: HeadPages<'_>, weights: &[&[i16]], sums: &mut [Lanes]) {
    const PAIRS: usize = PAGE / 2;
    let (count, groups) = (pages.count(), pages.layout.head_dim / PANEL);
    let mut weight_pairs: [&[[i32; PAIRS]]; Q] = [&[]; Q];
    for (pairs, weights) in weight_pairs.iter_mut().zip(weights) {
        *pairs = bytemuck::cast_slice(&weights[..count * PAGE]);
    }
    for page in 0..count {
        let values: &[[[i8; 2 * PANEL]; PAIRS]] = bytemuck::cast_slice(pages.get(page).values);
        let ahead = pages.get((page + PAGES_AHEAD).min(count - 1)).values.as_ptr();
        for (group, values) in values.iter().enumerate() {
            let mut tile = [simd.splat(0); Q];
            for query in 0..Q {
                tile[query] = simd.load(&sums[query * groups + group]);
            }
            for (pair, values) in values.iter().enumerate() {
                if pair % 2 == 0 {
                    simd.prefetch(ahead.wrapping_add((group * PAIRS + pair) * 2 * PANEL));
                }
                let values = simd.widen_pairs(values);
                for query in 0..Q {
                    tile[query] = simd.dot_pairs(tile[query], values, weight_pairs[query][page][pair]);
                }
            }
            for query in 0..Q {
                sums[query * groups + group] = simd.lanes(tile[query]);
            }
        }
    }
}
