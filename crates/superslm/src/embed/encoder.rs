use std::sync::Arc;

use superslm_format::{Digest, EmbedderSettings, ModelFile};

use crate::error::Error;
use crate::scheduler::{Executor, Stages};
use crate::tokenizer::encode_for_embedder;
use crate::weights::Weights;

/// No more of a text is looked at than this for each token that the embedder reads, so that tokenizing stays short.
const BYTES_A_TOKEN: usize = 32;

/// What a text is for. Some embedders were trained with a few words before each query and each passage, and
/// [put those there](crate::Embedder::embed_as). To the others this makes no difference.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TextKind {
    /// It is compared with others like it.
    #[default]
    Plain,
    /// It is searched for.
    Query,
    /// It is searched in.
    Passage,
}

/// An embedder on its backend. Clones are cheap.
#[derive(Debug, Clone)]
pub(crate) struct Encoder {
    pub(super) stages: Arc<Stages>,
    /// If it has several threads on the CPU, the same embedder for each of them alone.
    pub(super) lanes: Arc<[Self]>,
}

impl Encoder {
    pub(crate) fn new(weights: Arc<Weights>) -> Result<Self, Error> {
        let (threads, mut lanes) = (weights.cpu.threads().count(), Vec::new());
        while threads > 1 && lanes.len() < threads && !weights.engine.is_remote() {
            lanes.push(Self::new(Weights::on_cpu(weights.cpu.alone()))?);
        }
        Ok(Self { stages: Arc::new(Stages::new(Arc::new(Executor::new(weights)))?), lanes: lanes.into() })
    }

    pub(crate) fn weights(&self) -> &Weights {
        &self.stages.executor.weights
    }

    pub(crate) fn file(&self) -> &ModelFile {
        self.weights().file()
    }

    pub(crate) fn identity(&self) -> &Digest {
        self.weights().identity()
    }

    pub(crate) fn settings(&self) -> &EmbedderSettings {
        self.file().embedder().expect("it was opened as an embedder")
    }

    /// The elements in an embedding.
    pub(crate) fn width(&self) -> usize {
        self.file().config().hidden
    }

    /// The most tokens that it reads of a text and its prefix.
    pub(crate) fn room(&self) -> usize {
        self.file().config().context - self.settings().frame.iter().flatten().count()
    }

    pub(crate) fn prefix(&self, kind: TextKind) -> &str {
        &self.settings().prefixes[kind as usize]
    }

    /// The tokens that go through the model for `text`.
    pub(super) fn tokens(&self, kind: TextKind, text: &str) -> Result<Vec<u32>, Error> {
        let (room, [first, last]) = (self.room(), self.settings().frame);
        let text = [self.prefix(kind), &text[..text.floor_char_boundary(room * BYTES_A_TOKEN)]].concat();
        let own = encode_for_embedder(self.file(), &text, room)?;
        Ok(first.into_iter().chain(own.into_iter().take(room)).chain(last).collect())
    }
}
