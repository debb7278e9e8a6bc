use std::iter;

use superslm_format::{CharClass, SplitRule, Vocabulary};

const CONTRACTIONS: [&str; 7] = ["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"];

/// Cuts `text` into the words that are merged apart from each other.
pub(super) fn words<'a>(vocabulary: &Vocabulary<'_>, mut text: &'a str) -> impl Iterator<Item = &'a str> {
    iter::from_fn(move || {
        let word;
        (word, text) = text.split_at(first_word(vocabulary, text)?);
        Some(word)
    })
}

/// The length of the first match of GPT-2's pattern:
/// `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`.
fn first_word(vocabulary: &Vocabulary<'_>, text: &str) -> Option<usize> {
    let first = text.chars().next()?;
    // To the pattern, the text ends at a number character that stands alone.
    let stands_alone = |class| class == CharClass::Number && vocabulary.split == SplitRule::DigitsThenGpt2;
    let class_at = |index: usize| {
        text[index..].chars().next().map(|next| vocabulary.class(next)).filter(|&class| !stands_alone(class))
    };
    let run_end = |start: usize, class| {
        text[start..].find(|next| vocabulary.class(next) != class).map_or(text.len(), |length| start + length)
    };

    let Some(class) = class_at(0) else { return Some(first.len_utf8()) };
    if let Some(contraction) = CONTRACTIONS.iter().find(|&contraction| text.starts_with(contraction)) {
        return Some(contraction.len());
    }
    if first == ' '
        && let Some(class) = class_at(1).filter(|&class| class != CharClass::Space)
    {
        return Some(run_end(1, class));
    }
    let end = run_end(0, class);
    let last = text.floor_char_boundary(end - 1);
    let leaves_a_space_for_the_next_word = class == CharClass::Space && last > 0 && class_at(end).is_some();
    Some(if leaves_a_space_for_the_next_word { last } else { end })
}
