//! The cache that Hugging Face's own tools use: a repository's files by hash, a folder of links for each commit, and
//! the commit of each branch.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use sha1::Sha1;
use sha2::{Digest, Sha256};
use superslm_format::hex;

use super::environment;
use super::name::{Name, is_commit};
use crate::{Error, partial};

pub(super) struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub(super) fn of(name: &Name<'_>) -> Result<Self, Error> {
        let root = environment::cache().ok_or_else(|| name.refusal("this user has no cache folder: set HF_HOME"))?;
        let own = format!("models--{}", name.id.replace('/', "--"));
        Ok(Self { folder: root.join(&own), locks: root.join(".locks").join(own) })
    }

    pub(super) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The empty file by which Hugging Face's own library notes that a commit has no `file`.
    pub(super) fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    /// The commit that a revision had when it was last fetched.
    pub(super) fn commit(&self, revision: &str) -> Option<String> {
        let stored = fs::read_to_string(self.folder.join("refs").join(revision));
        Some(stored.as_deref().unwrap_or(revision).trim().to_owned()).filter(|commit| is_commit(commit))
    }

    pub(super) fn set_commit(&self, revision: &str, commit: &str) -> Result<(), Error> {
        let path = self.folder.join("refs").join(revision);
        let write = || {
            fs::create_dir_all(partial::folder(&path))?;
            let (mut file, temporary) = partial::create(&path)?.into_parts();
            file.write_all(commit.as_bytes())?;
            partial::keep(file, temporary, &path).map(drop)
        };
        if self.commit(revision).as_deref() == Some(commit) { Ok(()) } else { write().map_err(Error::writing(&path)) }
    }

    /// Where the file with this ETag goes, and a lock that keeps other programs from it until it is dropped.
    pub(super) fn claim(&self, etag: &str) -> Result<(PathBuf, File), Error> {
        let is_plain =
            (1..=128).contains(&etag.len()) && etag.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let name = if is_plain { etag.to_owned() } else { format!("etag-{}", hex(&Sha256::digest(etag))) };
        let (blobs, path) = (self.folder.join("blobs"), self.locks.join(format!("{name}.lock")));
        fs::create_dir_all(&blobs).map_err(Error::writing(&blobs))?;
        let lock = fs::create_dir_all(&self.locks).and_then(|()| File::create(&path)).map_err(Error::writing(&path))?;
        // Some network drives have no locks. The hash then still keeps a mixed file out.
        _ = lock.lock();
        Ok((blobs.join(name), lock))
    }
}

/// Every snapshot of a model with this name, from any owner.
pub fn snapshots_named(model: &str) -> Vec<PathBuf> {
    let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let end = format!("--{}", model.to_lowercase());
    let repositories = environment::cache().into_iter().flat_map(list);
    let named = repositories.filter(|entry| entry.file_name().to_string_lossy().to_lowercase().ends_with(&end));
    named.flat_map(|entry| list(entry.path().join("snapshots"))).map(|entry| entry.path()).collect()
}

/// Makes `blob` the file `name` of a snapshot: by a link, or where there can be none, by moving it there.
///
/// Windows allows a hard link without special rights. A blob that has been moved is fetched again for the next commit.
pub(super) fn place(blob: &Path, snapshot: &Path, name: &str) -> io::Result<()> {
    let path = snapshot.join(name);
    fs::create_dir_all(partial::folder(&path))?;
    _ = fs::remove_file(&path);
    #[cfg(unix)]
    {
        let depth = Path::new(name).iter().filter(|&part| part != ".").count() + 1;
        let link = Path::new(&"../".repeat(depth)).join("blobs").join(blob.file_name().unwrap_or_default());
        if std::os::unix::fs::symlink(link, &path).is_ok() {
            return Ok(());
        }
    }
    fs::hard_link(blob, &path).or_else(|_| fs::rename(blob, path))
}

/// The ETag under which a snapshot's file was stored, if it is a symbolic link.
pub(super) fn stored_etag(path: &Path) -> Option<String> {
    fs::read_link(path).ok()?.file_name()?.to_str().map(str::to_owned)
}

/// Whether the file is there with this size, and with this hash if the ETag is one.
///
/// The hub gives a large file's SHA-256, and Git's SHA-1 of a small one. Some mirrors give the plain SHA-1.
pub(super) fn is_whole(path: &Path, etag: &str, size: Option<u64>) -> bool {
    let Some(length) = path.metadata().ok().filter(fs::Metadata::is_file).map(|metadata| metadata.len()) else {
        return false;
    };
    let is_etag = |digest: io::Result<String>| digest.is_ok_and(|digest| digest.eq_ignore_ascii_case(etag));
    size.is_none_or(|size| size == length)
        && match etag.len() {
            _ if !is_hash(etag) => true,
            64 => is_etag(digest::<Sha256>("", path)),
            _ => is_etag(digest::<Sha1>(&format!("blob {length}\0"), path)) || is_etag(digest::<Sha1>("", path)),
        }
}

pub(super) fn is_hash(etag: &str) -> bool {
    [40, 64].contains(&etag.len()) && etag.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn digest<D: Digest>(prefix: &str, path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut buffer) = (File::open(path)?, D::new_with_prefix(prefix), vec![0; 1 << 20]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hash.update(&buffer[..length]);
    }
    Ok(hex(&hash.finalize()))
}
