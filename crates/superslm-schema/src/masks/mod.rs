//! From the byte automaton to tokens.

mod cache;
mod mask;
mod search;
mod tokens;
mod trie;

use std::fmt;
use std::sync::{Arc, Mutex};

use cache::{Cache, Unfinished};
pub use mask::Mask;
use superslm_core::lock;
pub use tokens::Tokens;
use trie::Trie;

use crate::automaton::{Automaton, Node};
use crate::calls::{self, Call};
use crate::error::at_most;
use crate::source::Compiled;
use crate::{SchemaError, Source, limits};

/// A compiled [`Source`], whose masks are made when they are first needed and kept for all who use it.
pub struct Grammar {
    source: Source,
    tokens: Arc<Tokens>,
    /// As it was compiled. The cache starts again from this when it has grown too large.
    pristine: Automaton,
    compiled: Compiled,
    cache: Mutex<Cache>,
}

/// One text's way through a [`Grammar`]. Nothing that it says depends on what is cached.
#[derive(Debug, Clone)]
pub struct Matcher {
    grammar: Arc<Grammar>,
    text: Vec<u8>,
    /// Where the text leads, in the cache of that generation.
    node: Node,
    /// The same for the expression that masks are made from.
    loose: Node,
    generation: u64,
    is_complete: bool,
    unfinished: Option<Unfinished>,
    /// Whether it has lost an unfinished mask of this node, because another matcher had the cache start again.
    has_lost_work: bool,
}

impl Grammar {
    /// Compiles `source` for a vocabulary.
    pub fn new(tokens: Arc<Tokens>, source: Source) -> Result<Self, SchemaError> {
        let mut pristine = Automaton::new(tokens.alphabet);
        let compiled = source.compile(&mut pristine, tokens.calls.as_ref())?;
        let start = Some(compiled.exact).filter(|&start| start != Node::DEAD).ok_or(SchemaError::Unsatisfiable)?;
        at_most(pristine.bytes(), limits::MEMORY, "bytes when compiled")?;
        at_most(pristine.distance(start) as usize, limits::SHORTEST_BYTES, "bytes in its shortest document")?;
        Ok(Self { source, tokens, cache: Mutex::new(Cache::new(pristine.clone(), 0)), pristine, compiled })
    }

    /// Tries `parse` on a few hundred varied documents, which are the same every time.
    pub fn check_type(
        &self,
        name: &'static str,
        parse: impl Fn(&[u8]) -> Result<(), String>,
    ) -> Result<(), SchemaError> {
        let refusal = |document: Vec<u8>| {
            let cause = parse(&document).err()?;
            Some(SchemaError::Type { name, document: String::from_utf8_lossy(&document).into_owned(), cause })
        };
        self.pristine.clone().examples(self.compiled.exact).find_map(refusal).map_or(Ok(()), Err)
    }

    /// What it was made from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The vocabulary that it was compiled for.
    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }
}

impl fmt::Debug for Grammar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl Matcher {
    /// Stands before a document.
    pub fn new(grammar: Arc<Grammar>) -> Self {
        let Compiled { exact: node, loose, .. } = grammar.compiled;
        let is_complete = grammar.pristine.accepts(node);
        Self {
            grammar,
            text: Vec::new(),
            node,
            loose,
            generation: 0,
            is_complete,
            unfinished: None,
            has_lost_work: false,
        }
    }

    /// Its grammar.
    pub fn grammar(&self) -> &Arc<Grammar> {
        &self.grammar
    }

    /// `work` gets the exact node, and the loose one.
    fn with<T>(&mut self, work: impl FnOnce(&mut Cache, &Tokens, Node, Node) -> T) -> T {
        let grammar = Arc::clone(&self.grammar);
        let cache = &mut *lock(&grammar.cache);
        // Never in the middle of a mask: one that alone outgrows the cache must still come to an end.
        if self.unfinished.is_none() && cache.is_overgrown(&grammar.tokens) {
            *cache = Cache::new(grammar.pristine.clone(), cache.generation + 1);
        }
        self.catch_up(cache);
        work(cache, &grammar.tokens, self.node, self.loose)
    }

    /// Finds its place in the present generation of `cache`.
    fn catch_up(&mut self, cache: &mut Cache) {
        if self.generation != cache.generation {
            let Compiled { exact, loose, .. } = self.grammar.compiled;
            [self.node, self.loose] = [exact, loose].map(|start| cache.replay(start, &self.text));
            self.generation = cache.generation;
            self.has_lost_work |= self.unfinished.take().is_some();
        }
    }

    /// Whether `bytes` may come next, and the document can then be finished in `spare` tokens.
    pub fn allows(&mut self, bytes: &[u8], spare: usize) -> bool {
        self.after(bytes, spare).is_some()
    }

    /// Goes on with `bytes`, if it allows them. Says whether it did.
    pub fn push(&mut self, bytes: &[u8], spare: usize) -> bool {
        let Some(next) = self.after(bytes, spare) else { return false };
        ((self.node, self.loose, self.is_complete), self.unfinished, self.has_lost_work) = (next, None, false);
        self.text.extend(bytes);
        true
    }

    fn after(&mut self, bytes: &[u8], spare: usize) -> Option<(Node, Node, bool)> {
        self.with(|cache, tokens, node, loose| {
            let next = Some(cache.automaton.walk(node, bytes)).filter(|&next| next != Node::DEAD)?;
            let loose = cache.automaton.walk(loose, bytes);
            cache.can_end_within(tokens, next, spare).then(|| (next, loose, cache.automaton.accepts(next)))
        })
    }

    /// Whether the text is a whole document. It may still be able to go on, as a number can.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Whether no byte can follow.
    pub fn is_at_end(&mut self) -> bool {
        self.with(|cache, _, node, _| cache.automaton.first(node).is_empty())
    }

