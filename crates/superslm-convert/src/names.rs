//! What transformers calls a model's parts.

use superslm_format::{Module, Norm};

pub(crate) const EMBEDDING: &str = "model.embed_tokens.weight";
pub(crate) const HEAD: &str = "lm_head.weight";

/// A checkpoint that was saved without its head's class has no `model.` before its names.
pub(crate) fn with_prefix(name: String) -> String {
    let is_bare = ["embed_tokens.", "layers.", "norm."].iter().any(|start| name.starts_with(start));
    if is_bare { format!("model.{name}") } else { name }
}

pub(crate) fn module(layer: usize, module: Module) -> String {
    let name = match module {
        Module::Query => "self_attn.q_proj",
        Module::Key => "self_attn.k_proj",
        Module::Value => "self_attn.v_proj",
        Module::Output => "self_attn.o_proj",
        Module::Gate => "mlp.gate_proj",
        Module::Up => "mlp.up_proj",
        Module::Down => "mlp.down_proj",
    };
    format!("model.layers.{layer}.{name}")
}

pub(crate) fn weight(layer: usize, of: Module) -> String {
    module(layer, of) + ".weight"
}

pub(crate) fn bias(layer: usize, of: Module) -> String {
    module(layer, of) + ".bias"
}

pub(crate) fn gains(norm: Norm) -> String {
    let (layer, name) = match norm {
        Norm::Attention(layer) => (layer, "input_layernorm"),
        Norm::FeedForward(layer) => (layer, "post_attention_layernorm"),
        Norm::Query(layer) => (layer, "self_attn.q_norm"),
        Norm::Key(layer) => (layer, "self_attn.k_norm"),
        Norm::Final => return "model.norm.weight".to_owned(),
    };
    format!("model.layers.{layer}.{name}.weight")
}
