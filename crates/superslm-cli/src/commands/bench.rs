use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use serde_json::json;
use superslm::{Adapter, Budget, Decoder, Keep, Model, PrefixPool, Request, Sequence};
use superslm_core::synthetic::{SYNTHETIC, random_model, random_packed_model};
use superslm_core::{MAX_BATCH, UNIT_BATCH, argmax};
use superslm_format::{Config, LayerSpec, Layers, ModelFile, PackedPanels};

use super::convert::Weights;
use crate::adapter::AdapterOption;
use crate::engine::{EngineOptions, describe, note_fallback};
use crate::frames::{Frames, percentile};
use crate::source::{self, Opened};

const MAX_SEQUENCES: u64 = 1024;

#[derive(Args)]
pub(crate) struct Bench {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    #[arg(required_unless_present = "shape", conflicts_with = "shape")]
    model: Option<PathBuf>,
    /// Random weights in the shape of a known model, with no download
    #[arg(long)]
    shape: Option<Shape>,
    /// How those are stored
    #[arg(long, default_value = "int8", conflicts_with = "model")]
    weights: Weights,
    /// Prompt tokens to prefill; 0 skips this
    #[arg(long, value_name = "N", default_value_t = 512)]
    prefill: usize,
    /// Tokens that each sequence decodes; 0 skips this
    #[arg(long, value_name = "N", default_value_t = 128)]
    decode: usize,
    /// Tokens already in each sequence
    #[arg(long, value_name = "N", default_value_t = 0)]
    depth: usize,
    /// Sequences that decode together, in one cast
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_SEQUENCES))]
    sequences: usize,
    /// Steps under a time budget of X milliseconds, and reports how long the calls took
    #[arg(long, value_name = "X", value_parser = milliseconds)]
    frame_ms: Option<Duration>,
    /// Steps N times a second, as a game does, and reports how long the calls took; the rates are then by the wall
    /// clock
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    hz: Option<u32>,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    adapter: AdapterOption,
    #[command(flatten)]
    engine: EngineOptions,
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
        let layers = |count| Layers::repeat(LayerSpec::transformer(true, false), count).with_wide_keys(1);
        let qwen = Config { kv_heads: 2, vocabulary: 151_936, context: 32_768, ..SYNTHETIC };
        match self {
            Self::Qwen500M => {
                Config { layers: layers(24), hidden: 896, feed_forward: 4864, heads: 14, head_dim: 64, ..qwen }
            }
            Self::Qwen1500M => {
                Config { layers: layers(28), hidden: 1536, feed_forward: 8960, heads: 12, head_dim: 128, ..qwen }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Subject<'a> {
    model: &'a Model,
    file: &'a ModelFile,
    adapter: Option<&'a Adapter>,
}

fn milliseconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|&value| value > 0.0).map(|value| value / 1e3);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give a number above 0, such as 2 or 0.5")
}

impl Bench {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        // Drafts would make a reply's speed depend on what it says.
        let builder = self.engine.builder()?.speculate(false);
        let model = match self.shape {
            Some(shape) if self.weights == Weights::Int4 => builder.load(random_packed_model(&shape.config()))?,
            Some(shape) => builder.load(random_model(&shape.config()))?,
            None => match source::open_either(self.model.as_ref().context("give a model or a shape")?, builder)? {
                Opened::Model(model) => model,
                Opened::Embedder(embedder) => {
                    return super::bench_embedder::execute(&embedder, &self.engine, self.json, out);
                }
            },
        };
        note_fallback(model.fallback_reason());
        let file = ModelFile::of_loaded(&model);
        let adapter = self.adapter.open(&model)?;
        let (longest, context) = (self.depth.saturating_add(self.prefill.max(self.decode)), model.context());
        ensure!(longest <= context, "this needs {longest} tokens in a sequence, and the model's context is {context}");
        // Like llama-bench, do a little of the work first, so that one-off costs are not measured.
        let budget = match self.frame_ms {
            Some(time) => Budget::time(time).and_layers(self.engine.units().unwrap_or(usize::MAX)),
            None => self.engine.budget(),
        };
        let mut frames = Frames::new(budget, self.hz.map(|hz| Duration::from_secs(1) / hz));
        let mut warm = [model.sequence().adapter(adapter.as_ref()).tokens(context.min(32)).build()?];
        warm[0].feed_tokens(&prompt(&model, context.min(32), 0), Keep::Logits)?;
        frames.flush(&mut warm)?;
        (frames.calls, frames.rounds) = Default::default();

