use super::{Mask, Trie};
use crate::automaton::{ByteSet, Quoting};
use crate::calls::{CallSyntax, MARKS};

/// The longest token, in characters, that counts as plain.
pub(super) const PLAIN_CHARACTERS: usize = 24;

/// A vocabulary, sorted for making masks.
///
/// Nearly every token is *plain*: a few whole characters, none of which needs an escape. Inside a free string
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
    pub(super) calls: Option<CallSyntax>,
    /// The token of each of the first [`MARKS`].
    pub(super) marks: Vec<u32>,
}

impl Tokens {
    /// Takes each token's bytes, or none for one that no document may have, and the tokens that end a reply.
    /// A model that can call tools has a syntax for that, and a token for each mark in it.
    pub fn new<'a>(
        token_bytes: impl IntoIterator<Item = &'a [u8]>,
        ends: &[u32],
        calls: Option<(CallSyntax, Vec<u32>)>,
    ) -> Self {
        let (calls, marks) = calls.map_or((None, Vec::new()), |(syntax, marks)| (Some(syntax), marks));
        let in_calls = calls.as_ref().map_or(Quoting::JSON, |syntax| Quoting {
            quote: Some(syntax.notation.quote() as u8),
            is_among_tags: syntax.has_bare_strings,
        });
        let mut tokens: Vec<_> = token_bytes.into_iter().zip(0..).collect();
        let count = tokens.len();
        tokens.retain(|(bytes, token)| {
            !bytes.is_empty() && !ends.contains(token) && bytes.iter().all(|&byte| byte < MARKS[0])
        });
        tokens.extend(MARKS.chunks(1).zip(marks.iter().copied()));
        tokens.sort_unstable();
        tokens.dedup_by_key(|(bytes, _)| *bytes);
        let alphabet: ByteSet =
            tokens.iter().filter(|(bytes, _)| bytes.len() == 1).map(|(bytes, _)| bytes[0]).collect();

        let (mut plain, mut others) = (vec![Mask::empty(count); PLAIN_CHARACTERS + 1], Vec::new());
        for &(bytes, token) in &tokens {
            let is_clean = bytes
                .iter()
                .all(|&byte| alphabet.contains(byte) && !Quoting::JSON.is_special(byte) && !in_calls.is_special(byte));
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
            calls,
            marks,
        }
    }

    /// How the model calls tools.
    pub fn call_syntax(&self) -> Option<&CallSyntax> {
        self.calls.as_ref()
    }

    /// The mark that stands for `token` in that, if one does.
    pub fn mark(&self, token: u32) -> Option<&'static [u8]> {
        self.marks.iter().position(|&mark| mark == token).map(|index| &MARKS[index..=index])
    }

    /// The token that `byte` stands for, if it is a mark.
    pub fn marked(&self, byte: u8) -> Option<u32> {
        self.marks.get(usize::from(byte.checked_sub(MARKS[0])?)).copied()
    }
}
