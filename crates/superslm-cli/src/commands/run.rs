use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};
use superslm::{FinishReason, Model, Reply, Request, ToolCall, ToolChoice, Tools};
use superslm_format::limits::SCHEMA_BYTES;

use crate::decoding::Decoding;
use crate::engine::{DraftOption, EngineOptions};
use crate::prompt::PromptOptions;
use crate::reply::{self, ReplyOptions};

const DEFAULT_MAX_TOKENS: usize = 512;

#[derive(Args)]
pub(crate) struct Run {
    /// A .sslm file, a checkpoint folder or a Hugging Face name
    model: PathBuf,
    #[command(flatten)]
    prompt: PromptOptions,
    #[command(flatten)]
    reply: ReplyOptions,
    /// A JSON list of tools in OpenAI's form; each call is printed as a line of JSON
    #[arg(long, value_name = "FILE", conflicts_with_all = ["raw", "schema"])]
    tools: Option<PathBuf>,
    /// Whether the model may call them
    #[arg(long, requires = "tools", default_value = "auto")]
    tool_choice: Choice,
    /// Prints {text, tokens, prompt_tokens, finish, tool_calls, log_probability} at the end, instead of streaming
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    decoding: Decoding,
    #[command(flatten)]
    engine: EngineOptions,
    #[command(flatten)]
    draft: DraftOption,
}

#[derive(Clone, Copy, ValueEnum)]
enum Choice {
    /// It chooses between speaking and calling
    Auto,
    /// It must call
    Required,
    /// It must speak
    None,
}

impl Run {
    pub(crate) fn execute(self, out: &mut impl Write) -> Result<()> {
        self.decoding.check()?;
        let (shape, model) = (self.reply.prepare()?, self.engine.open_with(&self.model, &self.draft)?);
        let (decode, max_tokens) =
            (self.decoding.prepare(&model)?, self.reply.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS));
        let finish = |request: Request| {
            let request = shape(decode(request)).max_tokens(max_tokens).tool_choice(match self.tool_choice {
                Choice::Auto => ToolChoice::Auto,
                Choice::Required => ToolChoice::Required,
                Choice::None => ToolChoice::None,
            });
            if self.json { request.with_probability() } else { request }
        };
        let room = if self.reply.think { usize::MAX } else { max_tokens };
        let mut sequence = self.prompt.ask(&model, self.tools(&model)?.as_ref(), finish, room)?;
        if self.json {
            self.engine.flush(&mut sequence)?;
            writeln!(out, "{}", self.fields(&sequence.finish()?)?)?;
        } else {
            let reply = reply::stream(&mut sequence, self.engine.units().unwrap_or(model.units_per_token()), out)?;
            for call in reply.tool_calls() {
                writeln!(out, "{}", call_fields(call)?)?;
            }
        }
        super::warn_of_saturation(sequence.saturation());
        Ok(())
    }

    fn tools(&self, model: &Model) -> Result<Option<Tools>> {
        let Some(path) = &self.tools else { return Ok(None) };
        Tools::json(model, &crate::text::read(path, SCHEMA_BYTES)?)
            .map(Some)
            .with_context(|| path.display().to_string())
    }

    fn fields(&self, reply: &Reply) -> Result<Value> {
        let finish = match reply.finish_reason() {
            FinishReason::End => "end",
            FinishReason::TokenLimit => "token_limit",
            FinishReason::Stop => "stop",
            FinishReason::ForcedShut => "forced_shut",
            FinishReason::Full => "full",
            FinishReason::ToolCalls => "tool_calls",
            FinishReason::SentenceLimit => "sentence_limit",
            FinishReason::MaxLength => "max_length",
            _ => "other",
        };
        let calls = reply.tool_calls().iter().map(call_fields).collect::<Result<Value>>()?;
        let mut fields = json!({
            "text": reply.text(), "tokens": reply.tokens(), "prompt_tokens": reply.prompt_tokens(), "finish": finish,
            "tool_calls": calls, "log_probability": reply.log_probability(),
        });
        if self.reply.think {
            fields["thought"] = reply.thought().into();
        }
        Ok(fields)
    }
}

fn call_fields(call: &ToolCall) -> Result<Value> {
    let arguments: Value = serde_json::from_str(call.arguments())?;
    Ok(json!({"name": call.name(), "arguments": arguments, "probability": call.probability()}))
}
