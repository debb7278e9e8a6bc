//! One commit of one repository, by way of the shared cache.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::cache::{self, Cache};
use super::client::{About, Client, Failure};
use super::environment;
use super::name::{Name, is_commit};
use super::transfer::{Transfer, with_retries};
use crate::{Error, Progress, Stage, json};

/// The largest file of weights: twice what the largest model would be in 16 bits.
const MOST_WEIGHTS_BYTES: u64 = 64 << 30;
/// Long enough for three tries that fail at once, and for only one that times out.
const SHORT_WAIT: Duration = Duration::from_secs(1);
const IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const IN_PATHS: &AsciiSet = &IN_NAMES.remove(b'/');

/// A checkpoint or an adapter in the cache.
#[doc(hidden)]
#[derive(Debug)]
pub struct Download {
    /// Its snapshot.
    pub folder: PathBuf,
    /// Its commit, if the hub confirmed that and each file. Otherwise it may be old, or lack a file that it can do without.
    pub checked_commit: Option<String>,
}

pub(super) struct Repository<'a> {
    name: Name<'a>,
    cache: Cache,
    /// None if only the cache is used.
    client: Option<Client>,
    /// Every file comes from this, even if the branch moves meanwhile.
    commit: String,
}

impl<'a> Repository<'a> {
    /// Finds the present commit by asking about `file`, which is `None` if the hub has no such file.
    ///
    /// With no network, it is the commit that the cache last had.
    pub(super) fn open(name: Name<'a>, file: &str) -> Result<Option<Self>, Error> {
        let cache = Cache::of(&name)?;
        let cached = cache.commit(name.revision).filter(|commit| cache.snapshot(commit).join(file).exists());
        if environment::is_offline() {
            let commit = cached.ok_or_else(|| name.refusal(not_cached(file)))?;
            return Ok(Some(Self { name, cache, client: None, commit }));
        }
        let client = Client::new();
        match (ask_commit(&client, &name, file, cached.is_some()), cached) {
            (Ok(commit), _) => Ok(Some(Self { name, cache, client: Some(client), commit })),
            (Err(Failure::Unreachable(_)), Some(commit)) => Ok(Some(Self { name, cache, client: None, commit })),
            (Err(Failure::NoFile), _) => Ok(None),
            (Err(failure), _) => Err(name.refusal(failure)),
        }
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.cache.snapshot(&self.commit)
    }

    /// Whether the repository has `file`, without fetching it.
    pub(super) fn has(&self, file: &str) -> Result<bool, Error> {
        match &self.client {
            Some(client) => Ok(self.about(client, file)?.is_some()),
            None => Ok(self.folder().join(file).exists()),
        }
    }

    /// Makes sure that the folder has a whole copy of `file`, if the repository has one. Says whether it does.
    pub(super) fn fetch(&self, file: &str, report: &dyn Fn(Progress)) -> Result<bool, Error> {
        let (path, failed) = (self.folder().join(file), |problem: &dyn std::fmt::Display| self.failure(file, problem));
        let Some(client) = &self.client else {
            if path.exists() && cache::stored_etag(&path).is_some_and(|etag| !cache::is_whole(&path, &etag, None)) {
                return Err(failed(&"the copy in the cache does not match its hash, and this is offline"));
            }
            return Ok(path.exists());
        };
        let Some(about) = self.about(client, file)? else {
            // A commit never loses a file, so one of the two is wrong.
            return if path.exists() {
                Err(failed(&"the cache has it, but the hub says that it does not exist"))
            } else {
                Ok(false)
            };
        };
        // What is in the cache is checked too, since another program may have put an error there.
        if cache::is_whole(&path, &about.etag, about.size) {
            return Ok(true);
        }
        let (blob, _lock) = self.cache.claim(&about.etag)?;
        if !cache::is_whole(&blob, &about.etag, about.size) {
            let is_weights = file.ends_with(".safetensors");
            let transfer = Transfer {
                client,
                path: &address(&self.name, &self.commit, file),
                about: &about,
                most_bytes: if is_weights { MOST_WEIGHTS_BYTES } else { json::MAX_TABLE_BYTES },
                report: &|done, total| {
                    if is_weights {
                        report(Progress { stage: Stage::Download, done, total });
                    }
                },
            };
            transfer.run(&blob).map_err(|failure| failed(&failure))?;
        }
        cache::place(&blob, &self.folder(), file).map(|()| true).map_err(Error::writing(&path))
    }

