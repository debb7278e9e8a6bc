//! Compiles JSON Schema.
//!
//! [`read`] gathers what all the subschemas of one value demand into [`Rules`](rules::Rules), a set for each
//! alternative. [`write`] turns those into nodes, and reads the subschemas of items and properties as it comes to them.

mod admit;
mod canonical;
mod disjoint;
mod formats;
mod lists;
mod multiples;
mod numbers;
mod properties;
mod read;
mod rules;
mod subschema;
mod write;

use std::sync::Arc;

use properties::Arguments;
use rustc_hash::FxHashMap;
use serde_json::Value;
use superslm_format::chat::Notation;

use crate::automaton::{Automaton, Node};
use crate::calls::CallSyntax;
use crate::error::at_most;
use crate::language::Language;
use crate::{Narrowing, SchemaError, limits};

type Result<T> = std::result::Result<T, SchemaError>;

/// A narrowing on its way down to its field: which one, and how many names of its path have been passed.
type Pending = (usize, usize);

/// A value's subschemas, its narrowings, its depth, how it is written, and the set that it is in.
type Place = (Vec<*const Value>, Vec<Pending>, usize, Strings, Option<usize>);

/// What becomes of a value that is a string.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Strings {
    Quoted,
    Bare,
    Omitted,
}

pub(crate) struct Compiler<'a, 'b> {
    pub(crate) automaton: &'b mut Automaton,
    /// Whether it writes the expression that masks are made from, and whether that differs from the exact one.
    lets_items_repeat: bool,
    pub(crate) has_sets: bool,
    /// Whether a set's items have a set in them that needs several items.
    has_inner_sets: bool,
    notation: Notation,
    is_among_tags: bool,
    visits: usize,
    is_old_draft: bool,
    reads_a_rival: bool,
    /// Whether each value must have only one text.
    is_canonical: bool,
    orders: canonical::Orders,
    patterns: FxHashMap<&'a str, Arc<Language>>,
    written: FxHashMap<Place, Node>,
    /// Each with its path, and whether it has found its field.
    narrowings: Vec<(Vec<&'a str>, &'a Narrowing, bool)>,
    /// Where strings are bare: each argument, with its values that are not strings.
    pub(crate) non_strings: Vec<(&'a str, Node)>,
}

impl<'a, 'b> Compiler<'a, 'b> {
    pub(crate) fn new(
        automaton: &'b mut Automaton,
        narrowings: &'a [(String, Narrowing)],
        lets_items_repeat: bool,
    ) -> Result<Self> {
        at_most(narrowings.len(), limits::NARROWINGS, "narrowings")?;
        let path = |field: &'a str| field.split('/').filter(|name| !name.is_empty()).collect();
        let (orders, patterns, written, non_strings) = Default::default();
        Ok(Self {
            automaton,
            lets_items_repeat,
            has_sets: false,
            has_inner_sets: false,
            notation: Notation::JSON,
            is_among_tags: false,
            visits: 0,
            is_old_draft: false,
            reads_a_rival: false,
            is_canonical: false,
            orders,
            patterns,
            written,
            narrowings: narrowings.iter().map(|(field, narrowing)| (path(field), narrowing, false)).collect(),
            non_strings,
        })
    }

    pub(crate) fn document(&mut self, schema: &'a Value) -> Result<Node> {
        let (root, pending) = (self.root(schema), Vec::from_iter((0..self.narrowings.len()).map(|index| (index, 0))));
        self.value(&[root], &pending, limits::DEPTH)
    }

    /// The path of a narrowing starts with its tool's name.
    pub(crate) fn tool(&mut self, name: &str, parameters: &'a Value, call: &CallSyntax) -> Result<Arguments> {
        (self.notation, self.is_among_tags) = (call.notation, call.has_bare_strings);
        let own = (0..self.narrowings.len()).filter(|&index| self.narrowings[index].0.first() == Some(&name));
        let (pending, root) = (Vec::from_iter(own.map(|index| (index, 1))), self.root(parameters));
        self.arguments(root, &pending, call)
    }

    fn root(&mut self, schema: &'a Value) -> rules::Subschema<'a> {
        self.is_old_draft =
            schema["$schema"].as_str().is_some_and(|draft| draft.contains("draft-0") || draft.contains("2019-09"));
        rules::Subschema::root(schema)
    }

    pub(crate) fn check_narrowings(&self) -> Result<()> {
        let Some((path, narrowing, _)) = self.narrowings.iter().find(|(.., is_found)| !is_found) else { return Ok(()) };
        let kind = if matches!(narrowing, Narrowing::Choices(_)) { "string" } else { "number" };
        Err(SchemaError::NoSuchField { field: path.join("/"), kind })
    }
}
