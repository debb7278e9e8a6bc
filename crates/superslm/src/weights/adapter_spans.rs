//! Which adapter each token of a sequence is computed with.

use bytemuck::{Pod, Zeroable};
use sha2::{Digest as _, Sha256};
use superslm_format::Digest;

use super::adapter::Adapter;

/// Each position at which the adapter changes, in order. There is none before the first.
#[derive(Debug, Clone, Default)]
pub(crate) struct AdapterSpans(Vec<(usize, Option<Adapter>)>);

/// One such change, as saves and hashes have it. Zeros stand for no adapter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct AdapterChange {
    position: u32,
    identity: Digest,
}

impl AdapterSpans {
    /// Uses `adapter` for every token from `position` on.
    pub(crate) fn set_from(&mut self, position: usize, adapter: Option<&Adapter>) {
        self.0.truncate(self.0.partition_point(|&(start, _)| start < position));
        if self.0.last().and_then(|(_, last)| last.as_ref()) != adapter {
            self.0.push((position, adapter.cloned()));
        }
    }

    /// The adapter at `position`, and how many tokens from there on have it.
    pub(crate) fn at(&self, position: usize) -> (Option<&Adapter>, usize) {
        let (before, after) = self.0.split_at(self.0.partition_point(|&(start, _)| start <= position));
        (
            before.last().and_then(|(_, adapter)| adapter.as_ref()),
            after.first().map_or(usize::MAX, |next| next.0 - position),
        )
    }

    /// The changes among the first `length` tokens.
    pub(crate) fn changes(&self, length: usize) -> impl Iterator<Item = AdapterChange> {
        self.0.iter().take_while(move |&&(start, _)| start < length).map(|(start, adapter)| AdapterChange {
            position: *start as u32,
            identity: adapter.as_ref().map_or_else(Digest::default, |adapter| *adapter.identity()),
        })
    }

    /// Adds `runs` of tokens to `hash`, and then their adapters.
    pub(crate) fn hash<'a>(&self, mut hash: Sha256, runs: impl IntoIterator<Item = &'a [u32]>) -> Sha256 {
        let mut length = 0;
        for run in runs {
            hash.update(bytemuck::cast_slice(run));
            length += run.len();
        }
        for change in self.changes(length) {
            // No token is as large as the first word, so a change cannot pass for tokens.
            hash.update([0xff; 4]);
            hash.update(bytemuck::bytes_of(&change));
        }
        hash
    }

    /// The first position at which `other` has another adapter.
    pub(crate) fn agreement(&self, other: &Self) -> usize {
        self.agreement_with_changes(other.changes(usize::MAX))
    }

    pub(crate) fn agreement_with_changes(&self, mut theirs: impl Iterator<Item = AdapterChange>) -> usize {
        let mut ours = self.changes(usize::MAX);
        let position = |change: Option<AdapterChange>| change.map_or(usize::MAX, |change| change.position as usize);
        loop {
            let (own, other) = (ours.next(), theirs.next());
            if own.is_none() || own != other {
                return position(own).min(position(other));
            }
        }
    }
}
