//! The adapters that a save names, and finding them again.

use superslm_format::{AdapterFile, FormatError};

use super::codec::{Decoder, Encoder, malformed};
use crate::adapter::Reference;
use crate::{Adapter, Error, Model, Preamble};

pub(super) fn write_adapter(out: &mut Encoder, adapter: Option<&Adapter>) {
    out.option(adapter, |out, adapter| {
        out.fixed(adapter.identity());
        out.text(adapter.name());
    });
}

pub(super) fn read_adapter(from: &mut Decoder<'_>) -> Result<Option<Reference>, FormatError> {
    from.option(|from| {
        let (identity, name) = (from.fixed()?, Some(from.text()?).filter(|name| AdapterFile::is_name(name)));
        Ok(Reference { identity, name: name.ok_or_else(|| malformed("has no name that an adapter may have"))? })
    })
}

pub(super) struct Finder<'a> {
    model: &'a Model,
    /// Whether any was found only by its name.
    pub(super) has_substituted: bool,
}

impl<'a> Finder<'a> {
    pub(super) fn new(model: &'a Model) -> Self {
        Self { model, has_substituted: false }
    }

    pub(super) fn find(&mut self, saved: &Option<Reference>) -> Result<Option<Adapter>, Error> {
        let Some(saved) = saved else { return Ok(None) };
        let adapter = self.model.adapters.or_its_successor(saved)?;
        self.has_substituted |= *adapter.identity() != saved.identity;
        Ok(Some(adapter))
    }

    pub(super) fn layers(&mut self, saved: &[(Preamble, Option<Reference>)]) -> Result<Vec<Preamble>, Error> {
        saved.iter().map(|(layer, adapter)| Ok(layer.clone().adapter(self.find(adapter)?.as_ref()))).collect()
    }
}
