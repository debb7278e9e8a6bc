//! One suite that every tier runs against the reference, up to the edges of what the arithmetic allows.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use proptest::collection::vec;
use proptest::prelude::*;
use superslm_core::fixed::{LIMIT, bits};
use superslm_core::kv::KvEntry;
use superslm_core::{MAX_BATCH, PAGE, Scale};
use superslm_format::{BLOCK, Config, LayerSpec, Layers, PANEL, PackedPanels};

#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

use super::reference::Reference;
use super::{
    BLOCK_PANELS, BLOCK_ROWS, Item, Kernel, Kernels, KvScales, Lanes, LowRank, MAX_QUERIES, PanelScales, Panels,
    Rescale, Scoring, Taker,
};
use crate::codes::{CodeBuffer, NarrowHead};
use crate::page::{HeadLayout, HeadPages};
use crate::parallel::Disjoint;
use crate::prefetch::Scattered;
use crate::row::Middle;
use crate::{Gram, Page};

#[track_caller]
fn agree<T: PartialEq + Debug>(run: impl Fn(&dyn Kernels) -> T) {
    let expected = run(&Reference);
    for kernel in Kernel::available() {
        assert_eq!(run(kernel.detect().unwrap()), expected, "{kernel}");
    }
    #[cfg(target_arch = "x86_64")]
    assert_eq!(run(&super::simd::Sse2::PLAIN), expected, "sse2 without SSSE3");
}

/// Runs a kernel that works in place, and gives the values with its result.
fn changed<T>(values: &[i32], run: impl FnOnce(&mut [i32]) -> T) -> (T, Vec<i32>) {
    let mut values = values.to_vec();
    (run(&mut values), values)
}

/// Values up to `most` in size: of one magnitude, of mixed ones, or at the extremes.
fn values(length: usize, most: i32) -> impl Strategy<Value = Vec<i32>> {
    prop_oneof![
        (0..bits(most as u32)).prop_flat_map(move |less| vec(-(most >> less)..=most >> less, length)),
        vec((-most..=most, 0..31).prop_map(|(value, less)| value >> less), length),
        vec(prop_oneof![Just(most), Just(-most), Just(0), Just(1)], length),
        prop_oneof![Just(most), Just(-most)].prop_map(move |value| vec![value; length]),
    ]
}

fn magnitudes(length: usize) -> impl Strategy<Value = Vec<i32>> {
    values(length, LIMIT).prop_map(|values| values.into_iter().map(i32::abs).collect())
}

/// Any bytes, -128 among them.
fn weights(length: usize) -> impl Strategy<Value = Vec<i8>> {
    values(length, 128).prop_map(|values| values.into_iter().map(|value| value.min(127) as i8).collect())
}

fn input(kernels: &dyn Kernels, codes: &[i32], wide: bool) -> CodeBuffer {
    let mut buffer = CodeBuffer::new(codes.len() / 2).unwrap();
    if wide {
        buffer.set_wide(kernels, codes, Scale::ONE)
    } else {
        buffer.set_input(kernels, codes, Scale::ONE)
    }
    buffer
}

fn matmul(kernels: &dyn Kernels, weights: &[i8], rows: &[Vec<i32>]) -> Vec<[i32; PANEL]> {
    let buffers: Vec<_> = rows.iter().map(|codes| input(kernels, codes, false)).collect();
    let inputs: Vec<_> = buffers.iter().map(CodeBuffer::codes).collect();
    let (count, panel) = (1 + rows.len() % 4, PANEL * rows[0].len());
    let mut sums = vec![[0; PANEL]; weights.len() / panel * rows.len()];
    for (panels, sums) in weights.chunks(count * panel).zip(sums.chunks_mut(count * rows.len())) {
        kernels.matmul(panels, &inputs, sums);
    }
    sums
}

