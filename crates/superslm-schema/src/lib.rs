//! Turns a JSON Schema, a regular expression, a list of choices or a list of tools into masks of the tokens that may
//! come next, for [SuperSLM](https://docs.rs/superslm). It knows the bytes of tokens, and nothing of models.
//!
//! This crate serves the other SuperSLM crates and makes no promise of its own; games use `superslm`.
//! `docs/manual/schemas.md` in the repository says which documents a schema gives.

#![forbid(unsafe_code)]
#![deny(clippy::float_arithmetic)]

mod automaton;
mod calls;
mod error;
mod json;
mod language;
pub mod limits;
mod masks;
mod pattern;
mod source;
mod subsets;
mod syntax;
mod tools;

pub use calls::{Call, CallSyntax, MARKS};
pub use error::SchemaError;
pub use masks::{Grammar, Mask, Matcher, Tokens};
pub use source::{Narrowing, Source};
pub use syntax::{explain_json_error, parse_json};
pub use tools::{Compile, ToolList};
