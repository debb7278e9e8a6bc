use superslm_format::Vocabulary;

use crate::Error;

/// Turns tokens into valid text, holding bytes back until they are a character.
#[derive(Debug, Default)]
pub(crate) struct TextStream {
    text: String,
    taken: usize,
    held: [u8; 4],
    held_length: usize,
}

impl TextStream {
    /// Empties the stream, and makes room for whatever `tokens` tokens of at most `longest` bytes may spell.
    pub(crate) fn restart(&mut self, tokens: usize, longest: usize) -> Result<(), Error> {
        let bytes = tokens * longest * char::REPLACEMENT_CHARACTER.len_utf8();
        self.text.try_reserve_exact(bytes.saturating_sub(self.text.len())).map_err(|_| Error::OutOfMemory { bytes })?;
        self.text.clear();
        (self.taken, self.held_length) = (0, 0);
        Ok(())
    }

    pub(crate) fn push_token(&mut self, vocabulary: &Vocabulary<'_>, token: u32) {
        if !vocabulary.is_control(token) {
            vocabulary.spelling(token).iter().for_each(|&byte| self.push(byte));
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

    /// The text that has come since the last call.
    pub(crate) fn take(&mut self) -> &str {
        &self.text[std::mem::replace(&mut self.taken, self.text.len())..]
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
