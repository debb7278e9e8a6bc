//! Reads the text files that options name.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use superslm::plumbing::MAX_DOCUMENT_BYTES;

pub(crate) fn read(path: &Path, most_bytes: usize) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most_bytes as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= most_bytes, "it is past the limit of {most_bytes} bytes");
    // UTF-16 of ASCII is also valid UTF-8, with every other byte zero.
    String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'))
        .context("it is not UTF-8, or has a NUL: save it in that encoding")
}

/// Text for a model to read, the same whichever system saved it.
pub(crate) fn read_prose(path: &Path) -> Result<String> {
    let text = read(path, MAX_DOCUMENT_BYTES).with_context(|| format!("cannot read {}", path.display()))?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    ensure!(!text.trim().is_empty(), "{} has no text in it", path.display());
    Ok(text)
}
