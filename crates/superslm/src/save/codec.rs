//! The few kinds of field that a save's state is made of.

use superslm_format::{FormatError, Tag};

/// The options of a choice among three kinds of thing.
pub(super) const THREE_KINDS: [u8; 3] = [0, 1, 2];

#[derive(Default)]
pub(super) struct StateWriter(pub(super) Vec<u8>);

pub(super) struct StateReader<'a>(pub(super) &'a [u8]);

pub(super) fn malformed(problem: &'static str) -> FormatError {
    Tag::STATE.at(0).error(problem)
}

impl StateWriter {
    pub(super) fn fixed(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Nothing that is saved counts as far as the largest number, so stopping there loses nothing.
    pub(super) fn number(&mut self, value: usize) {
        self.fixed(&u32::try_from(value).unwrap_or(u32::MAX).to_le_bytes());
    }

    pub(super) fn long(&mut self, value: i64) {
        self.fixed(&value.to_le_bytes());
    }

    pub(super) fn choice<T: PartialEq>(&mut self, value: T, options: &[T]) {
        self.0.push(options.iter().position(|option| *option == value).expect("every option is listed") as u8);
    }

    pub(super) fn flag(&mut self, value: bool) {
        self.0.push(value.into());
    }

    /// Two flags in one byte. With the second unset, that is the first flag alone.
    pub(super) fn flags(&mut self, [first, second]: [bool; 2]) {
        self.0.push(u8::from(first) + 2 * u8::from(second));
    }

    pub(super) fn text(&mut self, text: &str) {
        self.number(text.len());
        self.fixed(text.as_bytes());
    }

    pub(super) fn texts(&mut self, texts: &[impl AsRef<str>]) {
        self.list(texts, |out, text| out.text(text.as_ref()));
    }

    pub(super) fn tokens(&mut self, tokens: &[u32]) {
        self.list(tokens, |out, &token| out.number(token as usize));
    }

    pub(super) fn option<T>(&mut self, value: Option<T>, put: impl FnOnce(&mut Self, T)) {
        self.flag(value.is_some());
        if let Some(value) = value {
            put(self, value);
        }
    }

    pub(super) fn list<T>(&mut self, values: &[T], mut put: impl FnMut(&mut Self, &T)) {
        self.number(values.len());
        for value in values {
            put(self, value);
        }
    }
}

impl StateReader<'_> {
    pub(super) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], FormatError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(|| malformed("ends early"))?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub(super) fn number(&mut self) -> Result<usize, FormatError> {
        Ok(u32::from_le_bytes(self.fixed()?) as usize)
    }

    pub(super) fn long(&mut self) -> Result<i64, FormatError> {
        self.fixed().map(i64::from_le_bytes)
    }

    pub(super) fn choice<T: Copy>(&mut self, options: &[T]) -> Result<T, FormatError> {
        let [index] = self.fixed()?;
        options
            .get(usize::from(index))
            .copied()
            .ok_or_else(|| malformed("has a setting that this release does not know"))
    }

    pub(super) fn flag(&mut self) -> Result<bool, FormatError> {
        self.choice(&[false, true])
    }

    pub(super) fn flags(&mut self) -> Result<[bool; 2], FormatError> {
        self.choice(&[[false, false], [true, false], [false, true], [true, true]])
    }

    pub(super) fn text(&mut self) -> Result<String, FormatError> {
        let length = self.number()?;
        let bytes = self.0.split_off(..length).ok_or_else(|| malformed("ends early"))?;
        str::from_utf8(bytes).map(str::to_owned).map_err(|_| malformed("has text that is not UTF-8"))
    }

    pub(super) fn tokens(&mut self, most: usize) -> Result<Vec<u32>, FormatError> {
        self.list(most, |from| Ok(from.number()? as u32))
    }

    pub(super) fn option<T>(
        &mut self,
        get: impl FnOnce(&mut Self) -> Result<T, FormatError>,
    ) -> Result<Option<T>, FormatError> {
        self.flag()?.then(|| get(self)).transpose()
    }

    /// Grows as its items are read, so a false count allocates nothing.
    pub(super) fn list<T>(
        &mut self,
        most: usize,
        mut get: impl FnMut(&mut Self) -> Result<T, FormatError>,
    ) -> Result<Vec<T>, FormatError> {
        let count = Some(self.number()?).filter(|&count| count <= most);
        (0..count.ok_or_else(|| malformed("has a list that is past its limit"))?).map(|_| get(self)).collect()
    }

    pub(super) fn end(self) -> Result<(), FormatError> {
        if self.0.is_empty() { Ok(()) } else { Err(malformed("has bytes past its end")) }
    }
}
