//! Probabilities from logits, as natural logarithms with [`ACTIVATION_POINT`] fraction bits.

use std::sync::LazyLock;

use crate::curves::{LOG2_E, LOG2_E_SHIFT, exp2_negative};
use crate::fixed::{ACTIVATION_POINT, mul_shift};

/// `ln(2)`, with 30 fraction bits.
const LN_2: i64 = 744_261_118;
/// The gap between two logits is rounded to this many fewer fraction bits.
const COARSE_BITS: u32 = 8;
/// The steps of that size up to 22 nats, where no weight is left.
const STEPS: usize = 22 << (ACTIVATION_POINT as u32 - COARSE_BITS);

/// `exp(-gap)` for each step, with 30 fraction bits. A table, since every token of a vocabulary is looked up.
static WEIGHTS: LazyLock<Box<[u32; STEPS + 1]>> =
    LazyLock::new(|| Box::new(std::array::from_fn(|step| exp(-((step as i64) << COARSE_BITS)))));

/// The probability whose logarithm is `log`, with 30 fraction bits.
pub fn exp(log: i64) -> u32 {
    exp2_negative(mul_shift(-log.clamp(-i64::from(i32::MAX), 0) as i32, LOG2_E, LOG2_E_SHIFT) as u32) as u32
}

/// `ln(Σ exp(logit))`, which is never below the largest logit. A token's logit less this is its log probability.
pub fn log_sum_exp(logits: impl Iterator<Item = i32> + Clone) -> i64 {
    let (Some(best), weights) = (logits.clone().max(), &**WEIGHTS) else { return i32::MIN.into() };
    let step = |logit: i32| (best.abs_diff(logit) >> (COARSE_BITS - 1)).div_ceil(2) as usize;
    i64::from(best) + ln(logits.map(|logit| u64::from(weights[step(logit).min(STEPS)])).sum())
}

/// The logarithm of a number of at least 1 with 30 fraction bits. Each squaring gives one more bit.
pub fn ln(value: u64) -> i64 {
    let whole = value.ilog2() - 30;
    let (mut mantissa, mut log2) = (value >> whole, i64::from(whole));
    for _ in 0..ACTIVATION_POINT {
        mantissa = (mantissa * mantissa) >> 30;
        let bit = mantissa >> 31;
        (mantissa, log2) = (mantissa >> bit, 2 * log2 + bit as i64);
    }
    (log2 * LN_2 + (1 << 29)) >> 30
}

#[cfg(test)]
#[allow(clippy::float_arithmetic, reason = "floats are the oracle")]
mod tests {
    use super::*;
    use crate::random::split_mix;

    #[test]
    fn sums_are_within_a_five_hundredth_of_a_nat() {
        for (count, nats) in [(1, 1u64), (2, 1), (2, 30), (50, 4), (150_000, 1), (150_000, 40), (1000, 32_000)] {
            let logit = |index: u64| ((split_mix(index) % (nats << 16)) as i64 - (nats << 15) as i64) as i32;
            let best = (0..count).map(logit).max().unwrap();
            let sum: f64 = (0..count).map(|index| ((f64::from(logit(index)) - f64::from(best)) / 65536.0).exp()).sum();
            let above = (log_sum_exp((0..count).map(logit)) - i64::from(best)) as f64 / 65536.0;
            assert!(above >= 0.0 && (above - sum.ln()).abs() < 0.002, "{above} for {count} within {nats}");
        }
        assert_eq!(log_sum_exp([i32::MIN, i32::MAX].into_iter()), i64::from(i32::MAX));
        assert_eq!([0, i64::MIN].map(exp), [1 << 30, 0]);
    }
}
