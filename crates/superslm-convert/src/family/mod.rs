//! The families of models that convert. Each is read as a Llama, and then says what sets it apart.

mod gemma;
mod granite;
mod liquid;
mod llama;

use crate::Error;
use crate::architecture::Architecture;
use crate::names::Names;
use crate::settings::Settings;

pub(crate) const SUPPORTED: &str = "Llama (as Llama 3.2, SmolLM2 and MiniCPM5), SmolLM3, Qwen2, Qwen2.5, Qwen3, \
    Granite, Gemma 3 (text), LFM2, LFM2.5 and LFM3 models, without experts or Mamba layers";

/// The settings by which transformers' families count their experts.
const EXPERT_COUNTS: [&str; 4] = ["num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"];

pub(crate) struct Family {
    pub(crate) model_type: &'static str,
    pub(crate) names: &'static Names,
    /// What transformers takes for the settings that a config leaves out, as JSON.
    pub(crate) defaults: &'static str,
    /// The settings that would give it something that SuperSLM lacks. transformers ignores them in other families.
    pub(crate) refused: &'static [&'static str],
    /// Rewrites the settings that it spells in its own way as a Llama's.
    pub(crate) respell: fn(&mut Settings) -> Result<(), Error>,
    /// Gives the architecture its layers, and whatever else a Llama lacks.
    pub(crate) complete: fn(&mut Architecture) -> Result<(), Error>,
}

const FAMILIES: [&Family; 9] = [
    &llama::LLAMA,
    &llama::QWEN2,
    &llama::QWEN3,
    &llama::SMOLLM3,
    &granite::GRANITE,
    &granite::GRANITE4,
    &gemma::GEMMA3,
    &liquid::LFM2,
    &liquid::LFM3,
];

impl Family {
    pub(crate) fn named(model_type: &str) -> Result<&'static Self, Error> {
        FAMILIES.into_iter().find(|family| family.model_type == model_type).ok_or_else(|| {
            let has = |parts: &[&str]| parts.iter().any(|part| model_type.contains(part));
            let remark = match model_type {
                _ if has(&["moe", "mixtral"]) => ", which is a mixture of experts,",
                _ if has(&["mamba", "jamba", "zamba", "bamba", "falcon_h1", "nemotron_h"]) => {
                    ", which has Mamba layers,"
                }
                _ if has(&["qwen3_5", "qwen3_next"]) => ", which has Qwen3.5's recurrent layers,",
                "gemma3" | "lfm2_vl" | "lfm3_vl" => ", which also takes images,",
                "bert" => ", which embeds texts and cannot write them,",
                _ => "",
            };
            Error::unsupported(format_args!("the architecture {model_type:?}{remark}"), SUPPORTED)
        })
    }

    /// That of a checkpoint with this `config.json`.
    pub(crate) fn of(settings: &Settings) -> Result<&'static Self, Error> {
        let model_type: String = settings.require("model_type")?;
        // transformers ignores a stray count in a family that has no experts.
        Self::named(&model_type).or_else(|unknown| refuse_experts(settings).and(Err(unknown)))
    }
}

fn refuse_experts(settings: &Settings) -> Result<(), Error> {
    let Some(count) = EXPERT_COUNTS.into_iter().find(|&count| settings.is_on(count)) else { return Ok(()) };
    let what = format_args!("a mixture of experts ({}, with {count})", settings.value("model_type"));
    Err(Error::unsupported(what, SUPPORTED))
}
