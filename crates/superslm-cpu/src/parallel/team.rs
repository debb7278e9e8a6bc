use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{hint, ptr, thread};

use rayon::Yield;
use superslm_core::{Instant, lock};

use super::ahead::{Fetcher, Upcoming};
use super::helpers::Helpers;
use super::stalls::Stalls;
use crate::prefetch::Span;

/// Turns of a wait before it starts giving way to other threads: a few microseconds.
const SPINS: u32 = 200;
/// Turns before it starts sleeping: a millisecond or two.
const YIELDS: u32 = 4000;
const NAP: Duration = Duration::from_micros(50);

/// How long a borrowed thread stays before it starts looking in on the game's jobs.
const UNDIVIDED: Duration = Duration::from_millis(1);

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// The caller, and helpers from a pool who stay for one step.
///
/// A token is some 160 operations of tens of microseconds, and waking a sleeping thread takes as long as one of them.
/// So helpers are asked for once, and watch for jobs until the team is dropped. The caller never waits for one to
/// arrive: in a busy pool it does everything itself.
pub(crate) struct Team {
    helpers: Arc<Helpers>,
    board: Arc<Board>,
    full_size: usize,
    fetcher: Fetcher,
}

#[derive(Default)]
struct Board {
    /// Points to a [`Job`] while one is on offer.
    job: AtomicPtr<()>,
    jobs_posted: AtomicUsize,
    /// Helpers who may be holding the job.
    busy: AtomicUsize,
    /// Workers from this index on leave.
    size: AtomicUsize,
    upcoming: Upcoming,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Team {
    pub(super) fn gather(full_size: usize, helpers: Arc<Helpers>) -> Self {
        let mut team = Self { helpers, board: Arc::default(), full_size, fetcher: Fetcher::new(0) };
        team.resize(Instant::now());
        team
    }

    pub(super) fn size(&self) -> usize {
        self.board.size.load(Relaxed)
    }

    /// Calls for the helpers that it lacks. Those that are too many leave by themselves.
    fn resize(&mut self, now: Instant) {
        let size = lock(&self.helpers.stalls).working(now, self.full_size);
        for worker in self.board.size.swap(size, Relaxed).max(1)..size {
            Arc::clone(&self.board).call(worker, &self.helpers);
        }
    }

    pub(super) fn expect(&self, weights: Span) {
        self.board.upcoming.set(weights);
    }

    /// Runs `job(0)` here and `job(worker)` on each helper who comes in time, and waits for those.
    pub(super) fn run(&mut self, job: Job<'_>) {
        let (board, start) = (&*self.board, Instant::now());
        board.job.store(ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        board.jobs_posted.fetch_add(1, Release);
        board.attempt(job, 0);
        board.job.store(ptr::null_mut(), SeqCst);
        let worked = start.elapsed();
        board.wait_until(&mut self.fetcher, || board.busy.load(SeqCst) == 0);
        if let Some(panic) = lock(&board.panic).take() {
            resume_unwind(panic);
        }

        let now = Instant::now();
        let is_stall = Stalls::is_stall(worked, now - (start + worked));
        if is_stall {
            lock(&self.helpers.stalls).note(now, self.size());
        }
        if is_stall || self.size() < self.full_size {
            self.resize(now);
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.board.size.store(0, Relaxed);
    }
}

impl Board {
    /// A helper outlasts its step, so it must not keep the pool alive: it would be the one to drop it.
    fn call(self: Arc<Self>, worker: usize, helpers: &Arc<Helpers>) {
        let lender = helpers.are_borrowed.then(|| Arc::downgrade(helpers));
        helpers.call(move || self.help(worker, lender));
    }

    fn help(self: Arc<Self>, worker: usize, lender: Option<Weak<Helpers>>) {
        let (arrived, mut seen, fetcher) = (Instant::now(), 0, &mut Fetcher::new(worker));
        let is_dismissed = || worker >= self.size.load(Relaxed);
        loop {
            self.wait_until(fetcher, || self.jobs_posted.load(Acquire) != seen || is_dismissed());
            if is_dismissed() {
                return;
            }
            seen = self.jobs_posted.load(Acquire);
            self.busy.fetch_add(1, SeqCst);
            // SAFETY: `run` withdraws the pointer and then waits for `busy` to be zero before the job's borrow ends.
            // All four accesses are sequentially consistent, so either it sees our count or we see null.
            if let Some(&job) = unsafe { self.job.load(SeqCst).cast::<Job<'_>>().as_ref() } {
                self.attempt(job, worker);
            }
            self.busy.fetch_sub(1, SeqCst);
            if let Some(lender) = &lender
                && arrived.elapsed() > UNDIVIDED
                && !run_rayon_jobs()
            {
                // Another kind of pool gets its thread back, and the call goes behind the jobs that wait there.
                if let Some(helpers) = Some(lender).filter(|_| !is_dismissed()).and_then(Weak::upgrade) {
                    self.call(worker, &helpers);
                }
                return;
            }
        }
    }

    /// Holds back a panic: nobody may unwind while others still use the job.
    fn attempt(&self, job: Job<'_>, worker: usize) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(worker))) {
            *lock(&self.panic) = Some(panic);
        }
    }

    fn wait_until(&self, fetcher: &mut Fetcher, done: impl Fn() -> bool) {
        let mut turns = 0u32;
        while !done() {
            if fetcher.fetch_some(&self.upcoming, self.size.load(Relaxed)) {
                continue;
            }
            turns = turns.saturating_add(1);
            match turns {
                ..SPINS => hint::spin_loop(),
                SPINS..YIELDS => thread::yield_now(),
                _ => thread::sleep(NAP),
            }
        }
    }
}

/// Runs the jobs that wait in this thread's rayon pool, and says whether it has one. Calling anew would not give way to
/// them, since a rayon thread takes its own latest task first.
fn run_rayon_jobs() -> bool {
    std::iter::repeat_with(rayon::yield_now).find(|&outcome| outcome != Some(Yield::Executed)) != Some(None)
}
