//! Nodes for the strings of a [`Language`] whose length in characters is within bounds.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Automaton, ByteSet, Expression, Node, one_fewer};
use crate::error::at_most;
use crate::language::Language;
use crate::{SchemaError, limits};

/// Characters, and then bytes, of the shortest way to the end.
type Cost = (u32, u32);
const IMPOSSIBLE: Cost = (u32::MAX, u32::MAX);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Text {
    table: u32,
    state: u16,
    /// Characters that are yet to begin.
    least: u32,
    most: u32,
}

#[derive(Debug)]
pub(super) struct Table {
    language: Arc<Language>,
    quoting: Option<Quoting>,
    edges: Vec<Vec<Edge>>,
    /// By the least number of characters left, and then by state.
    costs: Vec<Vec<Cost>>,
}

/// The bytes of a string's content that lead from one state to another.
#[derive(Debug, Clone, Copy)]
struct Edge {
    target: u16,
    starts_a_character: bool,
    /// Those that stand for themselves.
    plain: ByteSet,
    /// What follows the backslash for the others.
    escapes: Node,
    bytes: u32,
}

/// How a string stands among other text. None has a control character that is not escaped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Quoting {
    /// Without quotes it has no escapes either.
    pub(crate) quote: Option<u8>,
    /// Whether a `<` would start a tag, so that it can have none.
    pub(crate) is_among_tags: bool,
}

impl Quoting {
    pub(crate) const JSON: Self = Self { quote: Some(b'"'), is_among_tags: false };

    /// Whether `byte` cannot stand for itself.
    pub(crate) fn is_special(self, byte: u8) -> bool {
        byte < b' '
            || self.quote.is_some_and(|quote| byte == quote || byte == b'\\')
            || (self.is_among_tags && byte == b'<')
    }

    /// What follows the backslash that stands for such a byte.
    fn escape(self, byte: u8) -> Option<Vec<u8>> {
        self.quote.filter(|_| byte != b'<')?;
        let quoted = serde_json::Value::from(char::from(byte).to_string()).to_string();
        Some(if byte < b' ' { quoted.as_bytes()[2..quoted.len() - 1].to_vec() } else { vec![byte] })
    }
}

