use std::ops::RangeInclusive;

use crate::automaton::{Automaton, Node};
use crate::error::at_most;
use crate::language::Language;
use crate::{SchemaError, json, limits};

/// All that a grammar is made from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    /// A JSON Schema, and narrowings by the path of their field.
    Json(String, Vec<(String, Narrowing)>),
    /// A regular expression that the whole text matches.
    Regex(String),
    /// Texts, of which it is one.
    Choice(Vec<String>),
}

/// A further limit on one field.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Narrowing {
    /// Its strings are among these.
    Choices(Vec<String>),
    /// Its numbers are in this range.
    Range(RangeInclusive<i64>),
}

impl Source {
    pub(crate) fn compile(&self, automaton: &mut Automaton) -> Result<Node, SchemaError> {
        at_most(self.size(), limits::SOURCE_BYTES, "bytes of source")?;
        match self {
            Self::Json(text, narrowings) => json::compile(automaton, text, narrowings),
            Self::Regex(pattern) => {
                let language = Language::whole(pattern).map_err(|problem| SchemaError::Regex { problem })?;
                automaton.text(&language.into(), 0..=u32::MAX, false)
            }
            Self::Choice(texts) => {
                let texts = texts.iter().map(|text| automaton.literal(text.as_bytes())).collect();
                Ok(automaton.any_of(texts))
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
            Self::Regex(pattern) => pattern.len(),
            Self::Choice(texts) => of_list(texts),
        }
    }
}
