//! Where converted checkpoints are kept.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use superslm_format::{ARITHMETIC_VERSION, FORMAT_VERSION};

use crate::source::Checkpoint;

pub(crate) fn folder() -> Result<PathBuf> {
    let chosen = std::env::var_os("SUPERSLM_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = chosen.or_else(|| Some(dirs::cache_dir()?.join("superslm")));
    let folder = folder.context("this user has no cache folder: set SUPERSLM_CACHE")?;
    fs::create_dir_all(&folder).with_context(|| format!("cannot make {}: set SUPERSLM_CACHE", folder.display()))?;
    Ok(folder)
}

/// A name for the converted file. That of a folder changes when a file in it does.
pub(crate) fn file_name(checkpoint: &Checkpoint<'_>) -> Result<String> {
    let versions = format!("{}-{FORMAT_VERSION}-{ARITHMETIC_VERSION}", env!("CARGO_PKG_VERSION"));
    let folder = match *checkpoint {
        Checkpoint::Hub(name) => return Ok(format!("{}-{versions}.sslm", name.replace('/', "--"))),
        Checkpoint::Folder(folder) => folder.canonicalize()?,
    };
    let mut files = Vec::new();
    for entry in fs::read_dir(&folder)? {
        let path = entry?.path();
        if let Some(metadata) = path.metadata().ok().filter(|_| is_checkpoint_file(&path)) {
            files.push((path, metadata.len(), metadata.modified().ok()));
        }
    }
    files.sort();
    let hash = superslm_format::hex(&Sha256::digest(format!("{files:?}")).into());
    Ok(format!("{:.64}-{hash:.16}-{versions}.sslm", folder.file_name().unwrap_or_default().to_string_lossy()))
}

fn is_checkpoint_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["json", "jinja", "safetensors"].iter().any(|known| extension == *known))
}
