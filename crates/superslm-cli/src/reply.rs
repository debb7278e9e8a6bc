//! Asking for a reply and printing it, for the commands that talk.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use superslm::{Budget, FinishReason, Request, Sequence, Status};

use crate::progress::note;

#[derive(Args)]
pub(crate) struct ReplyOptions {
    /// The most tokens in a reply [default: 512 for `run`; a quarter of --tokens for `chat`]
    #[arg(long, value_name = "N")]
    pub(crate) max_tokens: Option<usize>,
    /// Ends a reply where it would say this; may be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// Lets a model such as Qwen3 think first; the thought goes to stderr, or to the JSON's `thought`
    #[arg(long)]
    pub(crate) think: bool,
    /// The most tokens in a thought
    #[arg(long, value_name = "N", default_value_t = 1024, requires = "think")]
    thought_tokens: usize,
}

impl ReplyOptions {
    pub(crate) fn apply(&self, request: Request) -> Request {
        let request = if self.think { request.think(self.thought_tokens) } else { request };
        let request = if let Some(count) = self.max_tokens { request.max_tokens(count) } else { request };
        self.stop.iter().fold(request, Request::stop)
    }
}

/// Prints the reply as it comes, `units` layer units a call, and then why it ended if that was not its own choice.
pub(crate) fn stream(sequence: &mut Sequence, units: usize, out: &mut impl Write) -> Result<()> {
    let mut has_shown_thought = false;
    loop {
        let is_working = sequence.step(&mut Budget::layers(units))?.is_working();
        if !has_shown_thought && matches!(sequence.status(), Status::Replying | Status::Finished) {
            Some(sequence.thought()).filter(|thought| !thought.is_empty()).into_iter().for_each(note);
            has_shown_thought = true;
        }
        write!(out, "{}{}", sequence.take_text(), if is_working { "" } else { "\n" })?;
        out.flush()?;
        if !is_working {
            break;
        }
        sequence.wait()?;
    }
    match sequence.finish()?.finish_reason() {
        FinishReason::TokenLimit => note("the reply stopped at --max-tokens"),
        FinishReason::Full => note("the reply stopped because there is no room for another token"),
        FinishReason::ForcedShut => note("the document was closed early, for lack of tokens"),
        _ => {}
    }
    Ok(())
}
