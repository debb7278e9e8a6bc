//! Reads the text files that options name.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use superslm_convert::text;
use superslm_format::limits::DOCUMENT_BYTES;

pub(crate) fn read(path: &Path, most_bytes: usize) -> Result<String> {
    crate::output::protect(path)?;
    let read = File::open(path).and_then(|file| text::read(file, most_bytes as u64));
    read.with_context(|| format!("cannot read {}", path.display()))
}

/// Text for a model to read, the same whichever system saved it.
pub(crate) fn read_prose(path: &Path) -> Result<String> {
    let text = text::with_line_feeds(&read(path, DOCUMENT_BYTES)?);
    ensure!(!text.trim().is_empty(), "{} has no text in it", path.display());
    Ok(text)
}
