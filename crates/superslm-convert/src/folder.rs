//! The files of a checkpoint's or an adapter's folder.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use crate::Error;

pub(crate) const CONFIG_FILE: &str = "config.json";
pub(crate) const GENERATION_FILE: &str = "generation_config.json";
pub(crate) const SINGLE_FILE: &str = "model.safetensors";
pub(crate) const INDEX_FILE: &str = "model.safetensors.index.json";
pub(crate) const ADAPTER_CONFIG_FILE: &str = "adapter_config.json";
pub(crate) const ADAPTER_WEIGHTS_FILE: &str = "adapter_model.safetensors";
pub(crate) const TOKENIZER_FILE: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG_FILE: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS_FILE: &str = "special_tokens_map.json";
pub(crate) const ADDED_TOKENS_FILE: &str = "added_tokens.json";
pub(crate) const TEMPLATE_FILE: &str = "chat_template.jinja";
pub(crate) const TEMPLATES_FOLDER: &str = "additional_chat_templates";
pub(crate) const DEFAULT_TEMPLATE_FILE: &str = "additional_chat_templates/default.jinja";

/// The files that say how text becomes tokens and where a reply ends. An adapter may bring any of them.
pub(crate) const TEXT_FILES: [&str; 7] = [
    GENERATION_FILE,
    TOKENIZER_FILE,
    TOKENIZER_CONFIG_FILE,
    SPECIAL_TOKENS_FILE,
    ADDED_TOKENS_FILE,
    TEMPLATE_FILE,
    DEFAULT_TEMPLATE_FILE,
];

pub(crate) const WEIGHTS: &str = "unquantised safetensors checkpoints, in bf16, f16 or f32";
pub(crate) const IS_ADAPTER: &str =
    "this is an adapter, not a whole model: use `convert-adapter`, or `convert` its base with `--merge`";

/// Checks that `folder` is one, with the file `config` in it.
pub(crate) fn check(folder: &Path, config: &str) -> Result<(), Error> {
    let metadata = fs::metadata(folder).map_err(Error::reading(folder))?;
    let mut magic = [0; 4];
    if metadata.is_file()
        && File::open(folder).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && &magic == b"GGUF"
    {
        return Err(gguf());
    }
    let problem = match config {
        _ if folder.join(config).exists() => return Ok(()),
        _ if has(folder, "gguf") => return Err(gguf()),
        CONFIG_FILE if has_adapter(folder) => IS_ADAPTER,
        CONFIG_FILE => "a checkpoint is a folder, with config.json and safetensors weights",
        _ if folder.join(CONFIG_FILE).exists() => "this is a whole model, not an adapter: use `convert`",
        _ => "an adapter is a folder, with adapter_config.json and adapter_model.safetensors",
    };
    Err(Error::invalid(folder, problem))
}

pub(crate) fn has_adapter(folder: &Path) -> bool {
    folder.join(ADAPTER_CONFIG_FILE).exists()
}

pub(crate) fn gguf() -> Error {
    Error::unsupported("a GGUF file", WEIGHTS)
}

/// Why `folder` has no safetensors, which would be in `expected`.
pub(crate) fn without_weights(folder: &Path, expected: &str) -> Error {
    let pickles = match expected {
        ADAPTER_WEIGHTS_FILE => &["adapter_model.bin"][..],
        _ => &["pytorch_model.bin", "pytorch_model.bin.index.json"],
    };
    if pickles.iter().any(|file| folder.join(file).exists()) {
        Error::unsupported("a pickled .bin file of weights", WEIGHTS)
    } else if expected != ADAPTER_WEIGHTS_FILE && has_adapter(folder) {
        Error::invalid(folder, IS_ADAPTER)
    } else if has(folder, "gguf") {
        gguf()
    } else {
        Error::invalid(folder, format_args!("it has no {expected}"))
    }
}

/// Checks that a name which `source` gives stays inside the folder.
pub(crate) fn check_inside(source: &Path, name: &str) -> Result<(), Error> {
    let is_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if Path::new(name).file_name().is_some() && Path::new(name).components().all(is_inside) {
        Ok(())
    } else {
        Err(Error::invalid(source, format_args!("{name:?} is not a file inside its folder")))
    }
}

/// The files in `folder` whose extension is one of `extensions`.
pub(crate) fn list(folder: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let is_listed = |path: &PathBuf| {
        path.extension().is_some_and(|found| extensions.iter().any(|known| found.eq_ignore_ascii_case(known)))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_listed).collect()
}

fn has(folder: &Path, extension: &str) -> bool {
    !list(folder, &[extension]).is_empty()
}
