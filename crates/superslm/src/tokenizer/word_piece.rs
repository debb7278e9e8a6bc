//! BERT's tokenizer, over the tables in an embedder's file.

use superslm_format::{Pieces, limits};

use super::nfc::order_marks;

/// What the pieces that do not start a word begin with.
const INSIDE: &[u8] = b"##";

/// Adds the tokens of `text` to `tokens`. It may stop once those are more than `enough`.
pub(super) fn encode(pieces: &Pieces<'_>, text: &str, enough: usize, tokens: &mut Vec<u32>) {
    let (text, mut start) = (normalise(pieces, text), 0);
    for (index, character) in text.char_indices() {
        let (class, end) = (pieces.classes.get(character), index + character.len_utf8());
        if class & (Pieces::SPACE | Pieces::ALONE) != 0 {
            encode_word(pieces, &text[start..index], tokens);
            if class & Pieces::SPACE == 0 {
                encode_word(pieces, &text[index..end], tokens);
            }
            start = end;
        }
        if tokens.len() > enough {
            return;
        }
    }
    encode_word(pieces, &text[start..], tokens);
}

/// The first rewrite decomposes characters, and the second drops accents and case.
fn normalise(pieces: &Pieces<'_>, text: &str) -> String {
    let (mut decomposed, mut normal) = (String::with_capacity(text.len()), String::with_capacity(text.len()));
    let append = |table: usize, character, to: &mut String| {
        if to.len() < limits::REWRITE_GROWTH * text.len() {
            pieces.rewrites[table].append(character, to);
        }
    };
    for character in text.chars().filter(|&character| pieces.classes.get(character) & Pieces::DROPPED == 0) {
        append(0, character, &mut decomposed);
    }
    let with_order = |character| (character, pieces.orders.get(character).into());
    let mut characters = Vec::from_iter(decomposed.chars().map(with_order));
    order_marks(&mut characters);
    characters.into_iter().for_each(|(character, _)| append(1, character, &mut normal));
    normal
}

/// Takes the longest piece again and again. If it comes to a stop, the whole word is unknown.
fn encode_word(pieces: &Pieces<'_>, word: &str, tokens: &mut Vec<u32>) {
    if word.chars().nth(pieces.longest_word).is_some() {
        return tokens.push(pieces.unknown);
    }
    let (first, mut done) = (tokens.len(), 0);
    while done < word.len() {
        let lead = if done == 0 { &[] } else { INSIDE };
        let Some((length, index)) = pieces.texts.prefixes(lead, &word.as_bytes()[done..]).last() else {
            tokens.truncate(first);
            return tokens.push(pieces.unknown);
        };
        tokens.push(pieces.tokens[index]);
        done += length;
    }
}
