//! How far a converted model's predictions are from its checkpoint's.

use rayon::prelude::*;
use superslm::{FRACTION_BITS, Keep, Model};
use superslm_core::{UNIT_BATCH, argmax};
use superslm_format::ModelFile;

use crate::Error;
use crate::reference::Reference;
use crate::workers::Workers;

/// The unit in which a file stores its KL divergence.
const MILLIONTHS: f64 = 1e6;

/// How far a model's predictions are from those of its checkpoint in floats, on a short text that is built in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Fidelity(pub(crate) superslm_format::Fidelity);

impl Fidelity {
    /// What the converter stored in `model`. Files from the first release have none.
    pub fn of(model: &Model) -> Option<Self> {
        ModelFile::of_loaded(model).fidelity().map(Self)
    }

    /// The mean KL divergence from the checkpoint, in nats. Zero means the same predictions.
    ///
    /// A good int8 model has less than 0.01, and a good int4 model less than 0.1.
    pub fn kl(self) -> f64 {
        f64::from(self.0.divergence) / MILLIONTHS
    }

    /// The share of tokens, from 0 to 1, after which both find the same token likeliest.
    pub fn top1(self) -> f64 {
        f64::from(self.0.agreements) / f64::from(self.0.tokens)
    }

    pub(crate) fn measure(model: &Model, reference: &Reference, workers: &Workers) -> Result<Self, Error> {
        let (count, scored) = (ModelFile::of_loaded(model).token_count(), reference.logits.len());
        let (unscored, rest) = reference.tokens.split_at(reference.tokens.len() - scored);
        let (mut sequence, mut scores) = (model.sequence().tokens(reference.tokens.len()).build()?, Vec::new());
        sequence.feed_tokens(unscored, Keep::Nothing)?;
        for (tokens, exact) in rest.chunks(UNIT_BATCH).zip(reference.logits.chunks(UNIT_BATCH)) {
            sequence.feed_tokens(tokens, Keep::AllLogits)?;
            sequence.flush()?;
            let rows = sequence.logits().expect("they were asked for").par_chunks(model.vocabulary_size()).zip(exact);
            workers
                .pool
                .install(|| scores.par_extend(rows.map(|(ours, exact)| score(&exact[..count], &ours[..count]))));
        }
        let mean = scores.iter().map(|(divergence, _)| divergence).sum::<f64>() / scored as f64;
        Ok(Self(superslm_format::Fidelity {
            tokens: scored as u32,
            agreements: scores.iter().filter(|(_, agrees)| *agrees).count() as u32,
            // Floats that overflowed are as far off as can be.
            divergence: if mean.is_nan() { u32::MAX } else { (mean * MILLIONTHS).round() as u32 },
        }))
    }
}

/// One token's KL divergence, and whether the likeliest tokens agree.
fn score(exact: &[f32], ours: &[i32]) -> (f64, bool) {
    let (top, likeliest) = (exact.iter().copied().fold(f32::MIN, f32::max), argmax(ours) as usize);
    let (mut totals, mut gap) = ([0.0; 2], 0.0);
    for (&exact, &logit) in exact.iter().zip(ours) {
        let below = [exact - top, (logit - ours[likeliest]) as f32 / (1 << FRACTION_BITS) as f32];
        let [weight, our_weight] = below.map(|below| f64::from(libm::expf(below)));
        totals = [totals[0] + weight, totals[1] + our_weight];
        gap += weight * f64::from(below[0] - below[1]);
    }
    (gap / totals[0] + libm::log(totals[1] / totals[0]), exact[likeliest] == top)
}
