//! Where converted checkpoints are kept.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use superslm_convert::{Name, REVISION, inputs};
use superslm_format::{ARITHMETIC_VERSION, Kind, hex};

/// The converted file of a checkpoint's folder. Its name changes when a file of the checkpoint does.
pub(crate) fn of_folder(checkpoint: &Path) -> Result<PathBuf> {
    let checkpoint = checkpoint.canonicalize().with_context(|| format!("cannot read {}", checkpoint.display()))?;
    let stamp = |path: PathBuf| path.metadata().ok().map(|metadata| (path, metadata.len(), metadata.modified().ok()));
    let files: Vec<_> = inputs::files(&checkpoint).into_iter().filter_map(stamp).collect();
    let (name, hash) = (checkpoint.file_name().unwrap_or_default(), hex(&Sha256::digest(format!("{files:?}"))));
    Ok(folder()?.join(format!("{:.64}-{hash:.16}{}", name.to_string_lossy(), ending())))
}

/// The converted file of one commit of a Hugging Face name.
///
/// One that was made without the hub's word is kept apart, so that it is made again when the hub next answers.
pub(crate) fn of_commit(name: &Name<'_>, commit: Option<&str>) -> Result<PathBuf> {
    let commit = commit.unwrap_or("unchecked");
    Ok(folder()?.join(format!("{}{commit:.16}{}", beginning(name), ending())))
}

/// The file that was last converted for a Hugging Face name, of whichever commit.
pub(crate) fn latest(name: &Name<'_>) -> Result<Option<PathBuf>> {
    let (beginning, ending) = (beginning(name), ending());
    let is_its = |file: &str| file.starts_with(&beginning) && file.ends_with(&ending);
    let files = fs::read_dir(folder()?)?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_its));
    Ok(files
        .max_by_key(|entry| entry.metadata().and_then(|metadata| metadata.modified()).ok())
        .map(|entry| entry.path()))
}

fn folder() -> Result<PathBuf> {
    let chosen = std::env::var_os("SUPERSLM_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = chosen.or_else(|| Some(dirs::cache_dir()?.join("superslm")));
    let folder = folder.context("this user has no cache folder: set SUPERSLM_CACHE")?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}: set SUPERSLM_CACHE", folder.display()))?;
    Ok(folder)
}

fn beginning(name: &Name<'_>) -> String {
    format!("{}@{}@", name.id, name.revision).replace('/', "--")
}

fn ending() -> String {
    format!("-{}-{REVISION}-{}-{ARITHMETIC_VERSION}.sslm", env!("CARGO_PKG_VERSION"), Kind::Model.format_version())
}
