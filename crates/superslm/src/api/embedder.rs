use std::fmt;
use std::path::Path;
use std::sync::Arc;

use superslm_core::{Patience, without_waiting};
use superslm_cpu::{Cpu, Kernel};
use superslm_format::{Bytes, Kind, limits};

use super::model::Model;
use super::model_builder::ModelBuilder;
use crate::background::Job;
use crate::embed::{Embed, Embedding, Encoder, TextKind, Work, check_text};
use crate::error::{Error, in_range};
use crate::tokenizer::encode_for_embedder;
use crate::weights::take_bytes;

/// A small model that turns a text into a vector of its meaning, for an [`Index`](crate::Index) or
/// [`Intents`](crate::Intents). Clones are cheap, and share the weights and the threads.
///
/// ```text
/// superslm convert sentence-transformers/all-MiniLM-L6-v2 -o minilm.sslm
/// ```
///
/// ```
/// # let bytes = superslm_core::synthetic::embedder();
/// let embedder = superslm::Embedder::load(bytes)?; // or `open("minilm.sslm")`
/// let found = embedder.embed(["Where is the forge?"])?.finish()?;
/// assert_eq!(found[0].values().len(), embedder.dimensions());
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// The file and the text decide every bit of an embedding. To choose threads or a GPU, use
/// [`ModelBuilder::open_embedder`].
#[derive(Clone)]
pub struct Embedder {
    pub(crate) encoder: Encoder,
    /// Knows where the weights are, and has the background thread. It has no head, so it never gets a sequence.
    pub(super) model: Model,
}

impl Embedder {
    /// [`ModelBuilder::open_embedder`], to run on the caller's thread.
    ///
    /// # Errors
    ///
    /// As [`ModelBuilder::open`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Model::builder().open_embedder(path)
    }

    /// [`ModelBuilder::load_embedder`], to run on the caller's thread.
    ///
    /// # Errors
    ///
    /// As [`ModelBuilder::load`].
    pub fn load(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, Error> {
        Model::builder().load_embedder(bytes)
    }

    /// Starts to embed each of `texts`. They go through the model in batches, so many at once are faster than one by
    /// one. Only the first [`max_tokens`](Self::max_tokens) of each count.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] for a text of over 16 MiB, or more than 1,048,576 texts.
    pub fn embed<S: AsRef<str>>(&self, texts: impl IntoIterator<Item = S>) -> Result<Job<Vec<Embedding>>, Error> {
        self.embed_as(TextKind::Plain, texts)
    }

    /// As [`embed`](Self::embed), for a game that does its own search.
    ///
    /// # Errors
    ///
    /// As [`embed`](Self::embed).
    pub fn embed_as<S: AsRef<str>>(
        &self,
        kind: TextKind,
        texts: impl IntoIterator<Item = S>,
    ) -> Result<Job<Vec<Embedding>>, Error> {
        let mut own = Vec::<Arc<str>>::new();
        for text in texts {
            in_range("the number of texts", own.len() + 1, 0, limits::PASSAGES)?;
            check_text(text.as_ref())?;
            own.push(text.as_ref().into());
        }
        Ok(self.job(Embed::new(&self.encoder, kind, own)))
    }

    /// The tokens of `text`, with nothing added. Text that looks like a control token stays plain text.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] if the text is over 1 MiB.
    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>, Error> {
        encode_for_embedder(self.encoder.file(), text, usize::MAX)
    }

    /// The elements in each embedding.
    pub fn dimensions(&self) -> usize {
        self.encoder.width()
    }

    /// The most tokens that it reads of one text, any prefix included. The rest of a longer text is ignored.
    pub fn max_tokens(&self) -> usize {
        self.encoder.room()
    }

    /// The tier of CPU kernels in use.
    pub fn kernel(&self) -> Kernel {
        self.model.kernel()
    }

    /// As [`Model::set_background_share`].
    pub fn set_background_share(&self, percent: u32) {
        self.model.set_background_share(percent);
    }

    pub(super) fn job<T: Send + 'static>(&self, work: impl Work<T> + 'static) -> Job<T> {
        Job::new(work, self.model.background.as_ref())
    }
}

#[cfg(feature = "gpu")]
impl Embedder {
    /// As [`Model::gpu`].
    pub fn gpu(&self) -> Option<&superslm_gpu::GpuDevice> {
        self.model.gpu()
    }

    /// As [`Model::fallback_reason`].
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.model.fallback_reason()
    }
}

impl ModelBuilder {
    /// As [`open`](Self::open), for an embedder. It gets threads, and a GPU device, of its own.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    pub fn open_embedder(self, path: impl AsRef<Path>) -> Result<Embedder, Error> {
        let bytes = self.read(path.as_ref(), Kind::Embedder)?;
        without_waiting(self.build_embedder(bytes, Patience::Block)).ok_or(Error::WouldBlock)?
    }

    /// As [`load`](Self::load), for an embedder.
    ///
    /// # Errors
    ///
    /// As [`load`](Self::load).
    pub fn load_embedder(self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Embedder, Error> {
        without_waiting(self.build_embedder(take_bytes(bytes)?, Patience::Block)).ok_or(Error::WouldBlock)?
    }

    /// As [`load_async`](Self::load_async), for an embedder.
    ///
    /// # Errors
    ///
    /// As [`load`](Self::load).
    pub async fn load_embedder_async(self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Embedder, Error> {
        self.build_embedder(take_bytes(bytes)?, Patience::Yield).await
    }

    pub(crate) async fn build_embedder(self, bytes: Bytes, patience: Patience) -> Result<Embedder, Error> {
        let model = self.build_as(bytes, (Kind::Embedder, Cpu::for_embedder), patience).await?;
        Ok(Embedder { encoder: Encoder::new(Arc::clone(&model.executor.weights))?, model })
    }
}

/// The bytes of its file, as [`Embedder::load`] takes them.
impl AsRef<[u8]> for Embedder {
    fn as_ref(&self) -> &[u8] {
        self.model.as_ref()
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder").field("dimensions", &self.dimensions()).finish_non_exhaustive()
    }
}
