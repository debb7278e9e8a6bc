use superslm_format::Vocabulary;

use super::sentences::sentence_end;
use crate::error::Error;

/// The text of `tokens`, without control tokens or an unfinished last character.
pub(crate) fn detokenize(vocabulary: Vocabulary<'_>, tokens: &[u32]) -> String {
    TextStream::of(&vocabulary, tokens).text
}

/// Turns tokens into valid text, holding bytes back until they are a character.
#[derive(Debug, Clone, Default)]
pub(crate) struct TextStream {
    text: String,
    /// How much of the text is sure to be in the reply. The game has taken some of that as text, and some as sentences.
    shown: usize,
    taken: usize,
    spoken: usize,
    /// How much of the text no other token will replace, and whether no more will come.
    settled: usize,
    is_over: bool,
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

    /// Whether it holds back a part of a character.
    pub(crate) fn is_inside_character(&self) -> bool {
        self.held_length > 0
    }

    /// Drops its text, so that the tokens can be pushed again. They must give all that has been shown.
    pub(crate) fn rewind(&mut self) {
        self.text.clear();
        self.held_length = 0;
    }

    pub(crate) fn push(&mut self, byte: u8) {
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

    /// Shows the first `bytes`, of which more may be `settled`.
    pub(crate) fn show(&mut self, bytes: usize, settled: usize) {
        self.shown = self.shown.max(self.text.floor_char_boundary(bytes));
        self.settled = self.text.floor_char_boundary(settled);
    }

    /// Drops the text from `bytes` on, as far as that has not been shown.
    pub(crate) fn cut(&mut self, bytes: usize) {
        self.text.truncate(bytes.max(self.shown));
        self.settled = self.settled.min(self.text.len());
    }

    /// Shows all of it, since no more will come.
    pub(crate) fn end(&mut self) {
        (self.shown, self.is_over) = (self.text.len(), true);
    }

    /// The text that has been shown since the last call.
    pub(crate) fn take(&mut self) -> &str {
        &self.text[std::mem::replace(&mut self.taken, self.shown)..self.shown]
    }

    /// The next sentence that is whole and has been shown. At the end, whatever is left counts as one.
    pub(crate) fn take_sentence(&mut self, vocabulary: &Vocabulary<'_>) -> Option<&str> {
        let rest = self.text.get(self.spoken..self.settled.max(self.shown))?;
        let length = sentence_end(vocabulary, rest, self.is_over).or(self.is_over.then_some(rest.len()));
        let length = length.filter(|length| self.spoken + length <= self.shown)?;
        self.spoken += length;
        Some(rest[..length].trim()).filter(|sentence| !sentence.is_empty())
    }

    pub(crate) fn taken(&self) -> [usize; 2] {
        [self.taken, self.spoken]
    }

    /// Counts as taken the whole characters in so many bytes of what is shown: as text, and as sentences.
    pub(crate) fn skip(&mut self, taken: [usize; 2]) {
        [self.taken, self.spoken] = taken.map(|bytes| self.shown().floor_char_boundary(bytes));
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
            stream.end();
            stream.take().to_owned()
        });
        assert_eq!(pieces.collect::<Vec<_>>(), ["o", "k", " ", "", "", "", "\u{1F999}"]);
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
