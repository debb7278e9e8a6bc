//! The adapters that a save names, and finding them again.

use superslm_format::{AdapterFile, FormatError};

use super::codec::{StateReader, StateWriter, malformed};
use crate::chat::Preamble;
use crate::error::Error;
use crate::weights::{Adapter, AdapterRef, Weights};

pub(super) fn write_adapter(out: &mut StateWriter, adapter: Option<&Adapter>) {
    out.option(adapter, |out, adapter| {
        out.fixed(adapter.identity());
        out.text(adapter.name());
    });
}

pub(super) fn read_adapter(from: &mut StateReader<'_>) -> Result<Option<AdapterRef>, FormatError> {
    from.option(|from| {
        let (identity, name) = (from.fixed()?, Some(from.text()?).filter(|name| AdapterFile::is_name(name)));
        Ok(AdapterRef { identity, name: name.ok_or_else(|| malformed("has no name that an adapter may have"))? })
    })
}

pub(super) struct Finder<'a> {
    weights: &'a Weights,
    /// Whether any was found only by its name.
    pub(super) has_substituted: bool,
}

impl<'a> Finder<'a> {
    pub(super) fn new(weights: &'a Weights) -> Self {
        Self { weights, has_substituted: false }
    }

    pub(super) fn find(&mut self, saved: &Option<AdapterRef>) -> Result<Option<Adapter>, Error> {
        let Some(saved) = saved else { return Ok(None) };
        let adapter = self.weights.adapters.or_its_successor(saved)?;
        self.has_substituted |= *adapter.identity() != saved.identity;
        Ok(Some(adapter))
    }

    pub(super) fn preambles(&mut self, saved: &[(Preamble, Option<AdapterRef>)]) -> Result<Vec<Preamble>, Error> {
        saved.iter().map(|(preamble, adapter)| Ok(preamble.clone().adapter(self.find(adapter)?.as_ref()))).collect()
    }
}
