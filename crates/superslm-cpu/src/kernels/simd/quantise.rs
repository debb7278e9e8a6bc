//! From activations to 8-bit codes in one call, since a short vector costs more in calls than in arithmetic.

use bytemuck::cast_slice_mut;
use superslm_core::fixed::{ACTIVATION_POINT, TRANSFORM_BITS, TRANSFORM_GAIN_BITS, bits, shift_for};
use superslm_core::{Levels, Scale};
use superslm_format::PANEL;

use super::elementwise::{peak, sum_lanes, transform};
use super::matmul::spill;
use super::{Simd, vectors};
use crate::codes::{CodeBuffer, NarrowHead};
use crate::kernels::{LEAST_HEAD, MAX_PARTS};
use crate::prefetch;

/// Heads that go through each step together, since one alone is a chain of waits.
const HEADS_AT_ONCE: usize = 12;

/// Stores the codes of `values`, and gives each lane's sum of them.
#[inline(always)]
fn round<S: Simd>(simd: S, values: &[i32], (multiplier, exponent): (i32, i32), to: &mut [i8]) -> S::Vector {
    let (mut sums, shift) = (simd.splat(0), shift_for(exponent));
    for (to, from) in to.as_chunks_mut().0.iter_mut().zip(vectors(values)) {
        let (value, factor) = (simd.load(from), simd.splat(multiplier));
        let codes =
            if shift > 32 { simd.mul_shift_far(value, factor, shift) } else { simd.mul_shift(value, factor, shift) };
        (*to, sums) = (simd.to_i8(codes), simd.add(sums, codes));
    }
    sums
}

#[inline(always)]
pub(super) fn quantise_parts<S: Simd>(simd: S, values: &mut [i32], units: &[Scale], to: &mut [CodeBuffer]) {
    let (count, mut lifts, mut peaks) = (to.len(), [0; MAX_PARTS], [0; MAX_PARTS]);
    let (length, mut reciprocals) = ((values.len() as u32 / count as u32) as usize, [(0, 0); MAX_PARTS]);
    for part in 0..count {
        to[part].prefetch(length);
        lifts[part] = TRANSFORM_BITS - bits(peak(simd, &values[part * length..][..length])) as i32;
    }
    for part in 0..count {
        peaks[part] = transform(simd, &mut values[part * length..][..length], lifts[part]);
    }
    for part in 0..count {
        let size = Scale::for_peak(peaks[part], Levels::Narrow);
        to[part].scale = size * units[part].times_power(-lifts[part] - TRANSFORM_GAIN_BITS);
        reciprocals[part] = size.reciprocal();
    }
    for part in 0..count {
        let sums = round(simd, &values[part * length..][..length], reciprocals[part], to[part].narrow_room(length));
        to[part].sum = sum_lanes(simd, sums);
    }
}

#[inline(always)]
pub(super) fn round_heads<S: Simd>(simd: S, from: &[[i32; LEAST_HEAD]], queries: usize, to: &mut [NarrowHead]) {
    for (group, (from, to)) in from.chunks(HEADS_AT_ONCE).zip(to.chunks_mut(HEADS_AT_ONCE)).enumerate() {
        let (mut peaks, mut reciprocals) = ([0; HEADS_AT_ONCE], [(0, 0); HEADS_AT_ONCE]);
        for ((largest, head), to) in peaks.iter_mut().zip(from).zip(&*to) {
            prefetch::to_write(to);
            *largest = peak(simd, head);
        }
        for ((reciprocal, &largest), to) in reciprocals.iter_mut().zip(&peaks).zip(&mut *to) {
            let size = Scale::for_peak(largest, Levels::Narrow);
            (to.scale, *reciprocal) = (size.times_power(-ACTIVATION_POINT), size.reciprocal());
        }
        for (index, ((head, to), &reciprocal)) in from.iter().zip(to).zip(&reciprocals).enumerate() {
            let sums = round(simd, head, reciprocal, cast_slice_mut(&mut to.words));
            if group * HEADS_AT_ONCE + index < queries {
                to.sum = sum_lanes(simd, sums);
                if S::SPILLS {
                    let (mut vector, count) = ([0; PANEL], to.words.len());
                    vector[..count].copy_from_slice(&to.words);
                    to.spill_count = spill(simd, &mut vector, &mut to.spills);
                    to.words.copy_from_slice(&vector[..count]);
                }
            }
        }
    }
}
