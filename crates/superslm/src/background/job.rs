//! An embedder's work, which steps do, or else its background thread.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, TryLockError};
use std::task::Poll;

use superslm_core::lock;

use super::handoff::{Errand, Request};
use super::thread::Background;
use crate::embed::{Work, advance};
use crate::error::Error;
use crate::scheduler::{Budget, Step};

/// Work of an [`Embedder`](crate::Embedder) that is under way: embedding texts, a search or a classification.
///
/// ```
/// use std::time::Duration;
/// use superslm::Budget;
///
/// # let embedder = superslm::Embedder::load(superslm_core::synthetic::embedder())?;
/// # let lore = superslm::Index::new(&embedder);
/// let mut search = lore.search("Who rules Emberfall?")?;
/// let hits = loop {
///     // One frame:
///     search.step(&mut Budget::time(Duration::from_millis(1)))?;
///     if let Some(hits) = search.take() {
///         break hits;
///     }
/// };
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// It is stepped as a [`Sequence`](crate::Sequence) is, and can share a budget with one. How it is stepped never
/// changes its result. Dropping it cancels it.
#[must_use = "nothing comes of it until it is stepped or finished"]
pub struct Job<T> {
    /// Until the work has been seen to be done.
    slot: Option<Arc<Slot<T>>>,
    result: Option<T>,
    background: Option<Background>,
}

struct Slot<T> {
    state: Mutex<State<T>>,
    /// Whether a call that blocks has taken the work back from the background thread.
    is_taken_back: AtomicBool,
}

struct State<T> {
    work: Box<dyn Work<T>>,
    /// What the background thread has come to. It stops there.
    outcome: Option<Result<T, Error>>,
}

impl<T: Send> Errand for Slot<T> {
    fn run(&self, budget: &mut Budget) -> bool {
        let State { work, outcome } = &mut *lock(&self.state);
        if outcome.is_none() {
            *outcome = match advance(&mut **work, budget) {
                Ok(Poll::Ready(result)) => Some(Ok(result)),
                Ok(Poll::Pending) => work.wait().err().map(Err),
                Err(error) => Some(Err(error)),
            };
        }
        outcome.is_none()
    }

    fn is_taken_back(&self) -> bool {
        self.is_taken_back.load(Relaxed)
    }
}

impl<T: Send + 'static> Job<T> {
    pub(crate) fn new(work: impl Work<T> + 'static, background: Option<&Background>) -> Self {
        let state = Mutex::new(State { work: Box::new(work), outcome: None });
        let slot = Some(Arc::new(Slot { state, is_taken_back: AtomicBool::new(false) }));
        let job = Self { slot, result: None, background: background.cloned() };
        job.hand_over();
        job
    }

    fn hand_over(&self) {
        if let Some((slot, background)) = self.slot.as_ref().zip(self.background.as_ref()) {
            slot.is_taken_back.store(false, Relaxed);
            background.send(Request::Errand(Arc::<Slot<T>>::downgrade(slot)));
        }
    }

    /// Works until it is done or `budget` is spent.
    ///
    /// With an embedder in the [background](crate::ModelBuilder::background), the work has been going on since the job
    /// was made. A step then only looks whether it is done, and uses none of the budget.
    ///
    /// # Errors
    ///
    /// As [`Sequence::step`](crate::Sequence::step). The next call takes up the work where this one stopped.
    pub fn step(&mut self, budget: &mut Budget) -> Result<Step, Error> {
        let Some(slot) = &self.slot else { return Ok(Step::Done) };
        let mut state = match slot.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::WouldBlock) => return Ok(Step::InFlight),
            Err(TryLockError::Poisoned(_)) => panic!("the embedder's work has panicked"),
        };
        let progress = match state.outcome.take() {
            Some(outcome) => outcome.map(Poll::Ready).inspect_err(|_| self.hand_over()),
            None if self.background.is_some() => return Ok(Step::InFlight),
            None => advance(&mut *state.work, budget),
        };
        drop(state);
        let Poll::Ready(result) = progress? else {
            return Ok(if budget.is_spent() { Step::OutOfBudget } else { Step::InFlight });
        };
        (self.slot, self.result) = (None, Some(result));
        Ok(Step::Done)
    }

    /// Blocks until a step could do more than return [`Step::InFlight`]. In the background, that is until it is done.
    ///
    /// # Errors
    ///
    /// As [`Sequence::wait`](crate::Sequence::wait).
    pub fn wait(&mut self) -> Result<(), Error> {
        let Some(slot) = &self.slot else { return Ok(()) };
        if self.background.is_none() {
            return lock(&slot.state).work.wait();
        }
        // The background thread may be paused or busy, and this one has nothing else to do.
        slot.is_taken_back.store(true, Relaxed);
        while slot.run(&mut Budget::unlimited()) {}
        Ok(())
    }

    /// The result, if a step has said that it is done. It is given once.
    pub fn take(&mut self) -> Option<T> {
        self.result.take()
    }

    /// Steps until it is done, and gives the result. This blocks, so it suits tools and loading screens.
    ///
    /// # Errors
    ///
    /// [`Error::NothingAsked`] if the result has been taken, and those of [`step`](Self::step) and
    /// [`wait`](Self::wait).
    pub fn finish(&mut self) -> Result<T, Error> {
        while self.step(&mut Budget::unlimited())?.is_working() {
            self.wait()?;
        }
        self.take().ok_or(Error::NothingAsked)
    }
}

impl<T> fmt::Debug for Job<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("is_done", &self.slot.is_none()).finish_non_exhaustive()
    }
}
