//! RoPE's settings, and the table that they give.

use std::f64::consts::TAU;
use std::path::Path;

use serde::Deserialize;
use superslm_format::{Config, LIMIT};

use crate::Error;

const SUPPORTED: &str = "models with plain RoPE or Llama 3's scaling, over the whole of each head";

/// The fields of `config.json` that are about RoPE.
#[derive(Deserialize)]
pub(crate) struct Settings {
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
    rope_scaling: Option<Parameters>,
    rope_parameters: Option<Parameters>,
}

#[derive(Default, PartialEq, Deserialize)]
struct Parameters {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
}

pub(crate) struct Rope {
    theta: f64,
    scaling: Option<Llama3>,
}

/// A pair that turns fewer than `low` times in the first `context` is slowed by `factor`, and one that turns more than
/// `high` times is left alone.
struct Llama3 {
    factor: f64,
    low: f64,
    high: f64,
    context: f64,
}

impl Settings {
    pub(crate) fn resolve(self, path: &Path, trained_context: usize) -> Result<Rope, Error> {
        let given = self.rope_scaling.filter(|scaling| *scaling != Parameters::default()).or(self.rope_parameters);
        let given = given.unwrap_or_default();
        if let Some(part) = given.partial_rotary_factor.or(self.partial_rotary_factor).filter(|&part| part != 1.0) {
            return Err(Error::unsupported(format_args!("a partial_rotary_factor of {part}"), SUPPORTED));
        }
        let at_least = |name: &str, value: Option<f64>, least: f64| match value {
            Some(value) if value >= least => Ok(value),
            Some(value) => Err(Error::invalid(path, format_args!("{name} is {value}, but must be at least {least}"))),
            None => Err(Error::invalid(path, format_args!("its RoPE scaling has no {name}"))),
        };
        let theta = at_least("rope_theta", given.rope_theta.or(self.rope_theta).or(Some(10_000.0)), 1.0)?;
        let scaling = match given.rope_type.or(given.r#type).as_deref() {
            None | Some("default") => None,
            Some("llama3") => {
                let context = self.original_max_position_embeddings.or(given.original_max_position_embeddings);
                let low = at_least("low_freq_factor", given.low_freq_factor, 0.0)?;
                Some(Llama3 {
                    factor: at_least("factor", given.factor, 1.0)?,
                    low,
                    high: at_least("high_freq_factor", given.high_freq_factor, low)?,
                    context: context.unwrap_or(trained_context as f64),
                })
            }
            Some(kind) => return Err(Error::unsupported(format_args!("RoPE scaling of type {kind:?}"), SUPPORTED)),
        };
        Ok(Rope { theta, scaling })
    }
}

impl Rope {
    /// For each position, half a head of cosines and as many sines.
    pub(crate) fn table(&self, config: &Config) -> Vec<i32> {
        let half = config.head_dim / 2;
        let frequencies: Vec<f64> = (0..half).map(|pair| self.frequency(pair as f64 / half as f64)).collect();
        let fixed = |value: f64| (libm::scalbn(value, 30).round() as i32).clamp(-LIMIT, LIMIT);
        let mut table = vec![0; config.context * config.head_dim];
        for (position, row) in table.chunks_exact_mut(config.head_dim).enumerate() {
            for (pair, frequency) in frequencies.iter().enumerate() {
                let (sin, cos) = libm::sincos(position as f64 * frequency);
                (row[pair], row[half + pair]) = (fixed(cos), fixed(sin));
            }
        }
        table
    }

    /// The angle a position, of the pair that lies this share of the way through a head.
    fn frequency(&self, share: f64) -> f64 {
        let plain = libm::pow(self.theta, -share);
        let Some(Llama3 { factor, low, high, context }) = self.scaling else { return plain };
        let turns = context * plain / TAU;
        let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
        (1.0 - kept) * plain / factor + kept * plain
    }
}
