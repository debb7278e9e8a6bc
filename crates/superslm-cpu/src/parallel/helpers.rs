//! Asks a thread pool for helpers, without ever waiting for one.

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::stalls::Stalls;

/// Calls for help that may wait in a pool that is too busy to answer them.
const MOST_UNANSWERED: usize = 4 * super::MAX_THREADS;

thread_local! {
    /// Whether this thread must turn down a call, because it is helping or calling already.
    static IS_TAKEN: Cell<bool> = const { Cell::new(false) };
}

/// Work for a pool to run once, on any of its threads.
type Task = Box<dyn FnOnce() + Send>;

/// Where helpers come from.
pub struct Helpers {
    spawn: Box<dyn Fn(Task) + Send + Sync>,
    /// Whether the pool has the game's jobs to do as well.
    pub(super) are_borrowed: bool,
    pub(super) stalls: Mutex<Stalls>,
    /// Each call holds a clone until its task is run or dropped.
    unanswered: Arc<()>,
}

impl Helpers {
    /// Those of a pool that has nothing else to do.
    pub fn own(spawn: impl Fn(Task) + Send + Sync + 'static) -> Self {
        Self { spawn: Box::new(spawn), are_borrowed: false, stalls: Mutex::default(), unanswered: Arc::default() }
    }

    /// Those of the game's pool.
    pub fn borrowed(spawn: impl Fn(Task) + Send + Sync + 'static) -> Self {
        Self { are_borrowed: true, ..Self::own(spawn) }
    }

    /// Has another thread run `help`, if one comes.
    ///
    /// A pool without threads may run the task here and now. That is turned down, since a helper waits for its caller.
    pub(super) fn call(&self, help: impl FnOnce() + Send + 'static) {
        if Arc::strong_count(&self.unanswered) > MOST_UNANSWERED {
            return;
        }
        let (unanswered, _taken) = (Arc::clone(&self.unanswered), Taken::hold());
        (self.spawn)(Box::new(move || {
            drop(unanswered);
            let taken = Taken::hold();
            if !taken.was_before {
                help();
            }
        }));
    }
}

impl fmt::Debug for Helpers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Helpers").field("are_borrowed", &self.are_borrowed).finish_non_exhaustive()
    }
}

/// Marks this thread as taken until it is dropped.
struct Taken {
    was_before: bool,
}

impl Taken {
    fn hold() -> Self {
        Self { was_before: IS_TAKEN.replace(true) }
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        IS_TAKEN.set(self.was_before);
    }
}
