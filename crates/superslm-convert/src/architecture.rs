//! Reads `config.json`, with the defaults that transformers gives each family.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use superslm_format::{Config, limits};

use crate::family::Family;
use crate::rope::{self, Rope};
use crate::{Error, file, folder, json};

/// The context that a model gets unless another is asked for. Its RoPE table then takes 2 or 4 MiB.
const DEFAULT_CONTEXT: usize = 8192;

pub(crate) struct Architecture {
    /// Complete but for the binary point and wide keys, and for `tied_head`, which the tensors may overrule.
    pub(crate) config: Config,
    pub(crate) rope: Rope,
    pub(crate) end_tokens: Vec<u32>,
}

#[derive(Deserialize)]
struct Kind {
    model_type: Option<String>,
    quantization_config: Option<Value>,
    /// What MLX calls that.
    quantization: Option<Value>,
}

#[derive(Deserialize)]
struct Shape {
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
    use_sliding_window: Option<bool>,
    sliding_window: Option<usize>,
    eos_token_id: Option<Ids>,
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
        let path = folder.join(folder::CONFIG_FILE);
        let family = family(&path)?;
        let shape: Shape = json::read(&path)?;
        if let Some(activation) = shape.hidden_act.filter(|name| name != "silu" && name != "swish") {
            return Err(Error::unsupported(format_args!("the activation {activation:?}"), "models that use SiLU"));
        }
        for (field, value) in [("attention_bias", shape.attention_bias), ("mlp_bias", shape.mlp_bias)] {
            // transformers does not look at these in a family that has biases of its own.
            if value == Some(true) && !family.biases {
                return Err(Error::unsupported(
                    format_args!("a model with {field}"),
                    "those with no biases but Qwen2's",
                ));
            }
        }
        let epsilon = shape.rms_norm_eps.unwrap_or(1e-6);
        if !(1e-30..=1.0).contains(&epsilon) {
            return Err(Error::invalid(&path, format_args!("rms_norm_eps is {epsilon}, but must be from 1e-30 to 1")));
        }
        let trained = shape.max_position_embeddings.unwrap_or(family.context);
        let rope = json::read::<rope::Settings>(&path)?.resolve(&path, trained)?;
        // A window that holds the whole context hides nothing.
        let window = shape.use_sliding_window.filter(|&is_used| is_used).map(|_| shape.sliding_window.unwrap_or(4096));
        let trained = window.map_or(trained, |window| window.min(trained));
        let context = context.unwrap_or(trained.min(DEFAULT_CONTEXT));
        if context > trained {
            let supported = format_args!("this model for up to {}", trained.min(limits::CONTEXT));
            return Err(Error::unsupported(format_args!("a context of {context} tokens"), supported));
        }

        let config = Config {
            layers: shape.num_hidden_layers,
            hidden: shape.hidden_size,
            feed_forward: shape.intermediate_size,
            heads: shape.num_attention_heads,
            kv_heads: shape.num_key_value_heads.unwrap_or(shape.num_attention_heads),
            head_dim: shape
                .head_dim
                .or(family.head_dim)
                .unwrap_or(shape.hidden_size / shape.num_attention_heads.max(1)),
            vocabulary: shape.vocab_size,
            context,
            residual_point: 0,
            epsilon: to_scale(epsilon),
            tied_head: shape.tie_word_embeddings.unwrap_or(false),
            biases: family.biases,
            head_norms: family.head_norms,
            wide_keys: 0,
        };
        config.validate()?;
        let generation = file::optional(json::read::<Generation>(&folder.join("generation_config.json")))?;
        let ends = [shape.eos_token_id, generation.and_then(|generation| generation.eos_token_id)];
        Ok(Self { config, rope, end_tokens: ends.into_iter().flatten().flat_map(Ids::into_vec).collect() })
    }
}

fn family(path: &Path) -> Result<&'static Family, Error> {
    let kind: Kind = json::read(path)?;
    let family = Family::of(&kind.model_type.ok_or_else(|| Error::invalid(path, "it has no model_type"))?)?;
    match kind.quantization_config.or(kind.quantization) {
        Some(_) => Err(Error::unsupported("an already quantised checkpoint", folder::WEIGHTS)),
        None => Ok(family),
    }
}

/// A positive number as a 15-bit mantissa and an exponent.
fn to_scale(value: f64) -> (u32, i32) {
    let (fraction, exponent) = libm::frexp(value);
    (((fraction * 32768.0).round() as u32).min(32767), exponent - 15)
}
