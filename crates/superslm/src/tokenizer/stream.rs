use superslm_format::Vocabulary;

use super::stops;
use crate::error::Error;

/// The text of `tokens`, without control tokens or an unfinished last character.
pub(crate) fn detokenize(vocabulary: Vocabulary<'_>, tokens: &[u32]) -> String {
    TextStream::of(&vocabulary, tokens).text
}

/// Turns tokens into valid text, holding bytes back until they are a character.
#[derive(Debug, Clone, Default)]
pub(crate) struct TextStream {
    text: String,
    /// How much of the text is known not to be part of a stop string, and how much of that has been taken.
    shown: usize,
    taken: usize,
    held: [u8; 4],
    held_length: usize,
}

impl TextStream {
    pub(crate) fn of(vocabulary: &Vocabulary<'_>, tokens: &[u32]) -> Self {
        let mut stream = Self::default();
        tokens.iter().for_each(|&token| stream.push_token(vocabulary, token));
        stream
    }

    pub(crate) fn of_text(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    /// How many of the first `tokens` make whole characters within `length` bytes, and how many bytes those are.
    pub(crate) fn tokens_within(vocabulary: &Vocabulary<'_>, tokens: &[u32], length: usize) -> (usize, usize) {
        let (mut stream, mut within) = (Self::default(), (0, 0));
        for (count, &token) in (1..).zip(tokens) {
            stream.push_token(vocabulary, token);
            if stream.held_length == 0 && stream.text.len() <= length {
                within = (count, stream.text.len());
            }
        }
        within
    }

    /// Makes room for whatever `tokens` more tokens of at most `longest` bytes may add.
    pub(crate) fn reserve(&mut self, tokens: usize, longest: usize) -> Result<(), Error> {
        let bytes = (tokens * longest + self.held_length) * char::REPLACEMENT_CHARACTER.len_utf8();
        self.text.try_reserve_exact(bytes).map_err(|_| Error::OutOfMemory { bytes })
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::default();
    }

    pub(crate) fn push_token(&mut self, vocabulary: &Vocabulary<'_>, token: u32) {
        if !vocabulary.is_control(token) {
            vocabulary.token_bytes(token).iter().for_each(|&byte| self.push(byte));
        }
    }

    fn push(&mut self, byte: u8) {
        self.held[self.held_length] = byte;
        let length = std::mem::take(&mut self.held_length) + 1;
        match str::from_utf8(&self.held[..length]).map_err(|error| error.error_len()) {
            Ok(character) => self.text.push_str(character),
            Err(None) => self.held_length = length,
            Err(Some(_)) => {
                self.text.push(char::REPLACEMENT_CHARACTER);
                // The byte that broke a character may begin another.
                if length > 1 {
                    self.push(byte);
                }
            }
        }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn shown(&self) -> &str {
        &self.text[..self.shown]
    }

    pub(crate) fn show_all(&mut self) {
        self.shown = self.text.len();
    }

    /// Shows what cannot be part of any of `stops`. If one has come, it cuts the text there and says so.
    pub(crate) fn show_until(&mut self, stops: &[String]) -> bool {
        let new = &self.text[self.shown..];
        let stop = stops::first(new, stops);
        self.shown += stop.unwrap_or_else(|| stops::possible_start(new, stops));
        stop.inspect(|_| self.text.truncate(self.shown)).is_some()
    }

    /// The text that has been shown since the last call.
    pub(crate) fn take(&mut self) -> &str {
        &self.text[std::mem::replace(&mut self.taken, self.shown)..self.shown]
    }

    pub(crate) fn taken(&self) -> usize {
        self.taken
    }

    /// Counts as taken the whole characters in the first `bytes` of what is shown.
    pub(crate) fn skip(&mut self, bytes: usize) {
        self.taken = self.shown().floor_char_boundary(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::TextStream;

    #[test]
    fn bytes_are_held_until_they_are_a_character() {
        let mut stream = TextStream::default();
        let pieces = "ok \u{1F999}".bytes().map(|byte| {
            stream.push(byte);
            stream.show_all();
            stream.take().to_owned()
        });
        assert_eq!(pieces.collect::<Vec<_>>(), ["o", "k", " ", "", "", "", "\u{1F999}"]);
    }

    #[test]
    fn no_part_of_a_stop_string_is_shown() {
        let stops = ["\nPlayer:".to_owned(), "éé".to_owned()];
        let stream = |pieces: &[&str]| {
            let mut stream = TextStream::default();
            let shown = pieces.iter().map(|piece| {
                piece.bytes().for_each(|byte| stream.push(byte));
                let has_stopped = stream.show_until(&stops);
                stream.take().to_owned() + if has_stopped { "|" } else { "" }
            });
            shown.collect::<Vec<_>>()
        };
        assert_eq!(stream(&["By", "e", ".", "\n", "Player", ":"]), ["By", "e", ".", "", "", "|"]);
        assert_eq!(stream(&["a\nPlay", "\nPlay", "ful é", "é\nPlayer:"]), ["a", "\nPlay", "\nPlayful ", "|"]);
    }

    #[test]
    fn broken_characters_are_replaced_as_the_standard_library_does() {
        let interesting = [b'a', 0x80, 0x9f, 0xa0, 0xc0, 0xc3, 0xe0, 0xed, 0xf0, 0xf4, 0xff];
        for code in 0..interesting.len().pow(4) {
            let digit = |place: u32| interesting[code / interesting.len().pow(place) % interesting.len()];
            let bytes = [digit(0), digit(1), digit(2), digit(3), b'.'];
            let mut stream = TextStream::default();
            bytes.iter().for_each(|&byte| stream.push(byte));
            assert_eq!(stream.text(), String::from_utf8_lossy(&bytes));
        }
    }
}
