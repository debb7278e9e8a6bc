//! Parses a schema's JSON, and says what is wrong with text that is not JSON.

use serde_json::{Error, Value};

use crate::SchemaError;

/// A game's `include_str!` keeps the byte-order mark that an editor saved, so that is passed over.
pub fn parse_json(text: &str) -> Result<Value, SchemaError> {
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str(text).map_err(|error| SchemaError::Syntax { problem: explain_json_error(text, &error) })
}

/// `error`, with what people most often type where it points.
pub fn explain_json_error(text: &str, error: &Error) -> String {
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let found = &line[line.floor_char_boundary(error.column().saturating_sub(1))..];
    let cause = match found.chars().next() {
        _ if text.trim().is_empty() => return "it is empty".to_owned(),
        _ if !error.is_syntax() => return error.to_string(),
        Some('/' | '#') => "JSON has no comments".to_owned(),
        Some('`') => "remove the Markdown fence".to_owned(),
        Some('\'' | '“' | '”' | '„' | '‘' | '’') => "JSON takes only straight double quotes".to_owned(),
        Some(_) => format!("found {:?}", format!("{found:.20}")),
        None => return error.to_string(),
    };
    format!("{error}: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_slips_are_named() {
        for (text, expected) in [
            (" \r\n", "it is empty"),
            ("{\r\n  // the price\r\n}", "line 2 column 3: JSON has no comments"),
            ("```json\n{}\n```", "Markdown fence"),
            ("{\"é\": “b”}", "straight double quotes"),
            ("{\"a\": NaN}", "found \"NaN}\""),
            ("{\u{a0}\"a\": 1}", "found \"\\u{a0}"),
            ("{\"a\": 1", "EOF"),
        ] {
            let message = explain_json_error(text, &serde_json::from_str::<serde_json::Value>(text).unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
    }
}
