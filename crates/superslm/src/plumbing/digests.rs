use sha2::{Digest as _, Sha256};
use superslm_core::{Patience, kv, without_waiting};
use superslm_format::{Digest, Golden, Kind, Tag};

use crate::decoder::greedy;
use crate::{Budget, Error, Keep, Sequence, SequenceBuilder};

/// Reads `prompt`, then `steps` times picks a token greedily and reads it, `units` layer units a call.
///
/// Gives the digests of each layer's K/V, then of all the logits, then of the picked tokens.
pub fn digests(builder: SequenceBuilder, prompt: &[u32], steps: usize, units: usize) -> Result<Vec<Digest>, Error> {
    without_waiting(digests_async(builder, prompt, steps, units, Patience::Block)).ok_or(Error::WouldBlock)?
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
    compare(&digests_async(builder, &golden.prompt, golden.steps, units, patience).await?, golden)
}

pub(crate) fn compare(found: &[Digest], golden: &Golden) -> Result<(), Error> {
    match found.iter().zip(&golden.digests).position(|(found, expected)| found != expected) {
        Some(index) => Err(Error::Mismatch { part: part_name(index, found.len()) }),
        None => Ok(()),
    }
}

pub(crate) async fn digests_async(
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
        flush(&mut sequence, units, patience).await?;
        let logits = sequence.logits().expect("logits were asked for");
        all_logits.update(bytemuck::cast_slice(logits));
        if picked.len() == steps {
            break;
        }
        picked.push(greedy(&logits[..model.file().vocabulary().count()]));
        sequence.feed_tokens(&picked[picked.len() - 1..], Keep::Logits)?;
    }
    sequence.request_full_save()?;
    flush(&mut sequence, usize::MAX, patience).await?;
    let save = crate::save::open(&sequence.take_full_save().expect("the save was stepped"), Kind::Sequence)?;
    let positions = save.values(Tag::KV.at(0))?.chunks_exact(kv::position_words(model.config()));
    let layer = |layer| {
        let words = kv::layer_words(model.config(), layer);
        let add = |hash: Sha256, position: &[i32]| hash.chain_update(bytemuck::cast_slice(&position[words.clone()]));
        positions.clone().fold(Sha256::new(), add)
    };
    let last = [all_logits, Sha256::new_with_prefix(bytemuck::cast_slice(&picked))];
    Ok((0..model.config().layers).map(layer).chain(last).map(|hash| hash.finalize().into()).collect())
}

async fn flush(sequence: &mut Sequence, units: usize, patience: Patience) -> Result<(), Error> {
    while sequence.step(&mut Budget::layers(units))?.is_working() {
        sequence.landed(patience).await?;
    }
    Ok(())
}

/// What the digest at `index` of `count` covers.
pub fn part_name(index: usize, count: usize) -> String {
    match count - index {
        1 => "the tokens".to_owned(),
        2 => "the logits".to_owned(),
        _ => format!("the K/V of layer {index}"),
    }
}
