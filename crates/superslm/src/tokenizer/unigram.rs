//! SentencePiece's Unigram tokenizer, as the `tokenizers` crate runs it, over the tables in an embedder's file.

use superslm_format::{Pieces, SplitRule, limits};

/// A grapheme with fewer bytes than this is replaced as a whole, if its start has a replacement.
const SHORT_GRAPHEME: usize = 6;

/// The cheapest way to spell the start of a word.
#[derive(Clone, Copy)]
struct Path {
    cost: u128,
    /// Where its last piece starts, and that piece's index. The unknown piece is one past the last.
    start: usize,
    piece: usize,
}

/// Adds the tokens of `text` to `tokens`. It may stop once those are more than `enough`.
pub(super) fn encode(pieces: &Pieces<'_>, text: &str, enough: usize, tokens: &mut Vec<u32>) {
    let (mut word, mut paths) = (String::new(), Vec::new());
    for character in normalise(pieces, text).chars().chain([' ']) {
        let is_space = character == ' ' || pieces.classes.get(character) & Pieces::SPACE != 0;
        if is_space || character == SplitRule::SPACE_MARK {
            encode_word(pieces, &word, &mut paths, tokens);
            word.clear();
        } else if word.is_empty() {
            word.push(SplitRule::SPACE_MARK);
        }
        word.extend(Some(character).filter(|_| !is_space));
        if tokens.len() > enough {
            return;
        }
    }
}

fn normalise(pieces: &Pieces<'_>, mut text: &str) -> String {
    let (rewrites, mut normal) = (pieces.rewrites[0], String::with_capacity(text.len()));
    let most = limits::REWRITE_GROWTH * text.len();
    while !text.is_empty() && normal.len() < most {
        let grapheme;
        (grapheme, text) = text.split_at(grapheme_length(pieces, text));
        match Some(grapheme).filter(|it| it.len() < SHORT_GRAPHEME).and_then(|it| rewrites.of_start(it)) {
            Some(replacement) => normal.push_str(replacement),
            None => {
                let mut characters = grapheme.chars();
                while let Some(character) = characters.next().filter(|_| normal.len() < most) {
                    rewrites.append(character, &mut normal);
                }
            }
        }
    }
    normal
}

/// Unicode's rules for Hangul, flags, emoji and conjuncts are left out, since they join only what is too long to count.
fn grapheme_length(pieces: &Pieces<'_>, text: &str) -> usize {
    if text.starts_with("\r\n") {
        return 2;
    }
    let mut before = Pieces::PREPENDS;
    for (index, character) in text.char_indices() {
        let class = pieces.classes.get(character);
        let joins =
            (before | class) & Pieces::BREAKS == 0 && (before & Pieces::PREPENDS | class & Pieces::EXTENDS) != 0;
        if index > 0 && !joins {
            return index;
        }
        before = class;
    }
    text.len()
}

/// Of two ways that cost the same, the one whose last piece is longer wins. Unknown characters in a row are one token.
fn encode_word(pieces: &Pieces<'_>, word: &str, paths: &mut Vec<Path>, tokens: &mut Vec<u32>) {
    let unknown = pieces.texts.count();
    paths.clear();
    paths.resize(word.len() + 1, Path { cost: u128::MAX, start: 0, piece: unknown });
    paths[0].cost = 0;
    for (start, character) in word.char_indices() {
        let mut found = pieces.texts.prefixes(&[], &word.as_bytes()[start..]).peekable();
        let has_own_piece = found.peek().is_some_and(|&(length, _)| length == character.len_utf8());
        for (length, piece) in found.chain((!has_own_piece).then_some((character.len_utf8(), unknown))) {
            let cost = as_a_double(paths[start].cost + u128::from(pieces.cost(piece)));
            if cost < paths[start + length].cost {
                paths[start + length] = Path { cost, start, piece };
            }
        }
    }
    let (first, mut end, mut later) = (tokens.len(), word.len(), None);
    while end > 0 {
        let Path { start, piece, .. } = paths[end];
        if piece != unknown || later != Some(unknown) {
            tokens.push(pieces.tokens.get(piece).copied().unwrap_or(pieces.unknown));
        }
        (end, later) = (start, Some(piece));
    }
    tokens[first..].reverse();
}

/// Rounds to 53 bits, with halves going to the even one. `tokenizers` adds costs as doubles, and how those round
/// decides between two orders of the same pieces.
fn as_a_double(cost: u128) -> u128 {
    let Some(excess @ 1..) = (u128::BITS - cost.leading_zeros()).checked_sub(f64::MANTISSA_DIGITS) else { return cost };
    (cost + (1 << (excess - 1)) - 1 + (cost >> excess & 1)) >> excess << excess
}
