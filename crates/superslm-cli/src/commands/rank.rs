use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;
use superslm::Request;

use crate::engine::EngineOptions;
use crate::prompt::PromptOptions;

/// What a ranking needs beyond its options' tokens, for each option that is scored at once.
const OPTION_TOKENS: usize = 32;

#[derive(Args)]
pub(crate) struct Rank {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    model: PathBuf,
    #[command(flatten)]
    prompt: PromptOptions,
    /// The replies to weigh
    #[arg(required = true, value_name = "OPTION")]
    options: Vec<String>,
    /// Prints {log_probabilities, probabilities}, instead of a line for each option
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: EngineOptions,
}

impl Rank {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        let model = self.engine.open(&self.model)?;
        let room = self.options.iter().map(|option| option.len() + OPTION_TOKENS).sum();
        let request = |request: Request| request.rank(&self.options);
        let mut sequence = self.prompt.ask(&model, None, request, room)?;
        self.engine.flush(&mut sequence)?;
        super::warn_of_saturation(sequence.saturation());
        let reply = sequence.finish()?;
        let (logs, shares) = (reply.log_probabilities(), reply.probabilities());
        if self.json {
            return Ok(writeln!(out, "{}", json!({"log_probabilities": logs, "probabilities": shares}))?);
        }
        for ((share, log), option) in shares.iter().zip(logs).zip(&self.options) {
            writeln!(out, "{share:.4} {log:9.3}  {}", json!(option))?;
        }
        Ok(())
    }
}
