//! Reads a fuzzer's input as choices. When it runs out, every choice is the first.

use arbitrary::{Arbitrary, Unstructured};

/// Values on both sides of the bounds that formats and the arithmetic have.
const EDGES: [i32; 22] = [
    0,
    1,
    2,
    3,
    4,
    15,
    24,
    63,
    64,
    127,
    128,
    255,
    960,
    4095,
    1 << 14,
    1 << 15,
    1 << 16,
    1 << 17,
    1 << 24,
    (1 << 30) - 1,
    1 << 30,
    i32::MAX,
];

pub(crate) struct Choices<'a>(Unstructured<'a>);

impl<'a> Choices<'a> {
    pub(crate) fn new(input: &'a [u8]) -> Self {
        Self(Unstructured::new(input))
    }

    pub(crate) fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    /// Zero if `count` is.
    pub(crate) fn below(&mut self, count: usize) -> usize {
        self.0.choose_index(count).unwrap_or(0)
    }

    pub(crate) fn pick<'b, T>(&mut self, options: &'b [T]) -> &'b T {
        &options[self.below(options.len())]
    }

    /// Mostly few, since each edit may be the one that has the input refused.
    pub(crate) fn edits(&mut self) -> usize {
        *self.pick(&[1, 1, 1, 1, 2, 2, 3, 4, 8, 16])
    }

    /// A place among `count`, often near either end.
    pub(crate) fn place(&mut self, count: usize) -> usize {
        match self.below(3) {
            0 => self.below(count.min(64)),
            1 => count.saturating_sub(1 + self.below(64.min(count))),
            _ => self.below(count),
        }
    }

    pub(crate) fn word(&mut self) -> i32 {
        let edge = *self.pick(&EDGES);
        match self.below(6) {
            0 | 1 => edge,
            2 => -edge,
            3 => !edge,
            4 => (i32::from(self.any::<u8>()) * 0x0101) | i32::from(self.any::<u8>()).wrapping_mul(0x0101_0000),
            _ => self.any(),
        }
    }

    /// A text of up to `most` parts, each one of `parts` or any character.
    pub(crate) fn text(&mut self, parts: &[&str], most: usize) -> String {
        let count = self.below(most + 1);
        let mut part = || match parts.get(self.below(parts.len() + 4)) {
            Some(part) => (*part).to_owned(),
            None if self.any() => self.any::<char>().to_string(),
            None => char::from(self.any::<u8>()).to_string(),
        };
        (0..count).map(|_| part()).collect()
    }
}

/// Inputs for a test that has no fuzzer: the same on every run.
pub fn random_inputs() -> impl Iterator<Item = Vec<u8>> {
    let mut state = 1u64;
    let mut byte = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    std::iter::repeat_with(move || (0..400).map(|_| byte()).collect())
}
