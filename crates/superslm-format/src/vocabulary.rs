use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Seek, Write};

use bytemuck::{Pod, Zeroable};
use sha2::{Digest as _, Sha256};

use crate::added::{self, ADDED};
use crate::error::within;
use crate::{
    AddedIndex, AddedKind, AddedToken, Bytes, Config, Container, Digest, FormatError, Kind, Normalisation,
    NormalisationTables, SectionId, Tag, Writer, limits,
};

/// Stands in the byte table for a byte that the vocabulary lacks.
pub const NO_TOKEN: u32 = u32::MAX;

const RULES: SectionId = Tag(*b"TRUL").at(0);
const OFFSETS: SectionId = Tag(*b"TOFF").at(0);
const TEXT: SectionId = Tag(*b"TTXT").at(0);
const MERGES: SectionId = Tag(*b"TMRG").at(0);
const CLASSES: SectionId = Tag(*b"TCLS").at(0);
const ENDS: SectionId = Tag(*b"TEND").at(0);
const WORDS: SectionId = Tag(*b"TWRD").at(0);
const JOINERS: SectionId = Tag(*b"TJOI").at(0);
pub(crate) const SECTIONS: [SectionId; 10] =
    [RULES, OFFSETS, TEXT, MERGES, ADDED, added::TEXTS, CLASSES, ENDS, WORDS, JOINERS];

/// How text is cut into words before merging.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SplitRule {
    /// GPT-2's pattern.
    Gpt2 = 0,
    /// Each number character alone, and GPT-2's pattern between them.
    DigitsThenGpt2 = 1,
    /// Llama 3's pattern, but with each number character alone.
    Qwen2 = 2,
    /// Llama 3's pattern.
    Llama3 = 3,
    /// Number characters in threes, and Llama 3's pattern between them.
    DigitsThenLlama3 = 4,
    /// SentencePiece's BPE, as Gemma has it. U+2581 is a space, a word starts at a space, and merging starts from
    /// characters and not bytes.
    SentencePiece = 5,
}

const SPLIT_CODES: [SplitRule; 6] = [
    SplitRule::Gpt2,
    SplitRule::DigitsThenGpt2,
    SplitRule::Qwen2,
    SplitRule::Llama3,
    SplitRule::DigitsThenLlama3,
    SplitRule::SentencePiece,
];

impl SplitRule {
    /// What SentencePiece writes for a space.
    pub const SPACE_MARK: char = '\u{2581}';
}

/// What the split rules need to know of a character.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CharClass {
    /// None of the others.
    Other = 0,
    /// Unicode's category L.
    Letter = 1,
    /// Unicode's category N.
    Number = 2,
    /// Unicode's property `White_Space`.
    Space = 3,
}

const CLASS_CODES: [CharClass; 4] = [CharClass::Other, CharClass::Letter, CharClass::Number, CharClass::Space];

/// One BPE merge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Merge {
    /// The left token and the right one.
    pub pair: [u32; 2],
    /// Lower ranks merge first.
    pub rank: u32,
    /// The token that replaces them.
    pub merged: u32,
}

/// The tokenizer's tables, borrowed from a file.
#[derive(Debug, Clone, Copy)]
pub struct Vocabulary<'a> {
    /// How text is cut into words.
    pub split: SplitRule,
    /// The token of each byte, or [`NO_TOKEN`].
    pub byte_tokens: &'a [u32],
    /// In order of id.
    pub added: &'a [AddedToken],
    /// The same, in order of the text by which they are found.
    pub added_index: &'a AddedIndex,
    /// The tokens that end a reply.
    pub ends: &'a [u32],
    /// The added token that stands before raw text.
    pub start: Option<u32>,
    /// If text is normalised.
    pub normalisation: Option<Normalisation<'a>>,
    words: &'a [u32],
    joiners: &'a [u32],
    offsets: &'a [u32],
    text: &'a [u8],
    merges: &'a [Merge],
    /// Where each [group](merge_group) of them starts, and where the last ends.
    merge_starts: &'a [u32],
    classes: &'a [u32],
}

const MERGE_GROUPS: usize = 1 << 14;

/// Each of the first tokens, which are the common ones, has a group for the merges that it starts. The rest share one,
/// so that the index stays small for any vocabulary.
fn merge_group([left, _]: [u32; 2]) -> usize {
    (left as usize).min(MERGE_GROUPS - 1)
}

