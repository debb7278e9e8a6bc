//! Finds the tokens that are known by their whole spelling.

use std::ops::Range;

use superslm_format::{AddedKind, AddedToken, Vocabulary};

/// Where each token is, in order.
pub(super) type Found = Vec<(Range<usize>, u32)>;

/// Some added tokens, in order of spelling.
pub(super) struct Finder<'a>(Vec<(&'a [u8], AddedToken)>);

impl<'a> Finder<'a> {
    /// Those that are looked for after the text is normalised, or those before.
    pub(super) fn new(vocabulary: &Vocabulary<'a>, normalised: bool) -> Self {
        let chosen = vocabulary.added.iter().filter(|added| added.is(AddedKind::Normalised) == normalised);
        let mut spellings: Vec<_> = chosen.map(|&added| (vocabulary.spelling(added.id()), added)).collect();
        spellings.sort_by_key(|&(spelling, _)| spelling);
        Self(spellings)
    }

    /// Finds them leftmost and then longest. A control token may not touch a `plain` range.
    pub(super) fn find(&self, text: &str, plain: &[Range<usize>]) -> Found {
        let (text, mut found, mut start) = (text.as_bytes(), Vec::new(), 0);
        while start < text.len() && !self.0.is_empty() {
            // Narrows the sorted spellings a byte at a time, as a walk down a trie would.
            let (mut fitting, mut longest) = (&self.0[..], None);
            for (depth, byte) in text[start..].iter().enumerate() {
                fitting = &fitting[fitting.partition_point(|(spelling, _)| spelling.get(depth) < Some(byte))..];
                fitting = &fitting[..fitting.partition_point(|(spelling, _)| spelling.get(depth) == Some(byte))];
                let Some(&(spelling, added)) = fitting.first() else { break };
                let end = start + depth + 1;
                let later = || plain[plain.partition_point(|range| range.end <= start)..].iter();
                let touches_plain = || later().take_while(|range| range.start < end).any(|range| !range.is_empty());
                if spelling.len() == depth + 1 && !(added.is(AddedKind::Control) && touches_plain()) {
                    longest = Some((start..end, added.id()));
                }
            }
            start = longest.as_ref().map_or(start + 1, |(range, _)| range.end);
            found.extend(longest);
        }
        found
    }

    /// Drops from `found` what more text could change, and says how much of `text` is settled.
    ///
    /// More text could complete an added token, or make a longer one of it.
    pub(super) fn settle(&self, text: &str, found: &mut Found) -> usize {
        let unfinished =
            |spelling: &[u8]| (1..spelling.len()).rfind(|&length| text.as_bytes().ends_with(&spelling[..length]));
        let longest = self.0.iter().filter_map(|(spelling, _)| unfinished(spelling)).max();
        let limit = text.floor_char_boundary(text.len() - longest.unwrap_or(0));
        let mut dropped = found.drain(found.partition_point(|(range, _)| range.end <= limit)..);
        dropped.next().map_or(limit, |(range, _)| range.start.min(limit))
    }
}
