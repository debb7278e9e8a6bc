use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;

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
        let model = crate::engine::open_plainly(&self.model)?;
        for line in crate::lines::numbered(|| ()) {
            let (number, line) = line?;
            let text: String = serde_json::from_str(&line)
                .with_context(|| format!("line {number} must be a JSON string, such as \"Hello\" with its quotes"))?;
            let tokens = if self.special { model.tokenize_trusted(&text) } else { model.tokenize(&text) };
            writeln!(out, "{}", serde_json::to_string(&tokens.with_context(|| format!("line {number}"))?)?)?;
        }
        Ok(())
    }
}
