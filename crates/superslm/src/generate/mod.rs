//! Generates replies: the sampler, schemas' constraints, thoughts and stop conditions.
//!
//! `generator.rs` is the state machine of one reply. `session.rs` joins a conversation to the scheduler.

mod constraint;
mod conversation;
mod ending;
mod feed;
mod generator;
mod grammars;
mod replica;
mod reply;
mod sampler;
mod session;
mod status;
mod thought;

pub(crate) use constraint::Constraint;
pub(crate) use conversation::{Conversation, Task};
pub(crate) use ending::{Ending, MAX_STOPS};
pub use feed::Keep;
pub(crate) use feed::MAX_RESULTS;
pub(crate) use generator::Generation;
pub(crate) use grammars::GrammarCache;
pub(crate) use replica::{Progress, replica};
pub use reply::{FinishReason, Reply};
pub use sampler::Decoder;
pub(crate) use sampler::{Damping, MAX_BIASES, Sampling, Strategy};
pub(crate) use session::Session;
pub use status::Status;
pub(crate) use thought::ThoughtTags;
