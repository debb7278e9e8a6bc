//! One revision of one repository, by way of the shared cache.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};

use super::resume;
use crate::{Error, Progress, Stage};

/// How often a request is made again, and how often a download that broke off is taken up again.
const RETRIES: usize = 2;

pub(super) struct Repository<'a> {
    name: &'a str,
    pub(super) client: HFRepositorySync<RepoTypeModel>,
    /// Its commit, once that is pinned.
    pub(super) revision: Option<String>,
    /// The cache, and this repository's folder in it.
    pub(super) cache: (PathBuf, String),
    /// The files that are fetched last. If one is cached, a file that is not was found not to exist.
    last_files: &'a [&'a str],
    is_cached: bool,
    is_offline: bool,
    was_unreachable: bool,
}

impl<'a> Repository<'a> {
    pub(super) fn open(name: &'a str, last_files: &'a [&'a str]) -> Result<Self, Error> {
        let (id, revision) = name.split_once('@').map_or((name, None), |(id, revision)| (id, Some(revision)));
        let refuse = |problem: String| Error::Download { name: name.to_owned(), problem };
        // These become paths in the cache.
        let is_plain = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.+".contains(letter))
        };
        if !id.splitn(2, '/').chain(revision.iter().flat_map(|revision| revision.split('/'))).all(is_plain) {
            return Err(refuse("a name is owner/name, or owner/name@revision".to_owned()));
        }
        let mut builder = HFClient::builder().retry_max_attempts(RETRIES);
        // hf-hub looks for the home folder only in HOME, which Windows does not set.
        let is_placed =
            ["HOME", "HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"].iter().any(|name| env::var_os(name).is_some());
        if let Some(home) = env::home_dir().filter(|_| !is_placed).map(|home| home.join(".cache/huggingface")) {
            let token = env::var("HF_TOKEN").or_else(|_| std::fs::read_to_string(home.join("token")));
            builder =
                token.iter().fold(builder.cache_dir(home.join("hub")), |builder, token| builder.token(token.trim()));
        }
        let client = builder.build().map_err(|error| refuse(error.to_string()))?;
        let (cache, (owner, model)) = (client.cache_dir().to_owned(), hf_hub::split_id(id));
        let client = hf_hub::HFClientSync::from_inner(client).map_err(|error| refuse(error.to_string()))?;
        let is_true = |value: String| ["1", "ON", "YES", "TRUE"].contains(&value.to_ascii_uppercase().as_str());
        Ok(Self {
            name,
            client: client.model(owner, model),
            revision: revision.map(str::to_owned),
            cache: (cache, format!("models--{}", id.replace('/', "--"))),
            last_files,
            is_cached: false,
            is_offline: env::var("HF_HUB_OFFLINE").is_ok_and(is_true),
            was_unreachable: false,
        })
    }

    pub(super) fn is_reachable(&self) -> bool {
        !self.is_offline && !self.was_unreachable
    }

    /// Fetches a first file and gives its folder. All others then come from its commit, even if the branch moves.
    pub(super) fn pin(&mut self, file: &str) -> Result<PathBuf, Error> {
        let fetched = self.fetch(file, None);
        self.was_unreachable = matches!(fetched, Err(HFError::Request { .. }));
        let path = fetched.map_err(|error| match error {
            HFError::EntryNotFound { .. } | HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } => {
                self.refusal(format!("Hugging Face has no {file} under that name and revision: check them"))
            }
            error => self.explain(&error),
        })?;
        let folder = path.parent().expect("a cached file is in a folder").to_owned();
        self.revision = folder.file_name().and_then(|commit| commit.to_str()).map(str::to_owned);
        self.is_cached = self.last_files.iter().any(|file| folder.join(file).exists());
        Ok(folder)
    }

    pub(super) fn optional(&mut self, file: &str) -> Result<Option<PathBuf>, Error> {
        match self.fetch(file, None) {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. }) => Ok(None),
            Err(HFError::LocalEntryNotFound { .. } | HFError::Request { .. }) if self.is_cached => {
                self.is_offline = true;
                Ok(None)
            }
            Err(error) => Err(self.explain(&error)),
        }
    }

    pub(super) fn weights(&self, file: &str, reporter: &Reporter) -> Result<(), Error> {
        let attempt = || {
            if !self.is_offline {
                resume::finish_partial(self, file, reporter)?;
            }
            self.fetch(file, Some(reporter.clone())).map(drop)
        };
        let again = |outcome, _| if matches!(outcome, Err(HFError::Request { .. })) { attempt() } else { outcome };
        (0..RETRIES).fold(attempt(), again).map_err(|error| self.explain(&error))
    }

    pub(super) fn lacks(&self, file: &str) -> Error {
        self.refusal(format!("{} has no {file}", if self.is_offline { "the cache" } else { "it" }))
    }

    fn fetch(&self, file: &str, reporter: Option<Reporter>) -> Result<PathBuf, HFError> {
        let request = self.client.download_file().filename(file).maybe_revision(self.revision.clone());
        request.local_files_only(self.is_offline).maybe_progress(reporter).send()
    }

    fn refusal(&self, problem: String) -> Error {
        Error::Download { name: self.name.to_owned(), problem }
    }

    fn explain(&self, error: &HFError) -> Error {
        self.refusal(match error {
            HFError::Request { .. } => {
                let cause = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
                let cause = cause.map(ToString::to_string).unwrap_or_default();
                format!("Hugging Face cannot be reached ({cause}): check the network and try again, which keeps what has come")
            }
            HFError::EntryNotFound { path, .. } if path.ends_with(".safetensors") => {
                format!("it has no {path}, and SuperSLM converts only safetensors weights")
            }
            HFError::LocalEntryNotFound { path } => format!("{path} is not in the cache, and this is offline: unset HF_HUB_OFFLINE, or check the network"),
            HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
                "it is gated or private, or does not exist: check the name, accept its terms on its page, and set HF_TOKEN"
                    .to_owned()
            }
            other => other.to_string(),
        })
    }
}

#[derive(Clone)]
pub(super) struct Reporter(Arc<dyn Fn(Progress) + Send + Sync>);

impl Reporter {
    pub(super) fn new(report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self(Arc::new(report))
    }

    pub(super) fn report(&self, done: u64, total: u64) {
        self.0(Progress { stage: Stage::Download, done, total });
    }
}

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| self.report(file.bytes_completed, file.total_bytes));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                self.report(*bytes_completed, *total_bytes);
            }
            _ => {}
        }
    }
}
