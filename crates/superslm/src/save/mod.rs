//! Saves of sequences, prefixes, requests and turns, in one format for every backend.

mod adapters;
mod codec;
mod decoding;
mod file;
mod mind;
mod queued;
mod reply;
mod restore;
mod resume;
mod state;
mod turns;
mod write;

pub(crate) use file::Save;
pub(crate) use queued::{SavedRequest, restore_turn, save_turn};
pub(crate) use restore::{load_sequence, read_sequence, restore_prefix, restore_sequence};
pub(crate) use state::SavedSequence;
pub(crate) use write::{request_full_save, save_prefix, small_save};
