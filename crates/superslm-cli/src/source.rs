//! Finds what a MODEL or SOURCE argument names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use superslm::{Error, Model, ModelBuilder};
use superslm_convert::{Conversion, Name, Progress};

use crate::progress::{Bar, note};
use crate::{cache, output};

type Report = Box<dyn Fn(Progress) + Send + Sync>;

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
        self.folder(superslm_convert::download)
    }

    /// The folder of the adapter that this names.
    pub(crate) fn adapter_folder(&self) -> Result<PathBuf> {
        self.folder(superslm_convert::download_adapter)
    }

    fn folder(&self, download: fn(&str, Report) -> Result<PathBuf, superslm_convert::Error>) -> Result<PathBuf> {
        let folder = match self {
            Self::Folder(folder) => folder.to_path_buf(),
            Self::Hub(name) => {
                let (name, bar) = (name.to_string(), Bar::default());
                let downloaded = download(&name, Box::new(move |progress| bar.show_conversion(progress)));
                let looks_local = Path::new(&name).parent().is_some_and(Path::is_dir);
                if looks_local {
                    downloaded.with_context(|| format!("there is no folder {name}"))?
                } else {
                    downloaded?
                }
            }
        };
        output::protect(&folder).map(|()| folder)
    }
}

/// The conversion of a checkpoint's folder, with progress bars.
pub(crate) fn conversion(folder: PathBuf) -> Conversion<'static> {
    let bar = Bar::default();
    Conversion::new(folder).on_progress(move |progress| bar.show_conversion(progress))
}

/// Opens a model file, or a checkpoint by way of the cache.
pub(crate) fn open(argument: &Path, builder: ModelBuilder) -> Result<Model> {
    output::protect(argument)?;
    if argument.exists() && !argument.is_dir() {
        return named(argument, builder.open(argument));
    }
    let checkpoint = Checkpoint::find(argument)?;
    let known = match &checkpoint {
        Checkpoint::Folder(folder) => Some(cache::of_folder(folder)?),
        Checkpoint::Hub(name) => match superslm_convert::present_commit(name) {
            Some(commit) => Some(cache::of_commit(name, &commit)?),
            None => cache::latest(name)?,
        },
    };
    if let Some(cached) = known {
        output::protect(&cached)?;
        match builder.clone().open(&cached) {
            Err(Error::Open { .. }) => {}
            Err(Error::Format(_)) => note(format_args!("{} is damaged, so it is being made again", cached.display())),
            opened => return Ok(opened?),
        }
    }
    let folder = checkpoint.model_folder()?;
    let cached = match &checkpoint {
        Checkpoint::Folder(_) => cache::of_folder(&folder)?,
        // A snapshot's folder is named for its commit.
        Checkpoint::Hub(name) => cache::of_commit(name, &folder.file_name().unwrap_or_default().to_string_lossy())?,
    };
    output::prepare(&cached)?;
    conversion(folder).write(&cached)?;
    note(format_args!("converted into {}", cached.display()));
    named(&cached, builder.open(&cached))
}

/// Adds the file's path to an error that lacks it.
pub(crate) fn named<T>(path: &Path, opened: Result<T, Error>) -> Result<T> {
    match opened {
        Err(Error::Format(error)) => Err(error).with_context(|| format!("cannot load {}", path.display())),
        opened => Ok(opened?),
    }
}
