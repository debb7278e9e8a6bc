//! Reads `adapter_config.json`. A setting that would make PEFT compute something else is refused, never ignored.

use std::path::Path;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::SUPPORTED;
use super::targets::Targets;
use crate::{Error, json};

/// The most entries in `rank_pattern`, and in `alpha_pattern`: more than a model has modules.
const MAX_PATTERNS: usize = 1024;
/// Settings that are read here, or that only training looks at.
const KNOWN: [&str; 30] = [
    "alpha_pattern",
    "astra_config",
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "corda_config",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "init_lora_weights",
    "layers_pattern",
    "layers_to_transform",
    "loftq_config",
    "lora_alpha",
    "lora_dropout",
    "lora_ga_config",
    "megatron_core",
    "peft_type",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "runtime_config",
    "target_modules",
    "task_type",
    "use_rslora",
    "velora_config",
];
/// The ways of starting an adapter that leave the base's weights as they are.
const PLAIN_STARTS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];

#[derive(Deserialize)]
struct Stored {
    base_model_name_or_path: Option<String>,
    r: Option<f64>,
    lora_alpha: Option<f64>,
    use_rslora: Option<bool>,
    rank_pattern: Option<Map<String, Value>>,
    alpha_pattern: Option<Map<String, Value>>,
}

pub(crate) struct Settings {
    /// What it was trained on.
    pub(crate) base: Option<String>,
    pub(super) targets: Targets,
    rank: Patterned,
    alpha: Patterned,
    is_rank_stabilised: bool,
}

/// A number that some modules have their own of.
struct Patterned {
    usual: f64,
    exceptions: Vec<(Regex, f64)>,
}

impl Settings {
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        let all: Map<String, Value> = json::read(path)?;
        refuse_variants(&all)?;
        let stored: Stored = json::read(path)?;
        Ok(Self {
            base: stored.base_model_name_or_path.filter(|name| !name.is_empty()),
            targets: Targets::new(&all),
            rank: Patterned::new(path, "rank_pattern", stored.r, stored.rank_pattern)?,
            alpha: Patterned::new(path, "alpha_pattern", stored.lora_alpha, stored.alpha_pattern)?,
            is_rank_stabilised: stored.use_rslora == Some(true),
        })
    }

    pub(super) fn rank(&self, module: &str) -> f64 {
        self.rank.of(module)
    }

    /// What the product of a module's two matrices is multiplied by.
    pub(super) fn scale(&self, module: &str) -> f64 {
        self.alpha.of(module) / if self.is_rank_stabilised { self.rank(module).sqrt() } else { self.rank(module) }
    }
}

fn refuse_variants(all: &Map<String, Value>) -> Result<(), Error> {
    let is_set = |value: &Value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => true,
    };
    let is_plain = |name: &str, value: &Value| match name {
        "peft_type" => value == "LORA",
        "bias" => value == "none",
        "task_type" => value == "CAUSAL_LM",
        "init_lora_weights" => value == true || PLAIN_STARTS.iter().any(|start| value == start),
        _ => KNOWN.contains(&name),
    };
    // The kind comes first, since every other setting of another kind is strange.
    let settings = all.get_key_value("peft_type").into_iter().chain(all);
    match settings.into_iter().find(|(name, value)| is_set(value) && !is_plain(name, value)) {
        Some((name, _)) if name == "use_dora" => Err(Error::unsupported("a DoRA adapter (use_dora)", SUPPORTED)),
        Some((name, value)) => {
            Err(Error::unsupported(format_args!("an adapter with {name} set to {:.100}", value.to_string()), SUPPORTED))
        }
        None => Ok(()),
    }
}

impl Patterned {
    fn new(path: &Path, field: &str, usual: Option<f64>, patterns: Option<Map<String, Value>>) -> Result<Self, Error> {
        let patterns = patterns.unwrap_or_default();
        if patterns.len() > MAX_PATTERNS {
            return Err(Error::invalid(path, format_args!("{field} has more than {MAX_PATTERNS} entries")));
        }
        let exception = |(pattern, value): (String, Value)| {
            let refuse = |problem| Error::invalid(path, format_args!("{pattern:?} in {field} {problem}"));
            let regex = Regex::new(&format!(r"^(.*\.)?({pattern})$"));
            let regex =
                regex.map_err(|_| refuse("is not a regular expression, or has look-around or a back-reference"))?;
            Ok((regex, value.as_f64().ok_or_else(|| refuse("is not given a number"))?))
        };
        // PEFT's default for both the rank and alpha.
        Ok(Self {
            usual: usual.unwrap_or(8.0),
            exceptions: patterns.into_iter().map(exception).collect::<Result<_, Error>>()?,
        })
    }

    fn of(&self, module: &str) -> f64 {
        self.exceptions.iter().find(|(regex, _)| regex.is_match(module)).map_or(self.usual, |&(_, value)| value)
    }
}
