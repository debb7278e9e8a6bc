use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::workspace::OwnLines;

/// Hands out each item once.
///
/// A worker takes consecutive items from a share of its own, which keeps its reads of the weights sequential, and
/// then helps with the others' shares, so that a late or slow worker holds nobody up.
#[derive(Debug)]
pub(crate) struct Claims(Vec<OwnLines<Share>>);

#[derive(Debug, Default)]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

impl Claims {
    pub(crate) fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| OwnLines::default()).collect())
    }

    /// Shares `items` among the first `workers`. Nobody may be claiming; starting them publishes the shares.
    pub(super) fn deal(&self, items: usize, workers: usize) {
        let boundary = |worker: usize| (items * worker.min(workers)).div_ceil(workers);
        for (worker, OwnLines(share)) in self.0.iter().enumerate() {
            share.next.store(boundary(worker), Relaxed);
            share.end.store(boundary(worker + 1), Relaxed);
        }
    }

    /// Claims items and does them until none is left.
    pub(super) fn each(&self, worker: usize, work: impl Fn(usize)) {
        for OwnLines(share) in self.0[worker..].iter().chain(&self.0[..worker]) {
            let end = share.end.load(Relaxed);
            while share.next.load(Relaxed) < end {
                let item = share.next.fetch_add(1, Relaxed);
                if item < end {
                    work(item);
                }
            }
        }
    }
}
