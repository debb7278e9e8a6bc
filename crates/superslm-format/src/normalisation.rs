//! The tables of Unicode's normalisation form C, which are in the file so that no later Unicode changes a token.

use std::io::{self, Read, Seek, Write};

use crate::error::within;
use crate::vocabulary::ascending;
use crate::{Container, FormatError, SectionId, Tag, Writer, limits};

const ORDERS: SectionId = Tag(*b"TORD").at(0);
const DECOMPOSITIONS: SectionId = Tag(*b"TDEC").at(0);
const COMPOSITIONS: SectionId = Tag(*b"TCMP").at(0);
pub(crate) const SECTIONS: [SectionId; 3] = [ORDERS, DECOMPOSITIONS, COMPOSITIONS];

/// The most characters that one decomposes into.
const MOST_PARTS: usize = 4;

/// The tables, borrowed from a file. Hangul is not in them, since it follows a formula.
#[derive(Debug, Clone, Copy)]
pub struct Normalisation<'a> {
    orders: &'a [[u32; 2]],
    decompositions: &'a [[u32; 1 + MOST_PARTS]],
    /// The second character, the first, and what they make.
    compositions: &'a [[u32; 3]],
}

impl<'a> Normalisation<'a> {
    /// A character's canonical combining class.
    pub fn order(&self, character: char) -> u32 {
        let found = self.orders.binary_search_by_key(&u32::from(character), |entry| entry[0]);
        found.map_or(0, |index| self.orders[index][1])
    }

    /// The full canonical decomposition of a character, if it has one.
    pub fn decomposition(&self, character: char) -> Option<impl Iterator<Item = char> + use<'a>> {
        let index = self.decompositions.binary_search_by_key(&u32::from(character), |entry| entry[0]).ok()?;
        Some(
            self.decompositions[index][1..]
                .iter()
                .take_while(|&&part| part != 0)
                .flat_map(|&part| char::from_u32(part)),
        )
    }

    /// What two characters compose into.
    pub fn composition(&self, first: char, second: char) -> Option<char> {
        let key = [second.into(), first.into()];
        let index = self.compositions.binary_search_by_key(&key, |entry| [entry[0], entry[1]]).ok()?;
        char::from_u32(self.compositions[index][2])
    }

    /// Whether a character composes with any that comes before it.
    pub fn is_second(&self, character: char) -> bool {
        self.compositions.binary_search_by_key(&u32::from(character), |entry| entry[0]).is_ok()
    }

    pub(crate) fn read(file: &'a Container) -> Result<Self, FormatError> {
        Ok(Self {
            orders: file.values(ORDERS)?,
            decompositions: file.values(DECOMPOSITIONS)?,
            compositions: file.values(COMPOSITIONS)?,
        })
    }

    pub(crate) fn validate(&self) -> Result<(), FormatError> {
        check(ORDERS, self.orders, 1)?;
        check(DECOMPOSITIONS, self.decompositions, 1)?;
        check(COMPOSITIONS, self.compositions, 2)?;
        match self.decompositions.iter().any(|entry| entry[1] == 0) {
            true => Err(DECOMPOSITIONS.error("has a character that decomposes into nothing")),
            false => Ok(()),
        }
    }
}

/// Checks a table of characters that is in order of the first `keys` of each entry.
fn check<const N: usize>(id: SectionId, entries: &[[u32; N]], keys: usize) -> Result<(), FormatError> {
    within(format_args!("the number of entries in section {id}"), entries.len(), 0..=limits::NORMALISATION_ENTRIES)?;
    ascending(id, entries.iter().map(|entry| &entry[..keys]))?;
    let is_character = |&value: &u32| char::from_u32(value).is_some();
    if !entries.as_flattened().iter().all(is_character) {
        Err(id.error("has a value that is no character"))
    } else if entries.first().is_some_and(|entry| entry[0] < 0x80) {
        Err(id.error("changes ASCII"))
    } else {
        Ok(())
    }
}

/// The tables, to be written. Each may be in any order.
#[derive(Debug, Clone, Default)]
pub struct NormalisationTables {
    /// Each character whose canonical combining class is not 0, and that class.
    pub orders: Vec<(char, u8)>,
    /// Each character that decomposes, and its parts: four at most.
    pub decompositions: Vec<(char, Vec<char>)>,
    /// Each pair that composes, and what it makes.
    pub compositions: Vec<([char; 2], char)>,
}

impl NormalisationTables {
    pub(crate) fn write<W: Read + Write + Seek>(&self, writer: &mut Writer<W>) -> io::Result<()> {
        fn sorted<const N: usize>(entries: impl Iterator<Item = [u32; N]>) -> Vec<[u32; N]> {
            let mut entries: Vec<_> = entries.collect();
            entries.sort_unstable();
            entries
        }
        let decomposition = |(whole, parts): &(char, Vec<char>)| -> [u32; 1 + MOST_PARTS] {
            std::array::from_fn(|index| {
                index.checked_sub(1).map_or(Some(whole), |n| parts.get(n)).map_or(0, |&c| c.into())
            })
        };
        let composition = |&([first, second], whole): &([char; 2], char)| [second, first, whole].map(u32::from);
        writer.section(ORDERS, &sorted(self.orders.iter().map(|&(mark, order)| [mark.into(), order.into()])))?;
        writer.section(DECOMPOSITIONS, &sorted(self.decompositions.iter().map(decomposition)))?;
        writer.section(COMPOSITIONS, &sorted(self.compositions.iter().map(composition)))
    }
}
