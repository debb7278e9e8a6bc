//! The work of one search.

use std::sync::Arc;
use std::task::Poll;

use superslm_core::fixed::ACTIVATION_POINT;

use super::rows::QueryVector;
use super::shard::Shard;
use super::store::Store;
use super::tags::Tags;
use super::words::{Word, each_word, weigh};
use crate::embed::{Embed, Encoder, Progress, TextKind, Work, ready};
use crate::error::Error;
use crate::hit::Hit;
use crate::scheduler::Meter;

/// The different words of a query that count, and the bytes in which they are looked for.
const QUERY_WORDS: usize = 64;
const QUERY_BYTES: usize = 16 << 10;

/// Embeds the passages of some stores that lack their vectors.
#[derive(Debug)]
pub(crate) struct CatchUp {
    encoder: Encoder,
    /// Each with whether it holds memories.
    shards: Vec<(Arc<Shard>, bool)>,
    filled: usize,
}

/// A search of stores as they stood when it was made.
#[derive(Debug)]
pub(crate) struct Search {
    passages: CatchUp,
    query: Query,
    /// Without these, it sees every passage.
    reader: Option<Tags>,
    top: usize,
    /// Each word, with how many passages have it. Once every shard has been counted, with its weight instead.
    words: Vec<(Word, u64)>,
    mean_length: u64,
    /// The shards that have been counted, and then those that have been scored as well.
    visited: usize,
    /// The best passages, and the best memories. Each list has its best first, and a tie goes to the lower id.
    best: [Vec<Hit>; 2],
}

/// The text that is searched for or classified, on its way to being a vector.
#[derive(Debug)]
pub(super) struct Query {
    encoder: Encoder,
    text: Arc<str>,
    work: Option<Embed>,
    vector: Option<QueryVector>,
}

impl Query {
    pub(super) fn new(encoder: &Encoder, text: &str) -> Self {
        Self { encoder: encoder.clone(), text: text.into(), work: None, vector: None }
    }

    pub(super) fn vector(&mut self, meter: &mut Meter<'_>) -> Progress<&QueryVector> {
        if self.vector.is_none() {
            let start = || Embed::new(&self.encoder, TextKind::Query, vec![Arc::clone(&self.text)]);
            let found = ready!(self.work.get_or_insert_with(start).advance(meter));
            self.work = None;
            self.vector = Some(QueryVector::new(&self.encoder, &found[0])?);
        }
        Ok(self.vector.as_ref().map_or(Poll::Pending, Poll::Ready))
    }

    pub(super) fn wait(&mut self) -> Result<(), Error> {
        self.work.as_mut().map_or(Ok(()), Embed::wait)
    }
}

impl CatchUp {
    /// `encoder` has the same file as the stores' own.
    pub(crate) fn new(encoder: &Encoder, lore: Option<&Store>, memories: Option<&Store>) -> Self {
        let mut shards = Vec::new();
        for (store, is_memory) in [(lore, false), (memories, true)] {
            shards.extend(store.iter().flat_map(|store| &store.shards).map(|shard| (Arc::clone(shard), is_memory)));
        }
        Self { encoder: encoder.clone(), shards, filled: 0 }
    }
}

impl Work<()> for CatchUp {
    fn advance(&mut self, meter: &mut Meter<'_>) -> Progress<()> {
        while let Some((shard, _)) = self.shards.get(self.filled) {
            ready!(shard.fill(&self.encoder, meter));
            self.filled += 1;
        }
        Ok(Poll::Ready(()))
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.shards.get(self.filled).map_or(Ok(()), |(shard, _)| shard.wait())
    }
}

impl Search {
    pub(crate) fn new(passages: CatchUp, text: &str, reader: Option<Tags>, top: usize) -> Self {
        let (query, mut words) = (Query::new(&passages.encoder, text), Vec::new());
        each_word(passages.encoder.file().word_rules(), &text[..text.floor_char_boundary(QUERY_BYTES)], &mut |word| {
            if words.len() < QUERY_WORDS && !words.contains(&(word, 0)) {
                words.push((word, 0));
            }
        });
        Self { passages, query, reader, top, words, mean_length: 0, visited: 0, best: Default::default() }
    }

    fn count(&mut self, index: usize) {
        let shards = &self.passages.shards;
        for (word, count) in &mut self.words {
            *count += shards[index].0.words.count(*word);
        }
        if index + 1 == shards.len() {
            let passages = shards.iter().map(|(shard, _)| shard.count as u64).sum();
            let words: u64 = shards.iter().map(|(shard, _)| shard.words.total).sum();
            self.mean_length = (words << ACTIVATION_POINT) / passages;
            weigh(&mut self.words, passages);
        }
    }

    fn score(&mut self, index: usize, cosines: Vec<i32>) {
        let (shard, is_memory) = &self.passages.shards[index];
        let mut by_words = vec![0; cosines.len()];
        for &(word, weight) in self.words.iter().filter(|&&(_, weight)| weight > 0) {
            shard.words.score(word, weight, self.mean_length, &mut by_words);
        }
        let [baseline, _] = self.passages.encoder.settings().baselines;
        let stretch = (1i64 << (2 * ACTIVATION_POINT)) / i64::from((1 << ACTIVATION_POINT) - baseline);
        let best = &mut self.best[usize::from(*is_memory)];
        let mut admitted = vec![None; shard.tag_lists.len()];
        let mut floor = best.get(self.top - 1).map_or(i32::MIN, |last| last.score);
        for (slot, (cosine, by_words)) in cosines.into_iter().zip(by_words).enumerate() {
            let by_meaning = ((i64::from(cosine - baseline) * stretch) >> ACTIVATION_POINT) as i32;
            let score = (by_meaning + by_words as i32) >> 1;
            if score <= floor {
                continue;
            }
            let passage = &shard.passages[slot];
            let admit = || self.reader.as_ref().is_none_or(|own| shard.tag_lists[usize::from(passage.tags)].admit(own));
            if !passage.is_removed && *admitted[usize::from(passage.tags)].get_or_insert_with(admit) {
                let hit = Hit { id: passage.id, is_memory: *is_memory, score, text: Arc::clone(&passage.text) };
                best.truncate(self.top - 1);
                best.insert(best.partition_point(|earlier| earlier.score >= score), hit);
                floor = best.get(self.top - 1).map_or(i32::MIN, |last| last.score);
            }
        }
    }
}

impl Work<Vec<Hit>> for Search {
    fn advance(&mut self, meter: &mut Meter<'_>) -> Progress<Vec<Hit>> {
        ready!(self.passages.advance(meter));
        let shards = self.passages.shards.len();
        while self.visited < 2 * shards {
            let vector = ready!(self.query.vector(meter));
            if meter.is_spent() || !meter.has_time_for_a_piece() {
                return Ok(Poll::Pending);
            }
            if let Some(index) = self.visited.checked_sub(shards) {
                let shard = &self.passages.shards[index].0;
                let cosines = shard.rows().cosines(vector, shard.passages.len());
                self.score(index, cosines);
                meter.spend(1);
            } else {
                self.count(self.visited);
            }
            self.visited += 1;
            meter.note_progress();
        }
        Ok(Poll::Ready(std::mem::take(&mut self.best).concat()))
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.passages.wait().and_then(|()| self.query.wait())
    }
}
