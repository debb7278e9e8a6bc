//! Puts a chat template's frames around text.

use superslm_format::{CharClass, Frame, Vocabulary};

use super::Piece::{self, Plain, Trusted};

/// Adds a turn whose text is all of `texts`.
pub(crate) fn push_framed<'a>(
    pieces: &mut Vec<Piece<'a>>,
    vocabulary: &Vocabulary<'_>,
    frame: &'a Frame,
    texts: impl IntoIterator<Item = &'a str>,
) {
    let mut texts: Vec<_> = texts.into_iter().collect();
    if frame.trims {
        // What Python's `strip` takes: white space, and the four separators of ASCII.
        let is_space = |letter| vocabulary.class(letter) == CharClass::Space || matches!(letter, '\u{1c}'..='\u{1f}');
        trim(texts.iter_mut(), |text| text.trim_start_matches(is_space));
        trim(texts.iter_mut().rev(), |text| text.trim_end_matches(is_space));
    }
    pieces.push(Trusted(&frame.open));
    pieces.extend(texts.into_iter().map(Plain));
    pieces.push(Trusted(&frame.close));
}

/// Cuts each text in turn, until something is left of one.
fn trim<'a: 'b, 'b>(texts: impl Iterator<Item = &'b mut &'a str>, cut: impl Fn(&'a str) -> &'a str) {
    for text in texts {
        *text = cut(text);
        if !text.is_empty() {
            break;
        }
    }
}

/// What raw text starts with: the token that the tokenizer puts before everything, if it has one.
pub(crate) fn raw_start<'a>(vocabulary: &Vocabulary<'a>) -> Option<Piece<'a>> {
    str::from_utf8(vocabulary.spelling(vocabulary.start?)).ok().map(Trusted)
}
