//! Generates replies: the sampler, schemas' constraints, tool calls, bans, thoughts and stop conditions.
//!
//! `generator.rs` is the state machine of one reply. `session.rs` joins a conversation to the scheduler.

mod bans;
mod calling;
mod constraint;
mod controls;
mod conversation;
mod ending;
mod feed;
mod generation;
mod generator;
mod grammars;
mod labels;
mod mind;
mod recalled;
mod replica;
mod reply;
mod sampler;
mod screen;
mod session;
mod status;
mod thought;
mod words;
mod writer;

pub use bans::Bans;
pub(crate) use bans::MAX_BANS;
pub(crate) use constraint::Constraint;
pub use controls::ToolChoice;
pub(crate) use controls::{Controls, MAX_OPTIONS};
pub(crate) use conversation::{Conversation, FollowUp, Task};
pub(crate) use ending::{Ending, MAX_STOPS};
pub use feed::Keep;
pub(crate) use feed::MAX_RESULTS;
pub(crate) use generation::Generation;
pub(crate) use grammars::GrammarCache;
pub use mind::Recall;
pub(crate) use mind::{MAX_MEMORIES, MAX_RECALLED, Mind};
pub(crate) use recalled::memories_of;
pub(crate) use replica::{Progress, replica};
pub use reply::{FinishReason, Reply};
pub use sampler::Decoder;
pub(crate) use sampler::{Damping, MAX_BIASES, Sampling, Strategy};
pub(crate) use screen::Screening;
pub(crate) use session::Session;
pub use status::Status;
pub(crate) use writer::Writer;
