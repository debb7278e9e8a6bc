//! One commit of one repository, by way of the shared cache.

use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::cache::{self, Cache};
use super::client::{About, Client, Failure};
use super::environment;
use super::name::{Name, is_commit};
use super::transfer::{Transfer, with_retries};
use crate::{Error, Progress, Stage, json};

/// The largest file of weights: twice what the largest model would be in 16 bits.
const MOST_WEIGHTS_BYTES: u64 = 64 << 30;
const IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const IN_PATHS: &AsciiSet = &IN_NAMES.remove(b'/');

pub(super) struct Repository<'a> {
    name: Name<'a>,
    cache: Cache,
    /// None if only the cache is used.
    client: Option<Client>,
    /// Every file comes from this, even if the branch moves meanwhile.
    pub(super) commit: String,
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
        let (client, path) = (Client::new(), address(&name, name.revision, file));
        let ask = || match client.about(&path) {
            // Nobody waits through the retries for a network that the cache can do without.
            Err(Failure::Unreachable(_)) if cached.is_some() => Ok(None),
            answer => answer.map(Some),
        };
        match with_retries(ask, || 0) {
            Ok(Some(about)) if is_commit(name.revision) && !about.commit.eq_ignore_ascii_case(name.revision) => {
                Err(name.refusal(other_commit(&about)))
            }
            Ok(Some(about)) => Ok(Some(Self { name, cache, client: Some(client), commit: about.commit })),
            Ok(None) => Ok(cached.map(|commit| Self { name, cache, client: None, commit })),
            Err(Failure::NoFile) => Ok(None),
            Err(failure) => Err(name.refusal(failure)),
        }
    }

    /// The commit at the hub now, without looking in the cache or trying twice.
    pub(super) fn peek(name: &Name<'_>, file: &str) -> Option<String> {
        let about = || Client::new().about(&address(name, name.revision, file)).ok();
        if environment::is_offline() { None } else { about().map(|about| about.commit) }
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

    pub(super) fn lacks(&self, file: &str) -> Error {
        self.name.refusal(match &self.client {
            None => not_cached(file),
            Some(_) if file.contains(".safetensors") => {
                format!("it has no {file}, and SuperSLM converts only safetensors weights")
            }
            Some(_) => format!("it has no {file}"),
        })
    }

    /// Points the revision at this commit, now that all of it has come, and gives its folder.
    pub(super) fn finish(self) -> Result<PathBuf, Error> {
        self.cache.set_commit(self.name.revision, &self.commit).map(|()| self.folder())
    }

    fn about(&self, client: &Client, file: &str) -> Result<Option<About>, Error> {
        match with_retries(|| client.about(&address(&self.name, &self.commit, file)), || 0) {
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

fn address(name: &Name<'_>, revision: &str, file: &str) -> String {
    format!("{}/resolve/{}/{}", name.id, utf8_percent_encode(revision, IN_NAMES), utf8_percent_encode(file, IN_PATHS))
}

fn not_cached(file: &str) -> String {
    format!("{file} is not in the cache, and this is offline: unset HF_HUB_OFFLINE, or check the network")
}

fn other_commit(about: &About) -> String {
    format!("the hub answers from another commit than was asked for, {}: try again", about.commit)
}
