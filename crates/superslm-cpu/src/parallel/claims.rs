use std::ops::Range;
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

    /// The items that `worker` gets, claimed as it comes to them.
    pub(super) fn of(&self, worker: usize) -> Claimed<'_> {
        Claimed { items: 0..0, shares: [&self.0[worker..], &self.0[..worker]] }
    }
}

/// One worker's items.
pub(crate) struct Claimed<'a> {
    items: Range<usize>,
    /// Those that may have any left, its own first.
    shares: [&'a [OwnLines<Share>]; 2],
}

impl Claimed<'_> {
    /// For a worker who is alone.
    pub(super) fn all(count: usize) -> Self {
        Self { items: 0..count, shares: [&[]; 2] }
    }

    /// Says whether it has an item. Claims shrink with a share, so that all finish together.
    pub(super) fn has_any(&mut self) -> bool {
        while self.items.is_empty() {
            let Some(shares) = self.shares.iter_mut().find(|shares| !shares.is_empty()) else { return false };
            let Share { next, end } = &shares[0].0;
            let end = end.load(Relaxed);
            if let Some(left @ 1..) = end.checked_sub(next.load(Relaxed)) {
                let count = left.div_ceil(CLAIMS_OF_WHAT_IS_LEFT);
                let first = next.fetch_add(count, Relaxed);
                self.items = first..end.min(first + count);
            } else {
                *shares = &shares[1..];
            }
        }
        true
    }
}

impl Iterator for Claimed<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.items.next().or_else(|| self.has_any().then(|| self.items.next())?)
    }
}
