use superslm_core::fixed::mul_shift;
use superslm_format::{BLOCK, PANEL};

use super::{Simd, vectors, vectors_mut};
use crate::kernels::reference::Reference;
use crate::kernels::{Kernels, Lanes};

#[inline(always)]
pub(super) fn largest_lane<S: Simd>(simd: S, vector: S::Vector) -> i32 {
    let mut largest = i32::MIN;
    for lane in simd.lanes(vector) {
        largest = largest.max(lane);
    }
    largest
}

#[inline(always)]
pub(super) fn sum_lanes<S: Simd>(simd: S, vector: S::Vector) -> i32 {
    let mut sum = 0i32;
    for lane in simd.lanes(vector) {
        sum = sum.wrapping_add(lane);
    }
    sum
}

#[inline(always)]
pub(super) fn shifted<S: Simd>(simd: S, value: S::Vector, exponent: i32) -> S::Vector {
    let count = exponent.unsigned_abs();
    if exponent >= 0 {
        return simd.shl(value, count);
    }
    // Half of a value, rounded up, is the value less its half rounded down.
    let doubled = simd.shr(value, count - 1);
    simd.sub(doubled, simd.shr(doubled, 1))
}

/// Zero in the lanes where `mul_shift(a, b, shift)` is surely within 2^29. The rest are left to the reference.
#[inline(always)]
fn may_clamp<S: Simd>(simd: S, a: S::Vector, b: S::Vector, shift: u32) -> S::Vector {
    match shift.checked_sub(3) {
        Some(spare) => simd.shr(simd.abs(simd.mul_shift(a, b, 32)), spare.min(31)),
        None => simd.splat(1),
    }
}

#[inline(always)]
pub(super) fn peak<S: Simd>(simd: S, values: &[i32]) -> u32 {
    let mut peak = simd.splat(0);
    for value in vectors(values) {
        peak = simd.max(peak, simd.abs(simd.load(value)));
    }
    largest_lane(simd, peak) as u32
}

#[inline(always)]
pub(super) fn shift<S: Simd>(simd: S, from: &[i32], exponent: i32, to: &mut [i32]) {
    for (to, from) in vectors_mut(to).iter_mut().zip(vectors(from)) {
        *to = simd.lanes(shifted(simd, simd.load(from), exponent));
    }
}

#[inline(always)]
pub(super) fn multiply<S: Simd>(simd: S, values: &mut [i32], factors: &[i32], shift: u32) {
    for (value, factor) in vectors_mut(values).iter_mut().zip(vectors(factors)) {
        *value = simd.lanes(simd.mul_shift(simd.load(value), simd.load(factor), shift));
    }
}

#[inline(always)]
pub(super) fn scale<S: Simd>(simd: S, values: &mut [i32], factor: i32, shift: u32) {
    for value in vectors_mut(values) {
        *value = simd.lanes(simd.mul_shift(simd.load(value), simd.splat(factor), shift));
    }
}

#[inline(always)]
pub(super) fn scale_clamped<S: Simd>(simd: S, values: &mut [i32], factor: i32, shift: u32) -> u32 {
    let mut clamps = 0;
    for value in vectors_mut(values) {
        let (a, b) = (simd.load(value), simd.splat(factor));
        if simd.is_zero(may_clamp(simd, a, b, shift)) {
            *value = simd.lanes(simd.mul_shift(a, b, shift));
        } else {
            clamps += Reference.scale_clamped(value, factor, shift);
        }
    }
    clamps
}

#[inline(always)]
pub(super) fn centre<S: Simd>(simd: S, values: &mut [i32], factor: i32) {
    let mut sum = simd.splat(0);
    for value in vectors(values) {
        sum = simd.add(sum, simd.load(value));
    }
    let mean = simd.splat(mul_shift(sum_lanes(simd, sum), factor, 30));
    for value in vectors_mut(values) {
        *value = simd.lanes(simd.sub(simd.load(value), mean));
    }
}

#[inline(always)]
pub(super) fn sum_squares<S: Simd>(simd: S, values: &[i32], shift: u32) -> i32 {
    let mut sum = simd.splat(0);
    for value in vectors(values) {
        let value = simd.load(value);
        sum = simd.add(sum, simd.mul_shift_far(value, value, shift));
    }
    sum_lanes(simd, sum)
}

