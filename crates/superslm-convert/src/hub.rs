use std::path::PathBuf;
use std::sync::Arc;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};

use crate::architecture::Architecture;
use crate::template::Chat;
use crate::tensors::{INDEX_FILE, SINGLE_FILE, shard_names};
use crate::{Error, Progress, Stage, tokenizer};

const OPTIONAL_FILES: [&str; 3] = ["generation_config.json", "tokenizer_config.json", "chat_template.jinja"];
const RETRIES: usize = 2;

/// Fetches the checkpoint `owner/name` into the Hugging Face cache, and returns its folder there.
///
/// The cache is the one that Python's tools use, and `HF_HOME`, `HF_TOKEN` and `HF_ENDPOINT` apply. With no network, a
/// checkpoint that is in the cache still works. One that could not be converted is refused before its weights are
/// fetched.
pub fn download(name: &str, report: impl Fn(Progress) + Send + Sync + 'static) -> Result<PathBuf, Error> {
    let (owner, model) = hf_hub::split_id(name);
    let client = HFClient::builder().retry_max_attempts(RETRIES).build_sync().map_err(|error| explain(name, &error))?;
    let mut source = Source { name, repository: client.model(owner, model), commit: None, offline: false };

    let config = source.required("config.json", None)?;
    let folder = config.parent().expect("a cached file is in a folder").to_owned();
    // Every other file comes from the same commit, even if the branch moves meanwhile.
    source.commit = folder.file_name().and_then(|commit| commit.to_str()).map(str::to_owned);
    let logits = Architecture::read(&folder, None)?.config.vocabulary;
    source.required("tokenizer.json", None)?;
    tokenizer::read(&folder, logits)?;
    let cached = [SINGLE_FILE, INDEX_FILE].iter().any(|weights| folder.join(weights).exists());
    for file in OPTIONAL_FILES {
        source.optional(file, cached)?;
    }
    Chat::read(&folder)?;

    let reporter = Reporter(Arc::new(report));
    let shards = match source.optional(INDEX_FILE, cached)? {
        Some(index) => shard_names(&index)?,
        None => [SINGLE_FILE.to_owned()].into(),
    };
    shards.iter().try_for_each(|shard| source.required(shard, Some(reporter.clone())).map(drop))?;
    Ok(folder)
}

struct Source<'a> {
    name: &'a str,
    repository: HFRepositorySync<RepoTypeModel>,
    commit: Option<String>,
    offline: bool,
}

impl Source<'_> {
    fn fetch(&self, file: &str, reporter: Option<Reporter>) -> Result<PathBuf, HFError> {
        let request = self.repository.download_file().filename(file).maybe_revision(self.commit.clone());
        request.local_files_only(self.offline).maybe_progress(reporter).send()
    }

    fn required(&self, file: &str, reporter: Option<Reporter>) -> Result<PathBuf, Error> {
        self.fetch(file, reporter).map_err(|error| explain(self.name, &error))
    }

    /// The weights are fetched last, so if they are `cached`, a file that is not there was found not to exist.
    fn optional(&mut self, file: &str, cached: bool) -> Result<Option<PathBuf>, Error> {
        match self.fetch(file, None) {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            Err(HFError::Request { .. }) if cached => {
                self.offline = true;
                Ok(None)
            }
            Err(error) => Err(explain(self.name, &error)),
        }
    }
}

fn explain(name: &str, error: &HFError) -> Error {
    let problem = match error {
        HFError::Request { .. } => {
            let cause = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
            let cause = cause.map(ToString::to_string).unwrap_or_default();
            format!("Hugging Face cannot be reached ({cause}): check the network, or convert a folder")
        }
        HFError::EntryNotFound { path, .. } if path != "config.json" => format!("it has no {path}"),
        HFError::EntryNotFound { .. }
        | HFError::RepoNotFound { .. }
        | HFError::AuthRequired { .. }
        | HFError::Forbidden { .. } => {
            "Hugging Face has no such checkpoint, or it is gated: check the name, or set HF_TOKEN".to_owned()
        }
        other => other.to_string(),
    };
    Error::Download { name: name.to_owned(), problem }
}

#[derive(Clone)]
struct Reporter(Arc<dyn Fn(Progress) + Send + Sync>);

impl ProgressHandler for Reporter {
    fn on_progress(&self, event: &ProgressEvent) {
        let report = |done, total| self.0(Progress { stage: Stage::Download, done, total });
        match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| report(file.bytes_completed, file.total_bytes));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                report(*bytes_completed, *total_bytes);
            }
            _ => {}
        }
    }
}
