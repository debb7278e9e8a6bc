//! A section that is a list of byte strings.

use std::io::{self, Read, Seek, Write};
use std::ops::Range;

use bytemuck::try_cast_slice;

use crate::error::within;
use crate::vocabulary::ascending;
use crate::{Container, FormatError, SectionId, Writer};

const AT_ONCE: usize = 4096;

/// A list of byte strings, borrowed from a file.
#[derive(Debug, Clone, Copy)]
pub struct Strings<'a> {
    /// Where each one ends in `bytes`.
    ends: &'a [u32],
    bytes: &'a [u8],
}

impl<'a> Strings<'a> {
    /// Writes `strings`, which have under 4 GiB between them, as section `id`.
    pub fn write<W: Read + Write + Seek>(
        writer: &mut Writer<W>,
        id: SectionId,
        strings: &[&'a [u8]],
    ) -> io::Result<()> {
        Self::write_each(writer, id, strings.len(), &|index| strings[index])
    }

    /// The same, for the `string` at each index below `count`.
    pub(crate) fn write_each<W: Read + Write + Seek>(
        writer: &mut Writer<W>,
        id: SectionId,
        count: usize,
        string: &dyn Fn(usize) -> &'a [u8],
    ) -> io::Result<()> {
        let (mut end, mut ends) = (0, Vec::new());
        writer.section(id, &[count as u32])?;
        // A few thousand at a time, so that neither the writes nor the memory grow large.
        for first in (0..count).step_by(AT_ONCE) {
            ends.clear();
            for index in first..count.min(first + AT_ONCE) {
                end += string(index).len() as u32;
                ends.push(end);
            }
            writer.append(&ends)?;
        }
        (0..count).try_for_each(|index| writer.append(string(index)))
    }

    /// How many there are.
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    /// The one at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> &'a [u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start as usize..self.ends[index] as usize]
    }

    /// All of them, in order.
    pub fn iter(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        (0..self.count()).map(move |index| self.get(index))
    }

    /// In a sorted list, finds each string that is `lead` and then a start of `text`, shortest first. Gives the length
    /// of that start, and the string's index.
    pub fn prefixes<'b>(self, lead: &'b [u8], text: &'b [u8]) -> impl Iterator<Item = (usize, usize)> + use<'a, 'b> {
        // The strings that agree with the bytes so far lie together, so the list serves as a trie.
        let narrow = move |range: &mut Range<usize>, (depth, &byte): (usize, &u8)| {
            range.start = self.first_past(range.clone(), depth, byte.checked_sub(1));
            range.end = self.first_past(range.clone(), depth, Some(byte));
            (range.start < range.end).then_some((depth + 1, range.start))
        };
        let firsts = lead.iter().chain(text).enumerate().scan(0..self.count(), narrow);
        firsts
            .filter(move |&(length, first)| length > lead.len() && self.get(first).len() == length)
            .map(move |(length, first)| (length - lead.len(), first))
    }

    /// The first string of `range` that has a byte at `depth`, and one above `byte`.
    fn first_past(&self, Range { mut start, mut end }: Range<usize>, depth: usize, byte: Option<u8>) -> usize {
        while start < end {
            let middle = start.midpoint(end);
            if self.get(middle).get(depth).copied() > byte { end = middle } else { start = middle + 1 }
        }
        start
    }

    /// Finds them, at a cost that does not depend on their size.
    pub(crate) fn read(file: &'a Container, id: SectionId) -> Result<Self, FormatError> {
        let split = |section: &'a [u8]| {
            let (count, rest) = section.split_first_chunk()?;
            let (ends, bytes) = rest.split_at_checked((u32::from_le_bytes(*count) as usize).checked_mul(4)?)?;
            Some(Self { ends: try_cast_slice(ends).ok()?, bytes })
        };
        split(file.values(id)?).ok_or_else(|| id.error("ends early"))
    }

    /// As [`read`](Self::read), and checks that there are up to `most` texts, in UTF-8, of up to `longest` bytes each.
    pub(crate) fn check(file: &'a Container, id: SectionId, most: usize, longest: usize) -> Result<Self, FormatError> {
        let (strings, mut start) = (Self::read(file, id)?, 0);
        within(format_args!("the number of texts in section {id}"), strings.count(), 0..=most)?;
        for &end in strings.ends {
            within(format_args!("the length of a text in section {id}"), i64::from(end) - start, 0..=longest as i64)?;
            start = end.into();
        }
        if start != strings.bytes.len() as i64 {
            Err(id.error("is not as long as its texts"))
        } else if strings.iter().any(|text| str::from_utf8(text).is_err()) {
            Err(id.error("has text that is not UTF-8"))
        } else {
            Ok(strings)
        }
    }

    /// Checks that none is empty, and that each comes after the one before.
    pub(crate) fn check_sorted(self, id: SectionId) -> Result<(), FormatError> {
        ascending(id, [&[][..]].into_iter().chain(self.iter()))
    }

    /// The one at `index`, of a list that has been checked.
    pub fn text(&self, index: usize) -> &'a str {
        str::from_utf8(self.get(index)).expect(crate::model::CHECKED)
    }
}