impl<'a> Vocabulary<'a> {
    /// How many tokens there are.
    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The bytes of a token's text; none for a row of the head past the last token.
    pub fn token_bytes(&self, token: u32) -> &'a [u8] {
        match self.offsets.get(token as usize..) {
            Some(&[start, end, ..]) => &self.text[start as usize..end as usize],
            _ => &[],
        }
    }

    /// Whether `token` is a control token.
    pub fn is_control(&self, token: u32) -> bool {
        self.as_added(token).is_some_and(|added| added.is(AddedKind::Control))
    }

    /// Whether `token` is a tag that a reply shows, but that no plain text becomes.
    pub fn is_markup(&self, token: u32) -> bool {
        self.as_added(token).is_some_and(|added| added.is(AddedKind::Markup))
    }

    fn as_added(&self, token: u32) -> Option<AddedToken> {
        self.added.binary_search_by_key(&token, |added| added.id()).ok().map(|index| self.added[index])
    }

    /// The token that a word is without any merging.
    pub fn whole_word(&self, word: &[u8]) -> Option<u32> {
        self.words.binary_search_by_key(&word, |&token| self.token_bytes(token)).ok().map(|index| self.words[index])
    }

    /// Whether some merge joins `character` to a space that follows it.
    pub fn joins_a_space(&self, character: char) -> bool {
        self.joiners.binary_search(&character.into()).is_ok()
    }

    /// The merge of two neighbours, if they have one.
    pub fn merge(&self, pair: [u32; 2]) -> Option<Merge> {
        let group = merge_group(pair);
        let merges = &self.merges[self.merge_starts[group] as usize..self.merge_starts[group + 1] as usize];
        merges.binary_search_by_key(&pair, |merge| merge.pair).ok().map(|index| merges[index])
    }

    /// Indexes the merges, which have been validated. A search of them all would miss the CPU's cache at most steps.
    fn merge_starts(&self) -> Vec<u32> {
        let mut starts = vec![0; MERGE_GROUPS + 1];
        for merge in self.merges {
            starts[merge_group(merge.pair) + 1] += 1;
        }
        for group in 0..MERGE_GROUPS {
            starts[group + 1] += starts[group];
        }
        starts
    }

    /// The class of a character.
    pub fn class(&self, character: char) -> CharClass {
        let after = self.classes.partition_point(|run| run >> 8 <= u32::from(character));
        CLASS_CODES[self.classes[after - 1] as usize & 0xff]
    }

    /// Finds the tables, at a cost that does not depend on their size.
    pub(crate) fn read(
        file: &'a Container,
        added_index: &'a AddedIndex,
        merge_starts: &'a [u32],
    ) -> Result<Self, FormatError> {
        let rules = file.exactly::<u32>(RULES, 3 + 256)?;
        let normalises = within("the normalisation form", rules[1], 0..=1)? == 1;
        Ok(Self {
            split: SPLIT_CODES[within("the split rule", rules[0] as usize, 0..=SPLIT_CODES.len() - 1)?],
            normalisation: normalises.then(|| Normalisation::read(file)).transpose()?,
            start: Some(rules[2]).filter(|&token| token != NO_TOKEN),
            byte_tokens: &rules[3..],
            words: file.values(WORDS)?,
            joiners: if file.get(JOINERS).is_some() { file.values(JOINERS)? } else { &[] },
            added: file.values(ADDED)?,
            added_index,
            ends: file.values(ENDS)?,
            offsets: file.values(OFFSETS)?,
            text: file.values(TEXT)?,
            merges: file.values(MERGES)?,
            merge_starts,
            classes: file.values(CLASSES)?,
        })
    }

    /// Checks the tables, and gives the indices that [`read`](Self::read) takes.
    pub(crate) fn index(file: &Container, config: &Config) -> Result<(AddedIndex, Vec<u32>), FormatError> {
        let unindexed = AddedIndex::default();
        let vocabulary = Vocabulary::read(file, &unindexed, &[])?;
        vocabulary.validate(config)?;
        Ok((AddedIndex::read(file, &vocabulary)?, vocabulary.merge_starts()))
    }

    fn validate(&self, config: &Config) -> Result<(), FormatError> {
        within("the number of tokens", self.offsets.len().saturating_sub(1), 1..=config.vocabulary)?;
        within("the number of merges", self.merges.len(), 0..=limits::MERGES)?;
        within("the number of added tokens", self.added.len(), 0..=self.count())?;
        within("the number of end tokens", self.ends.len(), 0..=limits::END_TOKENS)?;
        for pair in self.offsets.windows(2) {
            within("the length of a token", i64::from(pair[1]) - i64::from(pair[0]), 0..=limits::TOKEN_BYTES as i64)?;
        }
        within("the end of the last token", self.offsets[self.count()] as usize, self.text.len()..=self.text.len())?;

        let bytes = self.byte_tokens.iter().copied().filter(|&token| token != NO_TOKEN);
        let merged = self.merges.iter().flat_map(|merge| [merge.pair[0], merge.pair[1], merge.merged]);
        let added = self.added.iter().map(|added| added.id());
        for token in bytes.chain(merged).chain(added).chain(self.ends.iter().chain(self.words).copied()) {
            within("a token in the tokenizer's tables", token as usize, 0..=self.count() - 1)?;
        }

        ascending(MERGES, self.merges.iter().map(|merge| merge.pair))?;
        ascending(ADDED, self.added.iter().map(|added| added.id()))?;
        ascending(JOINERS, self.joiners.iter())?;
        ascending(WORDS, self.words.iter().map(|&token| self.token_bytes(token)))?;
        if self.words.iter().any(|&token| self.is_control(token)) {
            return Err(WORDS.error("has a control token"));
        }
        if self.start.is_some_and(|token| self.as_added(token).is_none()) {
            return Err(RULES.error("starts text with a token that is not an added one"));
        }
        if self.split == SplitRule::SentencePiece && self.normalisation.is_some() {
            return Err(RULES.error("has NFC beside SentencePiece's own normalisation"));
        }
        self.normalisation.iter().try_for_each(Normalisation::validate)?;

        ascending(CLASSES, self.classes.iter().map(|run| run >> 8))?;
        if self.classes.first().is_none_or(|run| run >> 8 != 0) {
            return Err(CLASSES.error("does not start at the first character"));
        }
        for run in self.classes {
            within("a character class", *run as usize & 0xff, 0..=CLASS_CODES.len() - 1)?;
        }
        Ok(())
    }
}

