//! A conversation as messages and as tokens. It knows nothing of the KV cache.
//!
//! The roles, the parts of a message and their renderer are in `superslm_format::chat`, which the converter shares.
//! `input.rs` says which messages each kind of turn becomes.

mod forget;
mod forgotten;
mod input;
mod preamble;
mod prefix;
mod prompt;
mod tool_call;
mod transcript;
mod turn;
mod turn_tokens;

pub(crate) use forget::{Extent, Room, after_next_cut, close_last, fit, may_cut, remove_last};
pub(crate) use input::{Ephemeral, Input};
pub use preamble::Preamble;
pub(crate) use prefix::{MAX_DEPTH, TokenizedPrefix};
pub use tool_call::ToolCall;
pub(crate) use transcript::Transcript;
pub use transcript::WhenFull;
pub use turn::Turn;
pub(crate) use turn_tokens::TurnTokens;
