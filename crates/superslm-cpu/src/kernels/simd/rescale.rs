//! From a matmul's exact sums to activations.

use std::ops::Range;

use bytemuck::cast;
use superslm_core::fixed::{bits, shift_for};

use super::tile::Line;
use super::{SIGNS, Simd, vectors};
use crate::kernels::reference::Reference;
use crate::kernels::{Clamped, Item, Kernels, Lanes, LowRank, PanelScales, Rescale};
use crate::row::Middle;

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
pub(super) unsafe fn try_rescale<S: Simd>(simd: S, item: &Item<'_>, rows: Range<usize>, sums: &[Lanes]) -> bool {
    // A factor is below 2^31, so with this shift any sum makes a term within 2^29.
    let least_shift = bits(item.columns as u32 * 127 * 128) + 2;
    let (mut sizes, outputs) = (simd.splat(0), &item.outputs[rows.clone()]);
    for (panel, sums) in item.panels.iter().zip(sums.chunks(item.rows.len())) {
        let (scales, PanelScales { index, exponent, .. }) = (simd.load_u16(panel.scales), *panel);
        for ((row, sum), (output, _)) in item.rows[rows.clone()].iter().zip(&sums[rows.clone()]).zip(outputs) {
            let (sum, mut shift) = (simd.load(sum), -(exponent + row.scale.exponent()) as u32);
            if !(least_shift..=62).contains(&shift) {
                shift = shift_for(exponent + row.scale.exponent());
                if !simd.is_zero(simd.shr_each(simd.abs(sum), simd.splat(shift.saturating_sub(2) as i32))) {
                    return false;
                }
            }
            let mut result = simd.mul_shift(sum, simd.mul(scales, simd.splat(row.scale.mantissa())), shift);
            if let Some(addend) = row.addend {
                result = simd.add(result, simd.load(&vectors(addend)[index]));
                sizes = simd.or(sizes, simd.abs(result));
            }
            // SAFETY: the caller has these panels to itself.
            unsafe { *output.lanes(index) = simd.lanes(result) };
        }
    }
    for (panel, term) in item.panels.iter().zip(item.terms) {
        let Some(LowRank { codes, scales: own, module }) = *term else { continue };
        let scales = simd.load_u16(own.scales);
        for (middles, (output, _)) in item.middles[rows.clone()].iter().zip(outputs) {
            let middle = &middles[module];
            let (sum, shift) = (low_rank_sums(simd, codes, middle), shift_for(own.exponent + middle.scale.exponent()));
            let term = simd.mul_shift(sum, simd.mul(scales, simd.splat(middle.scale.mantissa())), shift);
            // SAFETY: the caller has these panels to itself.
            let lanes = unsafe { &mut *output.lanes(panel.index) };
            let result = simd.add(simd.load(lanes), term);
            if !simd.is_zero(simd.shr_each(simd.abs(sum), simd.splat(shift.saturating_sub(2) as i32))) {
                return false;
            }
            (*lanes, sizes) = (simd.lanes(result), simd.or(sizes, simd.abs(result)));
        }
    }
    simd.is_zero(simd.shr_unsigned(sizes, 30))
}

#[cold]
fn rescale_with_care(panel: PanelScales<'_>, row: &Rescale<'_>, sums: &mut Lanes, clamped: &mut Clamped<'_>) {
    Reference.rescale(panel, &[*row], std::slice::from_mut(sums), clamped);
}

#[inline(always)]
pub(super) fn add_low_rank<S: Simd>(simd: S, term: &LowRank<'_>, middles: &[&[Middle]], results: &mut [Lanes]) -> u32 {
    let mut clamps = 0;
    for (row, results) in middles.iter().zip(results) {
        let middle = &row[term.module];
        let mut sums = [simd.lanes(low_rank_sums(simd, term.codes, middle))];
        let row = Rescale { scale: middle.scale, addend: Some(results) };
        rescale(simd, term.scales, &[row], &mut sums, &mut |_, count| clamps += count);
        *results = sums[0];
    }
    clamps
}

#[inline(always)]
fn low_rank_sums<S: Simd>(simd: S, codes: &[i8], middle: &Middle) -> S::Vector {
    let (lines, alternate): (&[Line], _) = (codes.as_chunks().0, simd.splat(0x00ff_00ff));
    let (mut even, mut odd) = (simd.splat(-128 * middle.sum), simd.splat(0));
    for (line, pairs) in lines.iter().zip(&*middle.pairs) {
        let quads = simd.xor(simd.load(&cast(*line)), simd.splat(SIGNS));
        even = simd.dot_pairs(even, simd.and(quads, alternate), cast(pairs[0]));
        odd = simd.dot_pairs(odd, simd.and(simd.shr_unsigned(quads, 8), alternate), cast(pairs[1]));
    }
    simd.add(even, odd)
}
