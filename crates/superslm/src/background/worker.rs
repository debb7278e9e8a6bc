//! The background thread's loop.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use superslm_core::Instant;

use super::handoff::{Errand, Outbox, Report, Request, Update};
use super::sync::mpsc::Receiver;
use super::sync::thread;
use crate::generate::{Conversation, Progress};
use crate::scheduler::{self, Budget, Ledger, Marks, Member, SequenceState, Standing, Step};

/// A share of time, in percent, with which the worker never rests.
pub(super) const WHOLE_SHARE: u32 = 100;
/// The work between two looks at the requests. It is short beside a frame, and long beside the cost of cutting the
/// work.
const SLICE: Duration = Duration::from_millis(4);
const SLICE_UNITS: usize = 4;
/// The wait before it looks again at work that another thread has.
const NAP: Duration = Duration::from_micros(200);
/// Windows ends a wait for a request only on a tick of its clock, which is far longer than most rests. Its sleeps are
/// precise, so the last part of a rest is slept.
const TIMER_TICK: Duration = Duration::from_millis(if cfg!(windows) { 16 } else { 0 });

pub(super) struct Worker {
    requests: Receiver<Request>,
    share: Arc<AtomicU32>,
    replicas: BTreeMap<u64, Replica>,
    ledger: Ledger,
    /// The next to get a slice comes first.
    errands: VecDeque<Weak<dyn Errand>>,
    /// When its last slice for everyone ended, and how long that took.
    last_slice: (Instant, Duration),
    /// Whether its very last slice was only for the replicas that a call is blocked for.
    was_for_hurried: bool,
    /// Whether it was for an errand.
    was_for_errand: bool,
}

struct Replica {
    state: SequenceState,
    /// A prefix's follower has none, and neither has a sequence that was never stepped.
    conversation: Option<Conversation>,
    outbox: Outbox,
    revision: u64,
    save_number: u64,
    /// As last reported for this revision.
    marks: Option<Marks>,
    is_hurried: bool,
}

impl Worker {
    pub(super) fn new(requests: Receiver<Request>, share: Arc<AtomicU32>) -> Self {
        let (replicas, ledger, errands) = Default::default();
        Self {
            requests,
            share,
            replicas,
            ledger,
            errands,
            last_slice: (Instant::now(), Duration::ZERO),
            was_for_hurried: false,
            was_for_errand: false,
        }
    }

    /// Runs until the model and all that was made from it are dropped.
    pub(super) fn run(mut self) {
        while self.receive() {
            if self.rest() == Some(Duration::ZERO) {
                self.work();
            }
            self.replicas.values_mut().for_each(Replica::report);
        }
    }

    /// Takes all requests, after sleeping until there is one or it is time to work. Says whether more can come.
    fn receive(&mut self) -> bool {
        let first = match self.rest() {
            Some(Duration::ZERO) => Err(RecvTimeoutError::Timeout),
            Some(rest) if rest <= TIMER_TICK => {
                thread::sleep(rest.min(SLICE));
                Err(RecvTimeoutError::Timeout)
            }
            Some(rest) => self.requests.recv_timeout(rest - TIMER_TICK),
            None => self.requests.recv().map_err(RecvTimeoutError::from),
        };
        first.into_iter().for_each(|request| self.handle(request));
        loop {
            match self.requests.try_recv() {
                Ok(request) => self.handle(request),
                Err(error) => return error == TryRecvError::Empty,
            }
        }
    }

    /// How long until its next slice, if it has anything to do.
    fn rest(&self) -> Option<Duration> {
        if self.replicas.values().any(|replica| replica.can_work(true)) {
            return Some(Duration::ZERO);
        }
        let has_work = !self.errands.is_empty() || self.replicas.values().any(|replica| replica.can_work(false));
        self.rest_by_share().filter(|_| has_work)
    }

    /// How long until its share of time allows another slice, unless it is paused.
    fn rest_by_share(&self) -> Option<Duration> {
        let (share, (ended, length)) = (self.share.load(Relaxed), self.last_slice);
        Some((length * (WHOLE_SHARE - share)).checked_div(share)?.saturating_sub(ended.elapsed()))
    }

