use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::workspace::OwnLines;

/// One claim is this small a part of what a share has left.
const CLAIMS_OF_WHAT_IS_LEFT: usize = 6;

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

    /// Claims items and does them until none is left. Claims shrink with a share, so that all finish together.
    pub(super) fn each(&self, worker: usize, mut work: impl FnMut(usize)) {
        for OwnLines(share) in self.0[worker..].iter().chain(&self.0[..worker]) {
            let end = share.end.load(Relaxed);
            while let Some(left @ 1..) = end.checked_sub(share.next.load(Relaxed)) {
                let count = left.div_ceil(CLAIMS_OF_WHAT_IS_LEFT);
                let first = share.next.fetch_add(count, Relaxed);
                (first..end.min(first + count)).for_each(&mut work);
            }
        }
    }
}
