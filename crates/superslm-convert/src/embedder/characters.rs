//! The parts of Unicode that go into an embedder's file.

use std::collections::BTreeMap;

use superslm_format::{Pieces, WordRules};
use unicode_categories::UnicodeCategories;
use unicode_general_category::GeneralCategory::*;
use unicode_general_category::get_general_category;
use unicode_normalization_alignments::char::{canonical_combining_class, decompose_canonical};
use unicode_segmentation::UnicodeSegmentation;

/// The ideographs that BERT makes words of. It has a gap at U+2B820, as the `tokenizers` crate does.
fn is_ideograph(character: char) -> bool {
    matches!(
        u32::from(character),
        0x3400..=0x4dbf | 0x4e00..=0x9fff | 0xf900..=0xfaff | 0x2_0000..=0x2_a6df | 0x2_a700..=0x2_b81f
            | 0x2_b920..=0x2_ceaf | 0x2_f800..=0x2_fa1f
    )
}

pub(super) fn word_piece_class<const SPLITS_IDEOGRAPHS: bool>(character: char) -> u8 {
    let is_other = character.is_other() && !matches!(character, '\t' | '\n' | '\r');
    let is_punctuation = || character.is_ascii_punctuation() || character.is_punctuation();
    if is_other || character == char::REPLACEMENT_CHARACTER {
        Pieces::DROPPED
    } else if character.is_whitespace() {
        Pieces::SPACE
    } else if SPLITS_IDEOGRAPHS && is_ideograph(character) || is_punctuation() {
        Pieces::ALONE
    } else {
        0
    }
}

/// The crate does not show its classes, so they are found by trying the character beside others.
pub(super) fn unigram_class(character: char) -> u8 {
    let joins = |first: char, second: char| {
        let bytes = &mut [0; 8];
        let split = first.encode_utf8(bytes).len();
        let length = split + second.encode_utf8(&mut bytes[split..]).len();
        str::from_utf8(&bytes[..length]).is_ok_and(|pair| pair.graphemes(true).nth(1).is_none())
    };
    let own = match get_general_category(character) {
        // Most of Unicode is these, and none of them joins or breaks.
        PrivateUse => 0,
        Unassigned if !matches!(character, ..'\u{1ffff}' | '\u{e0000}'..='\u{e0fff}') => 0,
        _ if joins('a', character) => Pieces::EXTENDS,
        _ if joins(character, 'a') => Pieces::PREPENDS,
        _ if !joins(character, '\u{301}') => Pieces::BREAKS,
        _ => 0,
    };
    own | if character.is_whitespace() { Pieces::SPACE } else { 0 }
}

pub(super) fn order(character: char) -> u8 {
    canonical_combining_class(character)
}

/// What `change` makes of each character that it does not leave as it is.
pub(super) fn table(change: impl Fn(char) -> String) -> BTreeMap<String, String> {
    let is_used = |&character: &char| !matches!(get_general_category(character), Unassigned | PrivateUse);
    let pairs = ('\0'..=char::MAX).filter(is_used).map(|character| (character.to_string(), change(character)));
    pairs.filter(|(from, into)| from != into).collect()
}

pub(super) fn decomposed(character: char) -> String {
    let mut parts = String::new();
    decompose_canonical(character, |part| parts.push(part));
    parts
}

/// [`table`] passes only characters of a fixed Unicode, and no later one may give those another case.
pub(super) fn folded(character: char, strips_accents: bool, lowers_case: bool) -> String {
    match character {
        _ if strips_accents && character.is_mark_nonspacing() => String::new(),
        _ if lowers_case => character.to_lowercase().collect(),
        _ => character.into(),
    }
}

/// For the words of a search.
pub(super) fn word_class(character: char) -> u8 {
    // Thai, Lao, Myanmar, Khmer and kana.
    let is_unspaced =
        matches!(u32::from(character), 0xe00..=0xeff | 0x1000..=0x109f | 0x1780..=0x17ff | 0x3040..=0x30ff);
    match get_general_category(character) {
        OtherLetter if is_unspaced || is_ideograph(character) => WordRules::ALONE,
        NonspacingMark | SpacingMark if is_unspaced => 0,
        UppercaseLetter | LowercaseLetter | TitlecaseLetter | ModifierLetter | OtherLetter | NonspacingMark
        | SpacingMark | DecimalNumber | LetterNumber => WordRules::IN_WORDS,
        _ => 0,
    }
}

/// Hangul is taken apart too, so that text matches however its letters were composed.
pub(super) fn word_fold(character: char) -> String {
    let letters = decomposed(character).replace(|part| ('\u{300}'..='\u{36f}').contains(&part), "");
    letters.chars().flat_map(char::to_lowercase).map(|letter| if letter == 'ς' { 'σ' } else { letter }).collect()
}
