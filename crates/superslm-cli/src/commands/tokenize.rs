use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;

use crate::source::{self, Opened};

#[derive(Args)]
pub(crate) struct Tokenize {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    model: PathBuf,
    /// Reads the texts of control tokens as those tokens
    #[arg(long)]
    special: bool,
}

impl Tokenize {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let opened = source::open_either(&self.model, crate::engine::plain_builder())?;
        crate::lines::answer_each(out, |text| {
            let tokens = match &opened {
                Opened::Model(model) if self.special => model.tokenize_trusted(text)?,
                Opened::Model(model) => model.tokenize(text)?,
                Opened::Embedder(_) if self.special => bail!("an embedder never reads text as control tokens"),
                Opened::Embedder(embedder) => embedder.tokenize(text)?,
            };
            Ok(tokens.into())
        })
    }
}