fn starts_a_character(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

impl Automaton {
    /// Without `quoting`, every byte stands for itself.
    pub(crate) fn text(
        &mut self,
        language: &Arc<Language>,
        length: RangeInclusive<u32>,
        quoting: Option<Quoting>,
    ) -> Result<Node, SchemaError> {
        let (least, most) = length.into_inner();
        let suits = |table: &Arc<Table>| {
            Arc::ptr_eq(&table.language, language) && table.quoting == quoting && table.costs.len() > least as usize
        };
        let table = match self.tables.iter().position(suits) {
            Some(table) => table,
            None => {
                let per_state = (least as usize).saturating_mul(size_of::<Cost>()).saturating_add(1024);
                self.other_bytes = self.other_bytes.saturating_add(per_state.saturating_mul(language.states.len()));
                at_most(self.bytes(), limits::MEMORY, "bytes when compiled")?;
                let edges: Vec<_> = language.states.iter().map(|state| self.edges(&state.next, quoting)).collect();
                let costs = costs(language, &edges, least);
                self.tables.push(Arc::new(Table { language: Arc::clone(language), quoting, edges, costs }));
                self.tables.len() - 1
            }
        };
        Ok(self.text_node(Some(Text { table: table as u32, state: 0, least, most })))
    }

    fn edges(&mut self, next: &[Option<u16>; 256], quoting: Option<Quoting>) -> Vec<Edge> {
        let mut groups: Vec<((u16, bool), ByteSet, Vec<Node>)> = Vec::new();
        for (byte, target) in (0..=u8::MAX).zip(next).filter_map(|(byte, target)| Some((byte, (*target)?))) {
            let key = (target, starts_a_character(byte));
            let index = groups.iter().rposition(|group| group.0 == key).unwrap_or_else(|| {
                groups.push((key, ByteSet::default(), Vec::new()));
                groups.len() - 1
            });
            match quoting.filter(|quoting| quoting.is_special(byte)) {
                None => groups[index].1.insert(byte),
                Some(quoting) => {
                    let escape = quoting.escape(byte).filter(|_| self.alphabet.contains(b'\\'));
                    groups[index].2.extend(escape.map(|escape| self.literal(&escape)));
                }
            }
        }
        let edge = |((target, starts_a_character), plain, escapes)| {
            let (plain, escapes): (ByteSet, _) = (self.alphabet & plain, self.any_of(escapes));
            let bytes = if plain.is_empty() { self.distance(escapes).checked_add(1)? } else { 1 };
            Some(Edge { target, starts_a_character, plain, escapes, bytes })
        };
        groups.into_iter().filter_map(edge).collect()
    }

    fn text_node(&mut self, text: Option<Text>) -> Node {
        let Some((text, bytes)) = text.and_then(|text| Some((text, self.bytes_to_end(text)?))) else {
            return Node::DEAD;
        };
        self.intern(Expression::Text(text), |this| {
            let edges = this.tables[text.table as usize].edges[usize::from(text.state)].iter();
            let mut first = ByteSet::default();
            for edge in edges.filter(|edge| text.along(edge).and_then(|next| this.bytes_to_end(next)).is_some()) {
                first = first | edge.plain | (edge.escapes != Node::DEAD).then_some(b'\\').into_iter().collect();
            }
            (first, bytes)
        })
    }

    fn bytes_to_end(&self, text: Text) -> Option<u32> {
        let cost = self.tables[text.table as usize].costs[text.least as usize][usize::from(text.state)];
        (cost != IMPOSSIBLE && cost.0 <= text.most).then_some(cost.1)
    }

    pub(super) fn derive_text(&mut self, text: Text, byte: u8) -> Node {
        let table = &self.tables[text.table as usize];
        let edges = &table.edges[usize::from(text.state)];
        if !(table.quoting.is_some_and(|quoting| quoting.quote.is_some()) && byte == b'\\') {
            let next = edges.iter().find(|edge| edge.plain.contains(byte)).and_then(|edge| text.along(edge));
            return self.text_node(next);
        }
        let escaped: Vec<_> = edges.iter().filter(|edge| edge.escapes != Node::DEAD).copied().collect();
        let option = |edge: Edge| {
            let rest = self.text_node(text.along(&edge));
            self.then(edge.escapes, rest)
        };
        let options = escaped.into_iter().map(option).collect();
        self.any_of(options)
    }

    pub(super) fn free_text(&self, text: Text) -> Option<u32> {
        let table = &self.tables[text.table as usize];
        let is_between_characters = table.language.states[usize::from(text.state)].accepts;
        self.string_room(text).filter(|_| table.language.is_universal && is_between_characters)
    }

    pub(super) fn string_room(&self, text: Text) -> Option<u32> {
        self.tables[text.table as usize].quoting.map(|_| text.most)
    }
}

impl Text {
    fn along(self, edge: &Edge) -> Option<Self> {
        let (least, most) =
            if edge.starts_a_character { one_fewer(self.least, self.most)? } else { (self.least, self.most) };
        Some(Self { state: edge.target, least, most, ..self })
    }
}

fn costs(language: &Language, edges: &[Vec<Edge>], most_least: u32) -> Vec<Vec<Cost>> {
    let mut layers: Vec<Vec<Cost>> = Vec::new();
    for least in 0..=most_least {
        let at_end = |accepts| if accepts && least == 0 { (0, 0) } else { IMPOSSIBLE };
        let mut layer: Vec<_> = language.states.iter().map(|state| at_end(state.accepts)).collect();
        // States are numbered outwards from the start, so a few sweeps backwards settle them.
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (state, edge) in
                edges.iter().enumerate().rev().flat_map(|(state, edges)| edges.iter().map(move |edge| (state, edge)))
            {
                let after =
                    layers.last().filter(|_| edge.starts_a_character).unwrap_or(&layer)[usize::from(edge.target)];
                let cost = (after.0.saturating_add(edge.starts_a_character.into()), after.1.saturating_add(edge.bytes));
                if cost < layer[state] {
                    (layer[state], has_changed) = (cost, true);
                }
            }
        }
        layers.push(layer);
    }
    layers
}
