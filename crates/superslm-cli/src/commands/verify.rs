use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use superslm::plumbing;

use crate::engine::{Engine, describe};

#[derive(Args)]
pub(crate) struct Verify {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    model: PathBuf,
    #[command(flatten)]
    engine: Engine,
}

impl Verify {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let model = self.engine.open(&self.model)?;
        let (goldens, units) = (model.file().goldens(), self.engine.units().unwrap_or(usize::MAX));
        ensure!(!goldens.is_empty(), "the hash is right, but the file has no golden digests: convert it again");
        goldens.iter().try_for_each(|golden| plumbing::replay(model.sequence(), golden, units))?;
        writeln!(out, "ok: the hash is right, and {} gives the golden digests", describe(&model))?;
        Ok(())
    }
}
