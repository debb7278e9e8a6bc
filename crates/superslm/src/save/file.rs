//! A save as a file: the container around its state and its KV cache.

use std::io::Cursor;

use superslm_core::kv;
use superslm_format::{Bytes, Config, Container, FormatError, Kind, Tag, Writer};

use super::codec::{StateReader, StateWriter};
use crate::cache::SavedKv;
use crate::error::{Error, reserve};
use crate::weights::AdapterSpans;

const IN_MEMORY: &str = "memory takes every write";
/// More than a save's header, table and padding take.
const OVERHEAD: usize = 512;

pub(super) type OpenFile = Writer<Cursor<Vec<u8>>>;

/// A checked save.
#[derive(Debug)]
pub(crate) struct Save<T> {
    pub(super) state: T,
    file: Container,
}

pub(super) fn small(kind: Kind, state: StateWriter) -> Vec<u8> {
    finish(start(Vec::with_capacity(state.0.len() + OVERHEAD), kind, 1, state))
}

/// A file that lacks only the KV cache of `tokens`, and has room for that.
pub(super) fn full(
    kind: Kind,
    state: StateWriter,
    config: &Config,
    tokens: &[u32],
    adapters: &AdapterSpans,
) -> Result<OpenFile, Error> {
    let (mut bytes, changes) = (Vec::new(), adapters.changes(tokens.len()).collect::<Vec<_>>());
    let kv_bytes = tokens.len().saturating_mul(size_of::<u32>() + config.token_kv_bytes());
    reserve(&mut bytes, kv_bytes.saturating_add(state.0.len() + size_of_val(&changes[..]) + OVERHEAD))?;
    let mut file = start(bytes, kind, 4, state);
    file.section(Tag::KV_ADAPTERS.at(0), &changes).expect(IN_MEMORY);
    file.section(Tag::KV_TOKENS.at(0), tokens).and_then(|()| file.section::<i32>(Tag::KV.at(0), &[])).expect(IN_MEMORY);
    Ok(file)
}

fn start(bytes: Vec<u8>, kind: Kind, sections: usize, state: StateWriter) -> OpenFile {
    let mut file = Writer::new(Cursor::new(bytes), kind, sections).expect(IN_MEMORY);
    file.section(Tag::STATE.at(0), &state.0).expect(IN_MEMORY);
    file
}

pub(super) fn finish(file: OpenFile) -> Vec<u8> {
    file.finish().expect(IN_MEMORY).into_inner()
}

/// Checks the container, and that it has only a save's sections.
pub(crate) fn open(bytes: &[u8], kind: Kind) -> Result<Container, Error> {
    let bytes = Bytes::copy(bytes).map_err(|_| Error::OutOfMemory { bytes: bytes.len() })?;
    let file = Container::new(bytes, kind).map_err(Error::Save)?;
    let known = [Tag::STATE, Tag::KV_ADAPTERS, Tag::KV_TOKENS, Tag::KV].map(|tag| tag.at(0));
    let stranger = file.sections().map(|section| section.id).find(|id| !known.contains(id));
    stranger.map_or(Ok(file), |id| Err(Error::Save(id.error("has no place in a save"))))
}

impl<T> Save<T> {
    pub(super) fn read(
        bytes: &[u8],
        kind: Kind,
        read_state: impl FnOnce(&mut StateReader<'_>) -> Result<T, FormatError>,
    ) -> Result<Self, Error> {
        let file = open(bytes, kind)?;
        let state = file.values(Tag::STATE.at(0)).map(StateReader).and_then(|mut from| {
            let state = read_state(&mut from)?;
            from.end().map(|()| state)
        });
        Ok(Self { state: state.map_err(Error::Save)?, file })
    }

    /// Its KV cache, if it has any. The save must be of a model with this `config`.
    pub(super) fn kv(&self, config: &Config) -> Result<SavedKv<'_>, Error> {
        let (id, stride) = (Tag::KV.at(0), kv::position_words(config));
        if self.file.sections().count() == 1 {
            return Ok(SavedKv::default());
        }
        let tokens: &[u32] = self.file.values(Tag::KV_TOKENS.at(0)).map_err(Error::Save)?;
        let adapters = self.file.values(Tag::KV_ADAPTERS.at(0)).map_err(Error::Save)?;
        let words: &[i32] = self.file.values(id).map_err(Error::Save)?;
        match tokens.get(..words.len() / stride).filter(|_| words.len().is_multiple_of(stride)) {
            None => Err(Error::Save(id.error("does not hold whole positions of its tokens"))),
            Some(_) if !kv::is_in_range(config, words) => Err(Error::Save(id.error("has a value out of range"))),
            Some(tokens) => Ok(SavedKv { tokens, adapters, words }),
        }
    }
}
