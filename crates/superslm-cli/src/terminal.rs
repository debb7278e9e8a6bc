//! Keeps what a model says, or a file holds, from commanding the terminal.

use std::io::{self, Write};

/// Spells control characters out, as `\u001b`, which inside a JSON string means the same. Line feeds and tabs pass, and
/// carriage returns are dropped. Each write must be whole characters.
pub(crate) struct Inert<W>(pub(crate) W);

impl<W: Write> Write for Inert<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_command = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
        for run in String::from_utf8_lossy(bytes).split_inclusive(is_command) {
            let text = run.trim_end_matches(is_command);
            self.0.write_all(text.as_bytes())?;
            for command in run[text.len()..].chars().filter(|&command| command != '\r') {
                write!(self.0, "\\u{:04x}", u32::from(command))?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> String {
        let mut out = Inert(Vec::new());
        write!(out, "{text}").unwrap();
        String::from_utf8(out.0).unwrap()
    }

    #[test]
    fn only_line_feeds_and_tabs_reach_the_terminal() {
        assert_eq!(shown("\x1b[2Jé\u{9b}1m\x07\x7f\tok\r\n"), "\\u001b[2Jé\\u009b1m\\u0007\\u007f\tok\n");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let text: String = ('\0'..='\u{ff}').collect();
        let line = shown(&serde_json::to_string(&text).unwrap());
        assert!(!line.contains(char::is_control));
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
    }
}
