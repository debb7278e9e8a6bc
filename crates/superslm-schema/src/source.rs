use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::automaton::{Automaton, Node};
use crate::calls::{self, CallSyntax, NonStrings};
use crate::error::at_most;
use crate::json::Compiler;
use crate::language::Language;
use crate::{SchemaError, ToolList, limits};

/// All that a grammar is made from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// A JSON Schema, and narrowings by the path of their field.
    Json(String, Vec<(String, Narrowing)>),
    /// A regular expression that the whole text matches.
    Regex(String),
    /// Texts, of which it is one.
    Choice(Vec<String>),
    /// Tools, of which it is one or more calls.
    Tools(Arc<ToolList>),
}

/// A further limit on one field.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Narrowing {
    /// Its strings are among these.
    Choices(Vec<String>),
    /// Its numbers are in this range.
    Range(RangeInclusive<i64>),
}

/// The nodes of a source.
pub(crate) struct Compiled {
    pub(crate) exact: Node,
    /// The same, but the items of a list and the names of a map can repeat.
    pub(crate) loose: Node,
    pub(crate) non_strings: NonStrings,
}

impl Source {
    pub(crate) fn compile(
        &self,
        automaton: &mut Automaton,
        syntax: Option<&CallSyntax>,
    ) -> Result<Compiled, SchemaError> {
        at_most(self.size(), limits::SOURCE_BYTES, "bytes of source")?;
        let mut non_strings = NonStrings::default();
        let (exact, has_sets) = self.node(automaton, syntax, false, &mut non_strings)?;
        let loose = if has_sets { self.node(automaton, syntax, true, &mut NonStrings::default())?.0 } else { exact };
        Ok(Compiled { exact, loose, non_strings })
    }

    /// Also says whether it has anything whose items must differ.
    fn node(
        &self,
        automaton: &mut Automaton,
        syntax: Option<&CallSyntax>,
        lets_items_repeat: bool,
        non_strings: &mut NonStrings,
    ) -> Result<(Node, bool), SchemaError> {
        match self {
            Self::Json(text, narrowings) => {
                let schema = crate::parse_json(text)?;
                let mut compiler = Compiler::new(automaton, narrowings, lets_items_repeat)?;
                let node = compiler.document(&schema)?;
                compiler.check_narrowings().map(|()| (node, compiler.has_sets))
            }
            Self::Tools(tools) => {
                let problem = "the model's tokens cannot spell a call";
                let syntax = syntax.ok_or_else(|| SchemaError::Tools { problem: problem.to_owned() })?;
                let mut compiler = Compiler::new(automaton, tools.narrowings(), lets_items_repeat)?;
                let node = calls::compile(&mut compiler, tools, syntax, non_strings)?;
                compiler.check_narrowings().map(|()| (node, compiler.has_sets))
            }
            Self::Regex(pattern) => {
                let language = Language::whole(pattern).map_err(|problem| SchemaError::Regex { problem })?;
                Ok((automaton.text(&language.into(), 0..=u32::MAX, None)?, false))
            }
            Self::Choice(texts) => {
                let texts = texts.iter().map(|text| automaton.literal(text.as_bytes())).collect();
                Ok((automaton.any_of(texts), false))
            }
        }
    }

    fn size(&self) -> usize {
        let of_list = |texts: &[String]| texts.iter().map(|text| text.len() + 1).sum();
        let of_narrowing = |(field, narrowing): &(String, Narrowing)| match narrowing {
            Narrowing::Choices(texts) => field.len() + of_list(texts),
            Narrowing::Range(_) => field.len(),
        };
        match self {
            Self::Json(text, narrowings) => text.len() + narrowings.iter().map(of_narrowing).sum::<usize>(),
            Self::Tools(tools) => tools.to_json().len() + tools.narrowings().iter().map(of_narrowing).sum::<usize>(),
            Self::Regex(pattern) => pattern.len(),
            Self::Choice(texts) => of_list(texts),
        }
    }
}
