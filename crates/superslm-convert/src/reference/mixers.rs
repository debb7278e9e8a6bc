//! Attention and the short convolution, in floats.

use superslm_format::{Attention, Module, Norm};

use super::forward::{Forward, Vectors};
use crate::Error;
use crate::lanes::LANES;

/// Of vectors that are whole lanes long. Each lane is summed by itself, so that the compiler may use vectors.
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; LANES];
    for (a, b) in a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0) {
        (0..LANES).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.into_iter().sum()
}

pub(super) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + libm::expf(-x))
}

pub(super) fn attend(pass: &Forward<'_>, layer: usize, spec: Attention, projected: Vectors) -> Result<Vectors, Error> {
    let (config, projected) = (&pass.source.config, prepare_heads(pass, layer, spec, &projected)?);
    let (width, [keys, values, gates]) =
        (config.head_dim, [Module::Key, Module::Value, Module::HeadGates].map(|module| module.outputs(config).start));
    Ok(pass.each(&projected, |token, own| {
        let seen = &projected[token + 1 - spec.seen(pass.positions[token]).len()..=token];
        let mut mixed = vec![0.0; config.query_width()];
        for (head, (mixed, query)) in mixed.chunks_exact_mut(width).zip(own.chunks_exact(width)).enumerate() {
            let shared = head / (config.heads / config.kv_heads) * width;
            let score = |other: &Vec<f32>| dot(query, &other[keys + shared..][..width]) / (width as f32).sqrt();
            let scores: Vec<f32> = seen.iter().map(score).collect();
            let (largest, mut total) = (scores.iter().copied().fold(f32::MIN, f32::max), 0.0);
            for (score, other) in scores.into_iter().zip(seen) {
                let weight = libm::expf(score - largest);
                mixed.iter_mut().zip(&other[values + shared..]).for_each(|(to, value)| *to += weight * value);
                total += weight;
            }
            let gate = if spec.head_gates { sigmoid(own[gates + head]) } else { 1.0 };
            mixed.iter_mut().for_each(|value| *value *= gate / total);
        }
        mixed
    }))
}

/// Normalises and turns each head of the queries and the keys.
fn prepare_heads(pass: &Forward<'_>, layer: usize, spec: Attention, projected: &Vectors) -> Result<Vectors, Error> {
    let (source, config) = (pass.source, &pass.source.config);
    let gains = match spec.qk_norm {
        true => Some([source.gains(Norm::Query(layer))?, source.gains(Norm::Key(layer))?]),
        false => None,
    };
    let frequencies = spec.rope.map(|table| pass.ropes[usize::from(table)].frequencies(config)).unwrap_or_default();
    Ok(pass.each(projected, |token, own| {
        let (mut own, position) = (own.to_vec(), pass.positions[token] as f64);
        let turns: Vec<_> = frequencies.iter().map(|frequency| libm::sincos(position * frequency)).collect();
        for (head, values) in own.chunks_exact_mut(config.head_dim).take(config.heads + config.kv_heads).enumerate() {
            if let Some(gains) = &gains {
                pass.normalise(&gains[usize::from(head >= config.heads)], values);
            }
            let (first, second) = values.split_at_mut(config.head_dim / 2);
            for ((a, b), &(sin, cos)) in first.iter_mut().zip(second).zip(&turns) {
                (*a, *b) = (*a * cos as f32 - *b * sin as f32, *b * cos as f32 + *a * sin as f32);
            }
        }
        own
    }))
}

pub(super) fn convolve(pass: &Forward<'_>, layer: usize, projected: &Vectors) -> Result<Vectors, Error> {
    let (width, weights) = (pass.source.config.hidden, pass.source.taps(layer)?);
    Ok(pass.each(projected, |token, own| {
        let (seen, mut sums) = (&projected[token - pass.positions[token]..=token], vec![0.0; width]);
        for (weights, other) in weights.rchunks_exact(width).zip(seen.iter().rev()) {
            let inputs = other.iter().zip(&other[2 * width..]).map(|(gate, input)| gate * input);
            sums.iter_mut()
                .zip(weights.iter().zip(inputs))
                .for_each(|(sum, (&weight, input))| *sum += weight as f32 * input);
        }
        sums.into_iter().zip(&own[width..]).map(|(sum, gate)| sum * gate).collect()
    }))
}
