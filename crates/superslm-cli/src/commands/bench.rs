use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};
use serde_json::json;
use superslm::Budget;
use superslm_core::synthetic::{QWEN_500M, random_model, random_packed_model};
use superslm_core::{MAX_BATCH, UNIT_BATCH};
use superslm_format::{Config, Layers, ModelFile};
use superslm_gpu::Options as GpuOptions;

use super::convert::Weights;
use crate::adapter::AdapterOption;
use crate::engine::{EngineOptions, describe, note_fallback};
use crate::frames::{Frames, percentile};
use crate::source::{self, Opened};
use crate::workload::{Workload, weight_bytes};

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
        match self {
            Self::Qwen500M => QWEN_500M,
            Self::Qwen1500M => {
                let layers = Layers::repeat(QWEN_500M.layers[1], 28).with_wide_keys(1);
                Config { layers, hidden: 1536, feed_forward: 8960, heads: 12, head_dim: 128, ..QWEN_500M }
            }
        }
    }
}

fn milliseconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|&value| value > 0.0).map(|value| value / 1e3);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("give a number above 0, such as 2 or 0.5")
}

impl Bench {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let options = GpuOptions { head_on_host: self.engine.head_on_host, ..GpuOptions::default() };
        let instruments = &*options.instruments.clone();
        // Drafts would make a reply's speed depend on what it says.
        let builder = self.engine.builder()?.speculate(false).gpu_options(options);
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
        let adapter = self.adapter.open(&model)?;
        let (longest, context) = (self.depth.saturating_add(self.prefill.max(self.decode)), model.context());
        ensure!(longest <= context, "this needs {longest} tokens in a sequence, and the model's context is {context}");
        let budget = match self.frame_ms {
            Some(time) => Budget::time(time).and_layers(self.engine.units().unwrap_or(usize::MAX)),
            None => self.engine.budget(),
        };
        let mut frames = Frames::new(budget, self.hz.map(|hz| Duration::from_secs(1) / hz));
        let workload = Workload { model: &model, adapter: adapter.as_ref(), depth: self.depth, instruments };
        workload.warm_up(&mut frames)?;
        let prefill = (self.prefill > 0).then(|| workload.prefill(self.prefill, &mut frames)).transpose()?;
        // Feeding a token at a time would make each wait for a frame or for a thread, or bring every logit off a GPU.
        let is_on_gpu = model.gpu().is_some();
        let time =
            if self.hz.is_some() || self.engine.background || is_on_gpu { Workload::reply } else { Workload::decode };
        let pace = (self.decode > 0).then(|| time(&workload, self.sequences, self.decode, &mut frames)).transpose()?;
        let [prefill, decode] = [prefill, pace].map(|pace| pace.map(|pace| pace.tokens_a_second));
        let times_calls = self.frame_ms.is_some() || self.hz.is_some();
        let [p99, longest] = [99, 100].map(|percent| percentile(&mut frames.calls, percent).filter(|_| times_calls));
        let device_p99 = self.frame_ms.and(model.gpu()).and_then(|_| percentile(&mut frames.rounds, 99));
        // A batch of decoded tokens reads each weight on the device once.
        let batch = if is_on_gpu || self.engine.units().is_some() { UNIT_BATCH } else { MAX_BATCH };
        let batches_a_token = self.sequences.div_ceil(batch) as f64 / self.sequences as f64;
        let bytes = weight_bytes(&model, !(is_on_gpu && self.engine.head_on_host));
        let weight_rate = decode.map(|rate| rate * batches_a_token * bytes as f64);
        let (engine, threads) = (describe(&model), self.engine.cores.threads());
        if self.json {
            let mut figures = json!({
                "prefill_tps": prefill, "decode_tps": decode, "weight_bytes_per_s": weight_rate,
                "engine": engine, "threads": threads,
            });
            if let Some(pace) = pace.filter(|_| is_on_gpu) {
                figures["layers"] = ModelFile::of_loaded(&model).config().layers.len().into();
                figures["dispatches_per_token"] = pace.dispatches.into();
                figures["readback_bytes_per_token"] = pace.readback_bytes.into();
            }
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
}
