//! Nodes for lists in which no item comes twice.
//!
//! Such a node remembers the item under way, so every token would lead to a node of its own. Masks are therefore made
//! from a second expression that lets items repeat, and only the token that is picked is tried on these.

use rustc_hash::FxHashMap;

use super::{Automaton, ByteSet, Expression, Node, one_fewer};

const SEPARATOR: &[u8] = b", ";

/// What is left of a list.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Set {
    /// The items that have not come yet. None is empty.
    pub(crate) unused: Node,
    /// For a map, whose items are its names: each name with its value.
    pub(crate) members: Option<Node>,
    pub(crate) least: u32,
    pub(crate) most: u32,
}

/// Somewhere in the first item of `set`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Distinct {
    set: Set,
    /// The item so far, unless it has yet to begin, and what may still follow in it.
    said: Option<u32>,
    rest: Node,
}

/// The shortest way to give a list the items that it must have.
#[derive(Debug, Clone, Copy, Default)]
struct Filling {
    distance: u32,
    longest_item: u32,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Sets {
    /// The beginnings of items, each as a shorter one, a byte and its length.
    beginnings: Vec<(Option<u32>, u8, u32)>,
    numbers: FxHashMap<(Option<u32>, u8), u32>,
    fillings: FxHashMap<Set, Option<Filling>>,
}

impl Sets {
    pub(super) fn bytes(&self) -> usize {
        32 * (self.beginnings.len() + self.fillings.len())
    }

    fn length(&self, said: Option<u32>) -> u32 {
        said.map_or(0, |said| self.beginnings[said as usize].2)
    }

    fn extended(&mut self, said: Option<u32>, byte: u8) -> u32 {
        let length = self.length(said) + 1;
        *self.numbers.entry((said, byte)).or_insert_with(|| {
            self.beginnings.push((said, byte, length));
            self.beginnings.len() as u32 - 1
        })
    }

    fn text(&self, mut said: Option<u32>) -> Vec<u8> {
        let mut text = Vec::new();
        while let Some((shorter, byte, _)) = said.map(|said| self.beginnings[said as usize]) {
            text.push(byte);
            said = shorter;
        }
        text.reverse();
        text
    }
}

impl Automaton {
    /// The lists of `set` that have at least one item.
    pub(crate) fn distinct(&mut self, set: Set) -> Node {
        self.in_item(Distinct { set, said: None, rest: set.unused }).unwrap_or(Node::DEAD)
    }

    fn in_item(&mut self, at: Distinct) -> Option<Node> {
        if let Some(&node) = self.nodes.get(&Expression::Distinct(at)) {
            return Some(node);
        }
        let Distinct { set, said, rest } = Some(at).filter(|at| at.rest != Node::DEAD)?;
        let (later, length) = (set.later()?, self.sets.length(said).saturating_add(self.distance(rest)));
        let (mut filling, mut value, mut first) = (self.filling(later)?, Node::END, self.first(rest));
        // An item that is longer than all of those cannot take one of them away.
        let may_be_among = length <= filling.longest_item;
        if may_be_among || set.members.is_some() || self.accepts(rest) {
            let item = [self.sets.text(said), self.ending(rest)].concat();
            value = self.value_of(set, &item);
            if may_be_among {
                let unused = self.without(set.unused, &item);
                filling = self.filling(Set { unused, ..later })?;
            }
            if self.accepts(rest) {
                let after = self.after_item(set, &item);
                first = first | self.first(after);
            }
        }
        let distance = self.distance(rest).saturating_add(self.distance(value)).saturating_add(filling.distance);
        Some(self.intern(Expression::Distinct(at), |_| (first, distance)))
    }

    pub(super) fn derive_distinct(&mut self, Distinct { set, said, rest }: Distinct, byte: u8) -> Node {
        let next = Distinct { set, said: Some(self.sets.extended(said, byte)), rest: self.step(rest, byte) };
        let inside = self.in_item(next).unwrap_or(Node::DEAD);
        if !self.accepts(rest) {
            return inside;
        }
        let after = self.after_item(set, &self.sets.text(said));
        let past = self.step(after, byte);
        self.either(inside, past)
    }

    fn value_of(&mut self, set: Set, item: &[u8]) -> Node {
        set.members.map_or(Node::END, |members| self.walk(members, item))
    }

    fn after_item(&mut self, set: Set, item: &[u8]) -> Node {
        let Some(later) = set.later() else { return Node::DEAD };
        let unused = self.without(set.unused, item);
        let more = [self.literal(SEPARATOR), self.distinct(Set { unused, ..later })];
        let more = self.sequence(more);
        let parts = [self.value_of(set, item), if later.least == 0 { self.optional(more) } else { more }];
        self.sequence(parts)
    }

    /// There is none if the set has too few items.
    fn filling(&mut self, set: Set) -> Option<Filling> {
        if set.least == 0 {
            return Some(Filling::default());
        } else if set.unused == Node::DEAD {
            return None;
        } else if let Some(&known) = self.sets.fillings.get(&set) {
            return known;
        }
        let (item, length) = (self.ending(set.unused), self.distance(set.unused));
        let (unused, value) = (self.without(set.unused, &item), self.value_of(set, &item));
        let own = length.saturating_add(self.distance(value)).saturating_add(SEPARATOR.len() as u32);
        let filling = self.filling(Set { unused, ..set.later()? }).map(|rest| Filling {
            distance: rest.distance.saturating_add(own),
            longest_item: rest.longest_item.max(length),
        });
        self.sets.fillings.insert(set, filling);
        filling
    }

    fn ending(&mut self, mut node: Node) -> Vec<u8> {
        let mut text = Vec::new();
        while let Some((byte, next)) = self.towards_end(node) {
            text.push(byte);
            node = next;
        }
        text
    }

    /// All that `node` matches but `text`.
    pub(crate) fn without(&mut self, mut node: Node, text: &[u8]) -> Node {
        let mut passed = Vec::new();
        for &byte in text {
            passed.push((node, byte));
            node = self.step(node, byte);
        }
        let mut rest = self.starting(node, self.first(node));
        for (node, byte) in passed.into_iter().rev() {
            let (along, others) = (self.byte([byte]), self.first(node).without(byte));
            let stop = if self.accepts(node) { Node::END } else { Node::DEAD };
            let options = vec![self.then(along, rest), self.starting(node, others), stop];
            rest = self.any_of(options);
        }
        rest
    }

    /// The texts of `node` that start with one of `bytes`.
    fn starting(&mut self, node: Node, bytes: ByteSet) -> Node {
        let first = self.first(node) & bytes;
        match self.entry(node).expression.clone() {
            _ if first.is_empty() => Node::DEAD,
            _ if first == self.first(node) && !self.accepts(node) => node,
            // These two keep the expression from getting deeper with each item that is taken away.
            Expression::Starting(inner, _) => self.starting(inner, first),
            Expression::AnyOf(options) => {
                let options = options.iter().map(|&option| self.starting(option, first)).collect();
                self.any_of(options)
            }
            _ => {
                let mut least = u32::MAX;
                for byte in first.iter() {
                    let next = self.step(node, byte);
                    least = least.min(self.distance(next));
                    if least < self.distance(node).max(1) {
                        break;
                    }
                }
                self.intern(Expression::Starting(node, first), |_| (first, least.saturating_add(1)))
            }
        }
    }
}

impl Set {
    /// Its counts after one more item.
    fn later(self) -> Option<Self> {
        one_fewer(self.least, self.most).filter(|_| self.least <= self.most).map(|(least, most)| Self {
            least,
            most,
            ..self
        })
    }
}
