//! Finds the tokens that are known by their whole text.

use std::ops::Range;

use superslm_format::{AddedKind, AddedSet, AddedToken, CharClass, Vocabulary};

/// Where each token is, with the white space that it takes in, in order.
pub(super) type Found = Vec<(Range<usize>, AddedToken)>;

pub(super) struct Finder<'a> {
    vocabulary: Vocabulary<'a>,
    set: &'a AddedSet,
}

impl<'a> Finder<'a> {
    pub(super) fn new(vocabulary: Vocabulary<'a>, set: &'a AddedSet) -> Self {
        Self { vocabulary, set }
    }

    /// Finds them leftmost and then longest. A control or markup token may not touch a `plain` range.
    pub(super) fn find(&self, text: &str, plain: &[Range<usize>]) -> Found {
        let (mut found, mut start, mut last_end) = (Vec::new(), 0, 0);
        while start < text.len() && !self.set.by_text.is_empty() {
            let Some((mut end, added)) = self.longest_at(text.as_bytes(), start, plain) else {
                start += 1;
                continue;
            };
            if added.strips_left() {
                start = last_end + self.without_last_spaces(&text[last_end..start]);
            }
            // As in the `tokenizers` crate, a token that starts in that white space is still found.
            while let Some(space) =
                text[end..].chars().next().filter(|&letter| added.strips_right() && self.is_space(letter))
                && self.longest_at(text.as_bytes(), end, plain).is_none()
            {
                end += space.len_utf8();
            }
            found.push((start..end, added));
            (start, last_end) = (end, end);
        }
        found
    }

    /// Narrows the sorted texts a byte at a time, as a walk down a trie would. Gives the token's end too.
    fn longest_at(&self, text: &[u8], start: usize, plain: &[Range<usize>]) -> Option<(usize, AddedToken)> {
        let (mut fitting, mut longest) = (&self.set.by_text[..], None);
        for (depth, byte) in text[start..].iter().enumerate() {
            fitting = &fitting[fitting.partition_point(|(own, _)| own.as_bytes().get(depth) < Some(byte))..];
            fitting = &fitting[..fitting.partition_point(|(own, _)| own.as_bytes().get(depth) == Some(byte))];
            let Some((own, added)) = fitting.first() else { break };
            let end = start + depth + 1;
            let later = || plain[plain.partition_point(|range| range.end <= start)..].iter();
            let touches_plain = || later().take_while(|range| range.start < end).any(|range| !range.is_empty());
            let needs_trust = added.is(AddedKind::Control) || added.is(AddedKind::Markup);
            if own.len() == depth + 1 && !(needs_trust && touches_plain()) {
                longest = Some((end, *added));
            }
        }
        longest
    }

    /// Drops from `found` what more text could change, and says how much of `text` is settled.
    ///
    /// More text could complete an added token, make a longer one of it, or give it more white space to take in.
    pub(super) fn settle(&self, text: &str, found: &mut Found) -> usize {
        let could_grow = |&start: &usize| {
            let end = &text.as_bytes()[start..];
            let next = self.set.by_text.get(self.set.by_text.partition_point(|(own, _)| own.as_bytes() <= end));
            next.is_some_and(|(own, _)| own.as_bytes().starts_with(end))
        };
        let unfinished = (text.len().saturating_sub(self.set.longest)..text.len()).find(could_grow);
        let mut limit = text.floor_char_boundary(unfinished.unwrap_or(text.len()));
        while let Some((range, _)) =
            found.pop_if(|(range, added)| range.end > limit || range.end == text.len() && added.strips_right())
        {
            limit = limit.min(range.start);
        }
        let last_end = found.last().map_or(0, |(range, _)| range.end);
        if self.set.strips_left { last_end + self.without_last_spaces(&text[last_end..limit]) } else { limit }
    }

    fn without_last_spaces(&self, text: &str) -> usize {
        text.trim_end_matches(|letter| self.is_space(letter)).len()
    }

    fn is_space(&self, letter: char) -> bool {
        self.vocabulary.class(letter) == CharClass::Space
    }
}
