//! Compiles JSON Schema.
//!
//! [`read`] gathers what all the subschemas of one value demand into [`Rules`](rules::Rules), a set for each
//! alternative. [`write`] turns those into nodes, and reads the subschemas of items and properties as it comes to them.

mod admit;
mod disjoint;
mod formats;
mod numbers;
mod read;
mod rules;
mod subschema;
mod write;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::automaton::{Automaton, Node};
use crate::error::at_most;
use crate::language::Language;
use crate::{Narrowing, SchemaError, limits};

type Result<T> = std::result::Result<T, SchemaError>;

/// A narrowing on its way down to its field: which one, and how many names of its path have been passed.
type Pending = (usize, usize);

struct Compiler<'a, 'b> {
    automaton: &'b mut Automaton,
    visits: usize,
    is_old_draft: bool,
    reads_a_rival: bool,
    patterns: FxHashMap<&'a str, Arc<Language>>,
    /// The node for a value, by its subschemas, its narrowings and its depth.
    written: FxHashMap<(Vec<*const Value>, Vec<Pending>, usize), Node>,
    /// Each with its path, and whether it has found its field.
    narrowings: Vec<(Vec<&'a str>, &'a Narrowing, bool)>,
}

pub(crate) fn compile(automaton: &mut Automaton, text: &str, narrowings: &[(String, Narrowing)]) -> Result<Node> {
    at_most(narrowings.len(), limits::NARROWINGS, "narrowings")?;
    let root = crate::parse_json(text)?;
    let paths = narrowings
        .iter()
        .map(|(field, narrowing)| (field.split('/').filter(|name| !name.is_empty()).collect(), narrowing, false));
    let is_old_draft =
        root["$schema"].as_str().is_some_and(|draft| draft.contains("draft-0") || draft.contains("2019-09"));
    let (patterns, written) = Default::default();
    let mut compiler = Compiler {
        automaton,
        visits: 0,
        is_old_draft,
        reads_a_rival: false,
        patterns,
        written,
        narrowings: paths.collect(),
    };
    let pending: Vec<_> = (0..narrowings.len()).map(|index| (index, 0)).collect();
    let node = compiler.value(&[rules::Subschema::root(&root)], &pending, limits::DEPTH)?;
    match narrowings.iter().zip(compiler.narrowings).find(|(_, (.., is_found))| !is_found) {
        Some(((field, Narrowing::Choices(_)), _)) => {
            Err(SchemaError::NoSuchField { field: field.clone(), kind: "string" })
        }
        Some(((field, Narrowing::Range(_)), _)) => {
            Err(SchemaError::NoSuchField { field: field.clone(), kind: "number" })
        }
        None => Ok(node),
    }
}
