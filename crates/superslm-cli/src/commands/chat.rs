use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use superslm::Request;

use crate::adapter::AdapterOption;
use crate::decoding::Decoding;
use crate::engine::{DraftOption, EngineOptions};
use crate::lines::NotText;
use crate::progress::note;
use crate::reply::{self, ReplyOptions};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

#[derive(Args)]
pub(crate) struct Chat {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    #[arg(default_value = DEFAULT_MODEL)]
    model: PathBuf,
    /// The system prompt
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Tokens of conversation to remember; when they run out, the oldest turns are forgotten [default: 2048]
    #[arg(long, value_name = "N")]
    tokens: Option<usize>,
    #[command(flatten)]
    adapter: AdapterOption,
    #[command(flatten)]
    reply: ReplyOptions,
    #[command(flatten)]
    decoding: Decoding,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    draft: DraftOption,
}

impl Chat {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        self.decoding.check()?;
        let model = self.engine.open_with(&self.model, &self.draft)?;
        ensure!(model.has_chat_template(), "the model has no chat template: use an instruct model, or `run --raw`");
        let (decode, shape) = (self.decoding.prepare(&model)?, self.reply.prepare()?);
        let builder = self
            .system
            .iter()
            .fold(model.sequence().adapter(self.adapter.open(&model)?.as_ref()), |builder, text| builder.system(text));
        let mut sequence = self.tokens.iter().fold(builder, |builder, &count| builder.tokens(count)).build()?;
        let (units, is_typed) = (self.engine.units().unwrap_or(model.units_per_token()), io::stdin().is_terminal());
        if is_typed {
            note("Type a line to say it. End the input (Ctrl-D, or Ctrl-Z on Windows) to leave.");
        }
        for line in crate::lines::numbered(|| _ = is_typed.then(|| write!(io::stderr(), "> "))) {
            // Someone at a keyboard can try again after an error, and should not lose the conversation.
            let (number, text) = match line {
                Err(error) if is_typed && error.is::<NotText>() => {
                    note(format_args!("error: {error:#}"));
                    continue;
                }
                line => line?,
            };
            match sequence.ask(shape(decode(Request::new(text)))) {
                Err(error) if is_typed => note(format_args!("error: {error}")),
                asked => {
                    asked.with_context(|| format!("line {number}"))?;
                    reply::stream(&mut sequence, units, out)?;
                    sequence.take_forgotten();
                }
            }
        }
        super::warn_of_saturation(sequence.saturation());
        Ok(())
    }
}
