//! Runs a model on threads of its own.
//!
//! The game's sequence keeps its conversation, and answers every call from that. The worker has a *replica* of the
//! conversation, and the KV cache. A step sends the worker a new copy if the game has changed the conversation, and
//! otherwise takes what the replica has generated. A report that is of an older copy is ignored, so a cancel needs no
//! answer.
//!
//! An embedder has no sequences. Its worker takes turns among its jobs, each of which it shares with the game.
//! If it has no worker, a character's searches are such jobs for the model's.

mod handoff;
mod job;
mod link;
mod sync;
mod thread;
mod worker;

pub use job::Job;
pub(crate) use link::{Link, step_prefix};
pub(crate) use thread::{Background, lower_priority};
