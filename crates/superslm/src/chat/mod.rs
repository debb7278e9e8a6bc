//! A conversation as messages and as tokens. It knows nothing of the KV cache.
//!
//! The roles, the parts of a message and their renderer are in `superslm_format::chat`, which the converter shares.
//! `input.rs` says which messages each kind of turn becomes.

mod forget;
mod input;
mod preamble;
mod prefix;
mod prompt;
mod transcript;
mod turn;

pub(crate) use forget::{Room, fit};
pub(crate) use input::{Ephemeral, Input};
pub use preamble::Preamble;
pub(crate) use prefix::{MAX_DEPTH, TokenizedPrefix};
pub use transcript::WhenFull;
pub(crate) use transcript::{Transcript, TurnTokens};
pub use turn::Turn;
