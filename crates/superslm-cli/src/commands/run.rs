use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::json;
use superslm::{Adapter, Error, FinishReason, Model, Request, Sequence, WhenFull};

use crate::adapter::AdapterOption;
use crate::decoding::Decoding;
use crate::engine::EngineOptions;
use crate::reply::{self, ReplyOptions};

const DEFAULT_MAX_TOKENS: usize = 512;
/// More than most chat templates put around a request.
const TEMPLATE_TOKENS: usize = 64;

#[derive(Args)]
pub(crate) struct Run {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    model: PathBuf,
    /// What the user says
    prompt: String,
    /// The system prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// Continues the prompt as it is, with no chat template
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    adapter: AdapterOption,
    #[command(flatten)]
    reply: ReplyOptions,
    /// Prints {text, tokens, prompt_tokens, finish} at the end, instead of streaming
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    decoding: Decoding,
    #[command(flatten)]
    engine: EngineOptions,
}

impl Run {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        self.decoding.check()?;
        let model = self.engine.open(&self.model)?;
        let request = if self.raw { Request::raw(&self.prompt) } else { Request::new(&self.prompt) };
        let request = self.reply.apply(self.decoding.prepare(&model)?(request));
        let mut sequence = match self.start(&model, self.adapter.open(&model)?, request) {
            Err(error @ Error::TooLong { .. }) => bail!("{error}, in a context of {}", model.context()),
            Err(error @ Error::NoChatTemplate) => bail!("{error} (--raw)"),
            started => started?,
        };
        if self.json {
            self.engine.flush(&mut sequence)?;
            let reply = sequence.finish()?;
            let finish = match reply.finish_reason() {
                FinishReason::End => "end",
                FinishReason::TokenLimit => "token_limit",
                FinishReason::Stop => "stop",
                FinishReason::ForcedShut => "forced_shut",
                FinishReason::Full => "full",
                _ => "other",
            };
            let (text, tokens, prompt_tokens) = (reply.text(), reply.tokens(), reply.prompt_tokens());
            let mut fields = json!({"text": text, "tokens": tokens, "prompt_tokens": prompt_tokens, "finish": finish});
            if self.reply.think {
                fields["thought"] = reply.thought().into();
            }
            writeln!(out, "{fields}")?;
        } else {
            reply::stream(&mut sequence, self.engine.units().unwrap_or(model.units_per_token()), out)?;
        }
        super::warn_of_saturation(sequence.saturation());
        Ok(())
    }

    /// Asks, in a sequence that is not much larger than the prompt and the reply need.
    fn start(&self, model: &Model, adapter: Option<Adapter>, request: Request) -> Result<Sequence, Error> {
        let max_tokens = self.reply.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS);
        let request = request.max_tokens(max_tokens);
        let ask = |tokens: usize| {
            let mut builder = model.sequence().tokens(tokens).when_full(WhenFull::Refuse).adapter(adapter.as_ref());
            if let Some(text) = &self.system {
                builder = builder.system(text);
            }
            let mut sequence = builder.build()?;
            sequence.ask(request.clone()).map(|()| sequence)
        };
        let likely = (model.tokenize(&self.prompt)?.len() + TEMPLATE_TOKENS).saturating_add(max_tokens);
        if likely < model.context()
            && !self.reply.think
            && let Ok(sequence) = ask(likely)
            && sequence.free_tokens() >= max_tokens
        {
            return Ok(sequence);
        }
        ask(model.context())
    }
}
