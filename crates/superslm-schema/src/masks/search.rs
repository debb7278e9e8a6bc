//! Makes one mask, in pieces that are short enough for a frame.

use std::cell::Cell;

use super::mask::Mask;
use super::tokens::{PLAIN_CHARACTERS, Tokens};
use crate::automaton::{Automaton, Node};

/// A piece ends once it has tried this many tokens and branches.
const PIECE: usize = 2048;
/// The tokens that share this many first bytes are few, and are tried together.
const WHOLE_DEPTH: usize = 3;

/// A search for the tokens that lead from a node to one that is wanted, and for those that end a reply if it accepts.
#[derive(Debug, Clone)]
pub(super) struct Search {
    pub(super) mask: Mask,
    /// Whether plain tokens were judged by their length, so that only the others are left to try.
    has_plain: bool,
    /// The branches that are left, each with its node and its depth.
    waiting: Vec<(usize, Node, usize)>,
}

impl Search {
    pub(super) fn new(
        tokens: &Tokens,
        automaton: &mut Automaton,
        node: Node,
        mut wanted: impl FnMut(&mut Automaton, Node) -> bool,
    ) -> Self {
        let mut mask = Mask::empty(tokens.count);
        let free = automaton.free_characters(node).zip(tokens.alphabet.iter().find(u8::is_ascii_alphanumeric));
        if let Some((most, letter)) = free {
            let (mut before, most) = (node, PLAIN_CHARACTERS.min(most as usize));
            for length in 1..=most {
                let next = automaton.step(before, letter);
                let is_last = std::mem::replace(&mut before, next) == next;
                if wanted(automaton, next) {
                    mask.extend(&tokens.plain[if is_last { most } else { length }], &tokens.plain[length - 1]);
                }
                if is_last {
                    break;
                }
            }
        }
        tokens.ends.iter().filter(|_| automaton.accepts(node)).for_each(|&end| mask.insert(end));
        Self { mask, has_plain: free.is_some(), waiting: vec![(0, node, 0)] }
    }

    /// Does one piece, and says whether the mask is whole.
    pub(super) fn advance(
        &mut self,
        tokens: &Tokens,
        automaton: &mut Automaton,
        mut wanted: impl FnMut(&mut Automaton, Node) -> bool,
    ) -> bool {
        let Self { mask, has_plain, waiting } = self;
        let (trie, tried) = (if *has_plain { &tokens.others } else { &tokens.all }, Cell::new(0));
        let mut visit = |automaton: &mut Automaton, token, next| {
            tried.set(tried.get() + 1);
            if wanted(automaton, next) {
                mask.insert(token);
            }
        };
        while tried.get() < PIECE {
            let Some((branch, node, depth)) = waiting.pop() else { break };
            tried.set(tried.get() + 1);
            if depth == WHOLE_DEPTH {
                trie.walk(automaton, branch, node, &mut visit);
            } else {
                trie.each_child(automaton, branch, node, &mut visit, |_, child, next, _| {
                    waiting.push((child, next, depth + 1))
                });
            }
        }
        waiting.is_empty()
    }
}
