//! Reads `config.json`, with the defaults that transformers gives a Llama.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use superslm_format::{Config, limits};

use crate::{Error, json};

/// The context that a model gets unless another is asked for. Its RoPE table then takes 2 or 4 MiB.
const DEFAULT_CONTEXT: usize = 8192;

pub(crate) struct Architecture {
    /// Complete but for the binary point, and for `tied_head`, which the tensors may overrule.
    pub(crate) config: Config,
    pub(crate) rope_theta: f64,
    pub(crate) end_tokens: Vec<u32>,
}

#[derive(Deserialize)]
struct Family {
    model_type: Option<String>,
    quantization_config: Option<Value>,
}

#[derive(Deserialize)]
struct Llama {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: Option<usize>,
    rms_norm_eps: Option<f64>,
    hidden_act: Option<String>,
    tie_word_embeddings: Option<bool>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    rope_theta: Option<f64>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    eos_token_id: Option<Ids>,
}

#[derive(Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
}

#[derive(Deserialize)]
struct Generation {
    eos_token_id: Option<Ids>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "eos_token_id must be a token id or a list of them")]
enum Ids {
    One(u32),
    Many(Vec<u32>),
}

impl Ids {
    fn into_vec(self) -> Vec<u32> {
        match self {
            Self::One(id) => vec![id],
            Self::Many(ids) => ids,
        }
    }
}

impl Architecture {
    pub(crate) fn read(folder: &Path, context: Option<usize>) -> Result<Self, Error> {
        let path = folder.join("config.json");
        check_family(&path)?;
        let llama: Llama = json::read(&path)?;
        if let Some(activation) = llama.hidden_act.filter(|name| name != "silu" && name != "swish") {
            return Err(Error::unsupported(format_args!("the activation {activation:?}"), "models that use SiLU"));
        }
        for (field, value) in [("attention_bias", llama.attention_bias), ("mlp_bias", llama.mlp_bias)] {
            if value == Some(true) {
                return Err(Error::unsupported(format_args!("a Llama with {field}"), "those without biases"));
            }
        }
        let rope = llama.rope_scaling.or(llama.rope_parameters).unwrap_or_default();
        if let Some(kind) = rope.rope_type.or(rope.r#type).filter(|kind| kind != "default") {
            return Err(Error::unsupported(format_args!("RoPE scaling of type {kind:?}"), "models with plain RoPE"));
        }
        let rope_theta = rope.rope_theta.or(llama.rope_theta).unwrap_or(10_000.0);
        if rope_theta < 1.0 {
            return Err(Error::invalid(&path, format_args!("rope_theta is {rope_theta}, but must be at least 1")));
        }
        let epsilon = llama.rms_norm_eps.unwrap_or(1e-6);
        if !(1e-30..=1.0).contains(&epsilon) {
            return Err(Error::invalid(&path, format_args!("rms_norm_eps is {epsilon}, but must be from 1e-30 to 1")));
        }
        let trained = llama.max_position_embeddings.unwrap_or(2048);
        let context = context.unwrap_or(trained.min(DEFAULT_CONTEXT));
        if context > trained {
            let supported = format_args!("this model for up to {}", trained.min(limits::CONTEXT));
            return Err(Error::unsupported(format_args!("a context of {context} tokens"), supported));
        }

        let config = Config {
            layers: llama.num_hidden_layers,
            hidden: llama.hidden_size,
            feed_forward: llama.intermediate_size,
            heads: llama.num_attention_heads,
            kv_heads: llama.num_key_value_heads.unwrap_or(llama.num_attention_heads),
            head_dim: llama.head_dim.unwrap_or(llama.hidden_size / llama.num_attention_heads.max(1)),
            vocabulary: llama.vocab_size,
            context,
            residual_point: 0,
            epsilon: to_scale(epsilon),
            tied_head: llama.tie_word_embeddings.unwrap_or(false),
            biases: false,
            head_norms: false,
            wide_keys: 0,
        };
        config.validate()?;
        let generation = json::optional(json::read::<Generation>(&folder.join("generation_config.json")))?;
        let ends = [llama.eos_token_id, generation.and_then(|generation| generation.eos_token_id)];
        Ok(Self { config, rope_theta, end_tokens: ends.into_iter().flatten().flat_map(Ids::into_vec).collect() })
    }
}

fn check_family(path: &Path) -> Result<(), Error> {
    let family: Family = json::read(path)?;
    match family.model_type.as_deref() {
        None => Err(Error::invalid(path, "it has no model_type")),
        Some("llama") if family.quantization_config.is_none() => Ok(()),
        Some("llama") => Err(Error::unsupported("a quantised checkpoint", "weights in bf16, f16 or f32")),
        Some(other) => {
            Err(Error::unsupported(format_args!("the architecture {other:?}"), "Llama models, such as SmolLM2"))
        }
    }
}

/// A positive number as a 15-bit mantissa and an exponent.
fn to_scale(value: f64) -> (u32, i32) {
    let (fraction, exponent) = libm::frexp(value);
    (((fraction * 32768.0).round() as u32).min(32767), exponent - 15)
}
