//! Makes saves.

use superslm_format::Kind;

use super::codec::StateWriter;
use super::file;
use super::state::{SavedPrefix, SavedSequence};
use crate::error::Error;
use crate::generate::Session;
use crate::scheduler::{PooledPrefix, flush_alone};

pub(crate) fn small_save(session: &Session) -> Vec<u8> {
    file::small(Kind::Sequence, state_of(session))
}

/// Writes the state now, and leaves the KV cache to the next steps.
pub(crate) fn request_full_save(session: &mut Session) -> Result<(), Error> {
    session.state.adopt_base();
    let (cache, config) = (&session.state.cache, session.state.executor.weights.config());
    let file = file::full(Kind::Sequence, state_of(session), config, cache.cached_tokens(), &cache.adapters)?;
    session.state.start_export(file)
}

pub(crate) fn take_full_save(session: &mut Session) -> Option<Vec<u8>> {
    session.state.take_export().map(file::finish)
}

/// Blocks until the prefix is prefilled and its KV cache exported.
pub(crate) fn save_prefix(prefix: &PooledPrefix) -> Result<Vec<u8>, Error> {
    let (weights, text, mut follower) = (&prefix.pool.executor.weights, &prefix.text, prefix.follower());
    flush_alone(&mut follower)?;
    let mut state = StateWriter::default();
    SavedPrefix::write(&mut state, weights, prefix.progress().saturation, text);
    follower.start_export(file::full(Kind::Prefix, state, weights.config(), &text.tokens, &text.adapters)?)?;
    flush_alone(&mut follower)?;
    Ok(file::finish(follower.take_export().expect("the save was stepped")))
}

fn state_of(session: &Session) -> StateWriter {
    let mut state = StateWriter::default();
    SavedSequence::write(&mut state, session);
    state
}