#[inline(always)]
pub(super) fn add_clamped<S: Simd>(simd: S, values: &mut [i32], addend: &[i32]) -> u32 {
    let mut clamps = 0;
    for (value, other) in vectors_mut(values).iter_mut().zip(vectors(addend)) {
        let sum = simd.add(simd.load(value), simd.load(other));
        if simd.is_zero(simd.shr_unsigned(simd.abs(sum), 30)) {
            *value = simd.lanes(sum);
        } else {
            clamps += Reference.add_clamped(value, other);
        }
    }
    clamps
}

#[inline(always)]
pub(super) fn add_tap<S: Simd>(simd: S, codes: &[i16], weights: &[i32], shift: u32, sums: &mut [i32]) {
    let codes: &[[u16; PANEL]] = bytemuck::cast_slice(codes);
    for ((sum, codes), weights) in vectors_mut(sums).iter_mut().zip(codes).zip(vectors(weights)) {
        let signed = simd.shr(simd.shl(simd.load_u16(codes), 16), 16);
        *sum = simd.lanes(simd.add(simd.load(sum), simd.mul_shift(signed, simd.load(weights), shift)));
    }
}

#[inline(always)]
pub(super) fn rotate<S: Simd>(simd: S, head: &mut [i32], table: &[i32]) {
    let (head, table) = (vectors_mut(head), vectors(table));
    let half = head.len() / 2;
    for index in 0..half {
        let (x, y) = (simd.load(&head[index]), simd.load(&head[half + index]));
        let (cos, sin) = (simd.load(&table[index]), simd.load(&table[half + index]));
        head[index] = simd.lanes(simd.sub(simd.mul_shift(x, cos, 31), simd.mul_shift(y, sin, 31)));
        head[half + index] = simd.lanes(simd.add(simd.mul_shift(y, cos, 31), simd.mul_shift(x, sin, 31)));
    }
}

#[inline(always)]
pub(super) fn transform<S: Simd>(simd: S, values: &mut [i32], exponent: i32) -> u32 {
    let (mut peak, mut blocks) = (simd.splat(0), vectors_mut(values).as_chunks_mut().0);
    if const { S::ABREAST == 4 } {
        let twins;
        (twins, blocks) = blocks.as_chunks_mut::<2>();
        for twins in twins {
            peak = simd.max(peak, transform_blocks(simd, twins, exponent));
        }
    }
    for block in blocks {
        peak = simd.max(peak, transform_blocks(simd, std::array::from_mut(block), exponent));
    }
    largest_lane(simd, peak) as u32
}

/// Gives each lane's peak.
#[inline(always)]
fn transform_blocks<S: Simd, const N: usize>(
    simd: S,
    blocks: &mut [[Lanes; BLOCK / PANEL]; N],
    exponent: i32,
) -> S::Vector {
    let (mut all, mut peak) = ([[[simd.splat(0); 2]; 2]; N], simd.splat(0));
    for index in 0..N * BLOCK / PANEL {
        all.as_flattened_mut().as_flattened_mut()[index] =
            shifted(simd, simd.load(&blocks.as_flattened()[index]), exponent);
    }
    simd.hadamard(all.as_flattened_mut());
    for index in 0..N {
        let [[a, b], [c, d]] = all[index];
        let quarters = [simd.add(a, c), simd.add(b, d), simd.sub(a, c), simd.sub(b, d)];
        for quarter in 0..quarters.len() {
            blocks[index][quarter] = simd.lanes(quarters[quarter]);
            peak = simd.max(peak, simd.abs(quarters[quarter]));
        }
    }
    peak
}

#[inline(always)]
pub(super) fn narrow<S: Simd>(simd: S, from: &[i32], to: &mut [i8]) -> i32 {
    let mut sum = simd.splat(0);
    for (to, from) in to.as_chunks_mut().0.iter_mut().zip(vectors(from)) {
        *to = simd.to_i8(simd.load(from));
        sum = simd.add(sum, simd.load(from));
    }
    sum_lanes(simd, sum)
}

#[inline(always)]
pub(super) fn narrow_wide<S: Simd>(simd: S, from: &[i32], exponent: i32, to: &mut [i16]) {
    for (to, from) in to.as_chunks_mut().0.iter_mut().zip(vectors(from)) {
        *to = simd.to_i16(shifted(simd, simd.load(from), exponent));
    }
}
