//! Asking for a reply and printing it, for the commands that talk.

use std::io::Write;

use anyhow::Result;
use clap::Args;
use superslm::{Budget, FinishReason, Request, Sequence};

use crate::progress::note;

#[derive(Args)]
pub(crate) struct Ending {
    /// The most tokens in a reply
    #[arg(long, value_name = "N", default_value_t = 512)]
    pub(crate) max_tokens: usize,
    /// Ends a reply where it would say this; may be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    stop: Vec<String>,
}

impl Ending {
    pub(crate) fn apply(&self, request: Request) -> Request {
        self.stop.iter().fold(request.max_tokens(self.max_tokens), Request::stop)
    }
}

/// Prints the reply as it comes, `units` layer units a call, and then why it ended if that was not its own choice.
pub(crate) fn stream(sequence: &mut Sequence, units: usize, out: &mut impl Write) -> Result<()> {
    while sequence.step(&mut Budget::layers(units))?.is_working() {
        write!(out, "{}", sequence.take_text())?;
        out.flush()?;
        sequence.wait()?;
    }
    writeln!(out, "{}", sequence.take_text())?;
    out.flush()?;
    match sequence.finish()?.finish_reason() {
        FinishReason::TokenLimit => note("the reply stopped at --max-tokens"),
        FinishReason::Full => note("the reply stopped because there is no room for another token"),
        FinishReason::ForcedShut => note("the document was closed early, for lack of tokens"),
        _ => {}
    }
    Ok(())
}
