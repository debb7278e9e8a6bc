//! Asking for a reply and printing it, for the commands that talk.

use std::io::Write;
use std::num::NonZeroUsize;

use anyhow::Result;
use clap::Args;
use superslm::{Bans, Budget, FinishReason, Reply, Request, Sequence, Status};

use crate::progress::note;

#[derive(Args)]
pub(crate) struct ReplyOptions {
    /// The most tokens in a reply [default: 512 for `run`; a quarter of --tokens for `chat`]
    #[arg(long, value_name = "N")]
    pub(crate) max_tokens: Option<usize>,
    /// Ends a reply where it would say this; may be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// A word or a phrase that no reply has, in any letter case; may be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    ban: Vec<String>,
    /// The most sentences in a reply
    #[arg(long, value_name = "N")]
    max_sentences: Option<NonZeroUsize>,
    /// Drops a sentence that --max-tokens would cut
    #[arg(long)]
    whole_sentences: bool,
    /// Lets a model such as Qwen3 think first; the thought goes to stderr, or to the JSON's `thought`
    #[arg(long)]
    pub(crate) think: bool,
    /// The most tokens in a thought
    #[arg(long, value_name = "N", default_value_t = 1024, requires = "think")]
    thought_tokens: usize,
}

impl ReplyOptions {
    /// Returns what gives a request these options.
    pub(crate) fn prepare(&self) -> Result<impl Fn(Request) -> Request> {
        let bans = Bans::new(&self.ban)?;
        Ok(move |request: Request| {
            let request = if self.think { request.think(self.thought_tokens) } else { request };
            let request = if self.whole_sentences { request.whole_sentences() } else { request };
            let request = self.max_tokens.into_iter().fold(request, Request::max_tokens);
            let request = self.max_sentences.map(usize::from).into_iter().fold(request, Request::max_sentences);
            self.stop.iter().fold(request.bans(&bans), Request::stop)
        })
    }
}

/// Prints the reply as it comes, `units` layer units a call, and then why it ended if that was not its own choice.
pub(crate) fn stream(sequence: &mut Sequence, units: usize, out: &mut impl Write) -> Result<Reply> {
    let mut has_shown_thought = false;
    loop {
        let is_working = sequence.step(&mut Budget::layers(units))?.is_working();
        if !has_shown_thought && matches!(sequence.status(), Status::Replying | Status::Finished) {
            Some(sequence.thought()).filter(|thought| !thought.is_empty()).into_iter().for_each(note);
            has_shown_thought = true;
        }
        write!(out, "{}", sequence.take_text())?;
        out.flush()?;
        if !is_working {
            break;
        }
        sequence.wait()?;
    }
    let reply = sequence.finish()?;
    if reply.tool_calls().is_empty() || !reply.text().is_empty() {
        writeln!(out)?;
        out.flush()?;
    }
    match reply.finish_reason() {
        FinishReason::TokenLimit => note("the reply stopped at --max-tokens"),
        FinishReason::Full => note("the reply stopped because there is no room for another token"),
        FinishReason::ForcedShut => note("the document was closed early, for lack of tokens"),
        FinishReason::MaxLength => note("a string was cut at its maxLength"),
        _ => {}
    }
    Ok(reply)
}
