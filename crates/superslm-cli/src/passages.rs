//! Reads a file of passages into an index.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use superslm::{Index, Passage};
use superslm_convert::text::with_line_feeds;
use superslm_format::limits::INDEX_BYTES;

const FORM: &str = r#"a JSON string, such as "Hello" with its quotes, or {"text": "Hello", "tags": ["guards"]}"#;
const FOR_PROSE: &str = " (`superslm index --document` takes plain text)";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tagged {
    text: String,
    #[serde(default)]
    tags: Vec<String>,
}

/// Adds a passage for each line of `path` that is not blank.
pub(crate) fn add(index: &Index, path: &Path) -> Result<()> {
    let (text, before) = (with_line_feeds(&crate::text::read(path, INDEX_BYTES)?), index.len());
    for (number, line) in (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty()) {
        let passage = match line.starts_with('{') {
            true => serde_json::from_str(line).map(|Tagged { text, tags }| Passage::new(text).tags(tags)),
            false => serde_json::from_str::<String>(line).map(Passage::new),
        };
        let hint = if line.starts_with(['{', '[']) { "" } else { FOR_PROSE };
        let place = || format!("line {number} of {}", path.display());
        index.add(passage.with_context(|| format!("{} must be {FORM}{hint}", place()))?).with_context(place)?;
    }
    anyhow::ensure!(index.len() > before, "{} has no passages in it", path.display());
    Ok(())
}

/// Adds the passages that the plain text in `path` is cut into.
pub(crate) fn add_document(index: &Index, path: &Path) -> Result<()> {
    let text = crate::text::read_prose(path)?;
    // As plain text, its secrets would be known to everyone.
    let has_tags = text.split("\"tags\"").skip(1).any(|rest| rest.trim_start().starts_with(':'));
    anyhow::ensure!(!has_tags, "{} has tags in JSON: give it as --passages, with one on each line", path.display());
    index.add_document(text).map(drop).with_context(|| path.display().to_string())
}
