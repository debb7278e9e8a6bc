//! Gemma 3: GELU, a norm after each part of a layer, and five layers with a window to each without.

use serde_json::json;
use superslm_format::{Activation, Attention, LayerSpec, Mixer};

use super::Family;
use crate::Error;
use crate::architecture::{Architecture, LayerType};
use crate::names::{self, Names};
use crate::settings::Settings;

pub(super) const GEMMA3: Family = Family {
    model_type: "gemma3_text",
    names: &Names {
        norms: ["input_layernorm", "pre_feedforward_layernorm"],
        post_norms: ["post_attention_layernorm", "post_feedforward_layernorm"],
        gain_offset: 1.0,
        ..names::LLAMA
    },
    defaults: r#"{
        "max_position_embeddings": 131072, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096,
        "tie_word_embeddings": true, "hidden_activation": "gelu_pytorch_tanh"
    }"#,
    // transformers gives `attn_logit_softcapping` to no attention of this family.
    refused: &["attention_bias", "final_logit_softcapping", "use_bidirectional_attention"],
    respell,
    complete,
};

/// Older configs give the two RoPEs as `rope_theta` with `rope_scaling`, and `rope_local_base_freq`.
fn respell(settings: &mut Settings) -> Result<(), Error> {
    settings.rename("hidden_activation", "hidden_act");
    let mut both = json!({});
    for (kind, base, default) in
        [(LayerType::Full, "rope_theta", 1e6), (LayerType::Sliding, "rope_local_base_freq", 1e4)]
    {
        let mut own = settings.value("rope_parameters")[kind.name()].as_object().cloned().unwrap_or_default();
        if kind == LayerType::Full {
            own.extend(settings.get::<serde_json::Map<_, _>>("rope_scaling")?.unwrap_or_default());
        }
        own.entry("rope_theta").or_insert(settings.get(base)?.unwrap_or(default).into());
        both[kind.name()] = own.into();
    }
    settings.values.remove("rope_scaling");
    settings.values.insert("rope_parameters".to_owned(), both);
    Ok(())
}

fn complete(model: &mut Architecture) -> Result<(), Error> {
    let (config, period) = (model.config, model.period("sliding_window_pattern", 6)?);
    model.scale_embedding((config.hidden as f64).sqrt());
    model.factors.query = (config.head_dim as f64 / model.settings.factor("query_pre_attn_scalar", 256.0)?).sqrt();
    let types =
        model.layer_types(|layer| if (layer + 1) % period == 0 { LayerType::Full } else { LayerType::Sliding })?;
    for (layer, kind) in types.into_iter().enumerate() {
        let plain = model.attention(kind)?;
        let attention = Attention { qk_norm: true, rope: Some(model.add_rope(Some(kind))?), ..plain };
        model.set(
            layer,
            LayerSpec { activation: Activation::Gelu, post_norms: true, ..LayerSpec::of(Mixer::Attention(attention)) },
        );
    }
    Ok(())
}
