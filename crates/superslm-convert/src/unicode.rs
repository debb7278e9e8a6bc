//! The character classes that go into a model file, so that no later Unicode changes its tokens.

use superslm_format::CharClass;
use unicode_general_category::GeneralCategory::*;
use unicode_general_category::get_general_category;

/// The character at which each run of one class starts.
pub(crate) fn classes() -> Vec<(char, CharClass)> {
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
