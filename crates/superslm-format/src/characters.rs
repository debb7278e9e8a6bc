//! Tables about characters, which are in an embedder's file so that no later Unicode changes a result.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};

use crate::vocabulary::ascending;
use crate::{Container, FormatError, SectionId, Strings, Tag, Writer, limits};

const RUNS: Tag = Tag(*b"URUN");
const FROM: Tag = Tag(*b"UFRM");
const INTO: Tag = Tag(*b"UNTO");

/// A byte for every character, as runs: the first code point times 256, plus the byte.
#[derive(Debug, Clone, Copy)]
pub struct Runs<'a>(&'a [u32]);

/// Short texts, and what each is replaced with.
#[derive(Debug, Clone, Copy)]
pub struct Rewrites<'a> {
    from: Strings<'a>,
    into: Strings<'a>,
}

impl<'a> Runs<'a> {
    /// The byte of `character`.
    pub fn get(self, character: char) -> u8 {
        self.0[self.0.partition_point(|run| run >> 8 <= u32::from(character)) - 1] as u8
    }

    pub(crate) fn write<W: Read + Write + Seek>(
        writer: &mut Writer<W>,
        index: usize,
        value: fn(char) -> u8,
    ) -> io::Result<()> {
        let mut runs: Vec<u32> = Vec::new();
        for character in '\0'..=char::MAX {
            let byte = value(character);
            if runs.last().is_none_or(|&last| last as u8 != byte) {
                runs.push(u32::from(character) << 8 | u32::from(byte));
            }
        }
        writer.section(Self::section(index), &runs)
    }

    pub(crate) const fn section(index: usize) -> SectionId {
        RUNS.at(index)
    }

    pub(crate) fn read(file: &'a Container, index: usize) -> Result<Self, FormatError> {
        file.values(Self::section(index)).map(Self)
    }

    pub(crate) fn check(file: &Container, index: usize) -> Result<(), FormatError> {
        let (runs, id) = (Runs::read(file, index)?.0, Self::section(index));
        if runs.first().is_none_or(|run| run >> 8 != 0) {
            return Err(id.error("does not start at the first character"));
        }
        ascending(id, runs.iter().map(|run| run >> 8))
    }
}

impl<'a> Rewrites<'a> {
    /// What replaces the shortest start of `text` that has a replacement.
    pub fn of_start(self, text: &str) -> Option<&'a str> {
        self.from.prefixes(&[], text.as_bytes()).next().map(|(_, index)| self.into.text(index))
    }

    /// Adds `character` to `to`, or what replaces it.
    pub fn append(self, character: char, to: &mut String) {
        let bytes = &mut [0; 4];
        let own = character.encode_utf8(bytes);
        to.push_str(self.of_start(own).unwrap_or(own));
    }

    pub(crate) fn write<W: Read + Write + Seek>(
        writer: &mut Writer<W>,
        index: usize,
        table: &BTreeMap<String, String>,
    ) -> io::Result<()> {
        let (from, into): (Vec<_>, Vec<_>) =
            table.iter().map(|(from, into)| (from.as_bytes(), into.as_bytes())).unzip();
        Strings::write(writer, FROM.at(index), &from)?;
        Strings::write(writer, INTO.at(index), &into)
    }

    pub(crate) const fn sections(index: usize) -> [SectionId; 2] {
        [FROM.at(index), INTO.at(index)]
    }

    pub(crate) fn read(file: &'a Container, index: usize) -> Result<Self, FormatError> {
        Ok(Self { from: Strings::read(file, FROM.at(index))?, into: Strings::read(file, INTO.at(index))? })
    }

    pub(crate) fn check(file: &Container, index: usize) -> Result<(), FormatError> {
        let [from, into] =
            Self::sections(index).map(|id| Strings::check(file, id, limits::REWRITES, limits::REWRITE_BYTES));
        let from = from?;
        if into?.count() != from.count() {
            return Err(INTO.at(index).error("does not have one text for each that is replaced"));
        }
        from.check_sorted(FROM.at(index))
    }
}
