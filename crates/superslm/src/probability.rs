//! Probabilities for a game. They are computed as integers, and a double holds each exactly.

#![expect(clippy::float_arithmetic, reason = "dividing by a power of two is exact")]

use superslm_core::fixed::ACTIVATION_POINT;
use superslm_core::probability::exp;

/// The value of a natural logarithm.
pub(crate) fn nats(log: i64) -> f64 {
    log as f64 / f64::from(1 << ACTIVATION_POINT)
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
