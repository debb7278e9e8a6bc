//! The two curves of a transformer, as polynomials: they need no table, no gather and no division.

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

/// `log2(e) / sqrt(head_dim)`, for a head of 64 or 128.
#[inline]
pub const fn score_scale(head_dim: usize) -> Scale {
    Scale::new(if head_dim == 64 { 23_637 } else { 16_714 }, -17)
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

/// `x * sigmoid(x)` of an activation.
///
/// Written as `max(x, 0) - |x| * sigmoid(-|x|)`, which keeps its relative precision where the gate is nearly shut.
#[inline]
pub fn silu(x: i32) -> i32 {
    let decay = exp2_negative(mul_shift(x.abs(), LOG2_E, LOG2_E_SHIFT) as u32);
    let sigmoid = mul_shift(decay, polynomial(&RECIPROCAL, decay >> 15, 15), 16);
    x.max(0) - mul_shift(x.abs(), sigmoid, 30)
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
        for head_dim in [64, 128] {
            let want = std::f64::consts::LOG2_E / (head_dim as f64).sqrt() * 131_072.0;
            assert_eq!(score_scale(head_dim), Scale::new(want.round() as u64, -17));
        }
    }

    #[test]
    fn silu_is_close_everywhere() {
        for x in (-25 << 16..25 << 16).step_by(7).chain([-LIMIT, LIMIT]) {
            let want = f64::from(x) / (1.0 + (-f64::from(x) / 65536.0).exp());
            assert!((f64::from(silu(x)) - want).abs() <= 3e-4 * want.abs() + 0.6, "at {x}");
        }
    }
}
