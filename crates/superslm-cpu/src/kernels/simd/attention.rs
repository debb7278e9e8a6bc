use std::hint::black_box;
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
    let count = pages.count();
    for start in (0..count).step_by(S::TILE_PANELS) {
        for page in start.max(pages.warm)..count.min(start + S::TILE_PANELS) {
            pages.prefetch_keys(page + PAGES_AHEAD);
            (key_scales[page], value_scales[page]) = (*pages.get(page).key_scales, *pages.get(page).value_scales);
        }
        if pages.layout.wide {
            for page in start..count.min(start + S::TILE_PANELS) {
                wide_dots(simd, cast_slice(pages.get(page).keys), queries, (&mut dots[page..], count));
            }
            continue;
        }
        for_tiles!(queries.len(), |first, QUERIES| {
            let (queries, dots) = (&queries[first..], &mut dots[first * count..]);
            if const { S::TILE_PANELS == 2 } {
                some_key_dots::<S, 2, QUERIES>(simd, pages, start, queries, dots);
            } else {
                some_key_dots::<S, 1, QUERIES>(simd, pages, start, queries, dots);
            }
        });
    }
}

/// If there are too few pages from the `first`, the last is done again.
#[inline(always)]
fn some_key_dots<S: Simd, const P: usize, const Q: usize>(
    simd: S,
    pages: HeadPages<'_>,
    first: usize,
    queries: &[Codes<'_>],
    dots: &mut [Lanes],
) {
    let (mut keys, last) = ([&[][..]; P], pages.count() - 1);
    for index in 0..P {
        keys[index] = cast_slice(pages.get(last.min(first + index)).keys);
    }
    let sums = tile::<S, P, Q>(simd, keys, queries, || {});
    for query in 0..Q {
        let dots = &mut dots[query * pages.count()..][..=last];
        for index in 0..P {
            dots[last.min(first + index)] = simd.lanes(sums[index][query]);
        }
    }
}

/// The products with one page of wide keys, to the start of each of the `count` in `dots`.
#[inline(always)]
fn wide_dots<S: Simd>(simd: S, keys: &[[Lanes; 4]], queries: &[Codes<'_>], (dots, count): (&mut [Lanes], usize)) {
    // A last query that is alone is done twice.
    for first in (0..queries.len()).step_by(2) {
        let (pair, mut sums) = ([first, (first + 1).min(queries.len() - 1)], [[simd.splat(0); 2]; 2]);
        let words: [&[[i32; 4]]; 2] = [queries[pair[0]].words.as_chunks().0, queries[pair[1]].words.as_chunks().0];
        for ((keys, own), other) in keys.iter().zip(words[0]).zip(words[1]) {
            for index in 0..keys.len() {
                let (pairs, [first, second]) = (simd.load(&keys[index]), sums[index % 2]);
                sums[index % 2] =
                    [simd.dot_pairs(first, pairs, own[index]), simd.dot_pairs(second, pairs, other[index])];
            }
        }
        for index in 0..pair.len() {
            dots[pair[index] * count] = simd.lanes(simd.add(sums[0][index], sums[1][index]));
        }
    }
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
            let is_first_pass = first == 0;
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
    // Unrolled, the loop over a page's pairs of positions would be no faster, and would add 20 KB to a game.
    let (groups, pairs) = (pages.layout.head_dim / PANEL, black_box(PAGE / 2));
    let (mut weight_pairs, mut tile): ([&[i32]; Q], _) = ([&[]; Q], [[simd.splat(0); G]; Q]);
    for query in 0..Q {
        weight_pairs[query] = &cast_slice(&weights[query][..run.end * PAGE])[..run.end * pairs];
    }
    for page in run {
        let (all, mut values): (_, [&[[i8; 2 * PANEL]]; G]) = (pages.get(page).values.as_chunks().0, [&[]; G]);
        for group in 0..G {
            values[group] = &all[(first + group) * pairs..][..pairs];
        }
        if is_first_pass && page >= pages.warm {
            pages.prefetch_values::<G>(page + PAGES_AHEAD, first);
        }
        for pair in 0..pairs {
            let mut widened = [simd.splat(0); G];
            for group in 0..G {
                widened[group] = simd.widen_pairs(&values[group][pair]);
            }
            for query in 0..Q {
                let weight = weight_pairs[query][page * pairs + pair];
                for group in 0..G {
                    tile[query][group] = simd.dot_pairs(tile[query][group], widened[group], weight);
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
