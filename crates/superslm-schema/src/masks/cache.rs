//! What has been worked out about a grammar's states.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::search::Search;
use super::{Mask, Tokens};
use crate::automaton::{Automaton, Node};
use crate::limits;

/// The bytes of an escape such as `\u001f`.
const WIDEST_CHARACTER: usize = 6;

#[derive(Debug)]
pub(super) struct Cache {
    pub(super) automaton: Automaton,
    /// How many caches came before it.
    pub(super) generation: u64,
    /// The bytes that starting again would not save.
    needed: usize,
    /// Each with the longest distance that any of its tokens leaves.
    masks: FxHashMap<Node, (Arc<Mask>, u32)>,
    endings: Endings,
}

/// A mask that is being made for `node`: all that it allows, or what can end within `limit` tokens.
#[derive(Debug, Clone)]
pub(super) struct Unfinished {
    node: Node,
    limit: Option<u32>,
    farthest: u32,
    search: Search,
}

/// The shortest way to the end, for nodes that do not accept.
#[derive(Debug, Default)]
struct Endings(FxHashMap<Node, Ending>);

#[derive(Debug, Clone, Copy)]
struct Ending {
    /// Its first step.
    byte: u8,
    next: Node,
    /// The fewest tokens that spell all of it, and the first of those.
    tokens: u32,
    first_token: u32,
}

impl Cache {
    pub(super) fn new(automaton: Automaton, generation: u64) -> Self {
        Self {
            needed: automaton.bytes(),
            automaton,
            generation,
            masks: FxHashMap::default(),
            endings: Endings::default(),
        }
    }

    pub(super) fn is_overgrown(&self, tokens: &Tokens) -> bool {
        let bytes = self.automaton.bytes() + self.masks.len() * tokens.count / 8 + self.endings.0.len() * 20;
        bytes > self.needed + limits::MEMORY
    }

    /// Finds where a matcher of an earlier generation stands.
    pub(super) fn replay(&mut self, start: Node, text: &[u8]) -> Node {
        let (before, node) = (self.automaton.bytes(), self.automaton.walk(start, text));
        self.needed += self.automaton.bytes() - before;
        node
    }

    pub(super) fn tokens_to_end(&mut self, tokens: &Tokens, node: Node) -> u32 {
        self.endings.tokens(tokens, &mut self.automaton, node)
    }

    pub(super) fn ending_token(&mut self, tokens: &Tokens, node: Node) -> Option<u32> {
        self.tokens_to_end(tokens, node);
        self.endings.0.get(&node).map(|ending| ending.first_token)
    }

    pub(super) fn can_end_within(&mut self, tokens: &Tokens, node: Node, spare: usize) -> bool {
        self.endings.fit(tokens, &mut self.automaton, node, spare)
    }

    /// The tokens that may come next, and after which the end can be reached in `spare` more. If they take long to
    /// find, this does a piece of the work, leaves that in `unfinished`, and gives nothing.
    pub(super) fn try_mask(
        &mut self,
        tokens: &Tokens,
        node: Node,
        spare: u32,
        unfinished: &mut Option<Unfinished>,
    ) -> Option<Arc<Mask>> {
        let Self { automaton, masks, endings, .. } = self;
        let limit = match masks.get(&node) {
            // A byte never takes more than a token.
            Some((whole, farthest)) if *farthest <= spare => return Some(Arc::clone(whole)),
            Some(_) => Some(spare),
            None => None,
        };
        let earlier = unfinished.take().filter(|earlier| (earlier.node, earlier.limit) == (node, limit));
        let (mut farthest, mut last) = (earlier.as_ref().map_or(0, |earlier| earlier.farthest), (Node::DEAD, false));
        let mut wanted = |automaton: &mut Automaton, next| {
            let Some(spare) = limit else {
                farthest = farthest.max(automaton.distance(next));
                return true;
            };
            if last.0 != next {
                last = (next, endings.fit(tokens, automaton, next, spare as usize));
            }
            last.1
        };
        let mut search =
            earlier.map_or_else(|| Search::new(tokens, automaton, node, &mut wanted), |earlier| earlier.search);
        if !search.advance(tokens, automaton, wanted) {
            *unfinished = Some(Unfinished { node, limit, farthest, search });
            return None;
        }
        let mask = Arc::new(search.mask);
        if limit.is_none() {
            masks.insert(node, (Arc::clone(&mask), farthest));
        }
        (limit.is_some() || farthest <= spare).then_some(mask)
    }
}

impl Endings {
    /// Counts the tokens only if the bytes leave it in doubt.
    fn fit(&mut self, tokens: &Tokens, automaton: &mut Automaton, node: Node, spare: usize) -> bool {
        let bytes = automaton.distance(node) as usize;
        // A string's distance is that of its fewest characters, so a way through narrower ones can have fewer bytes.
        let fewest = bytes.div_ceil(WIDEST_CHARACTER * tokens.longest);
        bytes <= spare || (fewest <= spare && self.tokens(tokens, automaton, node) as usize <= spare)
    }

    fn tokens(&mut self, tokens: &Tokens, automaton: &mut Automaton, start: Node) -> u32 {
        // A way that is longer than any reply is not worth following.
        if automaton.distance(start) as usize > 16 * limits::SHORTEST_BYTES {
            return u32::MAX;
        }
        let (mut unknown, mut node) = (Vec::new(), start);
        while let Some((byte, next)) = (!self.0.contains_key(&node)).then(|| automaton.towards_end(node)).flatten() {
            unknown.push((std::mem::replace(&mut node, next), byte, next));
        }
        for (node, byte, next) in unknown.into_iter().rev() {
            let mut ending = Ending { byte, next, tokens: u32::MAX, first_token: 0 };
            let mut reached = tokens.all.child(0, byte).map(|branch| (branch, next));
            while let Some((branch, at)) = reached {
                let rest = self.0.get(&at);
                let count = 1 + rest.map_or(0, |rest| rest.tokens);
                if let Some(token) = tokens.all.token(branch).filter(|_| count <= ending.tokens) {
                    (ending.tokens, ending.first_token) = (count, token);
                }
                reached = rest.and_then(|rest| Some((tokens.all.child(branch, rest.byte)?, rest.next)));
            }
            self.0.insert(node, ending);
        }
        self.0.get(&start).map_or(0, |ending| ending.tokens)
    }
}
