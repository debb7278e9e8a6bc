//! Pages that nobody has reserved, which sequences use until they are needed.

use std::any::Any;
use std::sync::{Arc, Mutex};

use superslm_core::lock;

/// What a pool keeps in such pages. It owns all of that, so that it can drop any of it when it runs short.
#[derive(Debug, Default)]
pub(crate) struct Spares(Mutex<Vec<Entry>>);

#[derive(Debug)]
struct Entry {
    id: u64,
    /// The lowest is dropped first.
    rank: u64,
    pages: usize,
    /// Whether a sequence has lacked pages while the contents were away.
    is_wanted: bool,
    /// Away while a step works on it. It is the scheduler's state of a sequence, which this layer does not know.
    contents: Option<Box<dyn Any + Send + Sync>>,
}

/// One sequence's place among a pool's [`Spares`].
#[derive(Debug)]
pub(crate) struct Spare {
    spares: Arc<Spares>,
    id: u64,
}

impl Spares {
    /// Drops the contents of the lowest rank, and says whether there were any that are not away.
    pub(crate) fn evict(&self) -> bool {
        let entries = &mut *lock(&self.0);
        let has_evicted = evict_below(entries, u64::MAX);
        entries.iter_mut().for_each(|entry| entry.is_wanted |= !has_evicted);
        has_evicted
    }

    /// Whether whoever has taken contents out should drop them.
    pub(crate) fn are_wanted(&self) -> bool {
        lock(&self.0).iter().any(|entry| entry.is_wanted && entry.contents.is_none())
    }
}

fn evict_below(entries: &mut Vec<Entry>, rank: u64) -> bool {
    let present = entries.iter().enumerate().filter(|(_, entry)| entry.contents.is_some() && entry.rank < rank);
    let lowest = present.min_by_key(|(_, entry)| entry.rank).map(|(index, _)| index);
    lowest.map(|index| entries.remove(index)).is_some()
}

impl Spare {
    pub(crate) fn new(spares: &Arc<Spares>, id: u64) -> Self {
        Self { spares: Arc::clone(spares), id }
    }

    /// Takes out its contents, unless they were dropped.
    pub(crate) fn take<T: Any>(&self) -> Option<Box<T>> {
        let contents = lock(&self.spares.0).iter_mut().find(|entry| entry.id == self.id)?.contents.take()?;
        contents.downcast().ok()
    }

    /// Asks for `wanted` of the pool's `unreserved` pages, at the cost of those who rank lower, and says how many it
    /// has. Its contents must have been taken out.
    pub(crate) fn ask_for(&self, wanted: usize, unreserved: usize, rank: u64) -> usize {
        let entries = &mut *lock(&self.spares.0);
        entries.retain(|entry| entry.id != self.id);
        let free = |entries: &[Entry]| unreserved.saturating_sub(entries.iter().map(|entry| entry.pages).sum());
        while free(entries) < wanted && evict_below(entries, rank) {}
        let pages = wanted.min(free(entries));
        entries.push(Entry { id: self.id, rank, pages, is_wanted: false, contents: None });
        pages
    }

    /// Stores `contents` in the pages that it has asked for.
    pub(crate) fn put(&self, contents: Box<impl Any + Send + Sync>) {
        if let Some(entry) = lock(&self.spares.0).iter_mut().find(|entry| entry.id == self.id) {
            entry.contents = Some(contents);
            entry.is_wanted = false;
        }
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        lock(&self.spares.0).retain(|entry| entry.id != self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_higher_rank_takes_the_pages_of_the_lowest_that_is_not_away() {
        let spares = Arc::<Spares>::default();
        let [a, b, c] = [0, 1, 2].map(|id| Spare::new(&spares, id));
        assert_eq!([a.ask_for(4, 10, 1), b.ask_for(4, 10, 2)], [4, 4]);
        b.put(Box::new('b'));
        assert_eq!([c.ask_for(5, 10, 0), c.ask_for(9, 10, 3)], [2, 6]);
        a.put(Box::new('a'));
        assert_eq!((b.take::<char>(), a.take()), (None, Some(Box::new('a'))));
        drop(c);
        assert_eq!(a.ask_for(12, 10, 1), 10);
        assert!(!spares.are_wanted() && !spares.evict() && spares.are_wanted());
    }
}
