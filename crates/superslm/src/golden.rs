//! Golden runs: a prompt and a few greedy tokens, of which every bit is hashed.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use sha2::{Digest as _, Sha256};
use superslm_core::{Output, Patience, argmax, kv};
use superslm_format::{Bytes, Container, Digest, Golden, Kind, Tag};

use crate::embed::{Embed, Encoder, Work, advance};
use crate::error::Error;
use crate::generate::{Keep, Session};
use crate::save;
use crate::scheduler::Budget;

/// Prefills `prompt` in a new session, and then decodes `steps` tokens greedily, `units` layer units a call.
///
/// Gives the digests of each layer's KV cache, then of all the logits, then of the picked tokens.
pub(crate) async fn digests(
    mut session: Session,
    prompt: &[u32],
    steps: usize,
    units: usize,
    patience: Patience,
) -> Result<Vec<Digest>, Error> {
    let weights = Arc::clone(&session.state.executor.weights);
    let (mut all_logits, mut picked) = (Sha256::new(), Vec::new());
    session.feed(prompt, Keep::Logits)?;
    loop {
        flush(&mut session, units, patience).await?;
        let logits = session.conversation.kept.get(Output::AllLogits).expect("logits were asked for");
        all_logits.update(bytemuck::cast_slice(logits));
        if picked.len() == steps {
            break;
        }
        let token = argmax(&logits[..weights.file().token_count()]);
        picked.push(token);
        session.feed(&[token], Keep::Logits)?;
    }

    save::request_full_save(&mut session, None)?;
    flush(&mut session, usize::MAX, patience).await?;
    let bytes = session.state.take_export().expect("the save was stepped");
    let length = bytes.len();
    let save =
        Container::unhashed(Bytes::new(bytes).map_err(|_| Error::OutOfMemory { bytes: length })?, Kind::Sequence)?;
    let (config, words) = (weights.config(), save.values::<i32>(Tag::KV.at(0))?);
    let mut hashes = vec![Sha256::new(); config.layers.len()];
    for (layer, hash) in hashes.iter_mut().enumerate() {
        let of_layer = kv::layer_words(config, layer);
        for position in words.chunks_exact(kv::position_words(config)) {
            hash.update(bytemuck::cast_slice(&position[of_layer.clone()]));
        }
    }
    hashes.extend([all_logits, Sha256::new_with_prefix(bytemuck::cast_slice(&picked))]);
    Ok(hashes.into_iter().map(|hash| hash.finalize().into()).collect())
}

pub(crate) fn compare(found: &[Digest], golden: &Golden) -> Result<(), Error> {
    match found.iter().zip(&golden.digests).position(|(found, expected)| found != expected) {
        Some(index) => Err(Error::Mismatch { part: Golden::part_name(index, found.len()) }),
        None => Ok(()),
    }
}

async fn flush(session: &mut Session, units: usize, patience: Patience) -> Result<(), Error> {
    while session.step(&mut Budget::layers(units))?.is_working() {
        session.wait(patience).await?;
    }
    Ok(())
}

/// The digest of an embedder's golden run: the embedding of a batch of tokens and a few more.
pub(crate) async fn of_embedder(encoder: &Encoder, patience: Patience) -> Result<Digest, Error> {
    let config = encoder.file().config();
    let tokens = (0..config.context.min(40)).map(|index| (index * index * 97 % config.vocabulary) as u32);
    let mut work = Embed::of_tokens(encoder, tokens.collect());
    loop {
        if let Poll::Ready(found) = advance(&mut work, &mut Budget::unlimited())? {
            return Ok(Sha256::digest(bytemuck::cast_slice(found[0].values())).into());
        }
        match patience {
            Patience::Block => work.wait()?,
            Patience::Yield => poll_fn(|context| work.poll(context.waker())?.map(Ok::<(), Error>)).await?,
        }
    }
}

pub(crate) fn compare_embedder(found: Digest, expected: Digest) -> Result<(), Error> {
    if found == expected { Ok(()) } else { Err(Error::Mismatch { part: "the embedding".to_owned() }) }
}
