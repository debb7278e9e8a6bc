//! Saves of sequences, prefixes and requests, in one format for every backend.

mod adapters;
mod codec;
mod decoding;
mod file;
mod mind;
mod reply;
mod request;
mod restore;
mod resume;
mod state;
mod turns;
mod write;

pub(crate) use file::Save;
pub(crate) use request::SavedRequest;
pub(crate) use restore::{load_sequence, read_sequence, restore_prefix, restore_sequence};
pub(crate) use state::SavedSequence;
pub(crate) use write::{request_full_save, save_prefix, small_save};
