use std::fmt::Display;
use std::ops::RangeInclusive;

/// Why a file was refused. The texts in it are for people, and their wording may change.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// The file does not begin as ours do.
    #[error("not a SuperSLM file: make one from a checkpoint with `superslm convert`")]
    Magic,
    /// The file was written by the C++ SuperSLM, whose arithmetic differs.
    #[error("this file is for the C++ SuperSLM, which uses other arithmetic: convert the checkpoint again")]
    CppFile,
    /// The file is llama.cpp's.
    #[error("this is a GGUF file, which SuperSLM does not read: convert the model's safetensors checkpoint instead")]
    Gguf,
    /// The file's format or arithmetic is not one that this release knows.
    #[error(
        "the file has format version {format} and arithmetic version {arithmetic}, but this release cannot read \
         that: update superslm, or convert the checkpoint again"
    )]
    #[non_exhaustive]
    Version {
        /// The file's format version.
        format: u32,
        /// The file's arithmetic version.
        arithmetic: u32,
    },
    /// The file is one of ours, but holds something else.
    #[error("this is {found}, not {expected}")]
    #[non_exhaustive]
    Kind {
        /// What it holds.
        found: &'static str,
        /// What was wanted.
        expected: &'static str,
    },
    /// The file is shorter than its header says.
    #[error("the file is truncated, at {found} of {expected} bytes: replace it with a whole copy")]
    #[non_exhaustive]
    Truncated {
        /// Bytes that it should have.
        expected: u64,
        /// Bytes that it has.
        found: u64,
    },
    /// A size, offset or value is outside what the format allows.
    #[error("{field} is {value}, but must be {allowed}")]
    #[non_exhaustive]
    Bounds {
        /// What holds the value.
        field: String,
        /// The value found.
        value: i128,
        /// What it may be.
        allowed: String,
    },
    /// The bytes do not match the hash in the header.
    #[error("the file does not match its hash, so it is damaged: replace it with a good copy")]
    Hash,
    /// A section is missing, repeated, unknown or malformed.
    #[error("section {section} {problem}")]
    #[non_exhaustive]
    Section {
        /// The section's tag and index.
        section: String,
        /// What is wrong with it.
        problem: &'static str,
    },
}

/// Checks `value` against `allowed`, and names `field` if it falls outside.
pub(crate) fn within<T>(field: impl Display, value: T, allowed: RangeInclusive<T>) -> Result<T, FormatError>
where
    T: PartialOrd + Copy + Display + TryInto<i128>,
{
    if allowed.contains(&value) {
        Ok(value)
    } else if allowed.start() == allowed.end() {
        Err(bounds(field, value, allowed.start()))
    } else {
        Err(bounds(field, value, format_args!("from {} to {}", allowed.start(), allowed.end())))
    }
}

pub(crate) fn multiple(field: impl Display, value: u64, of: u64) -> Result<(), FormatError> {
    if value.is_multiple_of(of) { Ok(()) } else { Err(bounds(field, value, format_args!("a multiple of {of}"))) }
}

pub(crate) fn bounds(field: impl Display, value: impl TryInto<i128>, allowed: impl Display) -> FormatError {
    let value = value.try_into().unwrap_or(i128::MAX);
    FormatError::Bounds { field: field.to_string(), value, allowed: allowed.to_string() }
}
