//! Runs a new embedder, to settle what only running it can tell.

use superslm::{Embedder, Embedding, FRACTION_BITS, Saturation, TextKind};
use superslm_format::{EmbedderSettings, Pooling};

use super::checkpoint::Weights;
use crate::workers::Workers;
use crate::{Error, quantise};

/// No two have anything to do with each other.
const TEXTS: [&str; 16] = [
    "The ferry leaves at dawn, unless the river has frozen.",
    "how much sugar goes into plum jam",
    "Owls can turn their heads most of the way round.",
    "My knee has hurt since Tuesday.",
    "Who won the election in 1948?",
    "A prime number has exactly two divisors.",
    "please turn the music down",
    "The tenant must give thirty days' notice in writing.",
    "Knit two rows, and then cast off loosely.",
    "Jupiter's red spot is a storm wider than the Earth.",
    "Is there a cheaper way to insure a van?",
    "She missed the penalty, and the final went to extra time.",
    "Restart the printer if its light keeps blinking.",
    "Roses want pruning in late winter.",
    "The sonnet has fourteen lines, and a turn near its end.",
    "thanks, and good night",
];

/// So many of them also go through the checkpoint in floats.
const COMPARED: usize = 4;

fn embed(embedder: &Embedder, kind: TextKind, texts: &[&str]) -> Result<Vec<Embedding>, Error> {
    Ok(embedder.embed_as(kind, texts)?.finish()?)
}

/// What it clamps on a few texts.
pub(super) fn saturation(embedder: &Embedder) -> Result<Saturation, Error> {
    let mut clamps = Saturation::default();
    embed(embedder, TextKind::Query, &TEXTS[..COMPARED])?.iter().for_each(|found| clamps.absorb(&found.saturation()));
    Ok(clamps)
}

/// The mean cosine of a query with a passage on another subject, and with such a query.
pub(super) fn baselines(embedder: &Embedder) -> Result<[i32; 2], Error> {
    let (queries, passages) = (embed(embedder, TextKind::Query, &TEXTS)?, embed(embedder, TextKind::Passage, &TEXTS)?);
    Ok([&passages, &queries].map(|others| {
        let mut sum = 0.0;
        for (own, query) in queries.iter().enumerate() {
            sum += others[..own].iter().chain(&others[own + 1..]).map(|other| query.cosine(other)).sum::<f64>();
        }
        fixed(sum / (TEXTS.len() * (TEXTS.len() - 1)) as f64).clamp(0, EmbedderSettings::MOST_BASELINE)
    }))
}

/// The least cosine of an embedding with the checkpoint's.
pub(super) fn fidelity(
    embedder: &Embedder,
    settings: &EmbedderSettings,
    weights: &Weights<'_>,
    workers: &Workers,
) -> Result<i32, Error> {
    let ([first, last], mut runs) = (settings.frame, Vec::<Vec<u32>>::new());
    for text in &TEXTS[..COMPARED] {
        let own = embedder.tokenize(&[&settings.prefixes[0], *text].concat())?.into_iter().take(embedder.max_tokens());
        runs.push(first.into_iter().chain(own).chain(last).collect());
    }
    let (mut rest, mut least) = (&weights.hidden_states(&runs, workers)?[..], i32::MAX);
    for (run, ours) in runs.iter().zip(embed(embedder, TextKind::Plain, &TEXTS[..COMPARED])?) {
        let states = rest.split_off(..run.len()).unwrap_or_default();
        let pooled = match settings.pooling {
            Pooling::Mean => states,
            Pooling::First => &states[..states.len().min(1)],
            Pooling::Last => &states[states.len().saturating_sub(1)..],
        };
        let exact = (0..embedder.dimensions()).map(|index| pooled.iter().map(|state| f64::from(state[index])).sum());
        let ours = ours.values().iter().map(|&value| f64::from(value));
        let product: f64 = exact.clone().zip(ours.clone()).map(|(exact, ours): (f64, f64)| exact * ours).sum();
        // Floats that overflowed give a NaN, which becomes 0.
        least = least.min(fixed(product / (quantise::squares(exact) * quantise::squares(ours)).sqrt()));
    }
    Ok(least)
}

fn fixed(value: f64) -> i32 {
    libm::scalbn(value, FRACTION_BITS as i32).round() as i32
}