/// The sums of a block, which must be the same in every way that the tier has to make them.
fn block_sums(kernels: &dyn Kernels, block: Panels<'_>, rows: &[Vec<i32>]) -> Vec<Lanes> {
    let buffers: Vec<_> = rows.iter().map(|codes| input(kernels, codes, false)).collect();
    let (inputs, count): (Vec<_>, _) = (buffers.iter().map(CodeBuffer::codes).collect(), rows.len());
    let (mut sums, room) = (vec![[0; PANEL]; BLOCK_PANELS * count], &mut vec![0; BLOCK * rows[0].len()]);
    kernels.sums(block, &inputs, room, &mut sums);
    if let Some(kernels) = kernels.for_blocks(usize::MAX) {
        let (mut words, mut told) = (vec![7; (count + BLOCK_ROWS) * rows[0].len() / 4], Vec::new());
        let summed = &mut |rows: Range<usize>, so_far: &[Lanes]| {
            let of_rows = |all: &[Lanes]| Vec::from_iter(all.chunks(count).map(|panel| panel[rows.clone()].to_vec()));
            assert_eq!(of_rows(so_far), of_rows(&sums));
            told.extend(rows);
        };
        let taker = Taker { summed, lines: Scattered { addresses: &vec![0; count], offset: 0 } };
        kernels.block_sums(block, kernels.flip(&inputs, &mut words), room, &mut vec![[7; PANEL]; sums.len()], taker);
        assert!(told.into_iter().eq(0..count), "each row is told of once");
    }
    sums
}

/// Pages of one head, whose keys and values are runs of `codes`.
fn pages(count: usize, head_dim: usize, wide: bool, codes: &[i32]) -> (Vec<Arc<Page>>, HeadLayout) {
    let config = Config {
        layers: Layers::repeat(LayerSpec::transformer(false, false), 1).with_wide_keys(wide.into()),
        hidden: 64,
        feed_forward: 64,
        heads: 1,
        kv_heads: 1,
        head_dim,
        vocabulary: 1,
        context: 1,
        residual_point: 0,
        epsilon: (1 << 14, 0),
        embedding_scale: Config::UNSCALED,
        tied_head: true,
    };
    let layout = HeadLayout::first(&config, 0);
    let mut runs = codes.windows(head_dim).cycle();
    let pages = (0..count).map(|_| {
        let mut page = Page::new(&config).unwrap();
        for slot in 0..PAGE {
            let run = runs.next().unwrap();
            let wide_key: Vec<i16> = run.iter().map(|&code| code as i16).collect();
            let narrow: Vec<i8> = run.iter().map(|&code| (code >> 5) as i8).collect();
            let (key, value): (Vec<i32>, Vec<i32>) = (
                bytemuck::pod_collect_to_vec::<i8, _>(if wide { cast_slice(&wide_key) } else { &narrow }),
                bytemuck::pod_collect_to_vec(&narrow),
            );
            page.store(layout, slot, KvEntry { key_scale: run[0], value_scale: run[1], key: &key, value: &value });
        }
        Arc::new(page)
    });
    (pages.collect(), layout)
}

#[test]
fn the_widest_matmul_is_exact_at_its_extremes() {
    let columns = superslm_format::limits::FEED_FORWARD;
    for (weight, code) in [(-128, 127), (-128, -127), (127, 127), (127, -127), (127, 64), (127, -65)] {
        for kernel in Kernel::available() {
            let block = vec![weight; BLOCK * columns];
            let sums = block_sums(kernel.detect().unwrap(), Panels::Int8(&block), &[vec![code; columns]]);
            assert_eq!(sums, [[i32::from(weight) * code * columns as i32; PANEL]; 4], "{kernel}");
        }
    }
}

#[test]
fn the_exact_gelu_agrees_wherever_it_bends() {
    let x = Vec::from_iter(-6 << 16..6 << 16);
    agree(|kernels| changed(&x, |to| kernels.gelu_erf(&x, to)));
}

#[test]
fn every_pair_of_codes_is_exact_against_the_largest_weights() {
    for first in -127..=127 {
        let row: Vec<i32> = (-127..=128).flat_map(|second: i32| [first, second.min(127)]).collect();
        agree(|kernels| matmul(kernels, &vec![127; 4 * PANEL * row.len()], std::slice::from_ref(&row)));
    }
}

