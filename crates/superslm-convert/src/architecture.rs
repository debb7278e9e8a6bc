//! Reads `config.json`, with the defaults that transformers gives each family.
//!
//! Every setting that transformers' code for these families looks at is read or refused here. It ignores the rest.

use std::path::Path;

use superslm_format::{Config, Layers, limits};

use crate::family::Family;
use crate::rope::Rope;
use crate::settings::Settings;
use crate::{Error, folder};

/// The context that a model gets unless another is asked for. Its RoPE table then takes 2 or 4 MiB.
const DEFAULT_CONTEXT: usize = 8192;
const ATTENTION: &str = "models whose layers are all alike, and attend to every earlier token within the context";

pub(crate) struct Architecture {
    /// Complete but for the binary point and wide keys, and for what the tensors may overrule: `tied_head`, and the
    /// vocabulary if an adapter has resized it.
    pub(crate) config: Config,
    pub(crate) rope: Rope,
    pub(crate) settings: Settings,
}

impl Architecture {
    pub(crate) fn read(folder: &Path, context: Option<usize>) -> Result<Self, Error> {
        let settings = Settings::read(&folder.join(folder::CONFIG_FILE))?;
        let family = Family::of(&settings.require::<String>("model_type")?)?;
        refuse_unsupported(&settings, family)?;
        let epsilon = settings.get("rms_norm_eps")?.unwrap_or(1e-6);
        if !(1e-30..=1.0).contains(&epsilon) {
            let problem = format_args!("rms_norm_eps is {epsilon}, but must be from 1e-30 to 1");
            return Err(Error::invalid(&settings.path, problem));
        }
        let trained = settings.get("max_position_embeddings")?.unwrap_or(family.context);
        let rope = Rope::read(&settings, trained)?;
        // A window that holds the whole context hides nothing.
        let trained = windows(&settings, family)?.into_iter().flatten().fold(trained, usize::min);
        let context = context.unwrap_or(trained.min(DEFAULT_CONTEXT));
        if context > trained {
            let supported = format_args!("this model for up to {}", trained.min(limits::CONTEXT));
            return Err(Error::unsupported(format_args!("a context of {context} tokens"), supported));
        }

        let (hidden, heads): (usize, usize) =
            (settings.require("hidden_size")?, settings.require("num_attention_heads")?);
        let config = Config {
            layers: Layers::repeat(family.layer, settings.require("num_hidden_layers")?),
            hidden,
            feed_forward: settings.require("intermediate_size")?,
            heads,
            kv_heads: settings.get("num_key_value_heads")?.unwrap_or(heads),
            head_dim: settings.get("head_dim")?.or(family.head_dim).unwrap_or(hidden / heads.max(1)),
            vocabulary: settings.require("vocab_size")?,
            context,
            residual_point: 0,
            epsilon: to_scale(epsilon),
            tied_head: settings.get("tie_word_embeddings")?.unwrap_or(false),
        };
        config.validate()?;
        Ok(Self { config, rope, settings })
    }
}

fn refuse_unsupported(settings: &Settings, family: &Family) -> Result<(), Error> {
    // The second is MLX's name for it.
    if settings.is_on("quantization_config") || settings.is_on("quantization") {
        return Err(Error::unsupported("an already quantised checkpoint", folder::WEIGHTS));
    }
    settings.refuse_any(&["configuration_files"], "checkpoints whose settings are all in config.json")?;
    if let Some(activation) = settings.get::<String>("hidden_act")?.filter(|name| name != "silu" && name != "swish") {
        return Err(Error::unsupported(format_args!("the activation {activation:?}"), "models that use SiLU"));
    }
    settings.refuse_any(family.bias_settings, "models with no biases but Qwen2's")?;
    settings.refuse_any(&["per_layer_config", "kv_sharing_modes"], ATTENTION)?;
    if !settings.value("is_causal").is_null() && !settings.is_on("is_causal") {
        return Err(settings.refusal("is_causal", ATTENTION));
    }
    let layer_types: Vec<String> = settings.get("layer_types")?.unwrap_or_default();
    let known = ["full_attention", "attention", "sliding_attention", "chunked_attention"];
    match layer_types.iter().find(|kind| !known.contains(&kind.as_str())) {
        Some(kind) => Err(Error::unsupported(format_args!("a layer of type {kind:?} in layer_types"), ATTENTION)),
        None => Ok(()),
    }
}

/// How far back attention may be kept from looking. transformers' KV cache obeys these in any family.
fn windows(settings: &Settings, family: &Family) -> Result<[Option<usize>; 2], Error> {
    let sliding = match family.default_window {
        Some(_) if !settings.is_on("use_sliding_window") => None,
        Some(window) if !settings.values.contains_key("sliding_window") => Some(window),
        _ => settings.get("sliding_window")?,
    };
    Ok([sliding, settings.get("attention_chunk_size")?])
}

/// A positive number as a 15-bit mantissa and an exponent.
fn to_scale(value: f64) -> (u32, i32) {
    let (fraction, exponent) = libm::frexp(value);
    (((fraction * 32768.0).round() as u32).min(32767), exponent - 15)
}
