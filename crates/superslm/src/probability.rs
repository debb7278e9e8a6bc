//! Probabilities and scores for a game. They are computed as integers, and a double holds each exactly.

#![expect(clippy::float_arithmetic, reason = "dividing by a power of two is exact")]

use superslm_core::fixed::ACTIVATION_POINT;
use superslm_core::probability::exp;

/// The nearest number with 16 fraction bits that 32 bits hold. A NaN counts as 0.
pub(crate) fn fixed(value: f64) -> i32 {
    (value * f64::from(1 << ACTIVATION_POINT)).round() as i32
}

/// The value of a number with 16 fraction bits, such as a natural logarithm or a score.
pub(crate) fn real(fixed: i64) -> f64 {
    fixed as f64 / f64::from(1 << ACTIVATION_POINT)
}

/// The probability that has this logarithm.
pub(crate) fn of(log: i64) -> f64 {
    f64::from(exp(log)) / f64::from(exp(0))
}

/// Those of several, as shares of their sum.
pub(crate) fn shares(logs: &[i64]) -> Vec<f64> {
    let best = logs.iter().copied().max().unwrap_or(0);
    let weights = logs.iter().map(|log| u64::from(exp(log.saturating_sub(best))));
    let total: u64 = weights.clone().sum();
    weights.map(|weight| (weight * u64::from(exp(0)) / total) as f64 / f64::from(exp(0))).collect()
}
