use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use indicatif::DecimalBytes;
use superslm::Index;

use crate::engine::EngineOptions;

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true).multiple(true).args(["passages", "document"]))]
pub(crate) struct BuildIndex {
    /// An embedder's .sslm file, a checkpoint folder or a Hugging Face name
    #[arg(value_name = "EMBEDDER")]
    model: PathBuf,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// A passage a line, as a JSON string or as {"text", "tags"}; may be given several times
    #[arg(long, value_name = "FILE")]
    passages: Vec<PathBuf>,
    /// Plain text, which is cut into passages that follow the others; may be given several times
    #[arg(long, value_name = "FILE")]
    document: Vec<PathBuf>,
    #[command(flatten)]
    engine: EngineOptions,
}

impl BuildIndex {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        crate::output::claim(&self.output)?;
        let index = Index::new(&self.engine.open_embedder(&self.model)?);
        self.passages.iter().try_for_each(|path| crate::passages::add(&index, path))?;
        self.document.iter().try_for_each(|path| crate::passages::add_document(&index, path))?;
        let (size, path) = (DecimalBytes(crate::output::write(&self.output, &index.save()?)?), self.output.display());
        Ok(writeln!(out, "{path}: {size}, {} passage{}", index.len(), if index.len() == 1 { "" } else { "s" })?)
    }
}