    fn handle(&mut self, request: Request) {
        match request {
            Request::Open { mut state, outbox, parent } => {
                if let Some(parent) = parent.and_then(|id| self.replicas.get(&id))
                    && state.copy_from(&parent.state).is_err()
                {
                    // It prefills its tokens instead, and that reports what is wrong with the device.
                    state.cache.truncate(0);
                }
                let (conversation, marks) = (None, Some(Marks::of(&state)));
                let replica = Replica {
                    state: *state,
                    conversation,
                    outbox,
                    revision: 0,
                    save_number: 0,
                    marks,
                    is_hurried: false,
                };
                self.replicas.insert(*replica.state.id, replica);
            }
            Request::Update(id, update) => self.replica(id).update(*update),
            Request::Save(id, number, export) => {
                let replica = self.replica(id);
                replica.state.start_export(*export);
                replica.save_number = number;
            }
            Request::Free(saves) => drop(saves),
            Request::Prioritise(id, priority) => self.replica(id).state.priority = priority,
            Request::Hurry(id) => {
                let replica = self.replica(id);
                replica.is_hurried = replica.outbox.is_awaited();
            }
            Request::Close(id) => drop(self.replicas.remove(&id)),
            // A new one may be a query that a player waits for, behind a whole book.
            Request::Errand(errand) => self.errands.push_front(errand),
            Request::Wake => {}
        }
    }

    fn replica(&mut self, id: u64) -> &mut Replica {
        self.replicas.get_mut(&id).expect("a link opens its replica first, and closes it last")
    }

    fn run_errand(&mut self, errand: Weak<dyn Errand>) {
        let start = Instant::now();
        if errand.upgrade().is_some_and(|errand| !errand.is_taken_back() && errand.run(&mut Budget::time(SLICE))) {
            self.errands.push_back(errand);
        }
        self.last_slice = (Instant::now(), start.elapsed());
    }

    fn work(&mut self) {
        // Errands have every other slice, so that a book which is being embedded keeps no character from speaking.
        let is_owed = self.was_for_errand && self.replicas.values().any(|replica| replica.can_work(false));
        let errand = (!is_owed && self.rest_by_share() == Some(Duration::ZERO)).then(|| self.errands.pop_front());
        self.was_for_errand = matches!(errand, Some(Some(_)));
        if let Some(errand) = errand.flatten() {
            return self.run_errand(errand);
        }
        // Work that is not urgent gives way to any chatter. If a call is blocked for such work, that has every other
        // slice.
        let is_kept_waiting = |replica: &Replica| replica.can_work(true) && !replica.state.is_urgent();
        self.was_for_hurried = self.rest_by_share() != Some(Duration::ZERO)
            || (!self.was_for_hurried && self.replicas.values().any(is_kept_waiting));
        let (if_hurried, start) = (self.was_for_hurried, Instant::now());
        // A layer budget never stands back for the other replicas. The tests need one too, since it reads no clock.
        let mut budget = if if_hurried || cfg!(test) { Budget::layers(SLICE_UNITS) } else { Budget::time(SLICE) };
        let mut working: Vec<_> = self.replicas.values_mut().filter(|replica| replica.can_work(if_hurried)).collect();
        let mut members: Vec<_> = working
            .iter_mut()
            .map(|Replica { state, conversation, .. }| Member::new(state, conversation.as_mut().map(|it| it as _)))
            .collect();
        let step = scheduler::step(&mut members, &mut budget, Some(&mut self.ledger));
        let mut is_on_a_device = false;
        for Replica { state, .. } in
            working.into_iter().filter(|replica| replica.state.executor.weights.engine.is_remote())
        {
            // The device's time is part of the slice. If it has failed, the next step says so.
            _ = state.wait();
            is_on_a_device = true;
        }
        if step == Step::InFlight && !is_on_a_device {
            thread::sleep(NAP);
        }
        if !if_hurried {
            self.last_slice = (Instant::now(), start.elapsed());
        }
    }
}

impl Replica {
    fn can_work(&self, if_hurried: bool) -> bool {
        let can_look_ahead = self.conversation.is_some() && self.state.can_look_ahead();
        (self.state.has_work() || can_look_ahead) && (self.is_hurried || !if_hurried)
    }

    fn update(&mut self, Update { revision, conversation, counts, epoch, is_queued, import }: Update) {
        let (conversation, state) = (self.conversation.insert(conversation), &mut self.state);
        // Only a wish: a step allocates what it lacks.
        _ = conversation.reserve();
        conversation.sync(state, 0);
        scheduler::take_counts(state, counts);
        if import.is_some() {
            state.import = import;
        }
        state.failure = None;
        if is_queued {
            conversation.enqueue(state)
        } else {
            state.unqueue()
        }
        (state.queue.epoch, self.revision, self.marks) = (epoch, revision, None);
    }

    fn report(&mut self) {
        let (marks, save) = (Marks::of(&self.state), self.state.take_export());
        if self.marks.replace(marks) == Some(marks) && save.is_none() {
            return;
        }
        let earlier = self
            .outbox
            .take_back()
            .filter(|report| report.revision == self.revision)
            .and_then(|report| report.progress);
        let progress = self.conversation.as_mut().map(|conversation| Progress::of(conversation, earlier));
        let report = Report { revision: self.revision, standing: Standing::of(&self.state), progress };
        self.outbox.send(report, save.map(|save| (self.save_number, save)));
        self.is_hurried = false;
    }
}
