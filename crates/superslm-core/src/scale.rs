use std::ops::{Add, Div, Mul};

use crate::fixed::{LIMIT, bits, shift};

/// A positive number, `mantissa * 2^exponent`, whose mantissa has exactly 15 bits.
///
/// Fifteen, so that its product with a weight row's 16-bit scale is exact in a signed 32-bit integer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scale {
    mantissa: u32,
    exponent: i32,
}

/// The largest code of a quantised vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Levels {
    /// 8 bits.
    Narrow = 127,
    /// 12 bits: 256 products of two such codes fit 32 bits.
    Middling = 2047,
    /// 13 bits: 128 products of two such codes fit 32 bits.
    Wide = 4095,
    /// 15 bits, as 128 times one narrow code plus another.
    Head = 127 * 128,
}

impl Levels {
    /// Those of a layer's queries and keys.
    #[inline]
    pub const fn of_keys(is_wide: bool, head_dim: usize) -> Self {
        match (is_wide, head_dim) {
            (false, _) => Self::Narrow,
            (true, ..=128) => Self::Wide,
            (true, _) => Self::Middling,
        }
    }
}

impl Scale {
    /// Exactly 1.
    pub const ONE: Self = Self::new(1, 0);

    /// The nearest scale to `value * 2^exponent`, with halves rounded up. Zero is taken as one.
    #[inline]
    pub const fn new(value: u64, exponent: i32) -> Self {
        let value = if value == 0 { 1 } else { value };
        let excess = (u64::BITS - value.leading_zeros()) as i32 - 15;
        let mantissa = if excess <= 0 { value << -excess } else { ((value >> (excess - 1)) + 1) >> 1 } as u32;
        let carry = mantissa >> 15;
        Self { mantissa: mantissa >> carry, exponent: exponent + excess + carry as i32 }
    }

    /// The smallest scale at which `peak` needs no code above `levels`.
    #[inline]
    pub fn for_peak(peak: u32, levels: Levels) -> Self {
        let scale = peak.div_ceil(levels as u32);
        let excess = bits(scale).saturating_sub(15);
        Self::new(((scale + (1 << excess) - 1) >> excess).into(), excess as i32)
    }

    /// From 2^14 to 2^15 - 1.
    #[inline]
    pub const fn mantissa(self) -> i32 {
        self.mantissa as i32
    }

    /// The binary exponent.
    #[inline]
    pub const fn exponent(self) -> i32 {
        self.exponent
    }

    /// This times `2^exponent`, exactly.
    #[inline]
    #[must_use]
    pub const fn times_power(self, exponent: i32) -> Self {
        Self { mantissa: self.mantissa, exponent: self.exponent + exponent }
    }

    /// The reciprocal, rounded down to a multiplier of at most 2^30, and its binary exponent.
    #[inline]
    pub const fn reciprocal(self) -> (i32, i32) {
        (((1u64 << 44) / self.mantissa as u64) as i32, -44 - self.exponent)
    }

    /// The square root.
    #[inline]
    #[must_use]
    pub const fn sqrt(self) -> Self {
        let lift = 16 + (self.exponent & 1);
        Self::new((self.mantissa << lift).isqrt() as u64, (self.exponent - lift) >> 1)
    }

    /// As an integer with `point` fraction bits; past [`LIMIT`] it is clamped, and counted in `clamps`.
    #[inline]
    pub fn to_fixed(self, point: i32, clamps: &mut u32) -> i32 {
        let exponent = self.exponent + point;
        if exponent > 15 {
            *clamps += 1;
            return LIMIT;
        }
        shift(self.mantissa(), exponent.max(-31))
    }
}

impl Add for Scale {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        let (large, small) = if self.exponent >= other.exponent { (self, other) } else { (other, self) };
        let aligned = (small.mantissa << 15) >> (large.exponent - small.exponent).min(31);
        Self::new(((large.mantissa << 15) + aligned).into(), large.exponent - 15)
    }
}

impl Mul for Scale {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        Self::new((self.mantissa * other.mantissa).into(), self.exponent + other.exponent)
    }
}

impl Div for Scale {
    type Output = Self;

    #[inline]
    fn div(self, other: Self) -> Self {
        Self::new(((self.mantissa << 16) / other.mantissa).into(), self.exponent - 16 - other.exponent)
    }
}

#[cfg(test)]
#[allow(clippy::float_arithmetic, reason = "floats are the oracle")]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixed::{mul_shift, shift_for};

    fn real(scale: Scale) -> f64 {
        assert!((1 << 14..1 << 15).contains(&scale.mantissa));
        f64::from(scale.mantissa) * f64::from(scale.exponent).exp2()
    }

    fn scales() -> impl Strategy<Value = Scale> {
        (1..1u64 << 20, -60..60).prop_map(|(value, exponent)| Scale::new(value, exponent))
    }

    #[test]
    fn rounding_carries_into_the_exponent() {
        assert_eq!(Scale::new(0xffff, 0), Scale::new(1, 16));
        assert_eq!(Scale::new(0, 3), Scale::new(8, 0));
        assert_eq!(real(Scale::new(0x8001, 0)), 32770.0);
    }

    #[test]
    fn exact_operations_are_exact() {
        let scale = Scale::new(0x5555, 3).times_power(4);
        assert_eq!((scale.mantissa(), scale.exponent()), (0x5555, 7));
        // The root of 0x5555 << 17 is 53,509.6, and its last bit decides the rounding.
        assert_eq!(scale.sqrt(), Scale::new(26_755, -4));
        assert_eq!(Scale::for_peak(16_256 << 14, Levels::Head), Scale::new(1, 14));
    }

    #[test]
    fn fixed_point_clamps_at_the_limit() {
        let mut clamps = 0;
        assert_eq!(Scale::new(0x7fff, 0).to_fixed(15, &mut clamps), 0x7fff << 15);
        assert_eq!(Scale::new(3, -1).to_fixed(0, &mut clamps), 2);
        assert_eq!(Scale::new(1, -100).to_fixed(24, &mut clamps), 0);
        assert_eq!(clamps, 0);
        assert_eq!(Scale::ONE.to_fixed(30, &mut clamps), LIMIT);
        assert_eq!(clamps, 1);
    }

    proptest! {
        #[test]
        fn operations_are_close(a in scales(), b in scales()) {
            let (x, y) = (real(a), real(b));
            for (got, want) in [(a + b, x + y), (a * b, x * y), (a / b, x / y), (a.sqrt(), x.sqrt())] {
                prop_assert!((real(got) / want - 1.0).abs() < 6.2e-5);
            }
            prop_assert_eq!(i64::from(a.reciprocal().0), (1 << 44) / i64::from(a.mantissa));
        }

        #[test]
        fn the_peak_gets_a_code_near_the_largest_and_never_past_it(peak in 1 << 23..=1i32 << 30) {
            for levels in [Levels::Narrow, Levels::Middling, Levels::Wide, Levels::Head] {
                let (multiplier, exponent) = Scale::for_peak(peak as u32, levels).reciprocal();
                let most = levels as i32;
                for value in [peak, -peak] {
                    let code = mul_shift(value, multiplier, shift_for(exponent)).abs();
                    prop_assert!((most - most / 500..=most).contains(&code));
                }
            }
        }
    }
}
