//! Cuts a long text into passages.

use crate::embed::{Encoder, TextKind};
use crate::tokenizer::encode_for_embedder;

/// The most tokens in a passage. A longer one means too many things at once, and is slow to prefill when it is
/// recalled.
const PASSAGE_TOKENS: usize = 128;
/// A passage is surely too long with more bytes than this for each token, so nothing longer has to be tokenized.
const BYTES_A_TOKEN: usize = 32;
/// A longer line is no heading.
const HEADING_BYTES: usize = 100;

const SENTENCE_ENDS: [char; 10] = ['.', '!', '?', '…', '।', '॥', '؟', '۔', '።', '։'];
/// These end a sentence with no space after them.
const WIDE_ENDS: [char; 3] = ['。', '！', '？'];
const WIDE_CLOSERS: [char; 3] = ['」', '』', '”'];
const CLOSERS: [char; 13] = ['"', '\'', ')', '*', '_', '”', '“', '’', '‘', '»', '«', '」', '』'];

/// Each paragraph is a passage, which starts with the headings that it stands under.
pub(crate) fn split(encoder: &Encoder, text: &str) -> Vec<String> {
    let mut passages = Vec::new();
    each_paragraph(text, &mut |headings, paragraph| passages.extend(cut(encoder, headings, paragraph)));
    passages
}

/// Cuts a paragraph that is too long for one passage, at the ends of sentences if it can. Each part starts with `lead`,
/// less any first headings that would make that over half of it.
pub(crate) fn cut(encoder: &Encoder, lead: &str, mut paragraph: &str) -> Vec<String> {
    let count = |text: &str, most| encode_for_embedder(encoder.file(), text, most).map_or(usize::MAX, |it| it.len());
    let prefix = count(encoder.prefix(TextKind::Passage), usize::MAX);
    let most = encoder.room().saturating_sub(prefix).clamp(1, PASSAGE_TOKENS);
    let shorter = lead.match_indices(": ").map(|(index, _)| &lead[index + 2..]);
    let lead = [lead].into_iter().chain(shorter).find(|lead| count(lead, most) <= most / 2).unwrap_or_default();
    let most = most - count(lead, most);
    let fits = |text: &str| text.len() <= most * BYTES_A_TOKEN && count(text, most) <= most;
    let mut passages = Vec::new();
    while !paragraph.is_empty() {
        let part = if fits(paragraph) { paragraph } else { longest_start(paragraph, most * BYTES_A_TOKEN, &fits) };
        passages.push([lead, part.trim_end()].concat());
        paragraph = paragraph[part.len()..].trim_start();
    }
    passages
}

/// The level and the title of a heading, as Markdown writes it.
fn heading(line: &str) -> Option<(usize, &str)> {
    let (marks, title) = line.split_once([' ', '\t']).filter(|_| line.len() <= HEADING_BYTES)?;
    (marks.len() <= 6 && marks.bytes().all(|byte| byte == b'#')).then(|| (marks.len(), title.trim()))
}

/// Blank lines and headings part paragraphs, whichever system ended the lines. A heading with nothing under it counts
/// as a paragraph.
fn each_paragraph(text: &str, take: &mut dyn FnMut(&str, &str)) {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let lead = |headings: &[(usize, &str)]| String::from_iter(headings.iter().flat_map(|&(_, title)| [title, ": "]));
    let (mut headings, mut open, mut is_bare) = (Vec::new(), String::new(), false);
    let lines = text.split(['\n', '\r']).map(str::trim).map(|line| (line, heading(line)));
    for (line, heading) in lines.chain([("", Some((0, "")))]) {
        if heading.is_none() && !line.is_empty() {
            open.extend([if open.is_empty() { "" } else { "\n" }, line]);
            is_bare = false;
        } else if !open.is_empty() {
            take(&lead(&headings), &std::mem::take(&mut open));
        }
        let Some((level, title)) = heading else { continue };
        if let Some((&(_, last), above)) = headings.split_last().filter(|(last, _)| is_bare && last.0 >= level) {
            take(&lead(above), last);
        }
        headings.retain(|&(above, _)| above < level);
        headings.push((level, title));
        is_bare = true;
    }
}

fn ends_a_sentence(text: &str) -> bool {
    let text = text.trim_end_matches(CLOSERS);
    text.ends_with(SENTENCE_ENDS) || text.ends_with(WIDE_ENDS)
}

/// The longest start of `text`, within `most_bytes`, that `fits` and ends a sentence. Failing that, one that ends a
/// line, a word or a character. It has at least one character.
pub(crate) fn longest_start<'a>(text: &'a str, most_bytes: usize, fits: &dyn Fn(&str) -> bool) -> &'a str {
    let places = Vec::from_iter(text[..text.floor_char_boundary(most_bytes)].char_indices().skip(1));
    let fitting = &places[..places.partition_point(|&(index, _)| fits(&text[..index]))];
    let rank = |&(index, next): &(usize, char)| match &text[..index] {
        before if next.is_whitespace() && ends_a_sentence(before) => 3,
        before if before.trim_end_matches(WIDE_CLOSERS).ends_with(WIDE_ENDS) && !WIDE_CLOSERS.contains(&next) => 3,
        _ if next == '\n' => 2,
        _ => u8::from(next.is_whitespace()),
    };
    &text[..fitting.iter().max_by_key(|place| rank(place)).map_or(text.ceil_char_boundary(1), |&(index, _)| index)]
}
