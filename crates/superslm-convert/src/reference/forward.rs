//! The checkpoint's forward pass in plain floats, which holds only a few rows of weights at a time.
//!
//! Every sum has a fixed order and every curve is `libm`'s, so all machines get the same bits.

use std::collections::BTreeMap;

use rayon::prelude::*;
use superslm_format::{Activation, Mixer, Module, Norm, PANEL, SectionId};

use super::mixers::{self, dot, sigmoid};
use crate::Error;
use crate::lanes::weighted_sums;
use crate::peft::Target;
use crate::rope::Rope;
use crate::source::Source;
use crate::stack::Stack;
use crate::workers::Workers;

/// Tokens that share one pass over a panel.
const TOKENS_AT_ONCE: usize = 4;

/// A vector for each token.
pub(crate) type Vectors = Vec<Vec<f32>>;

/// Is shown the inputs of each matrix.
pub(crate) type Observer<'a> = dyn FnMut(SectionId, &Vectors) + 'a;

pub(crate) struct Forward<'a> {
    pub(super) source: &'a Source,
    pub(super) ropes: &'a [Rope],
    pub(super) workers: &'a Workers,
    /// Each token's position in its run. The runs follow each other.
    pub(super) positions: Vec<usize>,
    pub(crate) residual: Vectors,
}

impl<'a> Forward<'a> {
    /// Stands before the first layer.
    pub(crate) fn new(
        source: &'a Source,
        ropes: &'a [Rope],
        workers: &'a Workers,
        runs: &[Vec<u32>],
    ) -> Result<Self, Error> {
        let (config, mut table) = (&source.config, source.rows(Target::Embedding)?);
        let mut rows: BTreeMap<_, _> = runs.iter().flatten().map(|&token| (token, vec![0.0; config.hidden])).collect();
        for (&token, row) in &mut rows {
            table.skip_to(token as usize)?;
            table.read(row)?;
        }
        let scale = libm::scalbn(config.embedding_scale.0.into(), config.embedding_scale.1);
        let embed = |token| rows[token].iter().map(|weight| (weight * scale) as f32).collect();
        let positions = runs.iter().flat_map(|run| 0..run.len()).collect();
        Ok(Self { source, ropes, workers, positions, residual: runs.iter().flatten().map(embed).collect() })
    }

    /// Goes through the next layer.
    pub(crate) fn layer(&mut self, layer: usize, observe: &mut Observer<'_>) -> Result<(), Error> {
        let (source, spec) = (self.source, self.source.config.layers[layer]);
        let [into_mixer, from_mixer, gate_up, down] =
            spec.projections().map(|each| Stack::projection(source, layer, each));

        let mut projected = self.matmul(&into_mixer, &self.normalised(Norm::Mixer(layer), &self.residual)?, observe)?;
        if spec.has_bias(spec.projections()[0]) {
            let biases = [Module::Query, Module::Key, Module::Value].map(|module| source.bias(layer, module));
            let bias = biases.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
            projected
                .iter_mut()
                .for_each(|vector| vector.iter_mut().zip(&bias).for_each(|(to, &bias)| *to += bias as f32));
        }
        let mixed = match spec.mixer {
            Mixer::Attention(attention) => mixers::attend(self, layer, attention, projected)?,
            Mixer::Convolution { .. } => mixers::convolve(self, layer, &projected)?,
        };
        let result = self.matmul(&from_mixer, &mixed, observe)?;
        self.add(result, spec.post_norms.then_some(Norm::AfterMixer(layer)))?;

        let factors = self.matmul(&gate_up, &self.normalised(Norm::FeedForward(layer), &self.residual)?, observe)?;
        let gated = self.each(&factors, |_, factors| {
            let (gate, up) = factors.split_at(source.config.feed_forward);
            gate.iter().zip(up).map(|(&gate, up)| activate(spec.activation, gate) * up).collect()
        });
        let result = self.matmul(&down, &gated, observe)?;
        self.add(result, spec.post_norms.then_some(Norm::AfterFeedForward(layer)))
    }

    pub(crate) fn normalised(&self, norm: Norm, vectors: &[Vec<f32>]) -> Result<Vectors, Error> {
        let gains = self.source.gains(norm)?;
        Ok(self.each(vectors, |_, vector| {
            let mut vector = vector.to_vec();
            self.normalise(&gains, &mut vector);
            vector
        }))
    }

    pub(super) fn normalise(&self, gains: &[f64], values: &mut [f32]) {
        let (mantissa, exponent) = self.source.config.epsilon;
        let variance = f64::from(dot(values, values)) / values.len() as f64 + libm::scalbn(mantissa.into(), exponent);
        let inverse = 1.0 / variance.sqrt();
        values.iter_mut().zip(gains).for_each(|(value, gain)| *value *= (gain * inverse) as f32);
    }

    /// What `work` makes of each token's vector, given its index too.
    pub(super) fn each(&self, vectors: &[Vec<f32>], work: impl Fn(usize, &[f32]) -> Vec<f32> + Sync) -> Vectors {
        self.workers
            .pool
            .install(|| vectors.par_iter().enumerate().map(|(index, vector)| work(index, vector)).collect())
    }

    pub(super) fn matmul(
        &self,
        stack: &Stack<'_>,
        inputs: &Vectors,
        observe: &mut Observer<'_>,
    ) -> Result<Vectors, Error> {
        observe(stack.id, inputs);
        let kernel = self.workers.kernel;
        let multiply = |rows: &mut [f64]| {
            let columns: Vec<_> = (0..stack.columns)
                .map(|column| std::array::from_fn(|row| rows[row * stack.columns + column] as f32))
                .collect();
            let sums = |tokens: &[Vec<f32>]| {
                let some = std::array::from_fn(|index| &tokens[index.min(tokens.len() - 1)][..]);
                weighted_sums::<f32, TOKENS_AT_ONCE>(kernel, &columns, some)
            };
            inputs.chunks(TOKENS_AT_ONCE).flat_map(sums).collect::<Vec<[f32; PANEL]>>()
        };
        let mut outputs: Vectors = inputs.iter().map(|_| Vec::with_capacity(stack.rows)).collect();
        stack.for_each_panel(self.workers, multiply, |sums| {
            outputs.iter_mut().zip(sums).for_each(|(output, sums)| output.extend(sums));
            Ok(())
        })?;
        Ok(outputs)
    }

    fn add(&mut self, results: Vectors, norm: Option<Norm>) -> Result<(), Error> {
        let results = match norm {
            Some(norm) => self.normalised(norm, &results)?,
            None => results,
        };
        self.residual.iter_mut().flatten().zip(results.iter().flatten()).for_each(|(to, value)| *to += value);
        Ok(())
    }
}

pub(crate) fn activate(activation: Activation, x: f32) -> f32 {
    x * match activation {
        Activation::Silu => sigmoid(x),
        Activation::GeluErf => 0.5 + 0.5 * libm::erff(x * std::f32::consts::FRAC_1_SQRT_2),
        // Half of one plus a tanh is the sigmoid of twice its argument.
        Activation::Gelu => sigmoid(2.0 * std::f32::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)),
    }
}
