//! Golden runs of a game's own model.

use superslm_core::{Patience, without_waiting};

use crate::api::{Embedder, Model, SequenceBuilder};
use crate::error::Error;
use crate::golden;

/// Prefills `prompt` in a new sequence, and then decodes `steps` tokens greedily. This blocks.
///
/// Gives the SHA-256 digests of each layer's KV cache, then of all the logits, then of the decoded tokens.
///
/// # Errors
///
/// Those of [`build`](SequenceBuilder::build), [`feed_tokens`](crate::Sequence::feed_tokens) and
/// [`flush`](crate::Sequence::flush).
pub fn digests(sequence: SequenceBuilder, prompt: &[u32], steps: usize, units: usize) -> Result<Vec<[u8; 32]>, Error> {
    without_waiting(sequence.golden_run(prompt, steps, units, Patience::Block)).ok_or(Error::WouldBlock)?
}

/// [`Model::verify`], in steps of `units`.
///
/// # Errors
///
/// As [`Model::verify`].
pub fn stored_runs(model: &Model, units: usize) -> Result<usize, Error> {
    let runs = model.weights().file().goldens();
    for run in runs {
        golden::compare(&digests(model.sequence(), &run.prompt, run.steps, units)?, run)?;
    }
    Ok(runs.len())
}

impl Model {
    /// Replays the runs that the converter stored, checks that they give the same bits here, and returns their count.
    ///
    /// This blocks for about as long as a short reply. The file's hash was checked when it was loaded.
    ///
    /// # Errors
    ///
    /// [`Error::Mismatch`] if a run differs, and those of a [step](crate::Sequence::step).
    pub fn verify(&self) -> Result<usize, Error> {
        stored_runs(self, usize::MAX)
    }
}

/// The SHA-256 digest of what an embedder makes of some fixed tokens. This blocks.
///
/// # Errors
///
/// Those of [`Job::finish`](crate::Job::finish).
pub fn embedder_digest(embedder: &Embedder) -> Result<[u8; 32], Error> {
    without_waiting(golden::of_embedder(&embedder.encoder, Patience::Block)).ok_or(Error::WouldBlock)?
}

impl Embedder {
    /// Checks that it gives the same bits here as it did in the converter. This blocks for some milliseconds.
    ///
    /// # Errors
    ///
    /// As [`Model::verify`].
    pub fn verify(&self) -> Result<(), Error> {
        golden::compare_embedder(embedder_digest(self)?, self.encoder.settings().golden)
    }
}
