//! Shares the work of opening a file.

use std::sync::{Mutex, PoisonError};
use std::thread;

/// Calls `work` on every item, on up to `threads` threads, of which the caller's is one.
pub(crate) fn share<T>(items: impl ExactSizeIterator<Item = T> + Send, threads: usize, work: impl Fn(T) + Sync) {
    let (threads, items) = (threads.min(items.len()), Mutex::new(items));
    let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    let take_turns = || std::iter::from_fn(next).for_each(&work);
    thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        for _ in 1..threads {
            _ = thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
}
