//! What sets one family of models apart from another.

use superslm_format::LayerSpec;

use crate::Error;

pub(crate) const SUPPORTED: &str = "Llama (as Llama 3.2 and SmolLM2), Qwen2, Qwen2.5 and Qwen3 models";

pub(crate) struct Family {
    model_type: &'static str,
    /// What each of its layers is.
    pub(crate) layer: LayerSpec,
    /// What transformers takes for `head_dim` and `max_position_embeddings` if the config has none.
    pub(crate) head_dim: Option<usize>,
    pub(crate) context: usize,
    /// The settings that would give it other biases. transformers ignores them in the other families.
    pub(crate) bias_settings: &'static [&'static str],
    /// If `use_sliding_window` turns a window on, its size when the config gives none.
    pub(crate) default_window: Option<usize>,
}

const LLAMA: Family = Family {
    model_type: "llama",
    layer: LayerSpec::transformer(false, false),
    head_dim: None,
    context: 2048,
    bias_settings: &["attention_bias", "mlp_bias"],
    default_window: None,
};
const QWEN2: Family = Family {
    model_type: "qwen2",
    layer: LayerSpec::transformer(true, false),
    context: 32_768,
    bias_settings: &[],
    default_window: Some(4096),
    ..LLAMA
};
const QWEN3: Family = Family {
    model_type: "qwen3",
    layer: LayerSpec::transformer(false, true),
    head_dim: Some(128),
    bias_settings: &["attention_bias"],
    ..QWEN2
};
const FAMILIES: [Family; 3] = [LLAMA, QWEN2, QWEN3];

impl Family {
    pub(crate) fn of(model_type: &str) -> Result<&'static Self, Error> {
        let found = FAMILIES.iter().find(|family| family.model_type == model_type);
        found.ok_or_else(|| Error::unsupported(format_args!("the architecture {model_type:?}"), SUPPORTED))
    }
}
