use std::fmt;
use std::sync::Arc;

use superslm_format::Vocabulary;

use crate::error::{Error, in_range};
use crate::tokenizer::is_inside_word;

pub(crate) const MAX_BANS: usize = 1 << 18;
const MAX_BAN_BYTES: usize = 256;
/// They show as nothing, so they could hide a word.
const INVISIBLE: [char; 6] = ['\u{ad}', '\u{200b}', '\u{200c}', '\u{200d}', '\u{2060}', '\u{feff}'];

/// Words and phrases that a reply never has. Clones are cheap, so make the list once and give it to each request.
///
/// ```
/// use superslm::{Bans, Request};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// let bans = Bans::new(["Emberfall", "as an AI"])?;
/// mara.ask(Request::new("Where are we?").bans(&bans).max_tokens(20))?;
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// A ban holds in any letter case, with any white space between its words, and however the model spells it in tokens.
/// It bans only whole words: `ember` rules out `Ember's`, and leaves `embers` and `remember`. In scripts that have no
/// spaces, such as Chinese, it holds anywhere. So it does in Korean, which joins particles to its words.
///
/// Each word is held back until the next token shows that it is allowed. If it is not, the model picks another word.
/// [`take_text`](crate::Sequence::take_text) therefore never gives anything that has to be taken back.
///
/// Bans hold under a schema, and in the strings that the model makes up for a tool call. They do not apply to a
/// thought, or to text that a schema leaves no way around.
#[derive(Clone, PartialEq, Eq)]
pub struct Bans {
    /// Each is folded and written backwards, since a text is matched from its end. They are in order.
    entries: Arc<[Box<str>]>,
}

/// The characters of `text` from its end, in one case, and with one space for each run of white space.
fn folded_backwards(text: &str) -> impl Iterator<Item = (usize, char)> {
    let mut was_space = false;
    let visible = text.char_indices().rev().filter(|(_, character)| !INVISIBLE.contains(character));
    let spaced = visible
        .filter(move |(_, character)| !(std::mem::replace(&mut was_space, character.is_whitespace()) && was_space));
    spaced.flat_map(|(index, character)| {
        let plain = match character {
            '’' => '\'',
            'İ' => 'i',
            _ if character.is_whitespace() => ' ',
            _ => character,
        };
        // By way of the capitals, so that ß is ss and both sigmas are one.
        let folded = plain.to_lowercase().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
        folded.rev().map(move |character| (index, character))
    })
}

impl Bans {
    /// Takes up to 262,144 words or phrases, of up to 256 bytes each. White space around one is dropped, and blank ones
    /// are passed over, so the lines of a file will do.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] for too many, or one that is too long.
    pub fn new<S: AsRef<str>>(phrases: impl IntoIterator<Item = S>) -> Result<Self, Error> {
        let mut entries = Vec::new();
        for phrase in phrases {
            in_range("the number of bans", entries.len() + 1, 0, MAX_BANS)?;
            in_range("a ban's size in bytes", phrase.as_ref().trim().len(), 0, MAX_BAN_BYTES)?;
            let entry: String = folded_backwards(phrase.as_ref()).map(|(_, character)| character).collect();
            entries.push(entry.trim().into());
        }
        Ok(Self::of_entries(entries))
    }

    pub(crate) fn of_entries(mut entries: Vec<Box<str>>) -> Self {
        entries.retain(|entry| !entry.is_empty());
        superslm_core::small_sort(&mut entries);
        entries.dedup();
        Self { entries: entries.into() }
    }

    pub(crate) fn entries(&self) -> &[Box<str>] {
        &self.entries
    }

    /// Whether any ends in `text` after its first `checked` bytes. Unless the text `is_final`, its last word may grow.
    pub(super) fn occur(&self, vocabulary: &Vocabulary<'_>, text: &str, checked: usize, is_final: bool) -> bool {
        let mut ends = text[checked..].char_indices().map(|(index, character)| checked + index + character.len_utf8());
        ends.any(|end| !is_inside_word(vocabulary, text, end, is_final) && self.end(vocabulary, &text[..end]))
    }

    /// Whether `text` ends with one. It narrows the entries a byte at a time, as a walk down a trie would.
    pub(super) fn end(&self, vocabulary: &Vocabulary<'_>, text: &str) -> bool {
        let (mut fitting, mut depth) = (&self.entries[..], 0);
        for (index, character) in folded_backwards(text) {
            for byte in character.encode_utf8(&mut [0; 4]).as_bytes() {
                fitting = &fitting[fitting.partition_point(|entry| entry.as_bytes().get(depth) < Some(byte))..];
                fitting = &fitting[..fitting.partition_point(|entry| entry.as_bytes().get(depth) == Some(byte))];
                depth += 1;
            }
            match fitting.first() {
                None => return false,
                Some(entry) if entry.len() == depth && !is_inside_word(vocabulary, text, index, true) => return true,
                Some(_) => {}
            }
        }
        false
    }
}

impl fmt::Debug for Bans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bans").field("count", &self.entries.len()).finish_non_exhaustive()
    }
}
