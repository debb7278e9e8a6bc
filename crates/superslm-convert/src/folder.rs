//! Says what a path holds, if that is not what was asked for.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use crate::Error;

pub(crate) const CONFIG_FILE: &str = "config.json";
pub(crate) const ADAPTER_CONFIG_FILE: &str = "adapter_config.json";
pub(crate) const WEIGHTS: &str = "unquantised safetensors checkpoints, in bf16, f16 or f32";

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
        CONFIG_FILE if folder.join(ADAPTER_CONFIG_FILE).exists() => IS_ADAPTER,
        CONFIG_FILE => "a checkpoint is a folder, with config.json and safetensors weights",
        _ if folder.join(CONFIG_FILE).exists() => "this is a whole model, not an adapter: use `convert`",
        _ => "an adapter is a folder, with adapter_config.json and adapter_model.safetensors",
    };
    Err(Error::invalid(folder, problem))
}

pub(crate) const IS_ADAPTER: &str =
    "this is an adapter, not a whole model: use `convert-adapter`, or `convert` its base with `--merge`";

pub(crate) fn gguf() -> Error {
    Error::unsupported("a GGUF file", WEIGHTS)
}

/// Why `folder` has no safetensors, which would be in `expected`.
pub(crate) fn without_weights(folder: &Path, expected: &str) -> Error {
    if has(folder, "gguf") {
        gguf()
    } else if ["pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin"]
        .iter()
        .any(|file| folder.join(file).exists())
    {
        Error::unsupported("a pickled .bin file of weights", WEIGHTS)
    } else {
        Error::invalid(folder, format_args!("it has no {expected}"))
    }
}

fn has(folder: &Path, extension: &str) -> bool {
    let mut files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.any(|file| file.path().extension().is_some_and(|found| found.eq_ignore_ascii_case(extension)))
}
