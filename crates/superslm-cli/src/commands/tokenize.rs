use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use superslm::Model;

/// Room for the most text that the library takes, with every character escaped.
const MAX_LINE_BYTES: u64 = 128 << 20;

#[derive(Args)]
pub(crate) struct Tokenize {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    model: PathBuf,
    /// Reads the spellings of control tokens as those tokens
    #[arg(long)]
    special: bool,
}

impl Tokenize {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let model = crate::source::open(&self.model, Model::builder())?;
        let mut input = io::stdin().lock();
        for number in 1u64.. {
            let mut line = String::new();
            let length = (&mut input).take(MAX_LINE_BYTES).read_line(&mut line);
            let length = length.with_context(|| format!("cannot read line {number} as UTF-8"))?;
            ensure!((length as u64) < MAX_LINE_BYTES, "line {number} is past the limit of {MAX_LINE_BYTES} bytes");
            let line = line.trim_start_matches('\u{feff}').trim();
            if length == 0 {
                break;
            } else if line.is_empty() {
                continue;
            }
            let text: String = serde_json::from_str(line)
                .with_context(|| format!("line {number} must be a JSON string, such as \"Hello\" with its quotes"))?;
            let tokens = if self.special { model.tokenize_trusted(&text) } else { model.tokenize(&text) };
            writeln!(out, "{}", serde_json::to_string(&tokens.with_context(|| format!("line {number}"))?)?)?;
        }
        Ok(())
    }
}
