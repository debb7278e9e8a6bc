//! Times prefill and decode, for `bench` and `certify`.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Context, Result};
use superslm::{Adapter, Decoder, Keep, Model, PrefixPool, Request, Sequence};
use superslm_core::argmax;
use superslm_format::{ModelFile, PackedPanels};
use superslm_gpu::Instruments;

use crate::frames::Frames;

pub(crate) struct Workload<'a> {
    pub(crate) model: &'a Model,
    pub(crate) adapter: Option<&'a Adapter>,
    /// The tokens that each sequence starts with.
    pub(crate) depth: usize,
    /// Those of the model, if it is on a GPU.
    pub(crate) instruments: &'a Instruments,
}

/// How a run went.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub(crate) tokens_a_second: f64,
    /// These two are for each token, and are 0 on the CPU.
    pub(crate) dispatches: f64,
    pub(crate) readback_bytes: f64,
}

impl Workload<'_> {
    /// Like llama-bench, does a little of the work first, so that one-off costs are not measured.
    pub(crate) fn warm_up(&self, frames: &mut Frames) -> Result<()> {
        let tokens = self.model.context().min(32);
        let mut warm = [self.model.sequence().adapter(self.adapter).tokens(tokens).build()?];
        warm[0].feed_tokens(&self.prompt(tokens, 0), Keep::Logits)?;
        frames.flush(&mut warm)?;
        (frames.calls, frames.rounds) = Default::default();
        Ok(())
    }

    pub(crate) fn prefill(&self, length: usize, frames: &mut Frames) -> Result<Pace> {
        let (mut members, tokens) = (self.at_depth(1, length)?, self.prompt(length, 1));
        self.time(|| {
            members[0].feed_tokens(&tokens, Keep::Logits)?;
            frames.flush(&mut members).map(|()| length)
        })
    }

    /// Feeds each of so many `sequences` its likeliest token, `length` times.
    pub(crate) fn decode(&self, sequences: usize, length: usize, frames: &mut Frames) -> Result<Pace> {
        let (mut members, mut tokens) = (self.at_depth(sequences, length)?, self.prompt(sequences, 1));
        self.time(|| {
            for _ in 0..length {
                members
                    .iter_mut()
                    .zip(&tokens)
                    .try_for_each(|(member, &token)| member.feed_tokens(&[token], Keep::Logits))?;
                frames.flush(&mut members)?;
                for (member, token) in members.iter().zip(&mut tokens) {
                    *token = argmax(member.logits().context("the model gave no logits")?);
                }
            }
            Ok(length * sequences)
        })
    }

    /// The same for greedy replies that cannot end before their limit.
    pub(crate) fn reply(&self, sequences: usize, length: usize, frames: &mut Frames) -> Result<Pace> {
        // The request has one token, after any that the tokenizer starts a text with.
        let (mut members, file) = (self.at_depth(sequences, length + 2)?, ModelFile::of_loaded(self.model));
        let ends = file.vocabulary().ends.iter();
        let endless = ends.fold(Decoder::greedy(), |decoder, &end| decoder.bias(end, f32::NEG_INFINITY));
        self.time(|| {
            for member in &mut members {
                member.ask(Request::raw("A").decoder(endless.clone()).max_tokens(length))?;
            }
            frames.flush(&mut members)?;
            members.iter_mut().map(|member| Ok(member.finish()?.tokens().len())).sum()
        })
    }

    /// The `work` says how many tokens it had.
    fn time(&self, work: impl FnOnce() -> Result<usize>) -> Result<Pace> {
        let counts =
            || [&self.instruments.dispatches, &self.instruments.readback_bytes].map(|count| count.load(Relaxed));
        let (before, start) = (counts(), Instant::now());
        let tokens = work()? as f64;
        let tokens_a_second = tokens / start.elapsed().as_secs_f64();
        let [dispatches, readback_bytes] = [0, 1].map(|index| (counts()[index] - before[index]) as f64 / tokens);
        Ok(Pace { tokens_a_second, dispatches, readback_bytes })
    }

    /// Sequences at the depth, in one pool, with room for `more`.
    fn at_depth(&self, count: usize, more: usize) -> Result<Vec<Sequence>> {
        let template = ModelFile::of_loaded(self.model).chat_format().map_or(0, |format| format.layout.no_system.len());
        let tokens = self.model.context().min(self.depth + more);
        let pool = PrefixPool::builder(self.model).sequences(count, tokens + template).build()?;
        let member = |seed| {
            let mut sequence = pool.sequence().adapter(self.adapter).tokens(tokens).build()?;
            sequence.feed_tokens(&self.prompt(self.depth, seed), Keep::Nothing)?;
            sequence.flush().context("the model stopped").map(|()| sequence)
        };
        (0..count).map(member).collect()
    }

    /// Arbitrary tokens: their values do not change the work.
    fn prompt(&self, length: usize, seed: usize) -> Vec<u32> {
        (0..length).map(|index| ((index + 131 * seed) * 7919 % self.model.vocabulary_size()) as u32).collect()
    }
}

/// The bytes of weights that a batch of decoded tokens reads.
pub(crate) fn weight_bytes(model: &Model, with_head: bool) -> u64 {
    let file = ModelFile::of_loaded(model);
    let head = if with_head { file.config().table_rows() * file.config().hidden } else { 0 };
    let saved = |PackedPanels { nibbles, choices, .. }| size_of_val(nibbles) - size_of_val(choices);
    let saved: usize = file.packed().map(|packed| saved(packed.panels)).sum();
    file.config().all_layer_weights() + head as u64 - saved as u64
}
