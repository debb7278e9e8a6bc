//! Fetches checkpoints and adapters by their Hugging Face names.

mod repository;
mod resume;

use std::path::PathBuf;

use repository::{Reporter, Repository};

use crate::architecture::Architecture;
use crate::folder::{self, ADAPTER_CONFIG_FILE, CONFIG_FILE};
use crate::template::Chat;
use crate::tensors::{INDEX_FILE, SINGLE_FILE, shard_names};
use crate::{Error, Progress, peft, tokenizer};

const OPTIONAL_FILES: [&str; 4] =
    ["generation_config.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"];

/// Fetches the checkpoint `owner/name` into the Hugging Face cache, and returns its folder there.
///
/// `owner/name@revision` takes a branch, a tag or a commit. The cache is the one that Python's tools use, and
/// `HF_HOME`, `HF_HUB_CACHE`, `HF_TOKEN`, `HF_ENDPOINT` and `HF_HUB_OFFLINE` apply, as does the token of
/// `hf auth login`. With no network, a checkpoint that is in the cache still works. One that could not be converted is
/// refused before its weights are fetched, and a download that broke off goes on from there.
///
/// ```no_run
/// let folder = superslm_convert::download("HuggingFaceTB/SmolLM2-360M-Instruct", |_| {})?;
/// superslm_convert::Conversion::new(folder).write("npc.sslm")?;
/// # Ok::<(), superslm_convert::Error>(())
/// ```
///
/// # Errors
///
/// [`Error::Download`], or [`Error::Invalid`] or [`Error::Unsupported`] if it could not be converted.
pub fn download(name: &str, report: impl Fn(Progress) + Send + Sync + 'static) -> Result<PathBuf, Error> {
    let mut repository = Repository::open(name, &[SINGLE_FILE, INDEX_FILE])?;
    let folder = match repository.pin(CONFIG_FILE) {
        Ok(folder) => folder,
        Err(_) if repository.is_reachable() && name.to_ascii_uppercase().contains("-GGUF") => {
            return Err(folder::gguf());
        }
        Err(_) if repository.is_reachable() && repository.pin(ADAPTER_CONFIG_FILE).is_ok() => {
            return Err(Error::Download { name: name.to_owned(), problem: folder::IS_ADAPTER.to_owned() });
        }
        Err(error) => return Err(error),
    };
    let logits = Architecture::read(&folder, None)?.config.vocabulary;
    if repository.optional("tokenizer.json")?.is_none() && repository.optional("tokenizer.model")?.is_none() {
        return Err(repository.lacks("tokenizer.json"));
    }
    OPTIONAL_FILES.iter().try_for_each(|file| repository.optional(file).map(drop))?;
    tokenizer::read(&folder, logits)?;
    Chat::read(&folder)?;

    let shards = match repository.optional(INDEX_FILE)? {
        Some(index) => shard_names(&index)?,
        None => [SINGLE_FILE.to_owned()].into(),
    };
    let reporter = Reporter::new(report);
    shards.iter().try_for_each(|shard| repository.weights(shard, &reporter))?;
    Ok(folder)
}

/// As [`download`], for a PEFT adapter.
///
/// # Errors
///
/// As [`download`].
pub fn download_adapter(name: &str, report: impl Fn(Progress) + Send + Sync + 'static) -> Result<PathBuf, Error> {
    let mut repository = Repository::open(name, &[peft::WEIGHTS_FILE])?;
    let folder = repository.pin(ADAPTER_CONFIG_FILE)?;
    peft::Settings::read(&folder.join(ADAPTER_CONFIG_FILE))?;
    OPTIONAL_FILES.iter().try_for_each(|file| repository.optional(file).map(drop))?;
    repository.weights(peft::WEIGHTS_FILE, &Reporter::new(report)).map(|()| folder)
}
