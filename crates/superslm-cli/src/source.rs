//! Finds what a MODEL or SOURCE argument names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use superslm::{Embedder, Error, FormatError, Model, ModelBuilder};
use superslm_convert::{Conversion, Download, EmbedderConversion, Name, Progress, Summary, is_offline};

use crate::progress::{Bar, note};
use crate::{cache, output};

type Fetch = fn(Name<'_>, &dyn Fn(Progress)) -> Result<Download, superslm_convert::Error>;

pub(crate) enum Checkpoint<'a> {
    Folder(&'a Path),
    Hub(Name<'a>),
}

impl<'a> Checkpoint<'a> {
    /// What is on disk comes before a Hugging Face name.
    pub(crate) fn find(argument: &'a Path) -> Result<Self> {
        if argument.exists() {
            return Ok(Self::Folder(argument));
        }
        let is_file = |text: &&str| [".sslm", ".gguf"].iter().any(|extension| text.ends_with(extension));
        let text = argument
            .to_str()
            .filter(|text| !is_file(text) && text.split('@').next().is_some_and(|id| id.contains('/')));
        match text.map(Name::parse) {
            Some(Ok(name)) => Ok(Self::Hub(name)),
            Some(Err(error)) if text.is_some_and(|text| text.contains('@')) => Err(error.into()),
            _ => bail!(
                "there is no file or folder {}: check the path, or give a Hugging Face name such as \
                 HuggingFaceTB/SmolLM2-360M-Instruct",
                argument.display()
            ),
        }
    }

    /// The folder of the model that this names.
    pub(crate) fn model_folder(&self) -> Result<PathBuf> {
        Ok(self.fetch(superslm_convert::fetch_checkpoint)?.folder)
    }

    /// The folder of the adapter that this names.
    pub(crate) fn adapter_folder(&self) -> Result<PathBuf> {
        Ok(self.fetch(superslm_convert::fetch_adapter)?.folder)
    }

    fn fetch(&self, fetch: Fetch) -> Result<Download> {
        let download = match *self {
            Self::Folder(folder) => Download { folder: folder.to_owned(), checked_commit: None },
            Self::Hub(name) => {
                let bar = Bar::default();
                let download = match fetch(name, &|progress| bar.show_conversion(progress)) {
                    Err(error) if Path::new(name.id).parent().is_some_and(Path::is_dir) => {
                        return Err(error).with_context(|| format!("there is no folder {name}"));
                    }
                    fetched => fetched?,
                };
                if download.checked_commit.is_none() {
                    note_fallback(&name);
                }
                download
            }
        };
        output::protect(&download.folder).map(|()| download)
    }

    /// The file in the cache that this would have been converted to, if there can be one.
    fn converted(&self) -> Result<Option<PathBuf>> {
        let name = match self {
            Self::Folder(folder) => return cache::of_folder(folder).map(Some),
            Self::Hub(name) => name,
        };
        let Some(latest) = cache::latest(name)? else { return Ok(None) };
        match superslm_convert::present_commit(name) {
            Ok(commit) => cache::of_commit(name, Some(&commit)).map(Some),
            Err(_) => {
                note_fallback(name);
                Ok(Some(latest))
            }
        }
    }
}

fn note_fallback(name: &Name<'_>) {
    if !is_offline() {
        note(format_args!("Hugging Face did not say what {name} is now, so the copy in the cache is used"));
    }
}

/// Says what a conversion did that was not asked for, and warns if the result is poor.
pub(crate) fn note_extras(made: &Summary) {
    if let Some(plain) = made.fidelity_before_rescue {
        note(format_args!(
            "the plain conversion was far from the checkpoint (KL {:.3}), so it was calibrated",
            plain.kl()
        ));
    }
    if made.is_far_off {
        note(format_args!(
            "warning: even with calibration, the model is far from its checkpoint (KL {:.3}) and may reply worse",
            made.fidelity.kl()
        ));
    }
    if let Some(adapter) = &made.merged {
        let base = made.trained_on.as_ref().map(|base| format!(", which was trained on {base}"));
        note(format_args!("merged the adapter in {}{}", adapter.display(), base.unwrap_or_default()));
    }
}

/// The conversion of a checkpoint's folder, with progress bars.
pub(crate) fn conversion(folder: PathBuf) -> Conversion<'static> {
    let bar = Bar::default();
    Conversion::new(folder).on_progress(move |progress| bar.show_conversion(progress))
}

pub(crate) fn embedder_conversion(folder: PathBuf) -> EmbedderConversion<'static> {
    let bar = Bar::default();
    EmbedderConversion::new(folder).on_progress(move |progress| bar.show_conversion(progress))
}

/// Opens a model file, or a checkpoint by way of the cache.
pub(crate) fn open(argument: &Path, builder: ModelBuilder) -> Result<Model> {
    open_as(argument, &|path| builder.clone().open(path))
}

pub(crate) enum Opened {
    Model(Model),
    Embedder(Embedder),
}

/// The same, for a command that takes an embedder too.
pub(crate) fn open_either(argument: &Path, builder: ModelBuilder) -> Result<Opened> {
    open_as(argument, &|path| match builder.clone().open(path) {
        Err(Error::Format(FormatError::Kind { found: "an embedder", .. })) => {
            builder.clone().open_embedder(path).map(Opened::Embedder)
        }
        opened => opened.map(Opened::Model),
    })
}

/// The same, for whatever `open` makes of a file.
pub(crate) fn open_as<T>(argument: &Path, open: &dyn Fn(&Path) -> Result<T, Error>) -> Result<T> {
    output::protect(argument)?;
    if argument.exists() && !argument.is_dir() {
        return named(argument, open(argument));
    }
    let checkpoint = Checkpoint::find(argument)?;
    if let Some(cached) = checkpoint.converted()? {
        output::protect(&cached)?;
        match open(&cached) {
            Err(Error::Open { .. }) => {}
            other @ Err(Error::Format(FormatError::Kind { .. })) => return named(argument, other),
            Err(Error::Format(_)) => note(format_args!("{} is damaged, so it is being made again", cached.display())),
            opened => return Ok(opened?),
        }
    }
    let Download { folder, checked_commit } = checkpoint.fetch(superslm_convert::fetch_checkpoint)?;
    let cached = match &checkpoint {
        Checkpoint::Folder(_) => cache::of_folder(&folder)?,
        Checkpoint::Hub(name) => cache::of_commit(name, checked_commit.as_deref())?,
    };
    output::prepare(&cached)?;
    if superslm_convert::is_embedder(&folder) {
        embedder_conversion(folder).write(&cached)?;
    } else {
        note_extras(&conversion(folder).write(&cached)?);
    }
    note(format_args!("converted into {}", cached.display()));
    named(&cached, open(&cached))
}

/// Adds the file's path to an error that lacks it.
pub(crate) fn named<T>(path: &Path, opened: Result<T, Error>) -> Result<T> {
    match opened {
        Err(Error::Format(error)) => Err(error).with_context(|| format!("cannot load {}", path.display())),
        opened => Ok(opened?),
    }
}
