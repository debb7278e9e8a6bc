//! Which adapter reads which token.

use bytemuck::{Pod, Zeroable};
use sha2::{Digest as _, Sha256};
use superslm_format::Digest;

use super::Adapter;

/// Each position at which the adapter changes, in order. There is none before the first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Attribution(Vec<(usize, Option<Adapter>)>);

/// One such change, as saves and hashes have it. Zeros stand for no adapter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Mark {
    position: u32,
    identity: Digest,
}

impl Attribution {
    /// Has `adapter` read every token from `position` on.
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
    pub(crate) fn marks(&self, length: usize) -> impl Iterator<Item = Mark> {
        self.0.iter().take_while(move |&&(start, _)| start < length).map(|(start, adapter)| Mark {
            position: *start as u32,
            identity: adapter.as_ref().map_or_else(Digest::default, |adapter| *adapter.identity()),
        })
    }

    /// Adds `runs` of tokens to `hash`, and then who reads them.
    pub(crate) fn hash<'a>(&self, mut hash: Sha256, runs: impl IntoIterator<Item = &'a [u32]>) -> Sha256 {
        let length = runs.into_iter().inspect(|run| hash.update(bytemuck::cast_slice(run))).map(<[u32]>::len).sum();
        // No token is as large as the first word, so a mark cannot pass for tokens.
        self.marks(length).fold(hash, |hash, mark| hash.chain_update([0xff; 4]).chain_update(bytemuck::bytes_of(&mark)))
    }

    /// The first position at which `other` has another adapter.
    pub(crate) fn agreement(&self, other: &Self) -> usize {
        self.agreement_with_marks(other.marks(usize::MAX))
    }

    pub(crate) fn agreement_with_marks(&self, mut theirs: impl Iterator<Item = Mark>) -> usize {
        let mut ours = self.marks(usize::MAX);
        let mut pairs = std::iter::repeat_with(|| [ours.next(), theirs.next()]);
        let differing = pairs.find(|[ours, theirs]| ours.is_none() || ours != theirs).into_iter().flatten();
        differing.flatten().map(|mark| mark.position as usize).min().unwrap_or(usize::MAX)
    }
}