    /// The fewest tokens that spell the shortest way to finish the document.
    pub fn tokens_to_end(&mut self) -> usize {
        self.with(|cache, tokens, node, _| cache.tokens_to_end(tokens, node) as usize)
    }

    /// The first of those tokens, unless the document is complete.
    pub fn ending_token(&mut self) -> Option<u32> {
        self.with(|cache, tokens, node, _| cache.ending_token(tokens, node))
    }

    /// If it is inside a string that the model makes up: how many more characters that can have.
    pub fn characters_left(&mut self) -> Option<u32> {
        self.with(|cache, _, _, loose| cache.automaton.characters_left(loose))
    }

    /// Whether the listed text under way, such as a choice, can be finished after `bytes` so that it `is_fine`.
    ///
    /// `is_fine` gets what would follow `bytes`, and whether that is all. Where the ways are many, one is taken to be.
    pub fn can_finish_text(&mut self, bytes: &[u8], is_fine: impl Fn(&[u8], bool) -> bool) -> bool {
        const MOST_VISITS: usize = 512;
        const MOST_BRANCHES: u32 = 16;
        self.with(|Cache { automaton, .. }, _, _, loose| {
            let mut waiting = vec![(automaton.walk(loose, bytes), Vec::new())];
            for _ in 0..MOST_VISITS {
                let Some((node, text)) = waiting.pop() else { return false };
                let first = automaton.first(node);
                let may_end = automaton.accepts(node) || first.contains(b'"');
                if !is_fine(&text, false) {
                    continue;
                } else if first.len() > MOST_BRANCHES || (may_end && is_fine(&text, true)) {
                    break;
                }
                let longer = |byte| (automaton.step(node, byte), [&text[..], &[byte]].concat());
                waiting.extend(first.without(b'"').iter().map(longer));
            }
            true
        })
    }

    /// The bytes so far.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The calls in the text, if it is complete and its grammar is one of tools.
    pub fn calls(&mut self) -> Vec<Call> {
        let (grammar, text) = (Arc::clone(&self.grammar), self.text.clone());
        let Some(syntax) = grammar.tokens.calls.as_ref().filter(|_| self.is_complete) else { return Vec::new() };
        let calls =
            self.with(|cache, _, _, _| calls::read(&text, syntax, &grammar.compiled.non_strings, &mut cache.automaton));
        calls.unwrap_or_default()
    }

    /// The tokens that may come next, and after which the document can be finished in `spare` more.
    ///
    /// Where items must differ, it also has tokens that would repeat one, and near the limit it may lack some that
    /// would fit. [`allows`](Self::allows) is exact, and always allows the [`ending_token`](Self::ending_token).
    pub fn mask(&mut self, spare: usize) -> Arc<Mask> {
        loop {
            if let Some(mask) = self.try_mask(spare) {
                return mask;
            }
        }
    }

    /// The same, or nothing if it has done a short piece of the work and must be called again.
    pub fn try_mask(&mut self, spare: usize) -> Option<Arc<Mask>> {
        let spare = u32::try_from(spare).unwrap_or(u32::MAX);
        let grammar = Arc::clone(&self.grammar);
        let cache = &mut *lock(&grammar.cache);
        self.catch_up(cache);
        let longer = cache.automaton.distance(self.node).saturating_sub(cache.automaton.distance(self.loose));
        let spare = if spare == u32::MAX { spare } else { spare.saturating_sub(longer) };
        loop {
            let mask = cache.try_mask(&grammar.tokens, self.loose, spare, &mut self.unfinished);
            // Work that has been lost once is not put at risk again.
            if mask.is_some() || !self.has_lost_work {
                return mask;
            }
        }
    }

    /// The bytes that must come next, up to `most` of them.
    pub fn forced(&mut self, most: usize) -> Vec<u8> {
        self.with(|Cache { automaton, .. }, _, mut node, _| {
            let mut forced = Vec::new();
            while forced.len() < most && !automaton.accepts(node) && automaton.first(node).len() == 1 {
                forced.extend(automaton.first(node).iter().next());
                node = automaton.step(node, forced[forced.len() - 1]);
            }
            forced
        })
    }

    /// Whether, after `text`, some allowed token is longer than its last `length` bytes and starts with them.
    pub fn could_merge(&mut self, text: &[u8], length: usize) -> bool {
        self.with(|Cache { automaton, .. }, tokens, _, node| {
            let branch = text[text.len() - length..].iter().try_fold(0, |branch, &byte| tokens.all.child(branch, byte));
            let (node, mut is_found) = (automaton.walk(node, text), false);
            branch
                .into_iter()
                .for_each(|branch| tokens.all.walk(automaton, branch, node, &mut |_, _, _| is_found = true));
            is_found
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_that_starts_again_changes_nothing() {
        let bytes: Vec<_> = (0..=u8::MAX).collect();
        let source = Source::Json(r#"{"type": "string", "maxLength": 40000}"#.to_owned(), Vec::new());
        let grammar = Arc::new(Grammar::new(Tokens::new(bytes.chunks(1), &[], None).into(), source).unwrap());
        let [mut early, mut long] = [(); 2].map(|()| Matcher::new(Arc::clone(&grammar)));
        assert!(early.push(b"\"\xc3", 9) && long.push(b"\"", 9));
        let mask = early.mask(9);
        // Each length is a new state.
        let said = (0..).take_while(|_| long.mask(9).contains(b'a'.into()) && long.push(b"a", 9)).count();
        assert_eq!((said, early.mask(9), long.forced(9)), (40000, mask, b"\"".to_vec()));
        assert!((1..20).contains(&early.generation), "{}", early.generation);
    }
}