    /// As [`fetch`](Self::fetch), for a file that it must have.
    pub(super) fn require(&self, file: &str, report: &dyn Fn(Progress)) -> Result<(), Error> {
        if self.fetch(file, report)? { Ok(()) } else { Err(self.lacks(file)) }
    }

    /// As [`fetch`](Self::fetch), for a file whose absence has a meaning. Another program may simply not have fetched
    /// it, so the cache alone can answer only if it has the file, or a note that there is none.
    pub(super) fn settle(&self, file: &str, report: &dyn Fn(Progress)) -> Result<bool, Error> {
        let (is_there, note) = (self.fetch(file, report)?, self.cache.absence(&self.commit, file));
        if is_there || note.exists() {
            return Ok(is_there);
        } else if self.client.is_none() {
            return Err(self.lacks(file));
        }
        let folders = std::fs::create_dir_all(note.parent().unwrap_or(&note));
        folders.and_then(|()| std::fs::write(&note, [])).map(|()| false).map_err(Error::writing(&note))
    }

    pub(super) fn lacks(&self, file: &str) -> Error {
        self.name.refusal(match &self.client {
            None => not_cached(file),
            Some(_) if file.contains(".safetensors") => {
                format!("it has no {file}, and SuperSLM converts only safetensors weights")
            }
            Some(_) => format!("it has no {file}"),
        })
    }

    /// Points the revision at this commit, now that all of it has come.
    pub(super) fn finish(self) -> Result<Download, Error> {
        self.cache.set_commit(self.name.revision, &self.commit)?;
        Ok(Download { folder: self.folder(), checked_commit: self.client.map(|_| self.commit) })
    }

    fn about(&self, client: &Client, file: &str) -> Result<Option<About>, Error> {
        match with_retries(|| client.about(&address(&self.name, &self.commit, file)), || 0, || false) {
            Ok(about) if about.commit == self.commit => Ok(Some(about)),
            Ok(about) => Err(self.failure(file, &other_commit(&about))),
            Err(Failure::NoFile) => Ok(None),
            Err(failure) => Err(self.failure(file, &failure)),
        }
    }

    fn failure(&self, file: &str, problem: &dyn std::fmt::Display) -> Error {
        self.name.refusal(format_args!("{file}: {problem}"))
    }
}

/// The commit that a revision has now. If the cache can do without the hub, nobody waits long for it.
pub(super) fn ask_commit(client: &Client, name: &Name<'_>, file: &str, is_cached: bool) -> Result<String, Failure> {
    let (path, start) = (address(name, name.revision, file), Instant::now());
    let about = with_retries(|| client.about(&path), || 0, || is_cached && start.elapsed() > SHORT_WAIT)?;
    if is_commit(name.revision) && !about.commit.eq_ignore_ascii_case(name.revision) {
        return Err(Failure::Other(other_commit(&about)));
    }
    Ok(about.commit)
}

fn address(name: &Name<'_>, revision: &str, file: &str) -> String {
    format!("{}/resolve/{}/{}", name.id, utf8_percent_encode(revision, IN_NAMES), utf8_percent_encode(file, IN_PATHS))
}

fn not_cached(file: &str) -> String {
    format!("{file} is not in the cache, and this is offline: unset HF_HUB_OFFLINE, or check the network")
}

fn other_commit(about: &About) -> String {
    format!("the hub answers from another commit than was asked for, {}: try again", about.commit)
}
