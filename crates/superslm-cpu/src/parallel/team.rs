use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{hint, ptr, thread};

use rayon::{ThreadPool, Yield};
use superslm_core::{Instant, lock};

use super::ahead::{Fetcher, Upcoming};
use super::stalls::Stalls;
use crate::prefetch::Span;

/// Turns of a wait before it starts giving way to other threads: a few microseconds.
const SPINS: u32 = 200;
/// Turns before it starts sleeping: a millisecond or two.
const YIELDS: u32 = 4000;
const NAP: Duration = Duration::from_micros(50);

/// Calls for help that may wait in a pool that is too busy to answer them.
const MOST_UNANSWERED: usize = 4 * super::MAX_THREADS;
/// How long a borrowed thread stays before it starts looking in on the game's jobs.
const UNDIVIDED: Duration = Duration::from_millis(1);

thread_local! {
    static IS_HELPING: Cell<bool> = const { Cell::new(false) };
}

/// A rayon pool.
#[derive(Debug, Clone)]
pub enum Pool {
    /// One that has nothing else to do.
    Own(Arc<ThreadPool>),
    /// The game's.
    Shared(Arc<ThreadPool>),
    /// Rayon's global one.
    Global,
}

/// Where helpers come from.
#[derive(Debug, Clone)]
pub struct Helpers {
    pool: Pool,
    unanswered: Arc<AtomicUsize>,
    stalls: Arc<Mutex<Stalls>>,
}

impl Helpers {
    pub(super) fn new(pool: Pool) -> Self {
        Self { pool, unanswered: Arc::default(), stalls: Arc::default() }
    }
}

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// The caller, and helpers from a rayon pool who stay for one step.
///
/// A token is some 160 operations of tens of microseconds, and waking a sleeping thread takes as long as one of them.
/// So helpers are asked for once, and watch for jobs until the team is dropped. The caller never waits for one to
/// arrive: in a busy pool it does everything itself.
pub(crate) struct Team<'a> {
    helpers: &'a Helpers,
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

impl<'a> Team<'a> {
    pub(super) fn gather(full_size: usize, helpers: &'a Helpers) -> Self {
        let mut team = Self { helpers, board: Arc::default(), full_size, fetcher: Fetcher::new(0) };
        team.resize(Instant::now());
        team
    }

    pub(super) fn size(&self) -> usize {
        self.board.size.load(Relaxed)
    }

    /// Calls for the helpers that it lacks. Those that are too many leave by themselves.
    fn resize(&mut self, now: Instant) {
        let (helpers, size) = (self.helpers, lock(&self.helpers.stalls).working(now, self.full_size));
        let lacking = self.board.size.swap(size, Relaxed).max(1)..size;
        for worker in lacking.take_while(|_| helpers.unanswered.load(Relaxed) < MOST_UNANSWERED) {
            helpers.unanswered.fetch_add(1, Relaxed);
            let (board, unanswered) = (Arc::clone(&self.board), Arc::clone(&helpers.unanswered));
            let is_borrowed = !matches!(helpers.pool, Pool::Own(_));
            let help = move || {
                unanswered.fetch_sub(1, Relaxed);
                // A helper who broke off for the game's jobs does not take up a second post meanwhile.
                if !IS_HELPING.replace(true) {
                    board.help(worker, is_borrowed);
                    IS_HELPING.set(false);
                }
            };
            match &helpers.pool {
                Pool::Own(pool) | Pool::Shared(pool) => pool.spawn(help),
                Pool::Global => rayon::spawn(help),
            }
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

impl Drop for Team<'_> {
    fn drop(&mut self) {
        self.board.size.store(0, Relaxed);
    }
}

impl Board {
    fn help(&self, worker: usize, is_borrowed: bool) {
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
            if is_borrowed && arrived.elapsed() > UNDIVIDED {
                while rayon::yield_now() == Some(Yield::Executed) {}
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
