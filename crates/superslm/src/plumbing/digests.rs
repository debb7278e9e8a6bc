use sha2::{Digest as _, Sha256};
use superslm_core::{Patience, without_waiting};
use superslm_format::{Digest, Golden};

use crate::decoder::greedy;
use crate::{Budget, Error, Keep, SequenceBuilder};

/// Reads `prompt`, then `steps` times picks a token greedily and reads it, `units` layer units a call.
///
/// Gives the digests of each layer's K/V, then of all the logits, then of the picked tokens.
pub fn digests(builder: SequenceBuilder, prompt: &[u32], steps: usize, units: usize) -> Result<Vec<Digest>, Error> {
    without_waiting(run(builder, prompt, steps, units, Patience::Block)).ok_or(Error::WouldBlock)?
}

/// Checks that a golden run gives its digests.
pub fn replay(builder: SequenceBuilder, golden: &Golden, units: usize) -> Result<(), Error> {
    without_waiting(replay_async(builder, golden, units, Patience::Block)).ok_or(Error::WouldBlock)?
}

pub(crate) async fn replay_async(
    builder: SequenceBuilder,
    golden: &Golden,
    units: usize,
    patience: Patience,
) -> Result<(), Error> {
    let found = run(builder, &golden.prompt, golden.steps, units, patience).await?;
    match found.iter().zip(&golden.digests).position(|(found, expected)| found != expected) {
        Some(index) => Err(Error::Mismatch { part: part_name(index, found.len()) }),
        None => Ok(()),
    }
}

async fn run(
    builder: SequenceBuilder,
    prompt: &[u32],
    steps: usize,
    units: usize,
    patience: Patience,
) -> Result<Vec<Digest>, Error> {
    let mut sequence = builder.tokens(prompt.len() + steps).build()?;
    let model = sequence.model().clone();
    let (mut all_logits, mut picked) = (Sha256::new(), Vec::new());
    sequence.feed_tokens(prompt, Keep::Logits)?;
    loop {
        while sequence.step(&mut Budget::layers(units))?.is_working() {
            sequence.landed(patience).await?;
        }
        let logits = sequence.logits().expect("logits were asked for");
        all_logits.update(bytemuck::cast_slice(logits));
        if picked.len() == steps {
            break;
        }
        picked.push(greedy(&logits[..model.file().vocabulary().count()]));
        sequence.feed_tokens(&picked[picked.len() - 1..], Keep::Logits)?;
    }
    let hash = |words: &[u8]| Digest::from(Sha256::digest(words));
    let mut digests = Vec::new();
    for layer in 0..model.config().layers {
        digests.push(hash(bytemuck::cast_slice(&sequence.export_kv(layer, patience).await?)));
    }
    digests.extend([all_logits.finalize().into(), hash(bytemuck::cast_slice(&picked))]);
    Ok(digests)
}

/// What the digest at `index` of `count` covers.
pub fn part_name(index: usize, count: usize) -> String {
    match count - index {
        1 => "the tokens".to_owned(),
        2 => "the logits".to_owned(),
        _ => format!("the K/V of layer {index}"),
    }
}
