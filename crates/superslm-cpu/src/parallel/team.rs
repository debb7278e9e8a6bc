use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

use rayon::{ThreadPool, Yield};
use superslm_core::lock;

/// Turns of a wait before it starts giving way to other threads: a few microseconds.
const SPINS: u32 = 200;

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
}

impl Helpers {
    pub(super) fn new(pool: Pool) -> Self {
        Self { pool, unanswered: Arc::default() }
    }
}

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// The caller, and helpers from a rayon pool who stay for one step.
///
/// A token is some 160 operations of tens of microseconds, and waking a sleeping thread takes as long as one of them.
/// So helpers are asked for once, and watch for jobs until the team is dropped. The caller never waits for one to
/// arrive: in a busy pool it does everything itself.
pub(crate) struct Team {
    board: Arc<Board>,
    size: usize,
}

#[derive(Default)]
struct Board {
    /// Points to a [`Job`] while one is on offer.
    job: AtomicPtr<()>,
    jobs_posted: AtomicUsize,
    /// Helpers who may be holding the job.
    busy: AtomicUsize,
    disbanded: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Team {
    pub(super) fn gather(size: usize, helpers: &Helpers) -> Self {
        let board = Arc::<Board>::default();
        for worker in (1..size).take_while(|_| helpers.unanswered.load(Relaxed) < MOST_UNANSWERED) {
            helpers.unanswered.fetch_add(1, Relaxed);
            let (board, unanswered) = (Arc::clone(&board), Arc::clone(&helpers.unanswered));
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
        Self { board, size }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Runs `job(0)` here and `job(worker)` on each helper who comes in time, and waits for those.
    pub(super) fn run(&mut self, job: Job<'_>) {
        let board = &*self.board;
        board.job.store(ptr::from_ref(&job).cast_mut().cast(), SeqCst);
        board.jobs_posted.fetch_add(1, Release);
        board.attempt(job, 0);
        board.job.store(ptr::null_mut(), SeqCst);
        wait_until(|| board.busy.load(SeqCst) == 0);
        if let Some(panic) = lock(&board.panic).take() {
            resume_unwind(panic);
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.board.disbanded.store(true, Release);
    }
}

impl Board {
    fn help(&self, worker: usize, is_borrowed: bool) {
        let (arrived, mut seen) = (Instant::now(), 0);
        loop {
            wait_until(|| self.jobs_posted.load(Acquire) != seen || self.disbanded.load(Acquire));
            if self.disbanded.load(Acquire) {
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
}

fn wait_until(done: impl Fn() -> bool) {
    let mut turns = 0;
    while !done() {
        if turns < SPINS {
            turns += 1;
            hint::spin_loop();
        } else {
            thread::yield_now();
        }
    }
}
