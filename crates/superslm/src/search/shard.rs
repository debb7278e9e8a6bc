//! Up to a thousand passages, with their words and their vectors.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};
use std::task::Poll;

use superslm_core::UNIT_BATCH;

use super::rows::Rows;
use super::tags::Tags;
use super::words::WordLists;
use crate::embed::{Embed, Encoder, Progress, Shared, TextKind, Work, ready};
use crate::error::Error;
use crate::scheduler::Meter;

/// The slots in a shard. Searching one is a layer unit, and changing one that a search holds copies it.
pub(super) const SLOTS: usize = 1024;

#[derive(Debug, Clone)]
pub(super) struct Passage {
    pub(super) id: u32,
    pub(super) text: Arc<str>,
    /// An index into the shard's lists of tags.
    pub(super) tags: u16,
    /// It keeps its slot until the shard is made anew.
    pub(super) is_removed: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Shard {
    /// In order of id.
    pub(super) passages: Vec<Passage>,
    /// How many of those have not been removed.
    pub(super) count: usize,
    pub(super) tag_lists: Vec<Tags>,
    pub(super) words: WordLists,
    vectors: Arc<Vectors>,
}

/// The vectors of the first slots. Copies of a shard share these, so that each passage is embedded only once.
#[derive(Debug)]
struct Vectors {
    rows: RwLock<Rows>,
    /// How many rows there are.
    filled: AtomicUsize,
    /// The slots of the longest copy. Only that one may add another.
    claimed: AtomicUsize,
    work: Shared<Embed>,
}

impl Vectors {
    fn new(rows: Rows, claimed: usize) -> Arc<Self> {
        let (filled, claimed) = (rows.len().into(), claimed.into());
        Arc::new(Self { rows: RwLock::new(rows), filled, claimed, work: Shared::new() })
    }

    fn push(&self, codes: &[i8]) -> Result<(), Error> {
        let mut rows = self.rows.write().unwrap_or_else(PoisonError::into_inner);
        rows.push(codes).map(|()| self.filled.store(rows.len(), Release))
    }
}

impl Shard {
    pub(super) fn new(encoder: &Encoder) -> Self {
        let (passages, tag_lists, words) = Default::default();
        Self { passages, count: 0, tag_lists, words, vectors: Vectors::new(Rows::new(encoder.width()), 0) }
    }

    pub(super) fn rows(&self) -> RwLockReadGuard<'_, Rows> {
        self.vectors.rows.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many of its first slots have their vectors.
    pub(super) fn filled(&self) -> usize {
        self.vectors.filled.load(Acquire).min(self.passages.len())
    }

    pub(super) fn is_filled(&self) -> bool {
        self.filled() == self.passages.len()
    }

    /// Adds a passage, with the `codes` of its vector if those are known. Any that cannot be kept are made again later.
    pub(super) fn push(&mut self, encoder: &Encoder, id: u32, text: Arc<str>, tags: &Tags, codes: Option<&[i8]>) {
        let slot = self.passages.len();
        if self.vectors.claimed.compare_exchange(slot, slot + 1, Relaxed, Relaxed).is_err() {
            let (mut own, mut codes) = (Rows::new(encoder.width()), vec![0; encoder.width()]);
            _ = (0..self.filled()).try_for_each(|row| {
                self.rows().read(row, &mut codes);
                own.push(&codes)
            });
            self.vectors = Vectors::new(own, slot + 1);
        }
        if let Some(codes) = codes.filter(|_| self.is_filled()) {
            _ = self.vectors.push(codes);
        }
        let known = self.tag_lists.iter().rposition(|known| known == tags);
        self.tag_lists.extend(known.is_none().then(|| tags.clone()));
        self.words.push(encoder.file().word_rules(), &text);
        self.passages.push(Passage {
            id,
            text,
            tags: known.unwrap_or(self.tag_lists.len() - 1) as u16,
            is_removed: false,
        });
        self.count += 1;
    }

    pub(super) fn remove(&mut self, encoder: &Encoder, slot: usize) {
        self.words.remove(encoder.file().word_rules(), slot, &self.passages[slot].text);
        self.passages[slot].is_removed = true;
        self.count -= 1;
    }

    /// The slots that have not been removed.
    pub(super) fn live(&self) -> impl Iterator<Item = (usize, &Passage)> {
        self.passages.iter().enumerate().filter(|(_, passage)| !passage.is_removed)
    }

    /// Embeds the passages that lack their vectors.
    pub(super) fn fill(&self, encoder: &Encoder, meter: &mut Meter<'_>) -> Progress<()> {
        while !self.is_filled() {
            let mut work = ready!(self.vectors.work.claim());
            let next = self.passages[self.filled()..].iter().take(UNIT_BATCH).map(|passage| Arc::clone(&passage.text));
            let found = ready!(
                work.get_or_insert_with(|| Embed::new(encoder, TextKind::Passage, next.collect())).advance(meter)
            );
            *work = None;
            found.iter().try_for_each(|embedding| self.vectors.push(&embedding.codes()))?;
        }
        Ok(Poll::Ready(()))
    }

    pub(super) fn wait(&self) -> Result<(), Error> {
        self.vectors.work.wait(|embed| Some(embed))
    }
}
