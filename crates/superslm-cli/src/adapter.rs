//! The option that attaches an adapter.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use superslm::{Adapter, Model};

#[derive(Args)]
pub(crate) struct AdapterOption {
    /// A LoRA adapter of the model, from `convert-adapter`
    #[arg(long, value_name = "FILE")]
    pub(crate) adapter: Option<PathBuf>,
}

impl AdapterOption {
    pub(crate) fn open(&self, model: &Model) -> Result<Option<Adapter>> {
        let Some(path) = &self.adapter else { return Ok(None) };
        ensure!(!path.is_dir(), "{} is a folder: make an adapter's file of it with `convert-adapter`", path.display());
        crate::output::protect(path)?;
        crate::source::named(path, Adapter::open(model, path)).map(Some)
    }
}
