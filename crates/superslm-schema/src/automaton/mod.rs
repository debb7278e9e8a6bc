//! A byte automaton that is built as it is walked.
//!
//! A state is a regular expression for all that may still follow, and its successor is that expression's derivative
//! by a byte. Equal expressions are one node. Nothing is unrolled beforehand, so compiling costs no more than reading
//! the schema, whatever its depth and its counts.
//!
//! Every node but [`Node::DEAD`] can be finished, with bytes that the vocabulary has.

mod bytes;
mod derive;
mod distinct;
mod examples;
mod text;

use std::sync::Arc;

pub(crate) use bytes::{ByteSet, set_bits};
pub(crate) use distinct::Set;
use distinct::{Distinct, Sets};
use rustc_hash::FxHashMap;
pub(crate) use text::Quoting;
use text::{Table, Text};

/// Stands for no limit on a count.
pub(crate) const UNBOUNDED: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Node(u32);

impl Node {
    /// Matches nothing.
    pub(crate) const DEAD: Self = Self(0);
    /// Matches the empty text.
    pub(crate) const END: Self = Self(1);
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Expression {
    Nothing,
    Byte(ByteSet),
    Then(Node, Node),
    /// At least two, in rising order, none of which is itself one of these.
    AnyOf(Arc<[Node]>),
    /// The node cannot be empty.
    Repeat(Node, u32, u32),
    Text(Text),
    /// The texts of the node that start with one of these bytes.
    Starting(Node, ByteSet),
    Distinct(Distinct),
}

#[derive(Debug, Clone)]
struct Entry {
    expression: Expression,
    /// The bytes that can come next.
    first: ByteSet,
    /// The length of a way to the end. Unless it is zero, some byte makes it less.
    distance: u32,
    /// Its place among the rows, once it has one.
    row: Option<u32>,
    was_left: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Automaton {
    alphabet: ByteSet,
    entries: Vec<Entry>,
    nodes: FxHashMap<Expression, Node>,
    tables: Vec<Arc<Table>>,
    sets: Sets,
    /// Known successors: in a row for a node with many, where an unknown one is dead, and otherwise in a map.
    rows: Vec<[Node; 256]>,
    sparse: FxHashMap<(Node, u8), Node>,
    other_bytes: usize,
}

impl Automaton {
    pub(crate) fn new(alphabet: ByteSet) -> Self {
        let entry = |distance| Entry {
            expression: Expression::Nothing,
            first: ByteSet::default(),
            distance,
            row: None,
            was_left: false,
        };
        let (nodes, tables, sets, rows, sparse) = Default::default();
        Self { alphabet, entries: vec![entry(u32::MAX), entry(0)], nodes, tables, sets, rows, sparse, other_bytes: 0 }
    }

    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        let entries = self.entries.len() * (size_of::<Entry>() + size_of::<(Expression, Node)>());
        let successors = size_of_val(&self.rows[..]) + self.sparse.len() * size_of::<((Node, u8), Node)>();
        entries + successors + self.sets.bytes() + self.other_bytes
    }

    #[inline]
    fn entry(&self, node: Node) -> &Entry {
        &self.entries[node.0 as usize]
    }

    #[inline]
    pub(crate) fn first(&self, node: Node) -> ByteSet {
        self.entry(node).first
    }

    #[inline]
    pub(crate) fn distance(&self, node: Node) -> u32 {
        self.entry(node).distance
    }

    pub(crate) fn accepts(&self, node: Node) -> bool {
        self.distance(node) == 0
    }

    fn intern(&mut self, expression: Expression, describe: impl FnOnce(&Self) -> (ByteSet, u32)) -> Node {
        if let Some(&node) = self.nodes.get(&expression) {
            return node;
        }
        let ((first, distance), node) = (describe(self), Node(self.entries.len() as u32));
        if let Expression::AnyOf(options) = &expression {
            self.other_bytes += size_of_val(&**options);
        }
        self.entries.push(Entry { expression: expression.clone(), first, distance, row: None, was_left: false });
        self.nodes.insert(expression, node);
        node
    }

    pub(crate) fn byte(&mut self, bytes: impl IntoIterator<Item = u8>) -> Node {
        let set = ByteSet::from_iter(bytes) & self.alphabet;
        if set.is_empty() { Node::DEAD } else { self.intern(Expression::Byte(set), |_| (set, 1)) }
    }

    pub(crate) fn literal(&mut self, bytes: &[u8]) -> Node {
        bytes.iter().rfold(Node::END, |rest, &byte| {
            let byte = self.byte([byte]);
            self.then(byte, rest)
        })
    }

    pub(crate) fn then(&mut self, a: Node, b: Node) -> Node {
        match (a, b) {
            (Node::DEAD, _) | (_, Node::DEAD) => Node::DEAD,
            (Node::END, only) | (only, Node::END) => only,
            _ => self.intern(Expression::Then(a, b), |this| {
                let first = if this.accepts(a) { this.first(a) | this.first(b) } else { this.first(a) };
                (first, this.distance(a).saturating_add(this.distance(b)))
            }),
        }
    }

    pub(crate) fn sequence<const N: usize>(&mut self, parts: [Node; N]) -> Node {
        parts.into_iter().rfold(Node::END, |rest, part| self.then(part, rest))
    }

    pub(crate) fn either(&mut self, a: Node, b: Node) -> Node {
        match (a, b) {
            (Node::DEAD, only) | (only, Node::DEAD) => only,
            _ => self.any_of(vec![a, b]),
        }
    }

    pub(crate) fn optional(&mut self, node: Node) -> Node {
        self.either(node, Node::END)
    }

    pub(crate) fn any_of(&mut self, mut options: Vec<Node>) -> Node {
        for index in 0..options.len() {
            if let Expression::AnyOf(inner) = &self.entry(options[index]).expression {
                options[index] = Node::DEAD;
                options.extend(&**inner);
            }
        }
        options.retain(|&option| option != Node::DEAD);
        superslm_core::small_sort(&mut options);
        options.dedup();
        match options[..] {
            [] => Node::DEAD,
            [only] => only,
            _ => self.intern(Expression::AnyOf(options[..].into()), |this| {
                let join = |(first, distance): (ByteSet, u32), &option| {
                    (first | this.first(option), distance.min(this.distance(option)))
                };
                options.iter().fold((ByteSet::default(), u32::MAX), join)
            }),
        }
    }

    /// `node` cannot be empty.
    pub(crate) fn repeat(&mut self, node: Node, least: u32, most: u32) -> Node {
        match (node, least, most) {
            _ if least > most => Node::DEAD,
            (Node::DEAD, 0, _) | (.., 0) => Node::END,
            (Node::DEAD, ..) => Node::DEAD,
            _ => self.intern(Expression::Repeat(node, least, most), |this| {
                (this.first(node), this.distance(node).saturating_mul(least))
            }),
        }
    }
}

/// The counts that are left after one more.
pub(crate) fn one_fewer(least: u32, most: u32) -> Option<(u32, u32)> {
    Some((least.saturating_sub(1), if most == UNBOUNDED { most } else { most.checked_sub(1)? }))
}
