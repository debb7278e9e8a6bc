//! Output that becomes its file only when it is whole.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::{fs, io};

use tempfile::{NamedTempFile, TempPath};

const SUFFIX: &str = ".partial";

/// Says whether `output` is somewhere that a file can be put.
pub fn check(output: &Path) -> io::Result<()> {
    let is_the_end = |name: &OsStr| output.as_os_str().as_encoded_bytes().ends_with(name.as_encoded_bytes());
    if !output.file_name().is_some_and(is_the_end) {
        Err(io::Error::other("it names a folder, and not a file"))
    } else if fs::metadata(output).is_ok_and(|metadata| !metadata.is_file()) {
        Err(io::Error::other("it exists, and is not a regular file"))
    } else if !folder(output).is_dir() {
        Err(io::Error::new(io::ErrorKind::NotFound, format!("there is no folder {}", folder(output).display())))
    } else {
        Ok(())
    }
}

/// A file that is removed unless it is persisted, beside `output` so that renaming it is atomic.
pub fn create(output: &Path) -> io::Result<NamedTempFile> {
    check(output)?;
    // Opened as any new file is, so that it gets ordinary permissions and not a temporary file's.
    let create = |path: &Path| fs::File::options().read(true).write(true).create_new(true).open(path);
    tempfile::Builder::new().prefix(&prefix()).suffix(SUFFIX).make_in(folder(output), create)
}

/// Makes the parts of what [`create`] gave the file `output`, and gives its size.
pub fn keep(file: fs::File, mut path: TempPath, output: &Path) -> io::Result<u64> {
    let bytes = file.sync_all().and_then(|()| file.metadata())?.len();
    drop(file);
    // On Windows, tempfile's own `persist` cannot take a long path, or replace a file that someone is reading.
    fs::rename(&path, output)?;
    path.disable_cleanup(true);
    Ok(bytes)
}

/// Removes what this process has begun beside `output`, for when it is about to exit with no unwinding.
pub fn remove(output: &Path) {
    let is_ours =
        |name: OsString| name.to_str().is_some_and(|name| name.starts_with(&prefix()) && name.ends_with(SUFFIX));
    for entry in fs::read_dir(folder(output)).into_iter().flatten().flatten().filter(|entry| is_ours(entry.file_name()))
    {
        _ = fs::remove_file(entry.path());
    }
}

pub(crate) fn folder(output: &Path) -> &Path {
    output.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn prefix() -> String {
    format!("superslm-{}-", std::process::id())
}
