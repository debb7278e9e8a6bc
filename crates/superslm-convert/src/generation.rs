//! Reads what a checkpoint says about generating: where a reply ends.
//!
//! Its sampling settings, repetition penalty and length limit are only defaults for a caller of transformers, and here
//! the game gives its own. Any other setting that would steer or end a reply is refused.

use std::path::Path;

use serde::Deserialize;

use crate::folder::GENERATION_FILE;
use crate::settings::Settings;
use crate::{Error, file};

const SUPPORTED: &str = "models whose replies end only at an end token, and are steered only by the game \
    (remove the setting, and give each request its own stop strings and decoder)";
/// These do something unless they are empty, false or zero.
const STEERING: [&str; 15] = [
    "stop_strings",
    "min_new_tokens",
    "exponential_decay_length_penalty",
    "bad_words_ids",
    "force_words_ids",
    "constraints",
    "sequence_bias",
    "suppress_tokens",
    "begin_suppress_tokens",
    "no_repeat_ngram_size",
    "encoder_no_repeat_ngram_size",
    "penalty_alpha",
    "dola_layers",
    "token_healing",
    "watermarking_config",
];
/// These do something with any value but the one beside them.
const NEUTRAL: [(&str, Option<f64>); 5] = [
    ("forced_bos_token_id", None),
    ("forced_eos_token_id", None),
    ("guidance_scale", Some(1.0)),
    ("encoder_repetition_penalty", Some(1.0)),
    ("num_beams", Some(1.0)),
];

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token id or a list of them")]
enum Ids {
    One(u32),
    Many(Vec<u32>),
}

/// The tokens at which a checkpoint's replies end. `generation_config.json` comes before `config.json`.
pub(crate) fn end_tokens(folder: &Path, config: &Settings) -> Result<Vec<u32>, Error> {
    let generation = file::optional(Settings::read(&folder.join(GENERATION_FILE)))?;
    let ends = read(generation.as_ref().unwrap_or(config))?;
    if ends.is_empty() { ids(config) } else { Ok(ends) }
}

/// Those that were saved beside an adapter.
pub(crate) fn adapter_end_tokens(folder: &Path) -> Result<Vec<u32>, Error> {
    read(&Settings::read_if_present(&folder.join(GENERATION_FILE))?)
}

fn read(settings: &Settings) -> Result<Vec<u32>, Error> {
    settings.refuse_any(&STEERING, SUPPORTED)?;
    for (name, neutral) in NEUTRAL {
        let value = settings.value(name);
        if !value.is_null() && (neutral.is_none() || value.as_f64() != neutral) {
            return Err(settings.refusal(name, SUPPORTED));
        }
    }
    // It counts the prompt, which has a token at least.
    if settings.value("min_length").as_f64() > Some(1.0) {
        return Err(settings.refusal("min_length", SUPPORTED));
    }
    ids(settings)
}

fn ids(settings: &Settings) -> Result<Vec<u32>, Error> {
    Ok(match settings.get("eos_token_id")? {
        Some(Ids::One(id)) => vec![id],
        Some(Ids::Many(ids)) => ids,
        None => Vec::new(),
    })
}