proptest! {
    #[test]
    fn reductions(x in values(128, LIMIT), shift in 37..=45u32) {
        agree(|kernels| (kernels.peak(&x), kernels.sum_squares(&x, shift)));
    }

    #[test]
    fn shifts(x in values(64, i32::MAX), by in -31..=30i32) {
        let x: Vec<i32> = x.iter().map(|value| value >> by.max(0)).collect();
        agree(|kernels| changed(&x, |to| kernels.shift(&x, by, to)));
        agree(|kernels| changed(&[0; 32], |to| kernels.narrow_wide(&x, by, cast_slice_mut(to))));
    }

    #[test]
    fn multiplications(x in values(64, LIMIT), y in values(64, LIMIT), shift in 1..=62u32) {
        let fits = shift.max((bits(Reference.peak(&x)) + bits(Reference.peak(&y))).saturating_sub(30));
        agree(|kernels| changed(&x, |x| kernels.multiply(x, &y, fits)));
        agree(|kernels| changed(&x, |x| kernels.scale(x, y[0], fits)));
        agree(|kernels| changed(&x, |x| kernels.scale_clamped(x, 2 * y[0], shift)));
        agree(|kernels| changed(&x, |x| kernels.rotate(x, &y)));
    }

    #[test]
    fn sums(x in values(64, LIMIT), y in values(64, LIMIT), codes in values(64, 1 << 15), shift in 19..=62u32) {
        agree(|kernels| changed(&x, |x| kernels.add_clamped(x, &y)));
        let codes: Vec<i16> = codes.iter().map(|&code| code as i16).collect();
        agree(|kernels| changed(&x, |sums| kernels.add_tap(&codes, &y, shift, sums)));
    }

    #[test]
    fn gates(x in values(272, LIMIT)) {
        agree(|kernels| changed(&x, |to| kernels.gelu(&x, to)));
        agree(|kernels| changed(&x, |to| kernels.silu(&x, to)));
        agree(|kernels| changed(&x, |to| kernels.gelu_erf(&x, to)));
    }

    #[test]
    fn centring(x in values(192, (1 << 21) - 1)) {
        agree(|kernels| changed(&x, |x| kernels.centre(x, (1 << 30) / 192)));
    }

    #[test]
    fn rounding(x in values(192, LIMIT), weights in weights(PANEL * 192)) {
        agree(|kernels| {
            let (mut buffer, mut sums) = (CodeBuffer::new(96).unwrap(), [[0; PANEL]]);
            kernels.quantise_input(&mut x.clone(), Scale::ONE, &mut buffer);
            kernels.matmul(&weights, &[buffer.codes()], &mut sums);
            (sums, buffer.scale)
        });
        agree(|kernels| {
            let mut parts = [(); 3].map(|()| CodeBuffer::new(32).unwrap());
            kernels.quantise_parts(&mut x.clone(), &[1, 3, 5].map(|unit| Scale::new(unit, 0)), &mut parts);
            parts.map(|part| (part.codes().words.to_vec(), part.sum, part.scale))
        });
        agree(|kernels| {
            let (mut heads, mut sums) = ([NarrowHead::new(); 6], [[0; PANEL]; 2]);
            kernels.round_heads(x.as_chunks().0, 2, &mut heads);
            kernels.matmul(&weights[..PANEL * 32], &[heads[0].codes(), heads[1].codes()], &mut sums);
            // A tier may have spilled part of a query out of its words.
            (sums, heads.map(|head| head.scale), Vec::from_iter(heads[2..].iter().map(|head| head.words)))
        });
    }

    #[test]
    fn transforms(x in values(192, i32::MAX), codes in values(64, 127)) {
        agree(|kernels| changed(&x, |x| kernels.transform(x, 24 - bits(Reference.peak(x)) as i32)));
        agree(|kernels| changed(&[0; 16], |to| kernels.narrow(&codes, cast_slice_mut(to))));
    }

    #[test]
    fn matmuls(weights in weights(4 * PANEL * 64), rows in vec(values(64, 127), 1..=2 * MAX_BATCH)) {
        agree(|kernels| matmul(kernels, &weights, &rows));
    }

    #[test]
    fn matmuls_of_a_block(
        (codes, tables, bytes) in (weights(BLOCK * 128), weights(4096), vec(any::<u8>(), 4 * 16 * 68)),
        rows in prop_oneof![vec(values(128, 127), 1..10), vec(values(128, 127), 1..=2 * MAX_BATCH)],
    ) {
        let (tables, (nibbles, choices)) = (cast_slice(&tables).try_into().unwrap(), bytes.split_at(4 * 16 * 64));
        let packed = PackedPanels { tables, nibbles: nibbles.as_chunks().0, choices: choices.as_chunks().0 };
        for block in [Panels::Int8(&codes), Panels::Lone(&codes), Panels::Packed(packed)] {
            agree(|kernels| block_sums(kernels, block, &rows));
        }
    }

    #[test]
    fn gram_matrices(vectors in vec(values(64, 127), 1..70)) {
        let narrow: Vec<Vec<i8>> = vectors.iter().map(|codes| codes.iter().map(|&code| code as i8).collect()).collect();
        for kernel in Kernel::available() {
            let (gram, mut found) = (Gram::new(kernel, &narrow.iter().map(Vec::as_slice).collect::<Vec<_>>()).unwrap(), [0; 64]);
            gram.rows(32, |row, columns, sums| found[columns].iter_mut().zip(sums).filter(|_| row == 30).for_each(|(to, sum)| *to = *sum));
            prop_assert_eq!(found, std::array::from_fn(|column| vectors.iter().map(|codes| codes[62] * codes[column]).sum::<i32>()));
        }
    }

    #[test]
    fn rescaling(
        sums in values(2 * PANEL, 1 << 29),
        scales in any::<[u16; PANEL]>(),
        addend in values(2 * PANEL, LIMIT),
        (mantissa, exponent) in (1 << 14..1u64 << 15, -70..5),
    ) {
        let panel = PanelScales { index: 1, scales: &scales, exponent };
        let rows = [None, Some(&addend[..])].map(|addend| Rescale { scale: Scale::new(mantissa, 0), addend });
        agree(|kernels| {
            let mut clamps = [0; 2];
            let clamped = &mut |row: usize, count| clamps[row] += count;
            (changed(&sums, |sums| kernels.rescale(panel, &rows, sums.as_chunks_mut().0, clamped)), clamps)
        });
    }

    #[test]
    fn low_rank_terms(
        (codes, values) in (weights(PANEL * 512), values(512, 1 << 14)),
        (scales, results) in (any::<[u16; PANEL]>(), self::values(2 * PANEL, LIMIT)),
        (mantissa, exponent, panels) in (1 << 14..1u64 << 15, -70..5, 1..=32usize),
    ) {
        let (rank, panel) = (panels * PANEL, PanelScales { index: 0, scales: &scales, exponent });
        let mut middles = [0, 1].map(|_| Middle::new().unwrap());
        middles[1].set(&values[..rank], Scale::new(mantissa, 0));
        let (middles, term) = ([&middles[..]; 2], LowRank { codes: &codes[..PANEL * rank], scales: panel, module: 1 });
        agree(|kernels| {
            changed(&results, |to| kernels.add_low_rank(&term, &middles, to.as_chunks_mut().0))
        });
    }

    #[test]
    fn rescaling_in_one_go_is_exact_or_declines(
        (sums, addend) in (values(3 * PANEL, 64 * 127 * 128), values(2 * PANEL, LIMIT)),
        (codes, middle, scales) in (weights(PANEL * 16), values(16, 1 << 14), any::<[u16; PANEL]>()),
        (mantissa, exponents, has_term) in (1 << 14..1u64 << 15, [-70..5, -70..5], any::<bool>()),
    ) {
        let (scale, sums) = (Scale::new(mantissa, 0), sums.as_chunks().0);
        let panel = PanelScales { index: 1, scales: &scales, exponent: exponents[0] };
        let term = LowRank { codes: &codes, scales: PanelScales { index: 0, exponent: exponents[1], ..panel }, module: 0 };
        let mut own = [Middle::new().unwrap()];
        own[0].set(&middle, scale);
        let (rows, middles) = ([None, None, Some(&addend[..])].map(|addend| Rescale { scale, addend }), [&own[..]; 3]);
        let (mut expected, mut clamps) = (sums[1..].to_vec(), 0);
        Reference.rescale(panel, &rows[1..], &mut expected, &mut |_, count| clamps += count);
        clamps += if has_term { Reference.add_low_rank(&term, &middles, &mut expected) } else { 0 };
        for kernel in Kernel::available().skip(1) {
            let mut found = [[[0; PANEL]; 2]; 3];
            let outputs = found.each_mut().map(|row| (Disjoint::new(row.as_flattened_mut()), 0));
            let (panels, terms) = (&[PanelScales { index: 0, ..panel }, panel], &[None, has_term.then_some(term)]);
            let sums = &[&[[0; PANEL]; 3], sums].concat();
            let item = Item { panels, terms, middles: &middles, columns: 64, rows: &rows, outputs: &outputs };
            // SAFETY: there is no other thread.
            if unsafe { kernel.detect().unwrap().try_rescale(&item, 1..3, sums) } {
                prop_assert_eq!((found.map(|row| row[1]), clamps), ([[0; PANEL], expected[0], expected[1]], 0));
            } else {
                prop_assert!(exponents.iter().any(|&exponent| exponent > -30) || Reference.peak(&addend) > 1 << 28);
            }
        }
    }

    #[test]
    fn softmax(
        dots in values(112, 128 * 4095 * 4095),
        scales in magnitudes(112),
        (mantissa, shift) in (1 << 14..1 << 15, 1..=62u32),
        (start, count, spare_bits) in (0..112usize, 1..112usize, 0..4u32),
    ) {
        let dot_bits = bits(Reference.peak(&dots)) + spare_bits;
        let query = Scoring { mantissa, shift, seen: start..112.min(start + count), dot_bits };
        agree(|kernels| {
            changed(&dots, |scores| {
                let (clamps, largest) = kernels.score(scores, KvScales { values: &scales, peak: kernels.peak(&scales) }, &query);
                let before = scores.to_vec();
                (clamps, before, kernels.weigh(scores, largest, &scales, bits(kernels.peak(&scales)).max(1)))
            })
        });
    }

    #[test]
    fn attention_matmuls(
        count in prop_oneof![8 => 1..10usize, 1 => Just(32)],
        (head_dim, wide) in (prop_oneof![Just(64), Just(128), Just(256)], any::<bool>()),
        codes in values(328, 4095),
        queries in vec(values(256, 4095), 1..=MAX_QUERIES),
        weights in values(32 * PAGE + 2 * MAX_QUERIES, 32767),
    ) {
        let (pages, layout) = pages(count, head_dim, wide, &codes);
        let pages = HeadPages { pages: &pages, layout, warm: count / 4 };
        let fit = |query: &Vec<i32>| query[..head_dim].iter().map(|code| code / if wide { 1 + head_dim as i32 / 256 } else { 32 }).collect();
        let queries: Vec<Vec<i32>> = queries.iter().map(fit).collect();
        agree(|kernels| {
            let buffers: Vec<_> = queries.iter().map(|query| input(kernels, query, wide)).collect();
            let mut dots = vec![[0; PAGE]; queries.len() * count];
            let (codes, mut scales) = (buffers.iter().map(CodeBuffer::codes).collect::<Vec<_>>(), [[[0; PAGE]; 32]; 2]);
            kernels.key_dots(pages, &codes, &mut dots, scales.each_mut().map(|scales| &mut scales[..]));
            (dots, scales)
        });
        let weights: Vec<i16> = weights.iter().map(|weight| weight.abs() as i16).collect();
        let rows: Vec<_> = (0..queries.len()).map(|query| &weights[2 * query..]).collect();
        agree(|kernels| changed(&vec![7; rows.len() * head_dim], |sums| kernels.mix(pages, count % 3 / 2..count, &rows, sums)));
    }
}
