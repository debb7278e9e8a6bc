//! The curves of a transformer, as polynomials: they need no table, no gather and no division.

use crate::Scale;
use crate::fixed::{ACTIVATION_POINT, SCORE_POINT, mul_shift};

/// `2^-x` on [0, 1), highest power first, with 16 fraction bits.
pub const HALVING: [i32; 4] = [-2597, 15150, -45323, 65536];
/// `1 / (1 + x)` on [0, 1], highest power first, with 16 fraction bits.
pub const RECIPROCAL: [i32; 6] = [-7152, 28233, -51350, 62860, -65359, 65536];
/// `log2(e)`, with 30 fraction bits.
pub const LOG2_E: i32 = 1_549_082_005;
/// Takes an activation times [`LOG2_E`] to a score's binary point.
pub const LOG2_E_SHIFT: u32 = (ACTIVATION_POINT + 30 - SCORE_POINT) as u32;

/// GELU is `x * sigmoid(x * (a + b * x^2))`. These are `a` and `b` times `log2(e)`, with 24 fraction bits.
pub const GELU_SLOPE: [i32; 2] = [38_624_644, 1_727_101];
/// Past this size of an activation, that sigmoid is all the way open or shut.
pub const GELU_REACH: i32 = 8 << ACTIVATION_POINT;
/// Takes an activation times its slope to a score's binary point.
pub const GELU_SHIFT: u32 = (ACTIVATION_POINT + 24 - SCORE_POINT) as u32;

/// The square root of the normal distribution's tail beyond `t`, over `u = 1 - t / 4`, as a polynomial in `u`. The
/// highest power is first, with 13 fraction bits.
pub const ROOT_OF_TAIL: [i32; 4] = [-11_229, 21_968, -6607, 1684];

/// `log2(e) / sqrt(head_dim)`, for a head of 32, 64, 128 or 256.
#[inline]
pub const fn score_scale(head_dim: usize) -> Scale {
    match head_dim {
        32 => Scale::new(16_714, -16),
        64 => Scale::new(23_637, -17),
        128 => Scale::new(16_714, -17),
        _ => Scale::new(23_637, -18),
    }
}

/// Horner's rule, for an `x` with `point` fraction bits; each product is rounded down.
#[inline]
fn polynomial(coefficients: &[i32], x: i32, point: i32) -> i32 {
    coefficients[1..].iter().fold(coefficients[0], |sum, coefficient| coefficient + ((sum * x) >> point))
}

/// `2^-distance`, with 30 fraction bits, for a distance with [`SCORE_POINT`] of them.
#[inline]
pub fn exp2_negative(distance: u32) -> i32 {
    let fraction = (distance & ((1 << SCORE_POINT) - 1)) as i32;
    (polynomial(&HALVING, fraction, SCORE_POINT) << 14) >> (distance >> SCORE_POINT).min(31)
}

/// `1 / (1 + 2^distance)`, with 30 fraction bits, for a distance with [`SCORE_POINT`] of them that is not negative.
#[inline]
fn tail(distance: i32) -> i32 {
    let decay = exp2_negative(distance as u32);
    mul_shift(decay, polynomial(&RECIPROCAL, decay >> 15, 15), 16)
}

/// The sigmoid of an activation, with 30 fraction bits.
#[inline]
pub fn sigmoid(x: i32) -> i32 {
    let tail = tail(mul_shift(x.abs(), LOG2_E, LOG2_E_SHIFT));
    if x < 0 { tail } else { (1 << 30) - tail }
}

/// `x * sigmoid(x)` of an activation.
///
/// Written as `max(x, 0) - |x| * sigmoid(-|x|)`, which keeps its relative precision where the gate is nearly shut.
#[inline]
pub fn silu(x: i32) -> i32 {
    x.max(0) - mul_shift(x.abs(), tail(mul_shift(x.abs(), LOG2_E, LOG2_E_SHIFT)), 30)
}

/// GELU of an activation, in its approximation by `tanh`, which is a sigmoid too.
#[inline]
pub fn gelu(x: i32) -> i32 {
    let (size, point) = (x.abs().min(GELU_REACH), ACTIVATION_POINT as u32);
    let slope = GELU_SLOPE[0] + mul_shift(mul_shift(size, size, point), GELU_SLOPE[1], point);
    x.max(0) - mul_shift(size, tail(mul_shift(size, slope, GELU_SHIFT)), 30)
}

/// GELU of an activation, within 0.0006 of its definition by the error function.
///
/// Every product is of two 16-bit values, which makes it several times as fast as [`gelu`].
#[inline]
pub fn gelu_erf(x: i32) -> i32 {
    let size = (x.abs() >> 3).min(32_767);
    let root = (polynomial(&ROOT_OF_TAIL, 32_767 - size, 15) * (32_767 - size)) >> 13;
    x.max(0) - ((((root * root) >> 15) * size) >> 12)
}

#[cfg(test)]
#[allow(clippy::float_arithmetic, reason = "floats are the oracle")]
mod tests {
    use super::*;
    use crate::fixed::LIMIT;

    #[test]
    fn exp2_is_close_everywhere_and_ends_at_zero() {
        for distance in 0..40 << SCORE_POINT {
            let want = (30.0 - f64::from(distance) / 4096.0).exp2();
            assert!((f64::from(exp2_negative(distance)) - want).abs() <= 1.2e-4 * want + 1.0, "at {distance}");
        }
        assert_eq!([0, 31 << SCORE_POINT, u32::MAX].map(exp2_negative), [1 << 30, 0, 0]);
    }

    #[test]
    fn a_score_is_scaled_by_the_root_of_the_head_size() {
        for head_dim in [32, 64, 128, 256] {
            let want = std::f64::consts::LOG2_E / (head_dim as f64).sqrt() * 30f64.exp2();
            assert_eq!(score_scale(head_dim), Scale::new(want.round() as u64, -30));
        }
    }

    #[test]
    fn gelu_erf_is_close_everywhere() {
        let (mut tail, step) = (0.0, 1.0 / 65536.0);
        for size in (0..8 << 16).rev() {
            let real = f64::from(size) * step;
            tail += step * (-0.5 * (real + step / 2.0).powi(2)).exp() / std::f64::consts::TAU.sqrt();
            for (x, want) in [(size, real - real * tail), (-size, -real * tail)] {
                assert!((f64::from(gelu_erf(x)) * step - want).abs() < 6e-4, "at {x}");
            }
        }
        assert_eq!([LIMIT, -LIMIT].map(gelu_erf), [LIMIT, 0]);
    }

    #[test]
    fn the_gates_are_close_everywhere() {
        for x in (-25 << 16..25 << 16).step_by(7).chain([-LIMIT, LIMIT]) {
            let real = f64::from(x) / 65536.0;
            let (opened, inner) = (1.0 / (1.0 + (-real).exp()), real + 0.044715 * real.powi(3));
            let bent = 0.5 + 0.5 * (std::f64::consts::FRAC_2_PI.sqrt() * inner).tanh();
            let pairs = [(silu(x), f64::from(x) * opened), (gelu(x), f64::from(x) * bent)];
            for (got, want) in pairs.into_iter().chain([(sigmoid(x) >> 14, 65536.0 * opened - 0.5)]) {
                assert!((f64::from(got) - want).abs() <= 3e-4 * want.abs() + 0.6, "at {x}");
            }
        }
    }
}
