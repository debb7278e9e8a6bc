//! Makes saves.

use superslm_core::PAGE;
use superslm_format::Kind;

use super::codec::StateWriter;
use super::file;
use super::state::{SavedPrefix, SavedSequence};
use crate::error::Error;
use crate::generate::Session;
use crate::scheduler::{PooledPrefix, flush_alone};

pub(crate) fn small_save(session: &Session) -> Vec<u8> {
    file::small(Kind::Sequence, &state_of(session))
}

/// Writes the state now, and leaves the KV cache to the next steps. That goes `without` the pages of a prefix, if one
/// is given.
pub(crate) fn request_full_save(session: &mut Session, without: Option<&PooledPrefix>) -> Result<(), Error> {
    let (state, weights) = (&session.state, &session.state.executor.weights);
    let (tokens, mut first) = (state.settled_tokens(), 0);
    if let Some(PooledPrefix { pool, text, .. }) = without {
        if pool.executor.weights.identity() != weights.identity() {
            return Err(Error::OtherModel);
        }
        first = state.cache.agreement(&text.tokens, &text.adapters).min(tokens.len()) / PAGE * PAGE;
    }
    let export =
        file::full(Kind::Sequence, &state_of(session), weights.config(), (tokens, &state.cache.adapters), first)?;
    session.state.start_export(export);
    Ok(())
}

/// Blocks until the prefix is prefilled and its KV cache exported.
pub(crate) fn save_prefix(prefix: &PooledPrefix) -> Result<Vec<u8>, Error> {
    let (weights, text, mut follower) = (&prefix.pool.executor.weights, &prefix.text, prefix.follower());
    flush_alone(&mut follower)?;
    let mut state = StateWriter::default();
    SavedPrefix::write(&mut state, weights, prefix.progress().saturation, text);
    (follower.cache.tokens, follower.cache.adapters) = (text.tokens.clone(), text.adapters.clone());
    follower.start_export(file::full(Kind::Prefix, &state, weights.config(), (&text.tokens, &text.adapters), 0)?);
    flush_alone(&mut follower)?;
    Ok(follower.take_export().expect("the save was stepped"))
}

fn state_of(session: &Session) -> StateWriter {
    let mut state = StateWriter::default();
    SavedSequence::write(&mut state, session);
    state
}
