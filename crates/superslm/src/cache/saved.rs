//! The KV cache in a save, which steps check and copy a piece at a time.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use superslm_core::{PAGE, kv, lock};
use superslm_format::{Bytes, Config, Container, FileHasher, FormatError, Tag};

use crate::weights::AdapterChange;

/// Keys and values in canonical order, and the tokens and adapters that gave them.
#[derive(Debug)]
pub(crate) struct SavedKv {
    file: Arc<Container>,
    /// The positions that it has. They start at a whole page.
    pub(crate) positions: Range<usize>,
    check: Mutex<Check>,
}

#[derive(Debug)]
enum Check {
    Hashing(Box<FileHasher>),
    IsWhole(bool),
}

const CHECKED: &str = "its sections were checked";

impl SavedKv {
    /// That of `file`, which is a full save of a model with this `config`. If the file `is_hashed`, the values are
    /// checked now too.
    pub(crate) fn new(file: Arc<Container>, config: &Config, is_hashed: bool) -> Result<Self, FormatError> {
        let (id, start_id, stride) = (Tag::KV.at(0), Tag::KV_START.at(0), kv::position_words(config));
        let (tokens, words) = (file.values::<u32>(Tag::KV_TOKENS.at(0))?, file.values::<i32>(id)?);
        file.values::<AdapterChange>(Tag::KV_ADAPTERS.at(0))?;
        let start = match file.get(start_id).map(|_| file.values::<u32>(start_id)).transpose()? {
            None => 0,
            Some(&[start]) if (start as usize).is_multiple_of(PAGE) => start as usize,
            Some(_) => return Err(start_id.error("is not the start of a page")),
        };
        let positions = start..start.saturating_add(words.len() / stride);
        if positions.end > tokens.len() || !words.len().is_multiple_of(stride) {
            return Err(id.error("does not hold whole positions of its tokens"));
        }
        if is_hashed && !kv::is_in_range(config, words) {
            return Err(id.error("has a value out of range"));
        }
        let check = if is_hashed { Check::IsWhole(true) } else { Check::Hashing(Box::default()) };
        Ok(Self { file, positions, check: Mutex::new(check) })
    }

    /// The file's bytes, if nobody else has them.
    pub(crate) fn into_bytes(self: Arc<Self>) -> Option<Bytes> {
        Some(Arc::into_inner(Arc::into_inner(self)?.file)?.into_bytes())
    }

    /// The tokens up to its last position.
    pub(super) fn tokens(&self) -> &[u32] {
        &self.file.values(Tag::KV_TOKENS.at(0)).expect(CHECKED)[..self.positions.end]
    }

    pub(super) fn adapters(&self) -> &[AdapterChange] {
        self.file.values(Tag::KV_ADAPTERS.at(0)).expect(CHECKED)
    }

    /// Whether the file is undamaged. It is pending if it has hashed a piece, and must be asked again.
    pub(crate) fn is_whole(&self) -> Poll<bool> {
        let check = &mut *lock(&self.check);
        match check {
            Check::IsWhole(is_whole) => return Poll::Ready(*is_whole),
            Check::Hashing(hasher) => {
                if let Some(hash) = hasher.advance(self.file.bytes()) {
                    *check = Check::IsWhole(hash == *self.file.identity());
                }
            }
        }
        Poll::Pending
    }

    /// The keys and values of some of its `positions`, unless one is out of range.
    pub(crate) fn words(&self, config: &Config, positions: Range<usize>) -> Option<&[i32]> {
        let [start, end] =
            [positions.start, positions.end].map(|at| (at - self.positions.start) * kv::position_words(config));
        Some(&self.file.values(Tag::KV.at(0)).expect(CHECKED)[start..end])
            .filter(|words| kv::is_in_range(config, words))
    }
}
