//! What the hand-off is built from. This crate's own tests replace it with shuttle's, to try many orders of events.

#[cfg(not(test))]
pub(super) use std::{sync::*, thread};

#[cfg(test)]
pub(super) use shuttle::{sync::*, thread};
