//! The kernels that take an exponential.

use superslm_core::curves::{
    GELU_REACH, GELU_SHIFT, GELU_SLOPE, HALVING, LOG2_E, LOG2_E_SHIFT, RECIPROCAL, ROOT_OF_TAIL,
};
use superslm_core::fixed::{ACTIVATION_POINT, SCORE_POINT};

use super::abreast::Abreast;
use super::elementwise::largest_lane;
use super::{Simd, vectors, vectors_mut};
use crate::kernels::Lanes;

/// Evaluates `$body` for runs of the vectors of `$to` and `$from`: as long as the tier likes, and then single.
macro_rules! for_runs {
    ($simd:ident, $to:ident, $from:ident => $body:expr) => {
        let ($to, $from, mut done) = (vectors_mut($to), vectors($from), 0);
        if const { S::ABREAST == 4 } {
            for_runs!(4, done, $simd, $to, $from => $body);
        } else if const { S::ABREAST == 2 } {
            for_runs!(2, done, $simd, $to, $from => $body);
        }
        for_runs!(1, done, $simd, $to, $from => $body);
    };
    ($length:literal, $done:ident, $simd:ident, $to:ident, $from:ident => $body:expr) => {
        while let Some(($to, $from)) = $to[$done..].first_chunk_mut().zip($from[$done..].first_chunk()) {
            let $simd = Abreast::<S, $length>($simd);
            $body;
            $done += $length;
        }
    };
}

#[inline(always)]
fn polynomial<S: Simd, const N: usize>(
    simd: Abreast<S, N>,
    coefficients: &[i32],
    x: [S::Vector; N],
    point: u32,
) -> [S::Vector; N] {
    let mut sum = simd.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = simd.add(simd.splat(coefficient), simd.shr(simd.mul(sum, x), point));
    }
    sum
}

#[inline(always)]
pub(super) fn exp2_negative<S: Simd, const N: usize>(simd: Abreast<S, N>, distance: [S::Vector; N]) -> [S::Vector; N] {
    let fraction = simd.and(distance, simd.splat((1 << SCORE_POINT) - 1));
    // The first two sums fit 16 bits.
    let mut sum = simd.splat(HALVING[0]);
    for index in 1..HALVING.len() {
        let product = if index < 3 { simd.mul_short(sum, fraction) } else { simd.mul(sum, fraction) };
        sum = simd.add(simd.splat(HALVING[index]), simd.shr(product, SCORE_POINT as u32));
    }
    let mantissa = simd.shl(sum, 14);
    simd.shr_each(mantissa, simd.shr_unsigned(distance, SCORE_POINT as u32))
}

#[inline(always)]
fn tail<S: Simd, const N: usize>(simd: Abreast<S, N>, distance: [S::Vector; N]) -> [S::Vector; N] {
    let decay = exp2_negative(simd, distance);
    simd.mul_shift(decay, polynomial(simd, &RECIPROCAL, simd.shr(decay, 15), 15), 16)
}

#[inline(always)]
pub(super) fn silu<S: Simd>(simd: S, from: &[i32], to: &mut [i32]) {
    for_runs!(simd, to, from => {
        let tail = tail(simd, simd.mul_shift(simd.abs(simd.load(from)), simd.splat(LOG2_E), LOG2_E_SHIFT));
        let x = simd.load(from);
        simd.store(simd.sub(simd.max(x, simd.splat(0)), simd.mul_shift(simd.abs(x), tail, 30)), to);
    });
}

#[inline(always)]
pub(super) fn gelu<S: Simd>(simd: S, from: &[i32], to: &mut [i32]) {
    for_runs!(simd, to, from => {
        let (zero, point) = (simd.splat(0), ACTIVATION_POINT as u32);
        let size = simd.abs(simd.max(simd.sub(zero, simd.abs(simd.load(from))), simd.splat(-GELU_REACH)));
        let bend = simd.mul_shift(simd.mul_shift(size, size, point), simd.splat(GELU_SLOPE[1]), point);
        let tail = tail(simd, simd.mul_shift(size, simd.add(simd.splat(GELU_SLOPE[0]), bend), GELU_SHIFT));
        simd.store(simd.sub(simd.max(simd.load(from), zero), simd.mul_shift(size, tail, 30)), to);
    });
}

#[inline(always)]
pub(super) fn gelu_erf<S: Simd>(simd: S, from: &[i32], to: &mut [i32]) {
    let (zero, most) = (simd.splat(0), simd.splat(32_767));
    for (to, from) in vectors_mut(to).iter_mut().zip(vectors(from)) {
        let x = simd.load(from);
        let rest = simd.max(simd.sub(most, simd.shr(simd.abs(x), 3)), zero);
        let mut curve = simd.splat(ROOT_OF_TAIL[0]);
        for coefficient in &ROOT_OF_TAIL[1..] {
            curve = simd.add(simd.splat(*coefficient), simd.shr(simd.mul_short(curve, rest), 15));
        }
        let root = simd.shr(simd.mul_short(curve, rest), 13);
        let shut = simd.mul_short(simd.shr(simd.mul_short(root, root), 15), simd.sub(most, rest));
        *to = simd.lanes(simd.sub(simd.max(x, zero), simd.shr(shut, 12)));
    }
}

#[inline(always)]
pub(super) fn weigh<S: Simd>(
    simd: S,
    scores: &mut [i32],
    largest: i32,
    value_scales: &[i32],
    shift: u32,
) -> (u64, u32) {
    // Each lane sums its exponentials whole, wrapping, and their upper bits exactly; together they give the sum.
    let (one, mut wrapped, mut upper, mut peak) = (simd, simd.splat(0), simd.splat(0), simd.splat(0));
    for_runs!(simd, scores, value_scales => {
        let exponentials = exp2_negative(simd, simd.sub(simd.splat(largest), simd.load(scores)));
        let weights = simd.mul_shift(exponentials, simd.load(value_scales), shift);
        for index in 0..weights.len() {
            wrapped = one.add(wrapped, exponentials[index]);
            upper = one.add(upper, one.shr(exponentials[index], 15));
            peak = one.max(peak, weights[index]);
        }
        simd.store(weights, scores);
    });
    let (uppers, lowers): (Lanes, Lanes) = (simd.lanes(upper), simd.lanes(simd.sub(wrapped, simd.shl(upper, 15))));
    let mut total = 0;
    for lane in 0..uppers.len() {
        total += ((uppers[lane] as u64) << 15) + lowers[lane] as u64;
    }
    (total, largest_lane(simd, peak) as u32)
}
