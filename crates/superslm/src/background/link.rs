//! The game's end of a sequence that runs in the background.

use std::sync::{Arc, Weak};

use superslm_core::lock;

use super::handoff::{Mail, Mailbox, Outbox, Request, Update};
use super::thread::Background;
use crate::cache::KvExport;
use crate::error::Error;
use crate::generate::{Session, replica};
use crate::scheduler::{PooledPrefix, Priority, SequenceState, Step};

/// Ties a session, whose state is a stand-in, to its replica. Dropping it drops the replica.
#[derive(Debug)]
pub(crate) struct Link {
    background: Background,
    replica: u64,
    mailbox: Arc<Mailbox>,
    /// The stand-in's id, which is gone once that has moved to another seat.
    stand_in: Weak<u64>,
    /// What the replica has been sent.
    revision: Option<u64>,
    exports: Option<u64>,
    priority: Priority,
    /// Whether the replica has idle work, or has yet to say.
    is_preparing: bool,
}

impl Link {
    /// Makes `state` a stand-in. The replica of a fork starts from that of its `parent`.
    pub(crate) fn new(background: &Background, state: &mut SequenceState, parent: Option<&Self>) -> Self {
        let mut twin = SequenceState::new(state.seat());
        (twin.queue.chunk_limit, state.is_stand_in) = (state.queue.chunk_limit, true);
        let mut link = Self::open(background, twin, parent);
        link.stand_in = Arc::downgrade(&state.id);
        link.priority = state.priority;
        link.send(Request::Prioritise(link.replica, link.priority));
        link
    }

    fn open(background: &Background, state: SequenceState, parent: Option<&Self>) -> Self {
        let (replica, priority, mailbox) = (*state.id, state.priority, Arc::<Mailbox>::default());
        let (outbox, parent) = (Outbox(Arc::clone(&mailbox)), parent.map(|parent| parent.replica));
        background.send(Request::Open { state: Box::new(state), outbox, parent });
        Self {
            background: background.clone(),
            replica,
            mailbox,
            stand_in: Weak::new(),
            revision: None,
            exports: None,
            priority,
            is_preparing: false,
        }
    }

    /// Whether its stand-in has moved, so that the replica is of no more use.
    pub(crate) fn is_outdated(&self) -> bool {
        self.stand_in.strong_count() == 0
    }

    /// Whether [`exchange`](Self::exchange) has anything to send or to wait for.
    pub(crate) fn is_due(&self, state: &SequenceState) -> bool {
        self.is_working(state, false) || (self.revision != Some(state.revision) && state.failure.is_none())
    }

    /// As a step on the game's thread would say. Idle work does not count if anyone `was_waited_for` when the step
    /// began.
    pub(crate) fn is_working(&self, state: &SequenceState, was_waited_for: bool) -> bool {
        state.has_work() || (self.is_preparing && !was_waited_for && state.failure.is_none())
    }

    /// Takes what the replica has reported, and sends it what the game has changed.
    pub(crate) fn exchange(&mut self, session: &mut Session) {
        let Mail { report, save, .. } = self.mailbox.take();
        if let Some(report) = report.filter(|report| report.revision == session.state.revision) {
            self.is_preparing = report.standing.can_look_ahead();
            report.standing.copy_to(&mut session.state);
            report.progress.into_iter().for_each(|progress| progress.apply(&mut session.conversation));
        }
        if let Some((_, file)) = save.filter(|&(number, _)| number == session.state.exports) {
            session.state.export = Some(KvExport::done(file));
        }
        self.send_changes(session);
    }

    /// Blocks until an exchange would bring something.
    pub(crate) fn wait(&mut self, session: &mut Session) {
        self.send_changes(session);
        if self.is_working(&session.state, false) {
            self.mailbox.wait(session.state.revision, || self.send(Request::Hurry(self.replica)));
        }
    }

    pub(crate) fn send_changes(&mut self, Session { state, conversation, .. }: &mut Session) {
        if !state.spent_saves.is_empty() {
            self.send(Request::Free(std::mem::take(&mut state.spent_saves)));
        }
        if state.failure.is_some() {
            return;
        }
        if std::mem::replace(&mut self.priority, state.priority) != state.priority {
            self.send(Request::Prioritise(self.replica, state.priority));
        }
        if self.revision.replace(state.revision) != Some(state.revision) {
            let update = Update {
                revision: state.revision,
                conversation: replica(conversation),
                counts: state.saturation.counts,
                epoch: state.queue.epoch,
                is_queued: state.needs_rows(),
                import: state.import.take(),
            };
            self.is_preparing = true;
            self.send(Request::Update(self.replica, Box::new(update)));
        }
        if self.exports.replace(state.exports) != Some(state.exports)
            && let Some(export) = state.export.as_mut().and_then(KvExport::split_off)
        {
            self.send(Request::Save(self.replica, state.exports, Box::new(export)));
        }
    }

    fn send(&self, request: Request) {
        self.background.send(request);
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.send(Request::Close(self.replica));
    }
}

/// Has the worker prefill `prefix`, which is not done yet, or gives the error with which that has stopped.
pub(crate) fn step_prefix(background: &Background, prefix: &PooledPrefix) -> Result<Step, Error> {
    let slot = &mut *lock(prefix.link());
    let link = slot.get_or_insert_with(|| Box::new(Link::open(background, prefix.follower(), None)));
    let report = link.downcast_ref::<Link>().and_then(|link| link.mailbox.take().report);
    match report.and_then(|report| report.standing.into_failure()) {
        None => Ok(Step::InFlight),
        Some(failure) => {
            *slot = None;
            Err(failure.into())
        }
    }
}
