use std::ops::Range;

use bytemuck::cast_slice;
use superslm_core::PAGE;
use superslm_core::fixed::bits;
use superslm_format::PANEL;

use super::elementwise::{largest_lane, peak};
use super::tile::{for_tiles, tile};
use super::{Simd, vectors, vectors_mut};
use crate::codes::Codes;
use crate::kernels::reference::Reference;
use crate::kernels::{Kernels, KvScales, Lanes, MASKED, Scoring};
use crate::page::HeadPages;

/// Pages lie far apart, where the CPU's own prefetcher cannot follow.
const PAGES_AHEAD: usize = 4;
pub(super) const SLOTS: Lanes = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

#[inline(always)]
pub(super) fn key_dots<S: Simd>(
    simd: S,
    pages: HeadPages<'_>,
    queries: &[Codes<'_>],
    dots: &mut [Lanes],
    [key_scales, value_scales]: [&mut [Lanes]; 2],
) {
    let (count, mut done) = (pages.count(), 0);
    while done < count {
        let is_pair = S::TILE_PANELS == 2 && done + 2 <= count;
        let some = done..done + 1 + usize::from(is_pair);
        for page in some.start.max(pages.warm)..some.end {
            pages.prefetch_keys(page + PAGES_AHEAD);
            (key_scales[page], value_scales[page]) = (*pages.get(page).key_scales, *pages.get(page).value_scales);
        }
        for_tiles!(queries.len(), |first, QUERIES| {
            let (queries, dots) = (&queries[first..], &mut dots[first * count..]);
            if const { S::TILE_PANELS == 2 } && is_pair {
                some_key_dots::<S, 2, QUERIES>(simd, pages, done, queries, dots);
            } else {
                some_key_dots::<S, 1, QUERIES>(simd, pages, done, queries, dots);
            }
        });
        done = some.end;
    }
}

#[inline(always)]
fn some_key_dots<S: Simd, const P: usize, const Q: usize>(
    simd: S,
    pages: HeadPages<'_>,
    first: usize,
    queries: &[Codes<'_>],
    dots: &mut [Lanes],
) {
    let (mut keys, mut sums) = ([&[][..]; P], [[simd.splat(0); Q]; P]);
    for index in 0..P {
        keys[index] = cast_slice(pages.get(first + index).keys);
    }
    if pages.layout.wide {
        for index in 0..P {
            sums[index] = wide_dots::<S, Q>(simd, cast_slice(keys[index]), queries);
        }
    } else {
        sums = tile::<S, P, Q>(simd, keys, queries, || {});
    }
    for query in 0..Q {
        let dots = &mut dots[query * pages.count() + first..][..P];
        for index in 0..P {
            dots[index] = simd.lanes(sums[index][query]);
        }
    }
}

#[inline(always)]
fn wide_dots<S: Simd, const Q: usize>(simd: S, keys: &[Lanes], queries: &[Codes<'_>]) -> [S::Vector; Q] {
    let mut sums = [simd.splat(0); Q];
    for (index, pairs) in keys.iter().enumerate() {
        for query in 0..Q {
            sums[query] = simd.dot_pairs(sums[query], simd.load(pairs), queries[query].words[index]);
        }
    }
    sums
}

#[inline(always)]
pub(super) fn score<S: Simd>(simd: S, dots: &mut [i32], key_scales: KvScales<'_>, query: &Scoring) -> (u32, i32) {
    // A factor is no larger than its key's scale.
    let room = (query.shift + 29).saturating_sub(bits(key_scales.peak));
    if query.dot_bits > room && bits(peak(simd, dots)) >= room {
        return Reference.score(dots, key_scales, query);
    }
    let (dots, Scoring { mantissa, shift, seen, .. }) = (vectors_mut(dots), query.clone());
    let (whole, mut largest) = (seen.start.div_ceil(PAGE)..seen.end / PAGE, simd.splat(MASKED));
    for (page, (lanes, scales)) in dots.iter_mut().zip(vectors(key_scales.values)).enumerate() {
        let (high, low) = (simd.shr(simd.load(scales), 15), simd.and(simd.load(scales), simd.splat((1 << 15) - 1)));
        let factor = simd.dot_pairs(simd.shr(simd.dot_pairs(simd.splat(1 << 14), low, mantissa), 15), high, mantissa);
        let mut scores = simd.mul_shift(simd.load(lanes), factor, shift);
        if !whole.contains(&page) {
            let positions = simd.add(simd.load(&SLOTS), simd.splat((page * PAGE) as i32));
            let before = simd.sub(positions, simd.splat(seen.start as i32));
            let unseen = simd.shr(simd.or(before, simd.sub(simd.splat(seen.end as i32 - 1), positions)), 31);
            scores = simd.xor(scores, simd.and(unseen, simd.xor(scores, simd.splat(MASKED))));
        }
        (*lanes, largest) = (simd.lanes(scores), simd.max(largest, scores));
    }
    (0, largest_lane(simd, largest))
}

#[inline(always)]
pub(super) fn mix<S: Simd>(simd: S, pages: HeadPages<'_>, run: Range<usize>, weights: &[&[i16]], sums: &mut [i32]) {
    let groups = pages.layout.head_dim / PANEL;
    for_tiles!(weights.len(), |first, QUERIES| {
        let (weights, sums) = (&weights[first..], &mut vectors_mut(sums)[first * groups..]);
        for group in (0..groups).step_by(S::TILE_PANELS) {
            let is_first_pass = first == 0 && group == 0;
            if const { S::TILE_PANELS == 2 } {
                mix_groups::<S, 2, QUERIES>(simd, pages, run.clone(), (group, is_first_pass), weights, sums);
            } else {
                mix_groups::<S, 1, QUERIES>(simd, pages, run.clone(), (group, is_first_pass), weights, sums);
            }
        }
    });
}

/// The sums of `G` groups of sixteen elements, held in registers through all the pages.
#[inline(always)]
fn mix_groups<S: Simd, const G: usize, const Q: usize>(
    simd: S,
    pages: HeadPages<'_>,
    run: Range<usize>,
    (first, is_first_pass): (usize, bool),
    weights: &[&[i16]],
    sums: &mut [Lanes],
) {
    const PAIRS: usize = PAGE / 2;
    type Group = [[i8; 2 * PANEL]; PAIRS];
    let groups = pages.layout.head_dim / PANEL;
    let mut weight_pairs: [&[[i32; PAIRS]]; Q] = [&[]; Q];
    for query in 0..Q {
        weight_pairs[query] = &cast_slice(&weights[query][..run.end * PAGE])[..run.end];
    }
    let mut tile = [[simd.splat(0); G]; Q];
    for page in run {
        let values: &[Group] = &cast_slice(pages.get(page).values)[first..first + G];
        if is_first_pass && page >= pages.warm {
            pages.prefetch_values(page + PAGES_AHEAD);
        }
        for pair in 0..PAIRS {
            let mut widened = [simd.splat(0); G];
            for group in 0..G {
                widened[group] = simd.widen_pairs(&values[group][pair]);
            }
            for query in 0..Q {
                for group in 0..G {
                    tile[query][group] =
                        simd.dot_pairs(tile[query][group], widened[group], weight_pairs[query][page][pair]);
                }
            }
        }
    }
    for query in 0..Q {
        for group in 0..G {
            sums[query * groups + first + group] = simd.lanes(tile[query][group]);
        }
    }
}
