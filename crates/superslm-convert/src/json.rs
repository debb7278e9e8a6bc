//! Reads the JSON files of a checkpoint.

use std::path::Path;

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error as _};
use serde_json::Value;
use serde_json::value::RawValue;
use superslm_schema::explain_json_error;

use crate::Error;
use crate::file::read_text;

/// The largest file of settings, or safetensors header. Parsed, it can take eighty times its size.
pub(crate) const MAX_TEXT_BYTES: u64 = 4 << 20;
/// The largest `tokenizer.json` or `tokenizer_config.json`, and the values in each.
pub(crate) const MAX_TABLE_BYTES: u64 = 64 << 20;
pub(crate) const MAX_TABLE_VALUES: usize = 1 << 22;
pub(crate) const MAX_SETTINGS_VALUES: usize = 1 << 20;
/// The largest part of `tokenizer.json` that is settings.
const MAX_PART_BYTES: usize = 64 << 10;

pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    parse(path, &read_text(path, MAX_TEXT_BYTES)?)
}

pub(crate) fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| Error::invalid(path, explain_json_error(text, &error)))
}

/// The text of a file with large tables.
pub(crate) fn read_tables(path: &Path, most_values: usize) -> Result<String, Error> {
    let text = read_text(path, MAX_TABLE_BYTES)?;
    // One of these comes before every value. The few inside tokens are counted too.
    if text.bytes().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count() > most_values {
        return Err(Error::invalid(path, format_args!("it has over {most_values} values")));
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
