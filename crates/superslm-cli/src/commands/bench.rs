use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::json;
use superslm::plumbing::{self, SYNTHETIC};
use superslm::{Keep, Model, Sequence};
use superslm_format::Config;

use crate::engine::{Engine, describe};

const MAX_SEQUENCES: usize = 1024;

#[derive(Args)]
pub(crate) struct Bench {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    #[arg(required_unless_present = "shape", conflicts_with = "shape")]
    model: Option<PathBuf>,
    /// Random weights in the shape of a known model, with no download
    #[arg(long)]
    shape: Option<Shape>,
    /// Prompt tokens to read; 0 skips this
    #[arg(long, value_name = "N", default_value_t = 512)]
    prefill: usize,
    /// Tokens that each sequence decodes; 0 skips this
    #[arg(long, value_name = "N", default_value_t = 128)]
    decode: usize,
    /// Tokens already in each sequence
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: usize,
    /// Sequences that decode, in turn
    #[arg(long, value_name = "N", default_value = "1")]
    sequences: NonZeroUsize,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: Engine,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shape {
    #[value(name = "qwen2.5-0.5b")]
    Qwen500M,
    #[value(name = "qwen2.5-1.5b")]
    Qwen1500M,
}

impl Shape {
    fn config(self) -> Config {
        let qwen =
            Config { kv_heads: 2, vocabulary: 151_936, context: 32_768, head_norms: false, wide_keys: 1, ..SYNTHETIC };
        match self {
            Self::Qwen500M => Config { layers: 24, hidden: 896, feed_forward: 4864, heads: 14, head_dim: 64, ..qwen },
            Self::Qwen1500M => {
                Config { layers: 28, hidden: 1536, feed_forward: 8960, heads: 12, head_dim: 128, ..qwen }
            }
        }
    }
}

impl Bench {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        ensure!(self.sequences.get() <= MAX_SEQUENCES, "--sequences can be {MAX_SEQUENCES} at most");
        let model = match self.shape {
            Some(shape) => self.engine.builder()?.load(plumbing::random_model(&shape.config()))?,
            None => self.engine.open(self.model.as_ref().context("give a model or a shape")?)?,
        };
        let (longest, context) = (self.depth.saturating_add(self.prefill.max(self.decode)), model.context());
        ensure!(longest <= context, "this needs {longest} tokens in a sequence, and the model's context is {context}");
        // Like llama-bench, do a little of the work first, so that one-off costs are not measured.
        self.read(
            &mut model.sequence().tokens(context.min(32)).build()?,
            &prompt(&model, context.min(32), 0),
            Keep::Logits,
        )?;

        let prefill = (self.prefill > 0).then(|| self.time_prefill(&model)).transpose()?;
        let decode = (self.decode > 0).then(|| self.time_decode(&model)).transpose()?;
        // A decoded token reads each weight on the device once.
        let config = model.file().config();
        let head =
            if model.gpu().is_some() && self.engine.head_on_host { 0 } else { config.table_rows() * config.hidden };
        let weight_rate =
            decode.map(|rate| rate * (config.layers as u64 * config.layer_weights() + head as u64) as f64);
        let (engine, threads) = (describe(&model), self.engine.threads());
        if self.json {
            let figures = json!({
                "prefill_tps": prefill, "decode_tps": decode, "weight_bytes_per_s": weight_rate,
                "engine": engine, "threads": threads,
            });
            return Ok(writeln!(out, "{figures}")?);
        }
        writeln!(out, "engine   {engine}\nthreads  {threads}")?;
        let gigabytes = weight_rate.map(|rate| rate / 1e9);
        for (name, rate, unit) in
            [("prefill", prefill, "tokens/s"), ("decode", decode, "tokens/s"), ("weights", gigabytes, "GB/s")]
        {
            rate.iter().try_for_each(|rate| writeln!(out, "{name:<9}{rate:.1} {unit}"))?;
        }
        Ok(())
    }

    fn read(&self, sequence: &mut Sequence, tokens: &[u32], keep: Keep) -> Result<()> {
        sequence.feed_tokens(tokens, keep)?;
        self.engine.flush(sequence)
    }

    /// A sequence at `--depth`, with room for `more`.
    fn at_depth(&self, model: &Model, more: usize, seed: usize) -> Result<Sequence> {
        let mut sequence = model.sequence().tokens(self.depth + more).build()?;
        self.read(&mut sequence, &prompt(model, self.depth, seed), Keep::Nothing)?;
        Ok(sequence)
    }

    fn time_prefill(&self, model: &Model) -> Result<f64> {
        let (mut sequence, tokens) = (self.at_depth(model, self.prefill, 0)?, prompt(model, self.prefill, 1));
        let start = Instant::now();
        self.read(&mut sequence, &tokens, Keep::Logits)?;
        Ok(self.prefill as f64 / start.elapsed().as_secs_f64())
    }

    fn time_decode(&self, model: &Model) -> Result<f64> {
        let member = |seed| Ok((self.at_depth(model, self.decode, seed)?, prompt(model, 1, seed)[0]));
        let mut members = (0..self.sequences.get()).map(member).collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        for _ in 0..self.decode {
            for (sequence, token) in &mut members {
                self.read(sequence, &[*token], Keep::Logits)?;
                *token = plumbing::greedy(sequence.logits().context("the model gave no logits")?);
            }
        }
        Ok((self.decode * members.len()) as f64 / start.elapsed().as_secs_f64())
    }
}

/// Arbitrary tokens: their values do not change the work.
fn prompt(model: &Model, length: usize, seed: usize) -> Vec<u32> {
    (0..length).map(|index| ((index + 131 * seed) * 7919 % model.vocabulary_size()) as u32).collect()
}
