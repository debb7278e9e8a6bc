//! Turns texts into vectors with an embedder, a piece of the work at a time.

mod embedding;
mod encoder;
mod texts;
mod work;

pub use embedding::Embedding;
pub(crate) use embedding::length;
pub(crate) use encoder::Encoder;
pub use encoder::TextKind;
pub(crate) use texts::{Embed, check_text};
pub(crate) use work::{Progress, Shared, Work, advance, ready};
