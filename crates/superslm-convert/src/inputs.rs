//! What a conversion reads, so that no output replaces any of it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use crate::folder::{self, ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, CONFIG_FILE, INDEX_FILE, SINGLE_FILE};
use crate::settings::Settings;
use crate::{embedder, partial, tensors};

/// The files that make up a checkpoint or an adapter, and those that would change it if they appeared.
pub fn files(folder: &Path) -> BTreeSet<PathBuf> {
    let fixed = [CONFIG_FILE, SINGLE_FILE, INDEX_FILE, ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE];
    let mut files: BTreeSet<_> = fixed.iter().chain(&folder::TEXT_FILES).map(|name| folder.join(name)).collect();
    files.extend(folder::list(folder, &["json", "jinja", "safetensors"]));
    files.extend(embedder::files(folder).into_iter().map(|name| folder.join(name)));
    files.extend(folder::list(&folder.join(folder::TEMPLATES_FOLDER), &["jinja"]));
    // A checkpoint that cannot say where its weights are is refused when it is converted.
    let weights = Settings::read(&folder.join(CONFIG_FILE)).and_then(|config| tensors::files(folder, &config));
    files.extend(weights.into_iter().flatten().map(|name| folder.join(name)));
    files
}

/// Refuses an `output` that is `input`, or one of its [`files`] if that is a folder, by whatever path or link.
pub fn protect(input: &Path, output: &Path) -> io::Result<()> {
    // A file that is not there yet has a real path all the same.
    let real = |path: &Path| {
        path.canonicalize().ok().or_else(|| Some(partial::folder(path).canonicalize().ok()?.join(path.file_name()?)))
    };
    let (inputs, output) = (if input.is_dir() { files(input) } else { [input.to_owned()].into() }, real(output));
    if output.is_some() && inputs.iter().any(|input| real(input) == output) {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "it is an input of this command: choose another output",
        ));
    }
    Ok(())
}
