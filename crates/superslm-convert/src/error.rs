use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use superslm_format::ReadError;
use superslm_format::limits::NAME_BYTES;

use crate::{Fidelity, Weights};

/// Why a checkpoint or an adapter was not converted. No output is left behind, and a file that was there is unchanged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file of the checkpoint could not be read.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Read {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// The output could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// A file of the checkpoint is damaged, or disagrees with another.
    #[error("{}: {problem}", path.display())]
    #[non_exhaustive]
    Invalid {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The checkpoint uses something that SuperSLM does not implement.
    #[error("{what} is not supported: SuperSLM converts {supported}")]
    #[non_exhaustive]
    Unsupported {
        /// What the checkpoint uses.
        what: String,
        /// What would work.
        supported: String,
    },
    /// Quantisation ruins this checkpoint, even with calibration.
    #[error(
        "quantisation ruins this model, even with calibration: its KL divergence from the checkpoint is {:.3}, and \
         the limit is {limit}. The error starts in {place}. Try {}",
        fidelity.kl(),
        if *weights == Weights::Int4 { "int8 weights" } else { "another checkpoint" }
    )]
    #[non_exhaustive]
    Inaccurate {
        /// How far the model was from its checkpoint.
        fidelity: Fidelity,
        /// How its weights were to be stored.
        weights: Weights,
        /// The KL divergence that such weights may have.
        limit: f64,
        /// Where the error starts, such as "layer 3". Layers count from 0.
        place: String,
    },
    /// Quantisation ruins this embedder.
    #[error(
        "quantisation ruins this embedder: its cosine with the checkpoint is {cosine:.3}, and the limit is {limit}. \
        Try another checkpoint"
    )]
    #[non_exhaustive]
    InaccurateEmbedder {
        /// The least cosine of its embeddings with the checkpoint's.
        cosine: f64,
        /// What that must be at least.
        limit: f64,
    },
    /// A schema cannot be stored.
    #[error("cannot store the schema {name:?}: {problem}")]
    #[non_exhaustive]
    Schema {
        /// Its name.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// An adapter cannot have this name.
    #[error("{name:?} cannot name an adapter: that takes 1 to {NAME_BYTES} bytes, and no control character")]
    #[non_exhaustive]
    AdapterName {
        /// The name.
        name: String,
    },
    /// A checkpoint could not be downloaded.
    #[error("cannot download {name}: {problem}")]
    #[non_exhaustive]
    Download {
        /// Its Hugging Face name.
        name: String,
        /// The cause, and what to do.
        problem: String,
    },
    /// The model is past a limit of the format, or did not run.
    #[error("the model cannot be converted: {0}")]
    Model(superslm::Error),
}

impl From<superslm::Error> for Error {
    fn from(error: superslm::Error) -> Self {
        Self::Model(error)
    }
}

#[doc(hidden)]
impl From<superslm_core::BackendError> for Error {
    fn from(error: superslm_core::BackendError) -> Self {
        Self::Model(error.into())
    }
}

impl From<superslm::FormatError> for Error {
    fn from(error: superslm::FormatError) -> Self {
        Self::Model(error.into())
    }
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Read { path: path.to_owned(), cause }
    }

    /// For a file that the converter has just written, on its way to `path`.
    pub(crate) fn rereading(path: &Path) -> impl Fn(ReadError) -> Self {
        move |error| Self::reading(path)(io::Error::other(error))
    }

    pub(crate) fn writing(path: &Path) -> impl Fn(io::Error) -> Self + Copy {
        move |cause| Self::Write { path: path.to_owned(), cause }
    }

    pub(crate) fn invalid(path: &Path, problem: impl Display) -> Self {
        Self::Invalid { path: path.to_owned(), problem: problem.to_string() }
    }

    pub(crate) fn unsupported(what: impl Display, supported: impl Display) -> Self {
        Self::Unsupported { what: what.to_string(), supported: supported.to_string() }
    }
}
