//! Opens the files of a checkpoint.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use crate::Error;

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

/// Turns a missing file into `None`.
pub(crate) fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Read { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
