//! A prefix's K/V, which is read by whichever step needs it first.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use superslm_core::{BackendError, Goal, lock};

use super::{Counts, Hold, Reader, SavedKv};
use crate::{Priority, Saturation};

#[derive(Debug)]
pub(crate) struct Shared {
    state: Mutex<State>,
    returned: Condvar,
    parent: Option<Base>,
}

#[derive(Debug)]
struct State {
    /// Away while a step works on it, so that no lock is held meanwhile.
    reader: Option<Box<Reader>>,
    /// As of its last return: the tokens read, whether that is all, and their clamps.
    read: usize,
    is_done: bool,
    saturation: Saturation,
}

/// The first `tokens` of a prefix, which a reader takes instead of reading them.
#[derive(Debug, Clone)]
pub(crate) struct Base {
    pub(crate) shared: Arc<Shared>,
    pub(crate) tokens: usize,
}

/// A prefix's reader, until this is dropped.
pub(super) struct Loan {
    shared: Arc<Shared>,
    reader: Option<Box<Reader>>,
}

impl Shared {
    pub(crate) fn new(mut reader: Reader) -> Arc<Self> {
        let (parent, is_done) = (reader.base.clone(), reader.tokens.is_empty());
        reader.queue((!is_done).then_some((Goal::Kv, 0)));
        let state = State { reader: Some(Box::new(reader)), read: 0, is_done, saturation: Saturation::default() };
        Arc::new(Self { state: Mutex::new(state), returned: Condvar::new(), parent })
    }

    pub(crate) fn is_done(&self) -> bool {
        lock(&self.state).is_done
    }

    pub(crate) fn saturation(&self) -> Saturation {
        lock(&self.state).saturation
    }

    /// As [`Reader::import`], with the counts of all its tokens if those were saved. A prefix that another thread is
    /// reading is left to it.
    pub(crate) fn import(
        self: &Arc<Self>,
        saved: SavedKv<'_>,
        saturation: Option<Saturation>,
    ) -> Result<(), BackendError> {
        let reader = lock(&self.state).reader.take_if(|reader| reader.has_work());
        let Some(mut loan) = reader.is_some().then(|| Loan { shared: Arc::clone(self), reader }) else { return Ok(()) };
        let reader = loan.reader();
        if reader.import(saved)? {
            reader.counts = Counts { total: saturation.unwrap_or(reader.counts.total), tokens: reader.read };
            reader.wanted.take_if(|_| reader.read == reader.tokens.len());
        }
        Ok(())
    }

    /// Blocks while another thread or a device is working on this prefix, or on one beneath it.
    pub(super) fn wait(self: &Arc<Self>) -> Result<(), BackendError> {
        let state = self.returned.wait_while(lock(&self.state), |state| state.reader.is_none());
        let reader = state.unwrap_or_else(PoisonError::into_inner).reader.take();
        Loan { shared: Arc::clone(self), reader }.reader().wait()
    }
}

impl Base {
    /// How many of its tokens have been read.
    pub(crate) fn progress(&self) -> usize {
        let read = lock(&self.shared.state).read;
        self.shared.parent.as_ref().map_or(0, Self::progress).max(read).min(self.tokens)
    }
}

impl Loan {
    pub(super) fn reader(&mut self) -> &mut Reader {
        self.reader.as_mut().expect("a loan has its reader until it is dropped")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let reader = self.reader();
        let (read, is_done, saturation) = (reader.read, reader.is_done(), reader.counts.total);
        *lock(&self.shared.state) = State { reader: self.reader.take(), read, is_done, saturation };
        self.shared.returned.notify_all();
    }
}

impl Reader {
    /// Takes its base's pages if it lacks them and they are ready, and says whether it has them now.
    pub(crate) fn adopt_base(&mut self) -> bool {
        let Some(Base { shared, tokens }) = self.base.as_ref().filter(|base| self.read < base.tokens) else {
            return true;
        };
        let state = lock(&shared.state);
        // Only what has been counted is sure to have left the device's queue.
        let Some(owner) = state.reader.as_ref().filter(|owner| owner.read.min(owner.counts.tokens) >= *tokens) else {
            return false;
        };
        self.lane.share(&*owner.lane, *tokens).expect("pages of one pool are shared without a copy");
        self.read = *tokens;
        true
    }

    /// Adopts its base, or else borrows the lowest prefix beneath it that is unread, to be read at `urgency`.
    pub(super) fn reach_base(&mut self, urgency: Priority, loans: &mut Vec<Loan>) -> Hold {
        if self.failure.is_some() || self.unread() == 0 || self.adopt_base() {
            return Hold::Free;
        }
        let shared = &self.base.as_ref().expect("it has a base to wait for").shared;
        if let Some(index) = loans.iter().position(|loan| Arc::ptr_eq(&loan.shared, shared)) {
            let owner = loans[index].reader();
            owner.priority = owner.priority.max(urgency);
            return Hold::Loan(index);
        }
        let mut state = lock(&shared.state);
        let Some(owner) = state.reader.as_mut() else { return Hold::Thread };
        match owner.reach_base(urgency, loans) {
            Hold::Free => {
                owner.priority = urgency;
                loans.push(Loan { shared: Arc::clone(shared), reader: state.reader.take() });
                Hold::Loan(loans.len() - 1)
            }
            hold => hold,
        }
    }
}
