//! The passages of an index, or a character's memories.

use std::sync::Arc;

use superslm_format::{IndexFile, IndexHead, StoredPassage, limits};

use super::shard::{SLOTS, Shard};
use super::tags::Tags;
use crate::embed::Encoder;
use crate::error::{Error, in_range, reserve};

/// Passages in order of id. A clone is cheap, and later changes to either do not show in the other.
#[derive(Debug, Clone)]
pub(crate) struct Store {
    pub(super) encoder: Encoder,
    /// None is empty.
    pub(super) shards: Vec<Arc<Shard>>,
    next_id: u32,
    count: usize,
    bytes: usize,
}

impl Store {
    pub(crate) fn new(encoder: &Encoder) -> Self {
        Self { encoder: encoder.clone(), shards: Vec::new(), next_id: 0, count: 0, bytes: 0 }
    }

    /// The passages of a file, with their vectors if `encoder` made those.
    pub(crate) fn read(encoder: &Encoder, file: &IndexFile) -> Self {
        let (mut store, head) = (Self::new(encoder), file.head());
        let is_own = head.embedder == *encoder.identity() && head.width as usize == encoder.width();
        for (StoredPassage { id, text, tags }, codes) in file.passages() {
            store.next_id = id;
            store.push_with(text.into(), &Tags(tags.into()), Some(codes).filter(|_| is_own));
        }
        Self { next_id: head.next_id, ..store }
    }

    /// Its file. It must be [filled](Self::is_filled).
    pub(crate) fn write(&self) -> Result<Vec<u8>, Error> {
        let (mut passages, mut room) = (Vec::new(), Vec::new());
        let live = || self.shards.iter().flat_map(|shard| shard.live().map(move |(slot, it)| (shard, slot, it)));
        reserve(&mut passages, self.count)?;
        for (shard, _, passage) in live() {
            let tags = &shard.tag_lists[usize::from(passage.tags)].0;
            passages.push(StoredPassage { id: passage.id, text: &passage.text, tags });
        }
        let (embedder, width) = (*self.encoder.identity(), self.encoder.width() as u32);
        let (head, mut rows) = (IndexHead { embedder, width, next_id: self.next_id }, live());
        reserve(&mut room, IndexFile::size(&head, &passages))?;
        let mut next =
            |codes: &mut [i8]| rows.next().into_iter().for_each(|(shard, slot, _)| shard.rows().read(slot, codes));
        Ok(IndexFile::write(room, head, &passages, &mut next).expect("memory takes every write"))
    }

    pub(crate) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn next_id(&self) -> u32 {
        self.next_id
    }

    /// Whether every passage has its vector.
    pub(crate) fn is_filled(&self) -> bool {
        self.shards.iter().rev().all(|shard| shard.is_filled())
    }

    /// Checks that so many more passages fit, with so many bytes in all their texts and tags.
    pub(crate) fn check_room(&self, count: usize, bytes: usize) -> Result<(), Error> {
        in_range("the number of passages", self.count + count, 0, limits::PASSAGES)?;
        in_range("the size of an index's text in bytes", self.bytes.saturating_add(bytes), 0, limits::INDEX_BYTES)?;
        let ever = (self.next_id as usize).saturating_add(count);
        in_range("the number of passages that were ever added", ever, 0, u32::MAX as usize - 1).map(drop)
    }

    /// Adds a passage, which gets the next id.
    pub(crate) fn push(&mut self, text: Arc<str>, tags: &Tags) {
        self.push_with(text, tags, None);
    }

    fn push_with(&mut self, text: Arc<str>, tags: &Tags, codes: Option<&[i8]>) {
        if self.shards.last().is_none_or(|last| last.passages.len() == SLOTS) {
            self.shards.push(Arc::new(Shard::new(&self.encoder)));
        }
        (self.count, self.bytes) = (self.count + 1, self.bytes + text.len() + tags.bytes());
        let last = self.shards.last_mut().expect("one was added");
        Arc::make_mut(last).push(&self.encoder, self.next_id, text, tags, codes);
        self.next_id += 1;
    }

    /// The shard and the slot of a passage.
    fn find(&self, id: u32) -> Option<(usize, usize)> {
        let index = self.shards.partition_point(|shard| shard.passages[0].id <= id).checked_sub(1)?;
        let passages = &self.shards[index].passages;
        let slot = passages.binary_search_by_key(&id, |passage| passage.id).ok()?;
        (!passages[slot].is_removed).then_some((index, slot))
    }

    pub(crate) fn get(&self, id: u32) -> Option<&str> {
        self.find(id).map(|(index, slot)| &*self.shards[index].passages[slot].text)
    }

    pub(crate) fn remove(&mut self, id: u32) -> bool {
        let Some((index, slot)) = self.find(id) else { return false };
        let shard = Arc::make_mut(&mut self.shards[index]);
        let passage = &shard.passages[slot];
        self.bytes -= passage.text.len() + shard.tag_lists[usize::from(passage.tags)].bytes();
        self.count -= 1;
        shard.remove(&self.encoder, slot);
        if 2 * shard.count < shard.passages.len() {
            self.compact(index);
        }
        true
    }

    /// Makes a shard anew without its removed passages, and joins it to each neighbour that is small too.
    fn compact(&mut self, index: usize) {
        let is_small = |index: usize| self.shards.get(index).is_some_and(|shard| shard.count < SLOTS / 4);
        let first = index - usize::from(index.checked_sub(1).is_some_and(is_small));
        let range = first..index + 1 + usize::from(is_small(index + 1));
        let (mut new, mut codes) = (Shard::new(&self.encoder), vec![0; self.encoder.width()]);
        for old in self.shards.drain(range) {
            let filled = old.filled();
            for (slot, passage) in old.live() {
                let known = (slot < filled).then(|| old.rows().read(slot, &mut codes)).map(|()| &codes[..]);
                let tags = &old.tag_lists[usize::from(passage.tags)];
                new.push(&self.encoder, passage.id, Arc::clone(&passage.text), tags, known);
            }
        }
        if new.count > 0 {
            self.shards.insert(first, Arc::new(new));
        }
    }
}
