//! BERT's forward pass in plain floats. Every sum has a fixed order, so all machines get the same bits.

use superslm_format::{Norm, Projection};

use super::bert::Bert;
use crate::Error;
use crate::reference::{Vectors, activate, dot};

/// The last hidden state of each token of each of `runs`, one after another.
pub(super) fn hidden_states(bert: &Bert, runs: &[Vec<u32>]) -> Result<Vectors, Error> {
    let (config, positions, mut stream) = (&bert.config, bert.positions()?, Vectors::new());
    for (&token, position) in runs.iter().flat_map(|run| run.iter().zip(positions.chunks_exact(config.hidden))) {
        stream.push(bert.word(token)?.iter().zip(position).map(|(word, position)| (word + position) as f32).collect());
    }
    for layer in 0..config.layers.len() {
        normalise(bert, Norm::Mixer(layer), &mut stream)?;
        let (mut rest, mut mixed) = (&linear(bert, layer, Projection::Qkv, &stream)?[..], Vectors::new());
        for run in runs {
            mixed.extend(attend(rest.split_off(..run.len()).unwrap_or_default(), config.hidden, config.head_dim));
        }
        add(&mut stream, linear(bert, layer, Projection::Output, &mixed)?);

        normalise(bert, Norm::FeedForward(layer), &mut stream)?;
        let mut inner = linear(bert, layer, Projection::Up, &stream)?;
        inner.iter_mut().flatten().for_each(|x| *x = activate(config.layers[layer].activation, *x));
        add(&mut stream, linear(bert, layer, Projection::Down, &inner)?);
    }
    normalise(bert, Norm::Final, &mut stream).map(|()| stream)
}

fn add(stream: &mut Vectors, results: Vectors) {
    stream.iter_mut().flatten().zip(results.into_iter().flatten()).for_each(|(to, value)| *to += value);
}

fn normalise(bert: &Bert, norm: Norm, stream: &mut Vectors) -> Result<(), Error> {
    let ([gains, offsets], (mantissa, exponent)) = (bert.norm(norm)?, bert.config.epsilon);
    for values in stream {
        let mean = values.iter().sum::<f32>() / values.len() as f32;
        values.iter_mut().for_each(|value| *value -= mean);
        let variance = f64::from(dot(values, values)) / values.len() as f64 + libm::scalbn(mantissa.into(), exponent);
        for ((value, gain), offset) in values.iter_mut().zip(&gains).zip(&offsets) {
            *value = (f64::from(*value) / variance.sqrt() * gain + offset) as f32;
        }
    }
    Ok(())
}

fn linear(bert: &Bert, layer: usize, projection: Projection, inputs: &Vectors) -> Result<Vectors, Error> {
    let (bias, mut outputs) = (bert.bias(layer, projection)?, vec![Vec::new(); inputs.len()]);
    bert.each_panel(layer, projection, &mut |panel| {
        let panel = Vec::from_iter(panel.iter().map(|&weight| weight as f32));
        for (input, output) in inputs.iter().zip(&mut outputs) {
            for row in panel.chunks_exact(input.len()) {
                output.push(dot(row, input) + bias[output.len()] as f32);
            }
        }
        Ok(())
    })?;
    Ok(outputs)
}

/// Each of `tokens` has its queries, its keys and its values, and sees all the others.
fn attend(tokens: &[Vec<f32>], width: usize, head_dim: usize) -> Vectors {
    let mut results = vec![vec![0.0; width]; tokens.len()];
    for (own, result) in tokens.iter().zip(&mut results) {
        for (start, result) in (0..).step_by(head_dim).zip(result.chunks_exact_mut(head_dim)) {
            let score = |other: &Vec<f32>| {
                dot(&own[start..][..head_dim], &other[width + start..][..head_dim]) / (head_dim as f32).sqrt()
            };
            let scores = Vec::from_iter(tokens.iter().map(score));
            let top = scores.iter().copied().fold(f32::MIN, f32::max);
            let weights = Vec::from_iter(scores.iter().map(|score| libm::expf(score - top)));
            let total: f32 = weights.iter().sum();
            for (other, weight) in tokens.iter().zip(weights) {
                result
                    .iter_mut()
                    .zip(&other[2 * width + start..])
                    .for_each(|(to, value)| *to += weight / total * value);
            }
        }
    }
    results
}
