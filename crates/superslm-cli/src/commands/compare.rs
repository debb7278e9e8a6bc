use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::DecimalBytes;
use serde_json::json;
use superslm::{FRACTION_BITS, Keep, Model};
use superslm_core::argmax;
use superslm_format::ModelFile;

use super::UNIT_BATCH;
use crate::engine::EngineOptions;
use crate::progress::Bar;

/// The tokens in a chunk of the text.
const CHUNK: usize = 512;
/// Not the seed that calibration has, or a calibrated model would be scored on its own text.
const SEED: u64 = 0;

#[derive(Args)]
pub(crate) struct Compare {
    /// The model to measure from, usually the more exact
    a: PathBuf,
    /// The other, with the same tokenizer
    b: PathBuf,
    /// UTF-8 text to score [default: text that A writes]
    #[arg(value_name = "TEXT_FILE")]
    text: Option<PathBuf>,
    /// The most chunks to score, from all through the text, of up to 512 tokens each
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    chunks: u16,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineOptions,
}

/// Sums over the scored tokens.
#[derive(Default)]
struct Totals {
    tokens: u32,
    divergence: f64,
    agreements: u32,
    surprise: [f64; 2],
}

impl Compare {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let text = self.text.as_deref().map(crate::text::read_prose).transpose()?;
        let models = [self.engine.open(&self.a)?, self.engine.open(&self.b)?];
        let files = models.each_ref().map(ModelFile::of_loaded);
        let [a, b] = files.each_ref().map(ModelFile::vocabulary);
        let is_same =
            a.count() == b.count() && (0..a.count() as u32).all(|token| a.token_bytes(token) == b.token_bytes(token));
        ensure!(is_same, "the two models have different tokenizers, so their predictions cannot be compared");

        let (chunks, mut totals, bar) = (self.chunks(&models, a.start, text)?, Totals::default(), Bar::default());
        for (index, chunk) in chunks.iter().enumerate() {
            bar.show("comparing", index as u64, chunks.len() as u64);
            self.score(&models, a.count(), chunk, &mut totals)?;
        }
        drop(bar);
        ensure!(totals.tokens > 0, "the text is too short: it needs two tokens at least");
        let (count, sizes) = (f64::from(totals.tokens), models.each_ref().map(|model| model.as_ref().len()));
        let (divergence, agreement) = (totals.divergence / count, f64::from(totals.agreements) / count);
        let perplexities = totals.surprise.map(|surprise| (surprise / count).exp());
        if self.json {
            let figures = json!({"kl": divergence, "top1": agreement, "perplexity": perplexities, "bytes": sizes, "tokens": totals.tokens});
            return Ok(writeln!(out, "{figures}")?);
        }
        for ((name, size), perplexity) in [&self.a, &self.b].into_iter().zip(sizes).zip(perplexities) {
            writeln!(out, "{}: {}, perplexity {perplexity:.3}", name.display(), DecimalBytes(size as u64))?;
        }
        Ok(writeln!(out, "KL {divergence:.4} nats, same top token {:.1}%, over {count} tokens", 100.0 * agreement)?)
    }

    fn chunks(&self, [a, b]: &[Model; 2], start: Option<u32>, text: Option<String>) -> Result<Vec<Vec<u32>>> {
        let (length, most, bar) = (CHUNK.min(a.context()).min(b.context()), usize::from(self.chunks), Bar::default());
        let mut chunks = match text {
            Some(text) => {
                let (tokens, start) = (a.tokenize(&text)?, Vec::from_iter(start));
                let all: Vec<_> = tokens.chunks(length).collect();
                let count = most.min(all.len());
                (0..count).map(|index| [&start, all[index * all.len() / count]].concat()).collect()
            }
            // Those are half as long.
            None => {
                superslm_convert::written_by(a, 2 * most, SEED, &mut |done, total| bar.show("generating", done, total))?
            }
        };
        chunks.iter_mut().for_each(|chunk| chunk.truncate(length));
        Ok(chunks)
    }

    /// As llama-perplexity does, scores the second half, where every token has some context. The tokenizer has `count`
    /// tokens.
    fn score(&self, models: &[Model; 2], count: usize, chunk: &[u32], totals: &mut Totals) -> Result<()> {
        let Some(unscored) = (chunk.len() / 2).checked_sub(1) else { return Ok(()) };
        let (fed, next) = (&chunk[unscored..chunk.len() - 1], &chunk[unscored + 1..]);
        let mut sequences = Vec::new();
        for model in models {
            let mut sequence = model.sequence().tokens(chunk.len()).build()?;
            sequence.feed_tokens(&chunk[..unscored], Keep::Nothing).map(|()| sequences.push(sequence))?;
        }
        for (fed, next) in fed.chunks(UNIT_BATCH).zip(next.chunks(UNIT_BATCH)) {
            let mut rows = Vec::new();
            for (sequence, model) in sequences.iter_mut().zip(models) {
                sequence.feed_tokens(fed, Keep::AllLogits)?;
                self.engine.flush(sequence)?;
                rows.push(sequence.logits().context("the model gave no logits")?.chunks_exact(model.vocabulary_size()));
            }
            for ((a, b), &token) in rows[0].clone().zip(rows[1].clone()).zip(next) {
                totals.add([&a[..count], &b[..count]], token as usize);
            }
        }
        Ok(())
    }
}

impl Totals {
    fn add(&mut self, logits: [&[i32]; 2], token: usize) {
        let [a, b] = logits.map(log_probabilities);
        self.tokens += 1;
        self.divergence += a.iter().zip(&b).map(|(a, b)| f64::from(a.exp() * (a - b))).sum::<f64>();
        self.agreements += u32::from(argmax(logits[0]) == argmax(logits[1]));
        self.surprise.iter_mut().zip([a[token], b[token]]).for_each(|(sum, own)| *sum -= f64::from(own));
    }
}

fn log_probabilities(logits: &[i32]) -> Vec<f32> {
    let largest = logits.iter().copied().max().unwrap_or(0);
    let mut values: Vec<_> =
        logits.iter().map(|logit| (logit - largest) as f32 / (1 << FRACTION_BITS) as f32).collect();
    let total = values.iter().map(|value| f64::from(value.exp())).sum::<f64>().ln() as f32;
    values.iter_mut().for_each(|value| *value -= total);
    values
}
