//! A save as a file: the container around its state and its KV cache.

use std::borrow::Cow;
use std::io::Cursor;
use std::sync::Arc;

use sha2::{Digest as _, Sha256};
use superslm_format::{Bytes, Config, Container, FormatError, Kind, Tag, Writer};

use super::codec::{StateReader, StateWriter};
use crate::cache::{KvExport, SavedKv};
use crate::error::{Error, reserve};
use crate::weights::AdapterSpans;

const IN_MEMORY: &str = "memory takes every write";
/// More than a save's header, table, padding and small sections take.
const OVERHEAD: usize = 1024;
const SECTIONS: [Tag; 6] = [Tag::STATE, Tag::STATE_HASH, Tag::KV_ADAPTERS, Tag::KV_TOKENS, Tag::KV_START, Tag::KV];

/// A save whose state has been checked.
#[derive(Debug)]
pub(crate) struct Save<T> {
    pub(crate) state: T,
    file: Arc<Container>,
    /// Whether the rest has been too.
    is_hashed: bool,
}

pub(super) fn small(kind: Kind, state: &StateWriter) -> Vec<u8> {
    start(Vec::with_capacity(state.0.len() + OVERHEAD), kind, 1, state).finish().expect(IN_MEMORY).into_inner()
}

/// The work of adding the KV cache of `tokens` to `state`, from position `first` on.
pub(super) fn full(
    kind: Kind,
    state: &StateWriter,
    config: &Config,
    (tokens, adapters): (&[u32], &AdapterSpans),
    first: usize,
) -> Result<KvExport, Error> {
    let (mut bytes, changes) = (Vec::new(), adapters.changes(tokens.len()).collect::<Vec<_>>());
    let kv_bytes = (tokens.len() - first).saturating_mul(config.token_kv_bytes());
    reserve(
        &mut bytes,
        kv_bytes.saturating_add(state.0.len() + size_of_val(tokens) + size_of_val(&changes[..]) + OVERHEAD),
    )?;
    let mut file = start(bytes, kind, SECTIONS.len(), state);
    file.section(Tag::STATE_HASH.at(0), &Sha256::digest(&state.0)).expect(IN_MEMORY);
    file.section(Tag::KV_ADAPTERS.at(0), &changes).expect(IN_MEMORY);
    file.section(Tag::KV_TOKENS.at(0), tokens).expect(IN_MEMORY);
    if first > 0 {
        file.section(Tag::KV_START.at(0), &[first as u32]).expect(IN_MEMORY);
    }
    file.section::<i32>(Tag::KV.at(0), &[]).expect(IN_MEMORY);
    Ok(KvExport::new(file, (tokens.to_vec(), adapters.clone()), first))
}

fn start(bytes: Vec<u8>, kind: Kind, sections: usize, state: &StateWriter) -> Writer<Cursor<Vec<u8>>> {
    let mut file = Writer::new(Cursor::new(bytes), kind, sections).expect(IN_MEMORY);
    file.section(Tag::STATE.at(0), &state.0).expect(IN_MEMORY);
    file
}

impl<T> Save<T> {
    /// Bytes that are only lent take long to copy, so they are hashed now too. Those that are given are left to steps,
    /// if the state has a hash of its own.
    pub(super) fn read(
        bytes: Cow<'_, [u8]>,
        kind: Kind,
        read_state: impl FnOnce(&mut StateReader<'_>) -> Result<T, FormatError>,
    ) -> Result<Self, Error> {
        let (length, is_given) = (bytes.len(), matches!(bytes, Cow::Owned(_)));
        let bytes = match bytes {
            Cow::Borrowed(bytes) => Bytes::copy(bytes),
            Cow::Owned(bytes) => Bytes::new(bytes),
        };
        let bytes = bytes.map_err(|_| Error::OutOfMemory { bytes: length })?;
        Self::check(bytes, kind, is_given, read_state).map_err(Error::Save)
    }

    fn check(
        bytes: Bytes,
        kind: Kind,
        is_given: bool,
        read_state: impl FnOnce(&mut StateReader<'_>) -> Result<T, FormatError>,
    ) -> Result<Self, FormatError> {
        let file = Container::unhashed(bytes, kind)?;
        let state_hash = file.get(Tag::STATE_HASH.at(0)).filter(|_| is_given);
        if state_hash.is_none() {
            file.check_hash()?;
        }
        if let Some(section) = file.sections().find(|section| !SECTIONS.map(|tag| tag.at(0)).contains(&section.id)) {
            return Err(section.id.error("has no place in a save"));
        }
        let mut from = StateReader(file.values(Tag::STATE.at(0))?);
        if state_hash.is_some_and(|hash| *hash != *Sha256::digest(from.0)) {
            return Err(FormatError::Hash);
        }
        let state = read_state(&mut from)?;
        from.end()?;
        Ok(Self { state, is_hashed: state_hash.is_none(), file: Arc::new(file) })
    }

    /// Its KV cache, if it has any. The save must be of a model with this `config`.
    pub(super) fn kv(&self, config: &Config) -> Result<Option<SavedKv>, Error> {
        let is_full = self.file.sections().count() > 1;
        is_full.then(|| SavedKv::new(Arc::clone(&self.file), config, self.is_hashed)).transpose().map_err(Error::Save)
    }
}
