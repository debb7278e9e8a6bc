//! A model's live adapters, for saves to find theirs among.

use std::sync::{Arc, Mutex, Weak};

use superslm_core::lock;
use superslm_format::Digest;

use super::adapter::{Adapter, Loaded};
use crate::error::Error;

#[derive(Debug, Default)]
pub(crate) struct Registry(Mutex<Vec<Weak<Loaded>>>);

/// What a save keeps of an adapter.
#[derive(Debug, Clone)]
pub(crate) struct AdapterRef {
    pub(crate) identity: Digest,
    pub(crate) name: String,
}

impl AdapterRef {
    pub(crate) fn to(adapter: &Adapter) -> Self {
        Self { identity: *adapter.identity(), name: adapter.name().to_owned() }
    }
}

impl Registry {
    pub(super) fn add(&self, adapter: &Adapter) {
        let mut all = lock(&self.0);
        all.retain(|loaded| loaded.strong_count() > 0);
        all.push(Arc::downgrade(&adapter.0));
    }

    /// The same file.
    pub(super) fn exactly(&self, wanted: &AdapterRef) -> Result<Adapter, Error> {
        self.only(wanted, |adapter| *adapter.identity() == wanted.identity)
    }

    /// The same file, or else the one of the same name, which a patch may have put in its place.
    pub(crate) fn or_its_successor(&self, wanted: &AdapterRef) -> Result<Adapter, Error> {
        self.exactly(wanted).or_else(|_| self.only(wanted, |adapter| adapter.name() == wanted.name))
    }

    /// The adapter that fits, unless different ones do.
    fn only(&self, wanted: &AdapterRef, fits: impl FnMut(&Adapter) -> bool) -> Result<Adapter, Error> {
        let all = lock(&self.0);
        let mut fitting = all.iter().filter_map(Weak::upgrade).map(Adapter).filter(fits);
        let found = fitting.next().filter(|first| fitting.all(|other| other == *first));
        found.ok_or_else(|| Error::MissingAdapter { name: wanted.name.clone() })
    }
}
