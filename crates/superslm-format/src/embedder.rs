//! What an embedder's file has beyond its layers and its tokenizer.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};

use bytemuck::{Pod, Zeroable};

use crate::error::within;
use crate::{
    Config, Container, Digest, FormatError, NO_TOKEN, Rewrites, Runs, SectionId, Strings, Tag, Writer, limits,
};

const PREFIXES: SectionId = Tag(*b"EPRE").at(0);

pub(crate) const SECTIONS: [SectionId; 5] = {
    let [from, into] = Rewrites::sections(0);
    [Tag::EMBEDDER.at(0), PREFIXES, Runs::section(0), from, into]
};

/// How the hidden states of a text's tokens become one vector.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    /// Their mean.
    Mean = 0,
    /// The first token's.
    First = 1,
    /// The last token's.
    Last = 2,
}

/// How an embedder turns a text into a vector.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EmbedderSettings {
    /// How its hidden states are pooled.
    pub pooling: Pooling,
    /// Whether the vector is then brought to a length of 1.
    pub normalises: bool,
    /// The token before every text, and the one after it.
    pub frame: [Option<u32>; 2],
    /// The text before a plain text, before a query, and before a passage.
    pub prefixes: [String; 3],
    /// The usual cosine of a query with an unrelated passage, and with an unrelated query. Both have 16 fraction bits.
    pub baselines: [i32; 2],
    /// The least cosine with the checkpoint on the converter's texts, with 16 fraction bits. No result depends on it.
    pub fidelity: i32,
    /// The digest of its golden run, or zeros.
    pub golden: Digest,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stored {
    pooling: u32,
    normalises: u32,
    frame: [u32; 2],
    baselines: [i32; 2],
    fidelity: i32,
    golden: Digest,
}

/// What a search by words needs to know of characters beyond ASCII.
#[derive(Debug, Clone, Copy)]
pub struct WordRules<'a> {
    /// A constant of this type for each character, or 0 for one that is between words.
    pub classes: Runs<'a>,
    /// Takes away a character's case and accents.
    pub folds: Rewrites<'a>,
}

impl EmbedderSettings {
    /// The largest baseline, which leaves a fiftieth of the range to tell texts apart.
    pub const MOST_BASELINE: i32 = (1 << 16) * 49 / 50;

    /// The bytes of the section [`Tag::EMBEDDER`], which has all but the prefixes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { baselines, fidelity, golden, .. } = *self;
        let (pooling, normalises) = (self.pooling as u32, self.normalises.into());
        let frame = self.frame.map(|token| token.unwrap_or(NO_TOKEN));
        bytemuck::bytes_of(&Stored { pooling, normalises, frame, baselines, fidelity, golden }).to_vec()
    }

    /// Writes its sections.
    pub fn write<W: Read + Write + Seek>(&self, writer: &mut Writer<W>) -> io::Result<()> {
        writer.section(Tag::EMBEDDER.at(0), &self.to_bytes())?;
        Strings::write(writer, PREFIXES, &self.prefixes.each_ref().map(String::as_bytes))
    }

    pub(crate) fn read(file: &Container, config: &Config) -> Result<Self, FormatError> {
        let stored: Stored = file.exactly(Tag::EMBEDDER.at(0), 1)?[0];
        let frame = stored.frame.map(|token| Some(token).filter(|&token| token != NO_TOKEN));
        for token in frame.into_iter().flatten() {
            within("a token around each text", token as usize, 0..=config.vocabulary - 1)?;
        }
        within("an embedder's length in tokens", config.context, limits::EMBEDDER_TOKENS)?;
        let prefixes = Strings::check(file, PREFIXES, 3, limits::PREFIX_BYTES)?;
        within("the number of prefixes", prefixes.count(), 3..=3)?;
        for baseline in stored.baselines {
            within("a baseline", baseline, 0..=Self::MOST_BASELINE)?;
        }
        Runs::check(file, 0)?;
        Rewrites::check(file, 0)?;
        Ok(Self {
            pooling: [Pooling::Mean, Pooling::First, Pooling::Last]
                [within("the kind of pooling", stored.pooling as usize, 0..=2)?],
            normalises: within("the flag for normalising", stored.normalises, 0..=1)? == 1,
            frame,
            prefixes: [0, 1, 2].map(|index| prefixes.text(index).to_owned()),
            baselines: stored.baselines,
            fidelity: stored.fidelity,
            golden: stored.golden,
        })
    }
}

impl<'a> WordRules<'a> {
    /// A character that is part of a word.
    pub const IN_WORDS: u8 = 1;
    /// One that counts as a word by itself, since its script puts no spaces between words.
    pub const ALONE: u8 = 2;

    /// Writes their sections.
    pub fn write<W: Read + Write + Seek>(
        writer: &mut Writer<W>,
        classes: fn(char) -> u8,
        folds: &BTreeMap<String, String>,
    ) -> io::Result<()> {
        Runs::write(writer, 0, classes)?;
        Rewrites::write(writer, 0, folds)
    }

    pub(crate) fn read(file: &'a Container) -> Result<Self, FormatError> {
        Ok(Self { classes: Runs::read(file, 0)?, folds: Rewrites::read(file, 0)? })
    }
}
