use crate::automaton::set_bits;

/// A set of tokens.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mask(Box<[u64]>);

impl Mask {
    pub(super) fn empty(tokens: usize) -> Self {
        Self(vec![0; tokens.div_ceil(64)].into())
    }

    #[inline]
    pub(super) fn insert(&mut self, token: u32) {
        self.0[token as usize / 64] |= 1 << (token % 64);
    }

    /// Adds the tokens of `all` that `except` lacks.
    pub(super) fn extend(&mut self, all: &Self, except: &Self) {
        self.0.iter_mut().zip(all.0.iter().zip(&except.0)).for_each(|(word, (all, except))| *word |= all & !except);
    }

    /// A bit for each token, from the lowest of the first word.
    pub fn words(&self) -> &[u64] {
        &self.0
    }

    /// Whether it has `token`.
    pub fn contains(&self, token: u32) -> bool {
        self.0.get(token as usize / 64).is_some_and(|word| word >> (token % 64) & 1 == 1)
    }

    /// Its tokens, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        set_bits(self.0.iter().copied())
    }
}
