//! Finds what a MODEL or SOURCE argument names.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use superslm::{Error, Model, ModelBuilder};
use superslm_convert::{Conversion, Progress, Summary};

use crate::cache;
use crate::progress::{Bar, note};

type Report = Box<dyn Fn(Progress) + Send + Sync>;

pub(crate) enum Checkpoint<'a> {
    Folder(&'a Path),
    Hub(&'a str),
}

impl<'a> Checkpoint<'a> {
    /// What is on disk comes before a Hugging Face name.
    pub(crate) fn find(argument: &'a Path) -> Result<Self> {
        if argument.exists() {
            return Ok(Self::Folder(argument));
        }
        match argument.to_str().filter(|name| is_hub_name(name)) {
            Some(name) => Ok(Self::Hub(name)),
            None => bail!(
                "there is no file or folder {}: check the path, or give a Hugging Face name such as \
                 HuggingFaceTB/SmolLM2-360M-Instruct",
                argument.display()
            ),
        }
    }

    /// Warns if this is a Hugging Face name, and not of the model that an adapter was `trained_on`. The owner may be a
    /// mirror.
    pub(crate) fn warn_unless_it_is(&self, trained_on: Option<&str>) {
        let model = |name: &str| name.split('@').next()?.rsplit(['/', '\\']).next().map(str::to_lowercase);
        if let (Self::Hub(name), Some(trained_on)) = (self, trained_on)
            && model(name) != model(trained_on)
        {
            note(format_args!("warning: the adapter was trained on {trained_on}, and its base here is {name}"));
        }
    }

    /// Converts it as `configure` says. The output must have been [prepared](crate::output::prepare).
    pub(crate) fn convert(
        &self,
        output: &Path,
        configure: impl FnOnce(Conversion<'static>) -> Conversion<'static>,
    ) -> Result<Summary> {
        let (folder, bar) = (self.folder(superslm_convert::download)?, Bar::default());
        Ok(configure(Conversion::new(folder).on_progress(move |progress| bar.show_conversion(progress)))
            .write(output)?)
    }

    /// The folder of the adapter that this names.
    pub(crate) fn adapter_folder(&self) -> Result<PathBuf> {
        self.folder(superslm_convert::download_adapter)
    }

    fn folder(
        &self,
        download: impl FnOnce(&'a str, Report) -> Result<PathBuf, superslm_convert::Error>,
    ) -> Result<PathBuf> {
        let (name, bar) = match *self {
            Self::Folder(folder) => return Ok(folder.to_owned()),
            Self::Hub(name) => (name, Bar::default()),
        };
        let download = download(name, Box::new(move |progress| bar.show_conversion(progress)));
        let looks_local = Path::new(name).parent().is_some_and(Path::is_dir);
        if looks_local { download.with_context(|| format!("there is no folder {name}")) } else { Ok(download?) }
    }
}

fn is_hub_name(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    let id = text.split_once('@').map_or(text, |(id, _)| id);
    let is_file = [".sslm", ".gguf"].iter().any(|extension| text.ends_with(extension));
    !is_file && id.split_once('/').is_some_and(|(owner, name)| is_part(owner) && is_part(name))
}

/// Opens a model file, or a checkpoint by way of the cache.
pub(crate) fn open(argument: &Path, builder: ModelBuilder) -> Result<Model> {
    if argument.exists() && !argument.is_dir() {
        return named(argument, builder.open(argument));
    }
    let checkpoint = Checkpoint::find(argument)?;
    let name = cache::file_name(&checkpoint).with_context(|| format!("cannot read {}", argument.display()))?;
    let cached = cache::folder()?.join(name);
    match builder.clone().open(&cached) {
        Err(Error::Open { .. }) => {}
        Err(Error::Format(_)) => note(format_args!("{} is damaged, so it is being made again", cached.display())),
        opened => return Ok(opened?),
    }
    crate::output::prepare(&cached, &[])?;
    checkpoint.convert(&cached, |conversion| conversion)?;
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
