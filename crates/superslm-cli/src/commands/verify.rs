use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use superslm::verify;

use crate::engine::{EngineOptions, describe, describe_embedder, note_fallback};
use crate::source::{self, Opened};

#[derive(Args)]
pub(crate) struct Verify {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    model: PathBuf,
    #[command(flatten)]
    engine: EngineOptions,
}

impl Verify {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let model = match source::open_either(&self.model, self.engine.builder()?)? {
            Opened::Model(model) => model,
            Opened::Embedder(embedder) => {
                note_fallback(embedder.fallback_reason());
                embedder.verify()?;
                let place = describe_embedder(&embedder);
                return Ok(writeln!(out, "ok: the hash is right, and {place} gives the golden digest")?);
            }
        };
        note_fallback(model.fallback_reason());
        let runs = verify::stored_runs(&model, self.engine.units().unwrap_or(usize::MAX))?;
        ensure!(runs > 0, "the hash is right, but the file has no golden digests: convert it again");
        writeln!(out, "ok: the hash is right, and {} gives the golden digests", describe(&model))?;
        Ok(())
    }
}
