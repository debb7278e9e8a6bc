//! What sets one family of models apart from another. All of them run the same forward pass.

use crate::Error;

pub(crate) const SUPPORTED: &str = "Llama (as Llama 3.2 and SmolLM2), Qwen2, Qwen2.5 and Qwen3 models";

pub(crate) struct Family {
    model_type: &'static str,
    /// Whether Q, K and V have biases.
    pub(crate) biases: bool,
    pub(crate) head_norms: bool,
    /// What transformers takes for `head_dim` and `max_position_embeddings` if the config has none.
    pub(crate) head_dim: Option<usize>,
    pub(crate) context: usize,
}

const FAMILIES: [Family; 3] = [
    Family { model_type: "llama", biases: false, head_norms: false, head_dim: None, context: 2048 },
    Family { model_type: "qwen2", biases: true, head_norms: false, head_dim: None, context: 32_768 },
    Family { model_type: "qwen3", biases: false, head_norms: true, head_dim: Some(128), context: 32_768 },
];

impl Family {
    pub(crate) fn of(model_type: &str) -> Result<&'static Self, Error> {
        let found = FAMILIES.iter().find(|family| family.model_type == model_type);
        found.ok_or_else(|| Error::unsupported(format_args!("the architecture {model_type:?}"), SUPPORTED))
    }
}
