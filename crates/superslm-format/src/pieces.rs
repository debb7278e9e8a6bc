//! The tables of the two tokenizers that only embedders have: WordPiece and Unigram.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};

use crate::error::within;
use crate::{Config, Container, FormatError, Rewrites, Runs, SectionId, Strings, Tag, Writer, limits};

pub(crate) const RULES: SectionId = Tag(*b"URUL").at(0);
const TEXTS: SectionId = Tag(*b"UTXT").at(0);
const TOKENS: SectionId = Tag(*b"UTOK").at(0);
const COSTS: SectionId = Tag(*b"UCST").at(0);

/// The first table of each kind belongs to the words of a search.
const FIRST: usize = 1;
const SECOND: usize = 2;

pub(crate) const SECTIONS: [SectionId; 10] = {
    let ([a, b], [c, d]) = (Rewrites::sections(FIRST), Rewrites::sections(SECOND));
    [RULES, TEXTS, TOKENS, COSTS, Runs::section(FIRST), Runs::section(SECOND), a, b, c, d]
};

/// How a word is cut into pieces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PieceRule {
    /// The longest piece first, as in BERT.
    WordPiece = 0,
    /// The pieces that cost least together, as in SentencePiece.
    Unigram = 1,
}

/// A tokenizer's tables, borrowed from a file.
#[derive(Debug, Clone, Copy)]
pub struct Pieces<'a> {
    /// How a word is cut.
    pub rule: PieceRule,
    /// The token of what no piece spells.
    pub unknown: u32,
    /// For WordPiece, the most characters in a word that is not unknown.
    pub longest_word: usize,
    /// The pieces, in order of their bytes.
    pub texts: Strings<'a>,
    /// The token of each.
    pub tokens: &'a [u32],
    costs: &'a [[u32; 2]],
    /// The bits of each character that are constants of this type.
    pub classes: Runs<'a>,
    /// For WordPiece, the order into which marks are sorted between the two rewrites, or 0.
    pub orders: Runs<'a>,
    /// What normalises the text. Unigram has only the first.
    pub rewrites: [Rewrites<'a>; 2],
}

impl<'a> Pieces<'a> {
    /// A character that ends a word, and is no part of any.
    pub const SPACE: u8 = 1;
    /// One that is a word by itself.
    pub const ALONE: u8 = 2;
    /// One that is left out.
    pub const DROPPED: u8 = 4;
    /// One that joins the character before it in a grapheme.
    pub const EXTENDS: u8 = 8;
    /// One that joins the character after it.
    pub const PREPENDS: u8 = 16;
    /// One that joins neither.
    pub const BREAKS: u8 = 32;

    /// The fraction bits of a cost, which then holds any double from 1/8 to 512 exactly.
    pub const COST_POINT: i32 = 55;

    /// For Unigram, the cost of the piece at `index`. After the last piece comes that of an unknown character.
    pub fn cost(&self, index: usize) -> u64 {
        bytemuck::cast(self.costs[index])
    }

    pub(crate) fn read(file: &'a Container) -> Result<Self, FormatError> {
        let [rule, unknown, longest_word] = file.exactly::<[u32; 3]>(RULES, 1)?[0];
        Ok(Self {
            rule: [PieceRule::WordPiece, PieceRule::Unigram][within("the kind of tokenizer", rule as usize, 0..=1)?],
            unknown,
            longest_word: within("the longest word", longest_word as usize, 0..=limits::TOKEN_BYTES)?,
            texts: Strings::read(file, TEXTS)?,
            tokens: file.values(TOKENS)?,
            costs: file.values(COSTS)?,
            classes: Runs::read(file, FIRST)?,
            orders: Runs::read(file, SECOND)?,
            rewrites: [Rewrites::read(file, FIRST)?, Rewrites::read(file, SECOND)?],
        })
    }

    pub(crate) fn check(file: &Container, config: &Config) -> Result<(), FormatError> {
        let pieces = Pieces::read(file)?;
        let longest = if pieces.rule == PieceRule::Unigram { limits::UNIGRAM_PIECE_BYTES } else { limits::TOKEN_BYTES };
        let texts = Strings::check(file, TEXTS, config.vocabulary, longest)?;
        texts.check_sorted(TEXTS)?;
        let costs = if pieces.rule == PieceRule::Unigram { texts.count() + 1 } else { 0 };
        file.exactly::<[u32; 2]>(COSTS, costs as u64)?;
        for &token in file.exactly::<u32>(TOKENS, texts.count() as u64)?.iter().chain([&pieces.unknown]) {
            within("a token in the tokenizer's tables", token as usize, 0..=config.vocabulary - 1)?;
        }
        [FIRST, SECOND].into_iter().try_for_each(|index| Runs::check(file, index).and(Rewrites::check(file, index)))
    }
}

/// The same tables, to be written.
#[derive(Debug, Clone)]
pub struct PieceTables {
    /// How a word is cut.
    pub rule: PieceRule,
    /// The token of what no piece spells.
    pub unknown: u32,
    /// For Unigram, the cost of that.
    pub unknown_cost: u64,
    /// For WordPiece, the most characters in a word that is not unknown.
    pub longest_word: usize,
    /// Each piece's token and, for Unigram, its cost.
    pub pieces: BTreeMap<String, (u32, u64)>,
    /// As in [`Pieces`].
    pub classes: fn(char) -> u8,
    /// As in [`Pieces`].
    pub orders: fn(char) -> u8,
    /// As in [`Pieces`].
    pub rewrites: [BTreeMap<String, String>; 2],
}

impl PieceTables {
    /// Writes the tokenizer's sections.
    pub fn write<W: Read + Write + Seek>(&self, writer: &mut Writer<W>) -> io::Result<()> {
        let (tokens, mut costs): (Vec<u32>, Vec<u64>) = self.pieces.values().copied().unzip();
        costs.push(self.unknown_cost);
        writer.section(RULES, &[self.rule as u32, self.unknown, self.longest_word as u32])?;
        Strings::write(writer, TEXTS, &Vec::from_iter(self.pieces.keys().map(String::as_bytes)))?;
        writer.section(TOKENS, &tokens)?;
        writer.section(COSTS, if self.rule == PieceRule::Unigram { &costs } else { &[] })?;
        Runs::write(writer, FIRST, self.classes)?;
        Runs::write(writer, SECOND, self.orders)?;
        Rewrites::write(writer, FIRST, &self.rewrites[0])?;
        Rewrites::write(writer, SECOND, &self.rewrites[1])
    }
}
