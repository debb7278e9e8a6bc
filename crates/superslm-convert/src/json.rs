//! Reads the text files of a checkpoint.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error as _};
use serde_json::Value;
use serde_json::value::RawValue;
use superslm_schema::explain_json_error;

use crate::Error;

/// The largest file of settings, or safetensors header. Parsed, it can take eighty times its size.
pub(crate) const MAX_TEXT_BYTES: u64 = 4 << 20;
/// The largest `tokenizer.json`, and the values in it.
const MAX_TABLE_BYTES: u64 = 64 << 20;
const MAX_TABLE_VALUES: usize = 1 << 22;
/// The largest part of it that is settings.
const MAX_PART_BYTES: usize = 64 << 10;

/// Git leaves these in place of large files when LFS is not installed.
pub(crate) fn refuse_lfs_pointer(path: &Path, start: &[u8]) -> Result<(), Error> {
    if start.starts_with(b"version https://git-lfs") {
        return Err(Error::invalid(path, "this is a Git LFS pointer, not the file itself: run `git lfs pull`"));
    }
    Ok(())
}

/// Opens a regular file, and gives its size.
pub(crate) fn open(path: &Path) -> Result<(File, u64), Error> {
    let metadata = path.metadata().map_err(Error::reading(path))?;
    if !metadata.is_file() {
        return Err(Error::invalid(path, "this is not a regular file"));
    }
    Ok((File::open(path).map_err(Error::reading(path))?, metadata.len()))
}

pub(crate) fn read_text(path: &Path, most_bytes: u64) -> Result<String, Error> {
    let (file, size) = open(path)?;
    if size > most_bytes {
        return Err(Error::invalid(path, format_args!("it has {size} bytes, and the limit is {most_bytes}")));
    }
    let mut bytes = Vec::new();
    file.take(most_bytes).read_to_end(&mut bytes).map_err(Error::reading(path))?;
    refuse_lfs_pointer(path, &bytes)?;
    match String::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        _ => Err(Error::invalid(path, "this is not UTF-8 text: save it as UTF-8")),
    }
}

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    parse(path, &read_text(path, MAX_TEXT_BYTES)?)
}

pub(crate) fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| Error::invalid(path, explain_json_error(text, &error)))
}

/// The text of a file with large tables.
pub(crate) fn read_tables(path: &Path) -> Result<String, Error> {
    let text = read_text(path, MAX_TABLE_BYTES)?;
    // One of these comes before every value. The few inside tokens are counted too.
    if text.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count() > MAX_TABLE_VALUES {
        return Err(Error::invalid(path, format_args!("it has over {MAX_TABLE_VALUES} values")));
    }
    Ok(text)
}

/// Reads a free-form field of such a file, which must be small.
pub(crate) fn part<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    let text = <&RawValue>::deserialize(deserializer)?.get();
    if text.len() > MAX_PART_BYTES {
        return Err(D::Error::custom(format_args!("a step of the tokenizer has over {MAX_PART_BYTES} bytes")));
    }
    serde_json::from_str(text).map_err(D::Error::custom)
}

/// Turns a missing file into `None`.
pub(crate) fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Read { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
