//! The words of passages and queries, and the BM25 score that they give.

use std::collections::HashMap;

use superslm_core::fixed::ACTIVATION_POINT;
use superslm_core::probability::ln;
use superslm_core::random::split_mix;
use superslm_format::WordRules;

const ONE: u64 = 1 << ACTIVATION_POINT;
/// A few passages say little about how common a word is, so this many without it are imagined beside them.
const IMAGINED_PASSAGES: u64 = 16;

/// A word's hash, which stands for it.
pub(super) type Word = u64;

/// Calls `take` with each word of `text`, without its case, its accents or the `s` of a plural.
pub(super) fn each_word(rules: WordRules<'_>, text: &str, take: &mut dyn FnMut(Word)) {
    let mut word = String::new();
    let mut end = |word: &mut String| {
        let stem = word.strip_suffix('s').filter(|stem| stem.len() >= 3).unwrap_or(word);
        if !stem.is_empty() {
            take(stem.bytes().fold(0, |hash, byte| split_mix(hash ^ u64::from(byte))));
        }
        word.clear();
    };
    for character in text.chars() {
        if character.is_ascii_alphanumeric() {
            word.push(character.to_ascii_lowercase());
            continue;
        }
        match if character.is_ascii() { 0 } else { rules.classes.get(character) } {
            WordRules::IN_WORDS => rules.folds.append(character, &mut word),
            WordRules::ALONE => {
                end(&mut word);
                rules.folds.append(character, &mut word);
                end(&mut word);
            }
            _ => end(&mut word),
        }
    }
    end(&mut word);
}

/// How often one passage has a word.
#[derive(Debug, Clone, Copy)]
struct Posting {
    slot: u16,
    count: u16,
}

/// The words of one shard's passages.
#[derive(Debug, Clone, Default)]
pub(super) struct WordLists {
    postings: HashMap<Word, Vec<Posting>>,
    /// The words in each slot's passage.
    lengths: Vec<u32>,
    /// The same for all that have not been removed.
    pub(super) total: u64,
}

impl WordLists {
    /// Takes the passage in the next slot.
    pub(super) fn push(&mut self, rules: WordRules<'_>, text: &str) {
        let (slot, mut length) = (self.lengths.len() as u16, 0);
        each_word(rules, text, &mut |word| {
            let postings = self.postings.entry(word).or_default();
            match postings.last_mut().filter(|last| last.slot == slot) {
                Some(last) => last.count = last.count.saturating_add(1),
                None => postings.push(Posting { slot, count: 1 }),
            }
            length += 1;
        });
        self.lengths.push(length);
        self.total += u64::from(length);
    }

    pub(super) fn remove(&mut self, rules: WordRules<'_>, slot: usize, text: &str) {
        each_word(rules, text, &mut |word| {
            if let Some(postings) = self.postings.get_mut(&word)
                && let Ok(index) = postings.binary_search_by_key(&(slot as u16), |posting| posting.slot)
            {
                postings.remove(index);
            }
        });
        self.total -= u64::from(self.lengths[slot]);
    }

    /// How many passages have `word`.
    pub(super) fn count(&self, word: Word) -> u64 {
        self.postings.get(&word).map_or(0, |postings| postings.len() as u64)
    }

    /// Adds a word's `weight` to the score of each slot that has it: less for a long passage, and more for a repeat.
    /// `mean_length` has 16 fraction bits.
    pub(super) fn score(&self, word: Word, weight: u64, mean_length: u64, scores: &mut [u32]) {
        // BM25 with the usual k1 of 1.2 and b of 0.75, in tenths.
        let per_word = 9 * ONE * ONE / mean_length.max(1);
        for &Posting { slot, count } in self.postings.get(&word).into_iter().flatten() {
            let (slot, count) = (usize::from(slot), u64::from(count) * ONE);
            let length = u64::from(self.lengths[slot]);
            scores[slot] += (weight * 22 * count / (10 * count + 3 * ONE + length * per_word)) as u32;
        }
    }
}

/// Turns the count of `passages` that have each word of a query into that word's share of the score, with 16 fraction
/// bits. Rare words get more, and one that over half of many passages have gets nothing.
pub(super) fn weigh(words: &mut [(Word, u64)], passages: u64) {
    let rarity = |count: u64| {
        let odds = ((passages + IMAGINED_PASSAGES - count.max(1)) << 31) / (2 * count.max(1) + 1);
        ln(odds.max(1 << 30)) as u64
    };
    // However few words a query has, it takes two of the rarest to get the whole score.
    let total = words.iter().map(|&(_, count)| rarity(count)).sum::<u64>().max(2 * rarity(1));
    for (_, count) in words {
        *count = if *count == 0 { 0 } else { rarity(*count) * ONE / total };
    }
}
