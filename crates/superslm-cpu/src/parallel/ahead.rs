//! Threads that wait fetch the weights that they will need next, so that memory is not idle between two matmuls.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::prefetch::{self, CACHE_LINE, Span};

/// The most that one thread fetches: what it can in the longest wait of a layer, and still has in its cache afterwards.
const MOST_BYTES: usize = 256 << 10;
/// Lines between two looks at whether the wait is over.
const LINES_A_TURN: usize = 16;

/// The weights of the next matmul. It is only a hint, so its two halves need not be read together.
#[derive(Default)]
pub(super) struct Upcoming {
    start: AtomicPtr<i8>,
    bytes: AtomicUsize,
}

impl Upcoming {
    pub(super) fn set(&self, Span { start, bytes }: Span) {
        self.bytes.store(bytes, Relaxed);
        self.start.store(start.cast_mut(), Relaxed);
    }
}

/// How far one worker has come through its share of them.
pub(super) struct Fetcher {
    worker: usize,
    address: usize,
    done: usize,
}

impl Fetcher {
    pub(super) fn new(worker: usize) -> Self {
        Self { worker, address: 0, done: 0 }
    }

    /// Fetches a little, and says whether there was anything left.
    pub(super) fn fetch_some(&mut self, upcoming: &Upcoming, workers: usize) -> bool {
        let (start, share) = (upcoming.start.load(Relaxed), upcoming.bytes.load(Relaxed) / workers.max(1));
        if std::mem::replace(&mut self.address, start.addr()) != start.addr() {
            self.done = 0;
        }
        let has_more = self.done < share.min(MOST_BYTES);
        for _ in 0..if has_more { LINES_A_TURN } else { 0 } {
            prefetch::later(start.wrapping_add(self.worker * share + self.done));
            self.done += CACHE_LINE;
        }
        has_more
    }
}
