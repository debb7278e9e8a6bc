//! Where words and sentences end. The rules decide replies, so they are ours, and use the model's own table of letters.

use std::ops::RangeInclusive;

use superslm_format::{CharClass, Vocabulary};

/// Scripts that put no spaces between words, or that attach particles to them: Thai and Lao, Myanmar, Khmer, Japanese,
/// Chinese and Korean. Each of their characters counts as a word.
const UNSPACED: [RangeInclusive<char>; 8] = [
    '\u{e00}'..='\u{eff}',
    '\u{1000}'..='\u{109f}',
    '\u{1780}'..='\u{17ff}',
    '\u{3040}'..='\u{30ff}',
    '\u{3400}'..='\u{9fff}',
    '\u{ac00}'..='\u{d7af}',
    '\u{f900}'..='\u{faff}',
    '\u{20000}'..='\u{3ffff}',
];
/// Accents and vowel signs, which are parts of words but not letters.
const MARKS: [RangeInclusive<char>; 4] =
    ['\u{300}'..='\u{36f}', '\u{64b}'..='\u{65f}', '\u{900}'..='\u{963}', '\u{966}'..='\u{dff}'];

/// These end a sentence before white space, and the wide ones before anything.
const STOPS: [char; 7] = ['.', '!', '?', '…', '।', '؟', '۔'];
const WIDE_STOPS: [char; 3] = ['。', '！', '？'];
const CLOSERS: [char; 13] = ['"', '\'', '”', '’', '»', '«', ')', ']', '*', '_', '」', '』', '）'];
const ABBREVIATIONS: [&str; 17] =
    ["Mr", "Mrs", "Ms", "Dr", "St", "Mt", "Sr", "Jr", "Prof", "Capt", "Lt", "Sgt", "Gen", "Col", "vs", "e.g", "i.e"];

/// Whether `character` makes one word with a neighbour of its kind.
pub(crate) fn joins_words(vocabulary: &Vocabulary<'_>, character: char) -> bool {
    let is_in = |ranges: &[RangeInclusive<char>]| ranges.iter().any(|range| range.contains(&character));
    !is_in(&UNSPACED) && (is_alphanumeric(vocabulary, character) || is_in(&MARKS))
}

pub(crate) fn is_alphanumeric(vocabulary: &Vocabulary<'_>, character: char) -> bool {
    matches!(vocabulary.class(character), CharClass::Letter | CharClass::Number)
}

/// Whether a word goes on across `index`. At the end of a text that is not `is_final`, it may.
pub(crate) fn is_inside_word(vocabulary: &Vocabulary<'_>, text: &str, index: usize, is_final: bool) -> bool {
    let joins = |character| joins_words(vocabulary, character);
    text[..index].chars().next_back().is_some_and(joins) && text[index..].chars().next().map_or(!is_final, joins)
}

/// The length of the first sentence of `text`, if that is known to be over. Unless the text `is_final`, that takes a
/// look at what follows it.
pub(crate) fn sentence_end(vocabulary: &Vocabulary<'_>, text: &str, is_final: bool) -> Option<usize> {
    let (mut rest, mut has_words) = (text, false);
    while let Some(character) = rest.chars().next() {
        let before = &text[..text.len() - rest.len()];
        has_words |= is_alphanumeric(vocabulary, character);
        if has_words && character == '\n' && !before.trim_end().ends_with([':', ',', ';']) {
            return Some(before.trim_end().len());
        }
        let after_stops = rest.trim_start_matches(|next| STOPS.contains(&next) || WIDE_STOPS.contains(&next));
        let stops = &rest[..rest.len() - after_stops.len()];
        if stops.is_empty() || !has_words || (stops == "." && is_abbreviated(before)) {
            rest = &rest[character.len_utf8()..];
            continue;
        }

        rest = after_stops.trim_start_matches(CLOSERS);
        let next = rest.trim_start();
        let gap = &rest[..rest.len() - next.len()];
        // As in `"Halt!" she said`, and `Well... maybe`.
        let may_go_on = rest.len() < after_stops.len() || stops.contains("..") || stops.contains('…');
        let ends = match next.chars().next() {
            _ if gap.contains('\n') => true,
            None => is_final,
            Some(first) => stops.ends_with(WIDE_STOPS) || !(gap.is_empty() || may_go_on && first.is_lowercase()),
        };
        if ends {
            return Some(text.len() - rest.len());
        }
    }
    None
}

/// Whether a full stop after `text` belongs to a title, an initial or the number of a list's item.
fn is_abbreviated(text: &str) -> bool {
    let word = text.rsplit(|character: char| character.is_whitespace() || "(\"*".contains(character)).next();
    let (word, line) = (word.unwrap_or_default(), text.rsplit('\n').next().unwrap_or_default().trim_start_matches(' '));
    let is_number = (1..=2).contains(&line.len()) && line.bytes().all(|byte| byte.is_ascii_digit());
    let is_initial = word != "I" && word.split('.').all(|part| matches!(part.as_bytes(), [b'A'..=b'Z']));
    is_number || is_initial || ABBREVIATIONS.contains(&word)
}

#[cfg(test)]
mod tests {
    use superslm_format::{Bytes, ModelFile};

    use super::*;

    #[test]
    fn sentences_end_where_a_reader_would_say() {
        let file = ModelFile::new(Bytes::new(superslm_core::synthetic::synthetic()).unwrap()).unwrap();
        for marked in [
            "Yes.| No!| Why?!| So do I.| ok.| fine",
            "Dr. J. R. Vane paid 3.50, e.g. at mine.example.|\n\nThen he left.|",
            "\"Halt!\" she said.| \"Who goes?\"| Well... maybe…| No.|",
            "Wares:\n1. a sword|\n2. a shield|\n... *sighs.*| Bye",
        ] {
            let (text, mut found) = (marked.replace('|', ""), String::new());
            let mut rest = &*text;
            while let Some(end) = sentence_end(&file.vocabulary(), rest, true) {
                for cut in (0..rest.len()).filter(|&cut| rest.is_char_boundary(cut)) {
                    assert!([None, Some(end)].contains(&sentence_end(&file.vocabulary(), &rest[..cut], false)));
                }
                found += &[&rest[..end], "|"].concat();
                rest = &rest[end..];
            }
            assert_eq!(found + rest, marked);
        }
    }
}
