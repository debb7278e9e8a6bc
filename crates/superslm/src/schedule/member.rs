use std::cmp::Reverse;
use std::task::Poll;

use superslm_core::{BackendError, Goal};

use super::Reader;
use crate::Model;

/// Takes the results that a [`Reader`] was asked for.
pub(crate) trait Listener {
    /// `listed` is as [`plan`](Self::plan) left it, if that asked for listed logits.
    fn hear(&mut self, results: &[i32], listed: Option<&[u32]>);

    /// If a reply is under way, adds to `tokens` what it has said beyond them, and says which results it needs next.
    fn plan(&mut self, tokens: &mut Vec<u32>, listed: &mut Vec<u32>) -> Option<Goal>;
}

/// A reader, for the length of one call.
pub(crate) struct Member<'a> {
    pub(super) reader: &'a mut Reader,
    pub(super) listener: Option<&'a mut dyn Listener>,
    pub(super) is_prefix: bool,
    pub(super) hold: Hold,
    /// Pieces of a full save that this call may still make. They cost no layer units, so that one peer's saving does
    /// not put it out of step with the others.
    pub(super) exports_left: u64,
}

/// What keeps a member from working in this round.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Hold {
    Free,
    /// Work in flight.
    Device,
    /// A prefix that this call has borrowed.
    Loan(usize),
    /// A prefix that another thread is reading.
    Thread,
}

impl<'a> Member<'a> {
    pub(crate) fn new(reader: &'a mut Reader, listener: &'a mut dyn Listener) -> Self {
        Self { listener: Some(listener), ..Self::follower(reader) }
    }

    /// A reader that wants no results.
    pub(crate) fn follower(reader: &'a mut Reader) -> Self {
        Self { reader, listener: None, is_prefix: false, hold: Hold::Free, exports_left: 0 }
    }

    pub(super) fn prefix(reader: &'a mut Reader) -> Self {
        Self { is_prefix: true, ..Self::follower(reader) }
    }

    pub(super) fn reborrow(&mut self) -> Member<'_> {
        let listener = self.listener.as_deref_mut().map(|listener| listener as &mut dyn Listener);
        Member { reader: self.reader, listener, ..*self }
    }

    pub(super) fn is_on(&self, model: &Model) -> bool {
        self.reader.model().is(model)
    }

    pub(super) fn is_free(&self) -> bool {
        self.hold == Hold::Free && self.reader.has_work()
    }

    pub(super) fn can_export(&self) -> bool {
        self.is_free() && self.exports_left > 0 && self.reader.is_exporting()
    }

    pub(super) fn can_collect(&self) -> bool {
        self.is_free() && self.reader.unread() == 0 && self.reader.wanted.is_some()
    }

    pub(super) fn can_plan(&self) -> bool {
        self.is_free() && self.reader.lacks_plan
    }

    pub(super) fn has_chore(&self) -> bool {
        self.can_export() || self.can_collect() || self.can_plan()
    }

    pub(super) fn can_read(&self) -> bool {
        self.is_free() && self.reader.unread() > 0 && !self.reader.lacks_plan
    }

    /// Takes note of how a chore went.
    pub(super) fn settle(&mut self, outcome: Result<Poll<()>, BackendError>) {
        match outcome {
            Ok(Poll::Ready(())) => {}
            Ok(Poll::Pending) => self.hold = Hold::Device,
            Err(error) => self.reader.failure = Some(error),
        }
    }

    /// Its claim on the next batch. That grows with each batch that it misses, so every member comes to lead.
    pub(super) fn claim(&self) -> u64 {
        self.reader.urgency().weight().saturating_mul(self.reader.waited)
    }

    /// The least goes first. It depends on no clock, and not on the order in which members were given.
    ///
    /// Whoever is past the layers is finished before a new batch is made, so that those who spoke together stay so.
    pub(super) fn rank(&self) -> impl Ord + use<> {
        let chunk = self.reader.chunk.as_ref();
        let (has_chore, is_past_layers) = (self.has_chore(), chunk.is_some_and(|chunk| chunk.cursor.is_past_layers()));
        (Reverse((has_chore, self.can_read(), is_past_layers, self.claim(), chunk.is_some())), self.reader.serial)
    }
}
