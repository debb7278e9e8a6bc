//! Fetches checkpoints and adapters by their Hugging Face names.

mod cache;
mod client;
mod environment;
mod name;
mod repository;
mod transfer;

use std::path::PathBuf;

pub use cache::snapshots_named;
pub use environment::is_offline;
pub use name::Name;
pub use repository::Download;
use repository::Repository;

use crate::architecture::Architecture;
use crate::folder::{self, ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, CONFIG_FILE, TEXT_FILES, TOKENIZER_FILE};
use crate::peft::PeftConfig;
use crate::processor::Processor;
use crate::{Error, Progress, embedder, tensors};

/// Fetches the checkpoint `owner/name` into the Hugging Face cache, and returns its folder there.
///
/// `owner/name@revision` takes a branch, a tag or a commit. The cache is the one that Python's tools use, and
/// `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`, `HF_ENDPOINT` and `HF_HUB_OFFLINE` apply, as do the usual proxy variables and
/// the token of `hf auth login`.
///
/// Every file comes from the revision's present commit, and is checked against its size and hash. With no network, a
/// checkpoint that is in the cache still works, though an embedder may have to have been fetched by this function. One
/// whose settings could not be converted is refused before its weights are fetched, and a download that broke off goes
/// on from there.
///
/// ```no_run
/// let folder = superslm_convert::download("HuggingFaceTB/SmolLM2-360M-Instruct", |_| {})?;
/// superslm_convert::Conversion::new(folder).write("npc.sslm")?;
/// # Ok::<(), superslm_convert::Error>(())
/// ```
///
/// # Errors
///
/// [`Error::Download`], [`Error::Write`] for the cache, or [`Error::Invalid`] or [`Error::Unsupported`] if it could not
/// be converted.
pub fn download(name: &str, report: impl Fn(Progress) + Send + Sync + 'static) -> Result<PathBuf, Error> {
    fetch_checkpoint(Name::parse(name)?, &report).map(|download| download.folder)
}

/// As [`download`], for a PEFT adapter.
///
/// # Errors
///
/// As [`download`].
pub fn download_adapter(name: &str, report: impl Fn(Progress) + Send + Sync + 'static) -> Result<PathBuf, Error> {
    fetch_adapter(Name::parse(name)?, &report).map(|download| download.folder)
}

/// The commit that a checkpoint's revision has now, for a caller who can do without an answer.
#[doc(hidden)]
pub fn present_commit(name: &Name<'_>) -> Result<String, Error> {
    if name::is_commit(name.revision) {
        return Ok(name.revision.to_lowercase());
    } else if is_offline() {
        return Err(name.refusal("this is offline"));
    }
    repository::ask_commit(&client::Client::new(), name, CONFIG_FILE, true).map_err(|failure| name.refusal(failure))
}

/// As [`download`], and says whether the hub was reached.
#[doc(hidden)]
pub fn fetch_checkpoint(name: Name<'_>, report: &dyn Fn(Progress)) -> Result<Download, Error> {
    let Some(repository) = Repository::open(name, CONFIG_FILE)? else {
        return Err(if name.id.to_ascii_uppercase().contains("-GGUF") {
            folder::gguf()
        } else if let Ok(Some(_)) = Repository::open(name, ADAPTER_CONFIG_FILE) {
            name.refusal(folder::IS_ADAPTER)
        } else {
            lacks(&name, CONFIG_FILE)
        });
    };
    // By name, transformers would load the adapter onto the base that it names, and ignore any weights here.
    if repository.has(ADAPTER_CONFIG_FILE)? {
        return Err(name.refusal(folder::IS_ADAPTER));
    }
    let folder = repository.folder();
    repository.require(CONFIG_FILE, report)?;
    let modules = &embedder::files(&folder)[0];
    if repository.fetch(modules, report)? || embedder::is_embedder(&folder) && repository.settle(modules, report)? {
        embedder::files(&folder)[1..].iter().try_for_each(|file| repository.settle(file, report).map(drop))?;
    }
    let architecture = (!embedder::is_embedder(&folder)).then(|| Architecture::read(&folder, None)).transpose()?;
    TEXT_FILES.iter().try_for_each(|file| repository.fetch(file, report).map(drop))?;
    if !folder.join(TOKENIZER_FILE).exists() && !repository.fetch("tokenizer.model", report)? {
        return Err(repository.lacks(TOKENIZER_FILE));
    }
    let candidates = match architecture {
        Some(Architecture { config, settings, .. }) => {
            Processor::read(&folder, &settings, None, config.vocabulary)?;
            tensors::candidates(&settings)?
        }
        None => tensors::candidates(embedder::Checkpoint::read(&folder, None)?.model_settings())?,
    };

    // The weights come last, so that a snapshot that has them is whole.
    for file in &candidates {
        if repository.fetch(file, report)? {
            if tensors::is_index(file) {
                tensors::shard_names(&folder.join(file))?
                    .iter()
                    .try_for_each(|shard| repository.require(shard, report))?;
            }
            return repository.finish();
        }
    }
    Err(repository.lacks(&candidates[0]))
}

/// As [`download_adapter`], and says whether the hub was reached.
#[doc(hidden)]
pub fn fetch_adapter(name: Name<'_>, report: &dyn Fn(Progress)) -> Result<Download, Error> {
    let repository = Repository::open(name, ADAPTER_CONFIG_FILE)?.ok_or_else(|| lacks(&name, ADAPTER_CONFIG_FILE))?;
    repository.require(ADAPTER_CONFIG_FILE, report)?;
    PeftConfig::read(&repository.folder())?;
    TEXT_FILES.iter().try_for_each(|file| repository.fetch(file, report).map(drop))?;
    repository.require(ADAPTER_WEIGHTS_FILE, report)?;
    repository.finish()
}

fn lacks(name: &Name<'_>, file: &str) -> Error {
    name.refusal(format_args!("Hugging Face has no {file} under that name and revision: check them"))
}
