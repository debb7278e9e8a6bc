//! The parts of Unicode that go into a model file, so that no later Unicode changes its tokens.

use std::collections::BTreeSet;

use superslm_format::{CharClass, NormalisationTables};
use unicode_general_category::GeneralCategory::*;
use unicode_general_category::get_general_category;
use unicode_normalization_alignments::UnicodeNormalization;
use unicode_normalization_alignments::char::{canonical_combining_class, compose, decompose_canonical};

/// The character at which each run of one class starts.
pub(super) fn classes() -> Vec<(char, CharClass)> {
    let mut runs: Vec<_> = Vec::new();
    for character in '\0'..=char::MAX {
        let class = class(character);
        if runs.last().is_none_or(|&(_, last)| last != class) {
            runs.push((character, class));
        }
    }
    runs
}

fn class(character: char) -> CharClass {
    match get_general_category(character) {
        UppercaseLetter | LowercaseLetter | TitlecaseLetter | ModifierLetter | OtherLetter => CharClass::Letter,
        DecimalNumber | LetterNumber | OtherNumber => CharClass::Number,
        SpaceSeparator | LineSeparator | ParagraphSeparator => CharClass::Space,
        _ if matches!(character, '\t'..='\r' | '\u{85}') => CharClass::Space,
        _ => CharClass::Other,
    }
}

pub(super) fn normalisation() -> NormalisationTables {
    let mut tables = NormalisationTables::default();
    let (mut firsts, mut seconds) = (BTreeSet::new(), BTreeSet::new());
    for character in ('\0'..=char::MAX).filter(|character| !('가'..='힣').contains(character)) {
        let (order, mut parts) = (canonical_combining_class(character), Vec::new());
        tables.orders.extend((order > 0).then_some((character, order)));
        decompose_canonical(character, |part| parts.push(part));
        if parts != [character] {
            firsts.extend([character, parts[0]]);
            seconds.extend(&parts[1..]);
            tables.decompositions.push((character, parts));
        }
    }
    for first in firsts {
        tables
            .compositions
            .extend(seconds.iter().filter_map(|&second| Some(([first, second], compose(first, second)?))));
    }
    tables
}

pub(super) fn nfc(text: &str) -> String {
    text.nfc().map(|(character, _)| character).collect()
}
