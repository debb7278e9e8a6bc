use std::collections::VecDeque;
use std::ops::Range;

use crate::automaton::{Automaton, Node};

/// Tokens by their bytes. Branch 0 is the root, and each branch's children lie side by side, in order.
#[derive(Debug)]
pub(super) struct Trie(Vec<Branch>);

#[derive(Debug, Clone, Copy)]
struct Branch {
    byte: u8,
    children: u16,
    first_child: u32,
    /// The token that ends here, or the largest number.
    token: u32,
}

impl Trie {
    /// `tokens` are in order of their bytes, and no two have the same.
    pub(super) fn new(tokens: &[(&[u8], u32)]) -> Self {
        let leaf = |byte| Branch { byte, children: 0, first_child: 0, token: u32::MAX };
        let (mut branches, mut waiting) = (vec![leaf(0)], VecDeque::from([(0, 0, tokens)]));
        while let Some((index, depth, mut tokens)) = waiting.pop_front() {
            if let Some(((_, token), rest)) = tokens.split_first().filter(|((bytes, _), _)| bytes.len() == depth) {
                (branches[index].token, tokens) = (*token, rest);
            }
            branches[index].first_child = branches.len() as u32;
            for group in tokens.chunk_by(|a, b| a.0[depth] == b.0[depth]) {
                waiting.push_back((branches.len(), depth + 1, group));
                branches.push(leaf(group[0].0[depth]));
                branches[index].children += 1;
            }
        }
        Self(branches)
    }

    fn children(&self, branch: usize) -> Range<usize> {
        let Branch { first_child, children, .. } = self.0[branch];
        first_child as usize..first_child as usize + usize::from(children)
    }

    pub(super) fn child(&self, branch: usize, byte: u8) -> Option<usize> {
        let children = self.children(branch);
        self.0[children.clone()]
            .binary_search_by_key(&byte, |child| child.byte)
            .ok()
            .map(|index| children.start + index)
    }

    pub(super) fn token(&self, branch: usize) -> Option<u32> {
        Some(self.0[branch].token).filter(|&token| token != u32::MAX)
    }

    /// Visits each token below `branch` whose further bytes `node` allows, with the node that they lead to.
    pub(super) fn walk(
        &self,
        automaton: &mut Automaton,
        branch: usize,
        node: Node,
        visit: &mut impl FnMut(&mut Automaton, u32, Node),
    ) {
        self.each_child(automaton, branch, node, visit, |automaton, child, next, visit| {
            self.walk(automaton, child, next, visit)
        });
    }

    /// The same for the children of `branch` alone. Those with children of their own are given to `descend`.
    #[inline]
    pub(super) fn each_child<V: FnMut(&mut Automaton, u32, Node)>(
        &self,
        automaton: &mut Automaton,
        branch: usize,
        node: Node,
        visit: &mut V,
        mut descend: impl FnMut(&mut Automaton, usize, Node, &mut V),
    ) {
        let first = automaton.first(node);
        for index in self.children(branch) {
            let child = self.0[index];
            if first.contains(child.byte) {
                let next = automaton.step(node, child.byte);
                if child.token != u32::MAX {
                    visit(automaton, child.token, next);
                }
                if child.children > 0 {
                    descend(automaton, index, next, visit);
                }
            }
        }
    }
}
