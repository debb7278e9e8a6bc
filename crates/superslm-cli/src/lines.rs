//! Reads standard input a line at a time.

use std::fmt;
use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Room for the most text that the library takes, with every character escaped.
const MAX_LINE_BYTES: u64 = 128 << 20;

/// The error for a line that is not text. The lines after it can still be read.
#[derive(Debug)]
pub(crate) struct NotText(u64);

impl fmt::Display for NotText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot read line {}", self.0)
    }
}

/// Each line that is not blank, trimmed, with its number. `prompt` is called before each line is read.
pub(crate) fn numbered(prompt: impl Fn()) -> impl Iterator<Item = Result<(u64, String)>> {
    let read = move |number: u64| {
        prompt();
        let (mut line, failed) = (Vec::new(), || format!("cannot read line {number}"));
        let length = io::stdin().lock().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).with_context(failed)?;
        ensure!((length as u64) < MAX_LINE_BYTES, "line {number} is past the limit of {MAX_LINE_BYTES} bytes");
        // What is typed was never saved as a file, so it has no byte order mark.
        let line = match io::stdin().is_terminal() {
            true => String::from_utf8(line).context(NotText(number))?,
            false => superslm_convert::text::decode(&line).context(NotText(number))?,
        };
        Ok((length > 0).then(|| (number, line.trim().to_owned())))
    };
    (1..)
        .map_while(move |number| read(number).transpose())
        .filter(|line| !matches!(line, Ok((_, text)) if text.is_empty()))
}

/// Prints the JSON that `answer` gives for the JSON string on each line, as soon as it has that.
pub(crate) fn answer_each(out: &mut impl Write, mut answer: impl FnMut(&str) -> Result<Value>) -> Result<()> {
    for line in numbered(|| ()) {
        let (number, line) = line?;
        let text: String = serde_json::from_str(&line)
            .with_context(|| format!("line {number} must be a JSON string, such as \"Hello\" with its quotes"))?;
        writeln!(out, "{}", answer(&text).with_context(|| format!("line {number}"))?)?;
    }
    Ok(())
}
