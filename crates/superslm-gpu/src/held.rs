//! Handles to wgpu's objects that can all be given up at once.
//!
//! Direct3D 12 has one device for each card in a process, and makes no new one while anything refers to a lost one. A
//! game keeps its sequences after a loss, in order to move them, so what they hold must not keep the device alive.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, Weak};

use superslm_core::lock;

/// A handle, until its [`Holder`] lets go of it. Clones are equal.
#[derive(Debug, Clone)]
pub(crate) struct Held<T>(Arc<Mutex<Option<T>>>);

impl<T: Clone> Held<T> {
    pub(crate) fn get(&self) -> Option<T> {
        lock(&self.0).clone()
    }
}

impl<T> PartialEq for Held<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

trait Release: Debug + Send + Sync {
    fn release(&self);
}

impl<T: Debug + Send> Release for Mutex<Option<T>> {
    fn release(&self) {
        // Dropped after the lock is given back, since that may wait for the device.
        let _handle = lock(self).take();
    }
}

/// Knows every handle of one device.
#[derive(Debug, Default)]
pub(crate) struct Holder(Mutex<Vec<Weak<dyn Release>>>);

impl Holder {
    pub(crate) fn hold<T: Debug + Send + 'static>(&self, handle: T) -> Held<T> {
        let (held, mut all) = (Arc::new(Mutex::new(Some(handle))), lock(&self.0));
        if all.len() == all.capacity() {
            all.retain(|handle| handle.strong_count() > 0);
            let kept = all.len();
            all.reserve(kept);
        }
        all.push(Arc::<Mutex<_>>::downgrade(&held));
        Held(held)
    }

    pub(crate) fn release_all(&self) {
        let all = std::mem::take(&mut *lock(&self.0));
        all.iter().rev().filter_map(Weak::upgrade).for_each(|handle| handle.release());
    }
}
