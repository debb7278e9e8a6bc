//! All that passes between the game's threads and the worker.

use std::sync::{Arc, PoisonError, TryLockError, Weak};

use superslm_format::Bytes;

use super::sync::{Condvar, Mutex, MutexGuard};
use crate::cache::{KvExport, SavedKv};
use crate::generate::{Conversation, Progress};
use crate::scheduler::{Budget, Priority, SaturationCounts, SequenceState, Standing};

/// What the game tells the worker. Each replica is named by the id of its state.
#[derive(Debug)]
pub(super) enum Request {
    /// Makes a replica, which starts with the KV cache of `parent`.
    Open {
        state: Box<SequenceState>,
        outbox: Outbox,
        parent: Option<u64>,
    },
    Update(u64, Box<Update>),
    /// Starts the full save with this number.
    Save(u64, u64, Box<KvExport>),
    /// Has it free what would keep a frame waiting.
    Free(Vec<Bytes>),
    Prioritise(u64, Priority),
    /// Someone has blocked until its next report. If they still are, it must work even in a pause or a rest.
    Hurry(u64),
    Close(u64),
    Errand(Weak<dyn Errand>),
    /// The worker's share of time has changed.
    Wake,
}

/// An embedder's job, as the worker sees it.
pub(super) trait Errand: Send + Sync {
    /// Does some of the work, and says whether there is more.
    fn run(&self, budget: &mut Budget) -> bool;

    fn is_taken_back(&self) -> bool;
}

/// A sequence as the game has left it.
#[derive(Debug)]
pub(super) struct Update {
    pub(super) revision: u64,
    pub(super) conversation: Conversation,
    pub(super) counts: SaturationCounts,
    pub(super) epoch: u64,
    /// Whether the game waits for its tokens to be prefilled, even if they have no task.
    pub(super) is_queued: bool,
    pub(super) import: Option<Arc<SavedKv>>,
}

/// What has come of the update with this `revision`.
#[derive(Debug)]
pub(super) struct Report {
    pub(super) revision: u64,
    pub(super) standing: Standing,
    pub(super) progress: Option<Progress>,
}

#[derive(Debug, Default)]
pub(super) struct Mail {
    /// Only the latest matters.
    pub(super) report: Option<Report>,
    /// A full save, and its number.
    pub(super) save: Option<(u64, Vec<u8>)>,
    /// Whether a call is blocked until the next report.
    is_awaited: bool,
    is_abandoned: bool,
}

/// What one replica has for the game. Its lock is held only to move the mail.
#[derive(Debug, Default)]
pub(super) struct Mailbox {
    mail: Mutex<Mail>,
    changed: Condvar,
}

/// The worker's end of a mailbox.
#[derive(Debug)]
pub(super) struct Outbox(pub(super) Arc<Mailbox>);

const PANICKED: &str = "the model's background thread has panicked";

impl Mailbox {
    fn lock(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives nothing if the worker has the lock: at its low priority, it could be kept from letting go for long.
    pub(super) fn take(&self) -> Mail {
        let mut mail = match self.mail.try_lock() {
            Ok(mail) => mail,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Mail::default(),
        };
        assert!(!mail.is_abandoned, "{PANICKED}");
        std::mem::take(&mut mail)
    }

    /// Blocks until there is a save, or a report of this `revision`. If it has to, it calls `hurry` first.
    pub(super) fn wait(&self, revision: u64, hurry: impl Fn()) {
        let mut mail = self.lock();
        while mail.save.is_none() && mail.report.as_ref().is_none_or(|report| report.revision != revision) {
            mail.is_awaited = true;
            hurry();
            assert!(!mail.is_abandoned, "{PANICKED}");
            mail = self.changed.wait(mail).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Outbox {
    pub(super) fn is_awaited(&self) -> bool {
        self.0.lock().is_awaited
    }

    /// The last report, if the game has not taken it. A new one must follow.
    pub(super) fn take_back(&self) -> Option<Report> {
        self.0.lock().report.take()
    }

    pub(super) fn send(&self, report: Report, save: Option<(u64, Vec<u8>)>) {
        let mut mail = self.0.lock();
        (mail.report, mail.is_awaited) = (Some(report), false);
        let _replaced = save.and_then(|save| mail.save.replace(save));
        drop(mail);
        self.0.changed.notify_all();
    }
}

/// While the game has the other end, only a panic drops this.
impl Drop for Outbox {
    fn drop(&mut self) {
        self.0.lock().is_abandoned = true;
        self.0.changed.notify_all();
    }
}