        let subject = Subject { model: &model, file: &file, adapter: adapter.as_ref() };
        let prefill = (self.prefill > 0).then(|| self.time_prefill(subject, &mut frames)).transpose()?;
        // Feeding a token at a time would make each wait for a frame, or for a thread to wake.
        let time = if self.hz.is_some() || self.engine.background { Self::time_reply } else { Self::time_decode };
        let decode = (self.decode > 0).then(|| time(&self, subject, &mut frames)).transpose()?;
        let times_calls = self.frame_ms.is_some() || self.hz.is_some();
        let [p99, longest] = [99, 100].map(|percent| percentile(&mut frames.calls, percent).filter(|_| times_calls));
        let device_p99 = self.frame_ms.and(model.gpu()).and_then(|_| percentile(&mut frames.rounds, 99));
        // A batch of decoded tokens reads each weight on the device once.
        let config = file.config();
        let head =
            if model.gpu().is_some() && self.engine.head_on_host { 0 } else { config.table_rows() * config.hidden };
        let batch = if model.gpu().is_some() || self.engine.units().is_some() { UNIT_BATCH } else { MAX_BATCH };
        let batches_a_token = self.sequences.div_ceil(batch) as f64 / self.sequences as f64;
        let saved = |PackedPanels { nibbles, choices, .. }| size_of_val(nibbles) - size_of_val(choices);
        let saved: usize = file.packed().map(|packed| saved(packed.panels)).sum();
        let bytes = config.all_layer_weights() + head as u64 - saved as u64;
        let weight_rate = decode.map(|rate| rate * batches_a_token * bytes as f64);
        let (engine, threads) = (describe(&model), self.engine.cores.threads());
        if self.json {
            let mut figures = json!({
                "prefill_tps": prefill, "decode_tps": decode, "weight_bytes_per_s": weight_rate,
                "engine": engine, "threads": threads,
            });
            if times_calls {
                (figures["call_p99_ms"], figures["call_max_ms"]) = (p99.into(), longest.into());
                figures["device_p99_ms"] = device_p99.into();
            }
            return Ok(writeln!(out, "{figures}")?);
        }
        writeln!(out, "engine   {engine}\nthreads  {threads}")?;
        let gigabytes = weight_rate.map(|rate| rate / 1e9);
        for (name, rate, unit) in
            [("prefill", prefill, "tokens/s"), ("decode", decode, "tokens/s"), ("weights", gigabytes, "GB/s")]
        {
            rate.iter().try_for_each(|rate| writeln!(out, "{name:<9}{rate:.1} {unit}"))?;
        }
        if let Some((p99, longest)) = p99.zip(longest) {
            writeln!(out, "calls    {p99:.2} ms at the 99th percentile, {longest:.2} ms at most")?;
        }
        device_p99.iter().try_for_each(|time| writeln!(out, "device   {time:.2} ms at the 99th percentile"))?;
        Ok(())
    }

    /// Sequences at `--depth`, in one pool, with room for `more`.
    fn at_depth(
        &self,
        Subject { model, file, adapter }: Subject<'_>,
        count: usize,
        more: usize,
    ) -> Result<Vec<Sequence>> {
        let template = file.chat_format().map_or(0, |format| format.layout.no_system.len());
        let tokens = model.context().min(self.depth + more);
        let pool = PrefixPool::builder(model).sequences(count, tokens + template).build()?;
        let member = |seed| {
            let mut sequence = pool.sequence().adapter(adapter).tokens(tokens).build()?;
            sequence.feed_tokens(&prompt(model, self.depth, seed), Keep::Nothing)?;
            self.engine.flush(&mut sequence).map(|()| sequence)
        };
        (0..count).map(member).collect()
    }

    fn time_prefill(&self, subject: Subject<'_>, frames: &mut Frames) -> Result<f64> {
        let (mut members, tokens) = (self.at_depth(subject, 1, self.prefill)?, prompt(subject.model, self.prefill, 1));
        let start = Instant::now();
        members[0].feed_tokens(&tokens, Keep::Logits)?;
        frames.flush(&mut members)?;
        Ok(self.prefill as f64 / start.elapsed().as_secs_f64())
    }

    fn time_decode(&self, subject: Subject<'_>, frames: &mut Frames) -> Result<f64> {
        let mut members = self.at_depth(subject, self.sequences, self.decode)?;
        let mut tokens = prompt(subject.model, members.len(), 1);
        let start = Instant::now();
        for _ in 0..self.decode {
            members
                .iter_mut()
                .zip(&tokens)
                .try_for_each(|(member, &token)| member.feed_tokens(&[token], Keep::Logits))?;
            frames.flush(&mut members)?;
            for (member, token) in members.iter().zip(&mut tokens) {
                *token = argmax(member.logits().context("the model gave no logits")?);
            }
        }
        Ok((self.decode * members.len()) as f64 / start.elapsed().as_secs_f64())
    }

    /// The same for replies that cannot end before their limit.
    fn time_reply(&self, subject: Subject<'_>, frames: &mut Frames) -> Result<f64> {
        // The request has one token, after any that the tokenizer starts a text with.
        let mut members = self.at_depth(subject, self.sequences, self.decode + 2)?;
        let ends = subject.file.vocabulary().ends.iter();
        let endless = ends.fold(Decoder::greedy(), |decoder, &end| decoder.bias(end, f32::NEG_INFINITY));
        let start = Instant::now();
        for member in &mut members {
            member.ask(Request::raw("A").decoder(endless.clone()).max_tokens(self.decode))?;
        }
        frames.flush(&mut members)?;
        let seconds = start.elapsed().as_secs_f64();
        let tokens = members.iter_mut().map(|member| member.finish().map(|reply| reply.tokens().len()));
        Ok(tokens.sum::<Result<usize, _>>()? as f64 / seconds)
    }
}

/// Arbitrary tokens: their values do not change the work.
fn prompt(model: &Model, length: usize, seed: usize) -> Vec<u32> {
    (0..length).map(|index| ((index + 131 * seed) * 7919 % model.vocabulary_size()) as u32).collect()
}
