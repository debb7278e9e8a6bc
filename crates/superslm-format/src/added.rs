//! Added tokens: those that are found by their whole text, before the rest is cut into words.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};

use crate::error::within;
use crate::{Container, FormatError, SectionId, Tag, Vocabulary, limits};

pub(crate) const ADDED: SectionId = Tag(*b"TADD").at(0);
pub(crate) const TEXTS: SectionId = Tag(*b"TADT").at(0);

const KIND_BITS: u32 = 3;
const STRIPS_LEFT: u32 = 4;
const STRIPS_RIGHT: u32 = 8;

/// An added token, as the file has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct AddedToken {
    id: u32,
    flags: u32,
}

/// Where an added token is looked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddedKind {
    /// In any text, as it was given.
    Plain = 0,
    /// Only in trusted text. It adds nothing to a reply's text.
    Control = 1,
    /// Between those of the other kinds, after normalisation.
    Normalised = 2,
    /// Only in trusted text, but a reply shows it.
    Markup = 3,
}

impl AddedToken {
    /// The token `id`, as this kind.
    pub fn new(id: u32, kind: AddedKind) -> Self {
        Self { id, flags: kind as u32 }
    }

    /// The same, but taking in the white space before it, after it, or both.
    pub fn stripping(self, left: bool, right: bool) -> Self {
        Self { flags: self.flags + u32::from(left) * STRIPS_LEFT + u32::from(right) * STRIPS_RIGHT, ..self }
    }

    /// The token.
    pub fn id(self) -> u32 {
        self.id
    }

    /// Whether it is of this kind.
    pub fn is(self, kind: AddedKind) -> bool {
        self.flags & KIND_BITS == kind as u32
    }

    /// Whether it takes in the white space before it.
    pub fn strips_left(self) -> bool {
        self.flags & STRIPS_LEFT != 0
    }

    /// Whether it takes in the white space after it.
    pub fn strips_right(self) -> bool {
        self.flags & STRIPS_RIGHT != 0
    }
}

/// The added tokens that are looked for in one pass over a text.
#[derive(Debug, Default)]
pub struct AddedSet {
    /// In order of text, and then of id.
    pub by_text: Vec<(Box<str>, AddedToken)>,
    /// The bytes in the longest text.
    pub longest: usize,
    /// Whether any takes in the white space before it.
    pub strips_left: bool,
}

/// The added tokens, sorted once when the file is loaded, since a model may have very many.
#[derive(Debug, Default)]
pub struct AddedIndex {
    /// Those that are looked for before the text is normalised.
    pub early: AddedSet,
    /// Those that are looked for after.
    pub late: AddedSet,
}

impl AddedIndex {
    /// Checks the added tokens of a vocabulary whose other tables have been checked.
    pub(crate) fn read(file: &Container, vocabulary: &Vocabulary<'_>) -> Result<Self, FormatError> {
        let (mut texts, mut index) = (read_texts(file)?, Self::default());
        for &added in vocabulary.added {
            within("the flags of an added token", added.flags, 0..=2 * STRIPS_RIGHT - 1)?;
            let text = str::from_utf8(texts.remove(&added.id).unwrap_or(vocabulary.token_bytes(added.id)));
            let text = text.ok().filter(|text| !text.is_empty());
            let text = text.ok_or_else(|| ADDED.error("has a token that is empty or not UTF-8"))?;
            let set = if added.is(AddedKind::Normalised) { &mut index.late } else { &mut index.early };
            set.by_text.push((text.into(), added));
            set.longest = set.longest.max(text.len());
            set.strips_left |= added.strips_left();
        }
        if !texts.is_empty() {
            return Err(TEXTS.error("has a token that is not an added one"));
        }
        for set in [&mut index.early, &mut index.late] {
            set.by_text.sort_by(|(a, _), (b, _)| a.cmp(b));
        }
        Ok(index)
    }

    /// Every added token, with the text by which it is found.
    pub fn iter(&self) -> impl Iterator<Item = (&str, AddedToken)> {
        self.early.by_text.iter().chain(&self.late.by_text).map(|(text, added)| (&**text, *added))
    }
}

pub(crate) fn texts_to_bytes(texts: &BTreeMap<u32, String>) -> Vec<u8> {
    let entry =
        |(id, text): (&u32, &String)| [&id.to_le_bytes(), &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    texts.iter().flat_map(entry).collect()
}

fn read_texts(file: &Container) -> Result<BTreeMap<u32, &[u8]>, FormatError> {
    let (mut rest, mut texts) = (file.get(TEXTS).unwrap_or_default(), BTreeMap::new());
    while !rest.is_empty() {
        let (head, after) = rest.split_first_chunk::<8>().ok_or_else(|| TEXTS.error("ends early"))?;
        let [id, length]: [u32; 2] = bytemuck::cast(*head);
        within("the id of an added token", id as usize, 0..=limits::VOCABULARY - 1)?;
        let most = after.len().min(limits::TOKEN_BYTES);
        let text;
        (text, rest) = after.split_at(within("the length of an added token's text", length as usize, 0..=most)?);
        if texts.insert(id, text).is_some() {
            return Err(TEXTS.error("has a token twice"));
        }
    }
    Ok(texts)
}
