//! The matrices that an adapter can change, and what PEFT calls their parts.

use superslm_format::{Config, Module};

use crate::names;

/// What PEFT puts before the name of each tensor.
pub(super) const PREFIX: &str = "base_model.model.";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    Layer(usize, Module),
    Embedding,
    Head,
}

impl Target {
    pub(super) const TABLES: [Self; 2] = [Self::Embedding, Self::Head];

    pub(super) fn all(config: &Config) -> impl Iterator<Item = Self> {
        config.modules().map(|(layer, module)| Self::Layer(layer, module)).chain(Self::TABLES)
    }

    /// Its module in transformers.
    pub(super) fn name(self) -> String {
        match self {
            Self::Layer(layer, module) => names::module(layer, module),
            Self::Embedding => names::EMBEDDING.trim_end_matches(".weight").to_owned(),
            Self::Head => names::HEAD.trim_end_matches(".weight").to_owned(),
        }
    }

    /// Its tensor in a checkpoint.
    pub(crate) fn weight(self) -> String {
        self.name() + ".weight"
    }

    /// Its rows and columns.
    pub(crate) fn shape(self, config: &Config) -> (usize, usize) {
        match self {
            Self::Layer(_, module) => module.shape(config),
            Self::Embedding | Self::Head => (config.vocabulary, config.hidden),
        }
    }

    /// One of its tensors in an adapter.
    pub(super) fn part(self, part: &str) -> String {
        format!("{PREFIX}{}.{part}", self.name())
    }

    /// LoRA's A and B.
    pub(super) fn factors(self) -> [String; 2] {
        match self {
            Self::Embedding => ["lora_embedding_A", "lora_embedding_B"].map(|part| self.part(part)),
            _ => ["lora_A.weight", "lora_B.weight"].map(|part| self.part(part)),
        }
    }

    /// The rows that were trained one by one.
    pub(super) fn trained_rows(self) -> String {
        self.part("token_adapter.trainable_tokens_delta")
    }
}
