//! Rounding and clamping of 32-bit fixed-point values.
//!
//! The 64-bit products here are one 32-bit multiply and one multiply-high in a language without 64-bit integers.

pub use superslm_format::LIMIT;

/// Fraction bits of Q, K, V, biases, attention's result, the gate's factors, logits and the hidden state.
pub const ACTIVATION_POINT: i32 = 16;
/// Fraction bits of the scale stored beside each key and value.
pub const KV_SCALE_POINT: i32 = 24;
/// Fraction bits of an attention score, which is a base-2 logarithm.
pub const SCORE_POINT: i32 = 12;

/// Bits that a vector is brought to before the Hadamard transform, which can add six.
pub const TRANSFORM_BITS: i32 = 24;
/// The integer transform is eight times the orthonormal one.
pub const TRANSFORM_GAIN_BITS: i32 = 3;
/// Positions whose weighted values surely sum within 32 bits.
pub const EXACT_POSITIONS: usize = 512;

/// The head's high plane of codes is worth this many bits more than its low one.
pub const PLANE_BITS: i32 = 7;

/// Bits in the values between an adapter's two matrices. Their product with the second then fits at any rank.
pub const MIDDLE_BITS: i32 = 14;

/// Bits in the size of a convolution's cached input.
pub const TAP_BITS: i32 = 15;
/// What a tap's product is shifted by at least, so that the sum of the most taps fits 30 bits.
pub const TAP_SHIFT: u32 = TAP_BITS as u32 + superslm_format::limits::TAPS.ilog2();

/// The shift that brings the product of two vectors with these peaks within 30 bits.
#[inline]
pub fn product_shift(first: u32, second: u32) -> u32 {
    (bits(first) + bits(second)).saturating_sub(30).max(1)
}

/// The lift that leaves room to add `count` values with this peak, and the factor that makes their sum a mean.
///
/// The factor has 30 fraction bits.
#[inline]
pub const fn for_mean(peak: u32, count: usize) -> (i32, i32) {
    (29 - ceil_log2(count) as i32 - bits(peak) as i32, (1 << 30) / count as i32)
}

/// How many bits `value` needs: 0 for 0, and 1 for 1.
#[inline]
pub const fn bits(value: u32) -> u32 {
    u32::BITS - value.leading_zeros()
}

/// The least `n` with `2^n >= count`, for a `count` above zero.
#[inline]
pub const fn ceil_log2(count: usize) -> u32 {
    bits(count as u32 - 1)
}

/// `value * 2^exponent`, with halves rounded up. The exponent is from -31 to 31, and the result must fit.
#[inline]
pub const fn shift(value: i32, exponent: i32) -> i32 {
    if exponent >= 0 { value << exponent } else { (value >> -exponent) + (value >> (-exponent - 1) & 1) }
}

/// The right shift that multiplies by `2^exponent`, held to the range that [`mul_shift`] takes.
#[inline]
pub fn shift_for(exponent: i32) -> u32 {
    (-exponent).clamp(1, 62) as u32
}

#[inline]
const fn rounded_product(a: i32, b: i32, shift: u32) -> i64 {
    (a as i64 * b as i64 + (1 << (shift - 1))) >> shift
}

/// `a * b / 2^shift`, with halves rounded up. The shift is from 1 to 62, and the result must fit.
#[inline]
pub const fn mul_shift(a: i32, b: i32, shift: u32) -> i32 {
    let product = rounded_product(a, b, shift);
    debug_assert!(product as i32 as i64 == product);
    product as i32
}

/// [`mul_shift`] for a result that may pass [`LIMIT`]: it is then clamped, and counted in `clamps`.
#[inline]
pub fn mul_shift_clamped(a: i32, b: i32, shift: u32, clamps: &mut u32) -> i32 {
    clamp(rounded_product(a, b, shift), clamps)
}

/// The sum of two values within [`LIMIT`], clamped and counted if it passes it.
#[inline]
pub fn add_clamped(a: i32, b: i32, clamps: &mut u32) -> i32 {
    clamp((a + b).into(), clamps)
}

#[inline]
fn clamp(value: i64, clamps: &mut u32) -> i32 {
    let clamped = value.clamp((-LIMIT).into(), LIMIT.into());
    *clamps += u32::from(clamped != value);
    clamped as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_round_up() {
        assert_eq!([-3, -2, -1, 1, 2, 3].map(|value| shift(value, -1)), [-1, -1, 0, 1, 1, 2]);
        assert_eq!([-7, -6, -2, 2, 5, 6].map(|value| mul_shift(value, 1, 2)), [-2, -1, 0, 1, 1, 2]);
        assert_eq!(shift(i32::MAX, -1), 1 << 30);
        assert_eq!(shift(-3, 4), -48);
    }

    #[test]
    fn only_values_past_the_limit_are_counted() {
        let mut clamps = 0;
        assert_eq!(mul_shift_clamped(LIMIT, 2, 1, &mut clamps), LIMIT);
        assert_eq!(add_clamped(1 - LIMIT, -1, &mut clamps), -LIMIT);
        assert_eq!(clamps, 0);
        assert_eq!(mul_shift_clamped(i32::MIN, i32::MAX, 1, &mut clamps), -LIMIT);
        assert_eq!(add_clamped(LIMIT, 1, &mut clamps), LIMIT);
        assert_eq!(clamps, 2);
    }

    #[test]
    fn logarithms_are_exact_at_powers_of_two() {
        assert_eq!([0, 1, 2, 3, 4, u32::MAX].map(bits), [0, 1, 2, 2, 3, 32]);
        assert_eq!([1, 2, 3, 512, 513].map(ceil_log2), [0, 1, 2, 9, 10]);
        assert_eq!([5, -1, -40, -62, -200].map(shift_for), [1, 1, 40, 62, 62]);
    }
}
