use bytemuck::cast;
use superslm_core::fixed::shift_for;
use superslm_format::{PANEL, QUAD};

use super::elementwise::may_clamp;
use super::{Simd, vectors, vectors_mut};
use crate::codes::{Codes, Spill};
use crate::kernels::reference::Reference;
use crate::kernels::{Kernels, Lanes, PanelScales, Rescale};
use crate::row::Middle;

/// One quad of columns of a panel: a cache line.
pub(super) type Line = [i8; PANEL * QUAD];

/// How many lines ahead a streaming product asks for weights.
const STREAM_LEAD: usize = 12;

/// Memory to ask for while a tile is computed: for each line read, the address moves on by `stride`.
#[derive(Clone, Copy)]
pub(super) struct Prefetch {
    pub(super) address: *const i8,
    pub(super) stride: usize,
    /// From one panel's address to the next one's.
    pub(super) panel: usize,
}

/// The exact sums of `P` consecutive panels with `R` inputs, held in registers.
#[inline(always)]
pub(super) fn tile<S: Simd, const P: usize, const R: usize>(
    simd: S,
    lines: &[Line],
    inputs: &[Codes<'_>],
    mut ahead: Prefetch,
) -> [[S::Vector; R]; P] {
    let length = inputs[0].words.len();
    let mut sums = [[simd.splat(0); R]; P];
    let (mut panels, mut words) = ([&lines[..length]; P], [inputs[0].words; R]);
    for row in 0..R {
        words[row] = &inputs[row].words[..length];
        for panel in 0..P {
            panels[panel] = &lines[panel * length..][..length];
            // Takes back what making the weights unsigned will add.
            sums[panel][row] = simd.splat(-128 * inputs[row].sum);
        }
    }
    for index in 0..length {
        for panel in 0..P {
            simd.prefetch(ahead.address.wrapping_add(panel * ahead.panel));
            let quads = simd.load_quads(&panels[panel][index]);
            for row in 0..R {
                sums[panel][row] = simd.dot_quads(sums[panel][row], quads, words[row][index]);
            }
        }
        ahead.address = ahead.address.wrapping_add(ahead.stride);
    }
    for row in 0..R {
        for spill in inputs[row].spills {
            for panel in 0..P {
                let quads = simd.load_quads(&panels[panel][spill.index as usize]);
                sums[panel][row] = simd.dot_quads(sums[panel][row], quads, spill.word);
            }
        }
    }
    sums
}

#[inline(always)]
pub(super) fn spill<S: Simd>(simd: S, words: &mut [i32], spills: &mut [Spill]) -> usize {
    let mut count = 0;
    for (vector, words) in vectors_mut(words).iter_mut().enumerate() {
        let mut oversized = simd.oversized(simd.load(words));
        while oversized != 0 {
            let lane = oversized.trailing_zeros() as usize;
            let whole: [i8; QUAD] = cast(words[lane]);
            words[lane] = cast(whole.map(|code| code >> 1));
            let word = cast(whole.map(|code| code - (code >> 1)));
            spills[count] = Spill { index: (vector * PANEL + lane) as u32, word };
            count += 1;
            oversized &= oversized - 1;
        }
    }
    count
}

type StoreTile<S> = fn(S, &[Line], &[Codes<'_>], Prefetch, &mut [Lanes], usize);

/// One tile, in a function of its own so that it has every register.
#[inline(never)]
fn store_tile<S: Simd, const P: usize, const R: usize>(
    simd: S,
    lines: &[Line],
    inputs: &[Codes<'_>],
    ahead: Prefetch,
    sums: &mut [Lanes],
    sums_a_panel: usize,
) {
    simd.enter(
        #[inline(always)]
        move || {
            for (panel, rows) in tile::<S, P, R>(simd, lines, inputs, ahead).into_iter().enumerate() {
                for (row, vector) in rows.into_iter().enumerate() {
                    sums[panel * sums_a_panel + row] = simd.lanes(vector);
                }
            }
        },
    );
}

/// Runs `P` panels past every input, a tile of rows at a time. The tiles share the fetching of `ahead`.
fn sweep<S: Simd, const P: usize>(
    simd: S,
    lines: &[Line],
    inputs: &[Codes<'_>],
    mut ahead: Prefetch,
    sums: &mut [Lanes],
) {
    ahead.stride = ahead.stride.div_ceil(inputs.len().div_ceil(S::TILE_ROWS));
    let mut done = 0;
    while done < inputs.len() {
        let (rest, sums) = (&inputs[done..], &mut sums[done..]);
        let (rows, store): (usize, StoreTile<S>) = match rest.len() {
            8.. if S::TILE_ROWS >= 8 => (8, store_tile::<S, P, 8>),
            4.. => (4, store_tile::<S, P, 4>),
            3 => (3, store_tile::<S, P, 3>),
            2 => (2, store_tile::<S, P, 2>),
            _ => (1, store_tile::<S, P, 1>),
        };
        store(simd, lines, rest, ahead, sums, inputs.len());
        ahead.address = ahead.address.wrapping_add(ahead.stride * rest[0].words.len());
        done += rows;
    }
}

pub(super) fn product<S: Simd>(simd: S, panels: &[i8], inputs: &[Codes<'_>], sums: &mut [Lanes]) {
    let lines: &[Line] = panels.as_chunks().0;
    // Several tiles have time to fetch the next panels. A lone one is bound by memory, and looks just ahead.
    let lead = if inputs.len() > S::TILE_ROWS { lines.len() } else { STREAM_LEAD };
    let (address, stride) = (lines.as_ptr().wrapping_add(lead).cast(), size_of::<Line>());
    product_ahead_of(simd, lines, inputs, Prefetch { address, stride, panel: stride * inputs[0].words.len() }, sums);
}

pub(super) fn product_ahead_of<S: Simd>(
    simd: S,
    lines: &[Line],
    inputs: &[Codes<'_>],
    ahead: Prefetch,
    sums: &mut [Lanes],
) {
    match lines.len() / inputs[0].words.len() {
        1 => sweep::<S, 1>(simd, lines, inputs, ahead, sums),
        2 => sweep::<S, 2>(simd, lines, inputs, ahead, sums),
        4 => sweep::<S, 4>(simd, lines, inputs, ahead, sums),
        count => unreachable!("{count} panels at once"),
    }
}

#[inline(always)]
pub(super) fn rescale<S: Simd>(
    simd: S,
    panel: PanelScales<'_>,
    rows: &[Rescale<'_>],
    sums: &mut [Lanes],
    clamps: &mut [u32],
) {
    let scales = simd.load_u16(panel.scales);
    for (index, (row, lanes)) in rows.iter().zip(sums).enumerate() {
        let shift = shift_for(panel.exponent + row.step.exponent());
        let (sum, factor) = (simd.load(lanes), simd.mul(scales, simd.splat(row.step.mantissa())));
        let mut result = simd.mul_shift(sum, factor, shift);
        if let Some(addend) = row.addend {
            result = simd.add(result, simd.load(&vectors(addend)[panel.index]));
        }
        if simd.is_zero(simd.or(may_clamp(simd, sum, factor, shift), simd.shr(simd.abs(result), 30))) {
            *lanes = simd.lanes(result);
        } else {
            Reference.rescale(panel, &[*row], std::slice::from_mut(lanes), &mut clamps[index..]);
        }
    }
}

#[inline(always)]
pub(super) fn add_low_rank<S: Simd>(
    simd: S,
    codes: &[i8],
    panel: PanelScales<'_>,
    middle: &Middle,
    results: &mut Lanes,
) -> u32 {
    let (mut sum, alternate) = (simd.splat(-128 * middle.sum), simd.splat(0x00ff_00ff));
    for (line, [a, b, c, d]) in codes.as_chunks().0.iter().zip(middle.values.as_chunks::<QUAD>().0) {
        simd.prefetch(line.as_ptr().wrapping_add(STREAM_LEAD * size_of::<Line>()));
        let quads = simd.load_quads(line);
        sum = simd.dot_pairs(sum, simd.and(quads, alternate), a & 0xffff | c << 16);
        sum = simd.dot_pairs(sum, simd.and(simd.shr_unsigned(quads, 8), alternate), b & 0xffff | d << 16);
    }
    let (mut sums, mut clamps) = ([simd.lanes(sum)], [0]);
    rescale(simd, panel, &[Rescale { step: middle.step, addend: Some(results) }], &mut sums, &mut clamps);
    *results = sums[0];
    clamps[0]
}
