//! Finishes a download that broke off, which hf-hub would start again.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};

use hf_hub::HFError;
use sha2::{Digest, Sha256};

use super::repository::{Reporter, Repository};

/// The bytes that one request asks for, and so the most that another break can lose.
const PIECE: u64 = 32 << 20;
const PARTIAL: &str = "incomplete";

/// If the cache has the start of `file`, fetches the rest and puts it where hf-hub looks for the whole.
///
/// A large file's blob is named by its SHA-256. What does not come to that is removed, and is then fetched anew.
pub(super) fn finish_partial(repository: &Repository<'_>, file: &str, reporter: &Reporter) -> Result<(), HFError> {
    let Repository { client, revision, cache: (cache, own), .. } = repository;
    let blobs = cache.join(own).join("blobs");
    let is_partial = |entry: fs::DirEntry| entry.path().extension().is_some_and(|extension| extension == PARTIAL);
    let is_whole = revision.iter().any(|commit| cache.join(own).join("snapshots").join(commit).join(file).exists());
    if is_whole || !fs::read_dir(&blobs).into_iter().flatten().flatten().any(is_partial) {
        return Ok(());
    }
    // If the hub will not say, the ordinary download finds out why.
    let Ok(about) = client.get_file_metadata().filepath(file).maybe_revision(revision.as_deref()).send() else {
        return Ok(());
    };
    let (hash, size) = (about.etag, about.file_size);
    if hash.len() != 64 || !hash.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Ok(());
    }
    let path = blobs.join(&hash).with_extension(PARTIAL);
    // The lock is the one that hf-hub and Python's tools take.
    let lock = File::create(cache.join(".locks").join(own).join(&hash).with_extension("lock"));
    let Some(_lock) = lock.ok().filter(|lock| lock.try_lock().is_ok()) else { return Ok(()) };
    let Ok(mut partial) = File::options().read(true).append(true).open(&path) else { return Ok(()) };

    let mut length = partial.metadata()?.len();
    while length < size {
        reporter.report(length, size);
        let range = length..size.min(length + PIECE);
        let request = client.download_file_to_bytes().filename(file).maybe_revision(revision.clone());
        let piece = request.range(range.clone()).send()?;
        // A mirror may ignore the range.
        if piece.len() as u64 != range.end - range.start {
            break;
        }
        partial.write_all(&piece)?;
        length = range.end;
    }
    let is_right = length == size && sha256(&mut partial)? == hash;
    drop(partial);
    Ok(if is_right { fs::rename(&path, blobs.join(hash)) } else { fs::remove_file(&path) }?)
}

fn sha256(file: &mut File) -> std::io::Result<String> {
    let (mut hash, mut buffer) = (Sha256::new(), vec![0; 1 << 20]);
    file.rewind()?;
    while let length @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..length]);
    }
    Ok(superslm_format::hex(&hash.finalize().into()))
}
