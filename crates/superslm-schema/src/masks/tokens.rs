use super::{Mask, Trie};
use crate::automaton::{ByteSet, needs_escape};

/// The longest token, in characters, that counts as plain.
pub(super) const PLAIN_CHARACTERS: usize = 24;

/// A vocabulary, sorted for making masks.
///
/// Nearly every token is *plain*: a few whole characters, none of which needs an escape in JSON. Inside a free string
/// those are allowed by their length alone, and only the few others are tried one by one.
#[derive(Debug)]
pub struct Tokens {
    pub(super) count: usize,
    /// The most bytes in a token.
    pub(super) longest: usize,
    pub(super) ends: Vec<u32>,
    /// The bytes that are tokens by themselves. A document uses no others, so it can always be finished.
    pub(super) alphabet: ByteSet,
    pub(super) all: Trie,
    pub(super) others: Trie,
    /// By the most characters, from none.
    pub(super) plain: Vec<Mask>,
}

impl Tokens {
    /// Takes each token's bytes, or none for one that no document may have, and the tokens that end a reply.
    pub fn new<'a>(token_bytes: impl IntoIterator<Item = &'a [u8]>, ends: &[u32]) -> Self {
        let mut tokens: Vec<_> = token_bytes.into_iter().zip(0..).collect();
        let count = tokens.len();
        tokens.retain(|(bytes, token)| !bytes.is_empty() && !ends.contains(token));
        tokens.sort_unstable();
        tokens.dedup_by_key(|(bytes, _)| *bytes);
        let alphabet: ByteSet =
            tokens.iter().filter(|(bytes, _)| bytes.len() == 1).map(|(bytes, _)| bytes[0]).collect();

        let (mut plain, mut others) = (vec![Mask::empty(count); PLAIN_CHARACTERS + 1], Vec::new());
        for &(bytes, token) in &tokens {
            let is_clean = bytes.iter().all(|&byte| alphabet.contains(byte) && !needs_escape(byte));
            match str::from_utf8(bytes).map(|text| text.chars().count()) {
                Ok(length @ ..=PLAIN_CHARACTERS) if is_clean => {
                    plain[length..].iter_mut().for_each(|mask| mask.insert(token))
                }
                _ => others.push((bytes, token)),
            }
        }
        let longest = tokens.iter().map(|(bytes, _)| bytes.len()).fold(1, usize::max);
        Self {
            count,
            longest,
            ends: ends.to_vec(),
            alphabet,
            all: Trie::new(&tokens),
            others: Trie::new(&others),
            plain,
        }
    }
}
