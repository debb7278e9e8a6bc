//! Steps from node to node.

use super::{Automaton, Expression, Node, one_fewer};

/// A node with more first bytes than this gets a row.
const MOST_SPARSE: u32 = 8;

impl Automaton {
    /// What may follow `byte`.
    #[inline]
    pub(crate) fn step(&mut self, node: Node, byte: u8) -> Node {
        let known = self.entry(node).row.map_or(Node::DEAD, |row| self.rows[row as usize][usize::from(byte)]);
        if known == Node::DEAD { self.step_slowly(node, byte) } else { known }
    }

    pub(crate) fn walk(&mut self, node: Node, bytes: &[u8]) -> Node {
        bytes.iter().fold(node, |node, &byte| self.step(node, byte))
    }

    fn step_slowly(&mut self, node: Node, byte: u8) -> Node {
        let entry = self.entry(node);
        if !entry.first.contains(byte) {
            return Node::DEAD;
        }
        match entry.expression {
            Expression::Byte(_) => return Node::END,
            // The commonest node of all, a literal, is quicker to work out than to look up.
            Expression::Then(a, rest) if matches!(self.entry(a).expression, Expression::Byte(_)) => return rest,
            _ => {}
        }
        if entry.first.len() <= MOST_SPARSE {
            let next = self.sparse.get(&(node, byte)).copied().unwrap_or_else(|| self.derive(node, byte));
            self.sparse.insert((node, byte), next);
            return next;
        }
        let next = self.derive(node, byte);
        // Many nodes are only passed through, and are not worth a row.
        if !std::mem::replace(&mut self.entries[node.0 as usize].was_left, true) {
            return next;
        }
        let row = *self.entries[node.0 as usize].row.get_or_insert_with(|| {
            self.rows.push([Node::DEAD; 256]);
            self.rows.len() as u32 - 1
        });
        self.rows[row as usize][usize::from(byte)] = next;
        next
    }

    fn derive(&mut self, node: Node, byte: u8) -> Node {
        match self.entry(node).expression.clone() {
            Expression::Nothing | Expression::Byte(_) => unreachable!("neither needs deriving"),
            Expression::Then(a, b) => {
                let inside = self.step(a, byte);
                let (inside, past) =
                    (self.then(inside, b), if self.accepts(a) { self.step(b, byte) } else { Node::DEAD });
                self.either(inside, past)
            }
            Expression::AnyOf(options) => {
                let next = options.iter().map(|&option| self.step(option, byte)).filter(|&next| next != Node::DEAD);
                let next = next.collect();
                self.any_of(next)
            }
            Expression::Repeat(part, least, most) => {
                let rest = one_fewer(least, most).map_or(Node::DEAD, |(least, most)| self.repeat(part, least, most));
                let inside = self.step(part, byte);
                self.then(inside, rest)
            }
            Expression::Text(text) => self.derive_text(text, byte),
            Expression::Starting(inner, _) => self.step(inner, byte),
            Expression::Distinct(distinct) => self.derive_distinct(distinct, byte),
        }
    }

    /// The first step of the shortest way to the end, of which there is one for each node: the lowest byte that helps.
    pub(crate) fn towards_end(&mut self, node: Node) -> Option<(u8, Node)> {
        let distance = Some(self.distance(node)).filter(|&distance| distance > 0)?;
        self.first(node).iter().find_map(|byte| {
            let next = self.step(node, byte);
            (self.distance(next) < distance).then_some((byte, next))
        })
    }

    /// If `node` is inside a JSON string that may go on with any characters, and only that: how many at most.
    ///
    /// All characters that need no escape then lead to the same node.
    pub(crate) fn free_characters(&self, node: Node) -> Option<u32> {
        match &self.entry(node).expression {
            Expression::Text(text) => self.free_text(*text),
            // Such a string is followed by its quote.
            Expression::Then(a, _) => self.free_characters(*a),
            Expression::AnyOf(options) => {
                let mut counts = options.iter().map(|&option| self.free_characters(option));
                counts.next()?.filter(|&first| counts.all(|count| count == Some(first)))
            }
            _ => None,
        }
    }

    /// If `node` may be inside a string that the model makes up: how many more characters that can have.
    pub(crate) fn characters_left(&self, node: Node) -> Option<u32> {
        match &self.entry(node).expression {
            Expression::Text(text) => self.string_room(*text),
            Expression::Then(a, _) => self.characters_left(*a),
            Expression::AnyOf(options) => options.iter().filter_map(|&option| self.characters_left(option)).max(),
            _ => None,
        }
    }
}
