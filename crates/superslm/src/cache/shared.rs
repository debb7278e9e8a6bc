//! A prefix whose pages many sequences use. Whichever step needs it first borrows its owner, and prefills it.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use superslm_core::{Saturation, lock};

use super::saved::SavedKv;

/// What holds a prefix's KV cache. It is the scheduler's state of a sequence, which this layer does not know.
pub(crate) trait PrefixOwner {
    fn cached(&self) -> usize;

    fn progress(&self) -> PrefixProgress;
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct PrefixProgress {
    pub(crate) is_done: bool,
    pub(crate) saturation: Saturation,
}

#[derive(Debug)]
pub(crate) struct Shared<T> {
    slot: Mutex<Slot<T>>,
    returned: Condvar,
    /// How many tokens have been prefilled. This rises while the owner is away, too.
    pub(crate) cached: Arc<AtomicUsize>,
    pub(crate) parent: Option<Base<T>>,
}

#[derive(Debug)]
pub(crate) struct Slot<T> {
    /// Away while a step works on it, so that no lock is held meanwhile.
    pub(crate) owner: Option<Box<T>>,
    /// As of the owner's last return.
    progress: PrefixProgress,
    /// Calls that are blocked until they have the owner. Steps leave it to them, or one that follows another at once
    /// would keep it.
    pub(crate) waiters: usize,
    /// Saves that may have its KV cache, for the owner to try while the sequences that they came with have yet to.
    pub(crate) offers: Vec<Weak<SavedKv>>,
}

/// The first `tokens` of a prefix, whose keys and values a sequence takes instead of computing them.
#[derive(Debug)]
pub(crate) struct Base<T> {
    pub(crate) shared: Arc<Shared<T>>,
    pub(crate) tokens: usize,
}

/// A prefix's owner, until this is dropped.
pub(crate) struct Loan<T: PrefixOwner> {
    pub(crate) shared: Arc<Shared<T>>,
    owner: Option<Box<T>>,
}

impl<T: PrefixOwner> Shared<T> {
    pub(crate) fn new(owner: T, parent: Option<Base<T>>) -> Arc<Self> {
        let slot = Slot { progress: owner.progress(), owner: Some(Box::new(owner)), waiters: 0, offers: Vec::new() };
        Arc::new(Self { slot: Mutex::new(slot), returned: Condvar::new(), cached: Arc::default(), parent })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Slot<T>> {
        lock(&self.slot)
    }

    pub(crate) fn progress(&self) -> PrefixProgress {
        self.lock().progress
    }

    /// Has it and the prefixes beneath it take their KV cache from `saved`, if they come to need that.
    pub(crate) fn offer(&self, saved: &Arc<SavedKv>) {
        let mut slot = self.lock();
        if !slot.progress.is_done {
            slot.offers.retain(|offer| offer.strong_count() > 0);
            slot.offers.push(Arc::downgrade(saved));
            drop(slot);
            self.parent.iter().for_each(|parent| parent.shared.offer(saved));
        }
    }

    /// Takes the owner out of its own `slot`, unless it is away.
    pub(crate) fn lend(self: &Arc<Self>, mut slot: MutexGuard<'_, Slot<T>>) -> Option<Loan<T>> {
        slot.owner.take().map(|owner| Loan { shared: Arc::clone(self), owner: Some(owner) })
    }

    /// Blocks while another thread has the owner, and then takes it.
    pub(crate) fn lend_when_returned(self: &Arc<Self>) -> Loan<T> {
        let mut slot = self.lock();
        slot.waiters += 1;
        slot = self.returned.wait_while(slot, |slot| slot.owner.is_none()).unwrap_or_else(PoisonError::into_inner);
        slot.waiters -= 1;
        self.lend(slot).expect("it has been returned")
    }
}

impl<T: PrefixOwner> Base<T> {
    /// How many of its tokens have been prefilled.
    pub(crate) fn cached(&self) -> usize {
        let own = self.shared.cached.load(Relaxed);
        self.shared.parent.as_ref().map_or(0, Self::cached).max(own).min(self.tokens)
    }
}

impl<T> Clone for Base<T> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), tokens: self.tokens }
    }
}

const LENT: &str = "a loan has the owner until it is dropped";

impl<T: PrefixOwner> Deref for Loan<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.owner.as_ref().expect(LENT)
    }
}

impl<T: PrefixOwner> DerefMut for Loan<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.owner.as_mut().expect(LENT)
    }
}

impl<T: PrefixOwner> Drop for Loan<T> {
    fn drop(&mut self) {
        self.shared.cached.store(self.cached(), Relaxed);
        let (progress, mut slot) = (self.progress(), self.shared.lock());
        (slot.owner, slot.progress) = (self.owner.take(), progress);
        drop(slot);
        self.shared.returned.notify_all();
    }
}