pub(crate) fn ascending<T: PartialOrd>(id: SectionId, keys: impl Iterator<Item = T>) -> Result<(), FormatError> {
    if keys.is_sorted_by(|a, b| a < b) { Ok(()) } else { Err(id.error("is out of order")) }
}

/// The tokenizer's tables, to be written.
#[derive(Debug, Clone)]
pub struct VocabularyTables {
    /// How text is cut into words.
    pub split: SplitRule,
    /// The token of each byte, or [`NO_TOKEN`].
    pub byte_tokens: [u32; 256],
    /// The bytes of each token.
    pub token_bytes: Vec<Vec<u8>>,
    /// In any order, each pair once.
    pub merges: Vec<Merge>,
    /// In any order.
    pub added: Vec<AddedToken>,
    /// The text by which an added token is found, where that differs from its bytes.
    pub added_texts: BTreeMap<u32, String>,
    /// The character at which each run of one class starts, in order from U+0000.
    pub classes: Vec<(char, CharClass)>,
    /// The tokens that end a reply.
    pub ends: Vec<u32>,
    /// The added token that stands before raw text.
    pub start: Option<u32>,
    /// If text is normalised.
    pub normalisation: Option<NormalisationTables>,
    /// The tokens that a whole word becomes without any merging, in any order.
    pub words: Vec<u32>,
    /// With SentencePiece's rule, the characters that some merge joins to a space that follows them.
    pub joiners: BTreeSet<char>,
}

impl VocabularyTables {
    /// Gives `read` the tables as the file of a model with this config would have them.
    pub fn view<T>(&self, config: &Config, read: impl FnOnce(Vocabulary<'_>) -> T) -> Result<T, FormatError> {
        let written = || {
            let sections = SECTIONS.len() + crate::normalisation::SECTIONS.len();
            let mut writer = Writer::new(io::Cursor::new(Vec::new()), Kind::Model, sections)?;
            self.clone().write(&mut writer)?;
            Bytes::new(writer.finish_unsealed()?.into_inner())
        };
        let file = Container::unhashed(written().map_err(|_| RULES.error("does not fit in memory"))?, Kind::Model)?;
        let (added_index, merge_starts) = Vocabulary::index(&file, config)?;
        Ok(read(Vocabulary::read(&file, &added_index, &merge_starts)?))
    }

    /// Writes the tokenizer's sections.
    pub fn write<W: Read + Write + Seek>(mut self, writer: &mut Writer<W>) -> io::Result<()> {
        self.merges.sort_by_key(|merge| merge.pair);
        self.added.sort_by_key(|added| added.id());
        self.words.sort_by_key(|&token| &self.token_bytes[token as usize]);
        self.words.dedup_by_key(|token| &self.token_bytes[*token as usize]);
        let mut offsets = vec![0];
        for bytes in &self.token_bytes {
            offsets.push(offsets[offsets.len() - 1] + bytes.len() as u32);
        }
        let classes: Vec<u32> =
            self.classes.iter().map(|&(from, class)| (u32::from(from) << 8) + class as u32).collect();
        writer.section(
            RULES,
            &[self.split as u32, self.normalisation.is_some().into(), self.start.unwrap_or(NO_TOKEN)],
        )?;
        writer.append(&self.byte_tokens)?;
        writer.section(OFFSETS, &offsets)?;
        writer.section(TEXT, &self.token_bytes.concat())?;
        writer.section(MERGES, &self.merges)?;
        writer.section(ADDED, &self.added)?;
        if !self.added_texts.is_empty() {
            writer.section(added::TEXTS, &added::texts_to_bytes(&self.added_texts))?;
        }
        writer.section(CLASSES, &classes)?;
        writer.section(WORDS, &self.words)?;
        if !self.joiners.is_empty() {
            writer.section(JOINERS, &Vec::from_iter(self.joiners.into_iter().map(u32::from)))?;
        }
        self.normalisation.iter().try_for_each(|tables| tables.write(writer))?;
        writer.section(ENDS, &self.ends)
    }
}

pub(crate) fn tokens_digest(file: &Container) -> Digest {
    let sections = [OFFSETS, TEXT].map(|id| Sha256::digest(file.get(id).unwrap_or_default()));
    Sha256::digest(sections.concat()).into()
}
