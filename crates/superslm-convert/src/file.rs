//! Opens the files of a checkpoint.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use crate::{Error, text};

/// Git leaves these in place of large files when LFS is not installed.
pub(crate) fn refuse_lfs_pointer(path: &Path, start: &[u8]) -> Result<(), Error> {
    if start.starts_with(b"version https://git-lfs") {
        return Err(Error::invalid(path, "this is a Git LFS pointer, not the file itself: run `git lfs pull`"));
    }
    Ok(())
}

pub(crate) fn open(path: &Path) -> Result<File, Error> {
    superslm_format::open_regular(path).map_err(Error::reading(path))
}

pub(crate) fn read_text(path: &Path, most_bytes: u64) -> Result<String, Error> {
    let text = text::read(open(path)?, most_bytes).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => Error::invalid(path, error),
        _ => Error::reading(path)(error),
    })?;
    refuse_lfs_pointer(path, text.as_bytes()).map(|()| text)
}

/// Turns a missing file into `None`.
pub(crate) fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Read { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
