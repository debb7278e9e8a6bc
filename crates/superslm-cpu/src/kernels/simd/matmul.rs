use bytemuck::cast;
use superslm_core::fixed::{bits, shift_for};
use superslm_format::{PANEL, QUAD};

use super::tile::{Line, for_tiles, tile};
use super::{SIGNS, Simd, vectors, vectors_mut};
use crate::codes::{Codes, Spill};
use crate::kernels::reference::Reference;
use crate::kernels::{Clamped, ITEM_PANELS, Item, Kernels, Lanes, Middles, PanelScales, Rescale};
use crate::prefetch::{self, Span};

/// How many lines ahead a stream of weights is asked for. One long stream is faster than several short ones.
pub(super) const STREAM_LEAD: usize = 96;

#[inline(always)]
pub(super) fn spill<S: Simd>(simd: S, words: &mut [i32], spills: &mut [Spill]) -> usize {
    let mut count = 0;
    if !S::SPILLS {
        return count;
    }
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

/// Memory to ask for while a tile is computed: for each word of input, the address moves on by `stride` bytes.
#[derive(Clone, Copy)]
struct Ahead {
    address: *const i8,
    stride: usize,
}

/// One tile, in a function of its own so that it has every register.
#[inline(never)]
fn store_tile<S: Simd, const P: usize, const R: usize, const IS_STREAM: bool>(
    simd: S,
    lines: &[Line],
    inputs: &[Codes<'_>],
    Ahead { mut address, stride }: Ahead,
    (sums, sums_a_panel): (&mut [Lanes], usize),
) {
    simd.enter(
        #[inline(always)]
        move || {
            let panels = std::array::from_fn(|panel| &lines[panel * inputs[0].words.len()..]);
            let look_ahead = || {
                if IS_STREAM {
                    prefetch::soon(address)
                } else {
                    prefetch::later(address)
                }
                address = address.wrapping_add(if IS_STREAM { size_of::<Line>() } else { stride });
            };
            let tile = tile::<S, P, R>(simd, panels, inputs, look_ahead);
            for panel in 0..P {
                let sums = &mut sums[panel * sums_a_panel..][..R];
                for row in 0..R {
                    sums[row] = simd.lanes(tile[panel][row]);
                }
            }
        },
    );
}

/// Runs `P` panels past every input, a tile of rows at a time. The tiles share the fetching of `next`.
fn sweep<S: Simd, const P: usize>(simd: S, lines: &[Line], inputs: &[Codes<'_>], next: Span, sums: &mut [Lanes]) {
    let (count, length) = (inputs.len(), inputs[0].words.len());
    let stride = next.bytes.div_ceil(length * count.div_ceil(S::TILE_ROWS));
    for_tiles!(count, |first, ROWS| {
        let ahead = Ahead { address: next.start.wrapping_add(first / S::TILE_ROWS * length * stride), stride };
        store_tile::<S, P, ROWS, false>(simd, lines, &inputs[first..], ahead, (&mut sums[first..], count));
    });
}

pub(super) fn matmul<S: Simd>(simd: S, panels: &[i8], inputs: &[Codes<'_>], sums: &mut [Lanes]) {
    let (lines, count): (&[Line], _) = (panels.as_chunks().0, inputs.len());
    if count > S::TILE_ROWS {
        // Several tiles have time to fetch the next panels.
        return matmul_before(simd, lines, inputs, Span::after(panels), sums);
    }
    // A lone one is bound by memory, and looks just ahead.
    for (lines, sums) in lines.chunks_exact(inputs[0].words.len()).zip(sums.chunks_exact_mut(count)) {
        let ahead = Ahead { address: lines.as_ptr().wrapping_add(STREAM_LEAD).cast(), stride: size_of::<Line>() };
        for_tiles!(count, |first, ROWS| {
            store_tile::<S, 1, ROWS, true>(simd, lines, &inputs[first..], ahead, (&mut sums[first..], count));
        });
    }
}

pub(super) fn matmul_before<S: Simd>(simd: S, lines: &[Line], inputs: &[Codes<'_>], next: Span, sums: &mut [Lanes]) {
    let length = inputs[0].words.len();
    let panels = lines.len() / length;
    let at_once = if panels.is_multiple_of(S::TILE_PANELS) { S::TILE_PANELS } else { 1 };
    let bytes = next.bytes * at_once / panels;
    for (index, lines) in lines.chunks_exact(at_once * length).enumerate() {
        let next = Span { start: next.start.wrapping_add(index * bytes), bytes };
        let sweep = if const { S::TILE_PANELS == 2 } && at_once == 2 { sweep::<S, 2> } else { sweep::<S, 1> };
        sweep(simd, lines, inputs, next, &mut sums[index * at_once * inputs.len()..]);
    }
}

#[inline(always)]
pub(super) fn rescale<S: Simd>(
    simd: S,
    panel: PanelScales<'_>,
    rows: &[Rescale<'_>],
    sums: &mut [Lanes],
    clamped: &mut Clamped<'_>,
) {
    let scales = simd.load_u16(panel.scales);
    for (index, (row, lanes)) in rows.iter().zip(sums).enumerate() {
        let shift = shift_for(panel.exponent + row.scale.exponent());
        let (sum, factor) = (simd.load(lanes), simd.mul(scales, simd.splat(row.scale.mantissa())));
        let mut result = simd.mul_shift(sum, factor, shift);
        // A factor is below 2^31, so a sum that is this small makes a term within 2^29.
        let mut too_large = simd.shr_each(simd.abs(sum), simd.splat(shift.saturating_sub(2) as i32));
        if let Some(addend) = row.addend {
            result = simd.add(result, simd.load(&vectors(addend)[panel.index]));
            too_large = simd.or(too_large, simd.shr_unsigned(simd.abs(result), 30));
        }
        if simd.is_zero(too_large) {
            *lanes = simd.lanes(result);
        } else {
            rescale_with_care(panel, row, lanes, &mut |_, clamps| clamped(index, clamps));
        }
    }
}

/// # Safety
///
/// No other thread may be writing the item's panels of its outputs.
#[inline(always)]
pub(super) unsafe fn try_rescale<S: Simd>(simd: S, item: &Item<'_>, sums: &[Lanes]) -> bool {
    // A factor is below 2^31, so with this shift any sum makes a term within 2^29.
    let least_shift = bits(item.columns as u32 * 127 * 128) + 2;
    let (mut scales, mut sizes, rows) = ([simd.splat(0); ITEM_PANELS], simd.splat(0), item.rows.len());
    for index in 0..ITEM_PANELS {
        scales[index] = simd.load_u16(item.panels[index].scales);
    }
    let sums: [_; ITEM_PANELS] = [&sums[..rows], &sums[rows..][..rows]];
    for (index, (row, (output, _))) in item.rows.iter().zip(item.outputs).enumerate() {
        let (mantissa, mut results) = (simd.splat(row.scale.mantissa()), [[0; PANEL]; ITEM_PANELS]);
        let addend = row.addend.map(|addend| &vectors(addend)[item.panels[0].index..][..ITEM_PANELS]);
        for panel in 0..ITEM_PANELS {
            let (sum, shift) =
                (simd.load(&sums[panel][index]), shift_for(item.panels[panel].exponent + row.scale.exponent()));
            if shift < least_shift && !simd.is_zero(simd.shr(simd.abs(sum), shift.saturating_sub(2))) {
                return false;
            }
            let mut result = simd.mul_shift(sum, simd.mul(scales[panel], mantissa), shift);
            if let Some(addend) = addend {
                result = simd.add(result, simd.load(&addend[panel]));
                sizes = simd.or(sizes, simd.abs(result));
            }
            results[panel] = simd.lanes(result);
        }
        // SAFETY: the caller has these panels to itself.
        unsafe { output.write::<{ ITEM_PANELS * PANEL }>(item.panels[0].index * PANEL, &cast(results)) };
    }
    simd.is_zero(simd.shr_unsigned(sizes, 30))
}

#[cold]
fn rescale_with_care(panel: PanelScales<'_>, row: &Rescale<'_>, sums: &mut Lanes, clamped: &mut Clamped<'_>) {
    Reference.rescale(panel, &[*row], std::slice::from_mut(sums), clamped);
}

#[inline(always)]
pub(super) fn add_low_rank<S: Simd>(
    simd: S,
    codes: &[i8],
    panel: PanelScales<'_>,
    middles: Middles<'_>,
    results: &mut [Lanes],
) -> u32 {
    let (lines, alternate, mut clamps): (&[Line], _, _) = (codes.as_chunks().0, simd.splat(0x00ff_00ff), 0);
    for (row, results) in middles.rows.iter().zip(results) {
        let middle = &row[middles.module];
        let (mut even, mut odd) = (simd.splat(-128 * middle.sum), simd.splat(0));
        for (line, pairs) in lines.iter().zip(&*middle.pairs) {
            let quads = simd.xor(simd.load(&cast(*line)), simd.splat(SIGNS));
            even = simd.dot_pairs(even, simd.and(quads, alternate), cast(pairs[0]));
            odd = simd.dot_pairs(odd, simd.and(simd.shr_unsigned(quads, 8), alternate), cast(pairs[1]));
        }
        let (mut sums, row) =
            ([simd.lanes(simd.add(even, odd))], Rescale { scale: middle.scale, addend: Some(results) });
        rescale(simd, panel, &[row], &mut sums, &mut |_, count| clamps += count);
        *results = sums[0];
    }
    clamps
}
