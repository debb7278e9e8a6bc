//! Reads `adapter_config.json`. A setting that would make PEFT compute something else is refused, never ignored.

use std::collections::BTreeMap;
use std::path::Path;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::selection::Selection;
use super::{SUPPORTED, Target};
use crate::Error;
use crate::folder::ADAPTER_CONFIG_FILE;
use crate::settings::Settings;

/// The most entries in `rank_pattern`, and in `alpha_pattern`: more than a model has modules.
const MAX_PATTERNS: usize = 1024;
/// The last PEFT whose settings are all sorted into the next two lists.
const KNOWN_VERSION: [u64; 2] = [0, 22];
/// Settings that make it something other than LoRA.
const VARIANTS: [&str; 9] = [
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "monteclora_config",
    "target_parameters",
    "use_bdlora",
    "use_qalora",
];
/// Settings that are read here, that only training looks at, or whose effect is all in the tensors.
#[rustfmt::skip]
const PLAIN: [&str; 33] = [
    "alpha_pattern", "astra_config", "auto_mapping", "base_model_name_or_path", "bias", "corda_config",
    "ensure_weight_tying", "eva_config", "exclude_modules", "fan_in_fan_out", "inference_mode", "init_lora_weights",
    "layers_pattern", "layers_to_transform", "loftq_config", "lora_alpha", "lora_dropout", "lora_ga_config",
    "megatron_config", "megatron_core", "modules_to_save", "peft_type", "peft_version", "qalora_group_size", "r",
    "rank_pattern", "revision", "runtime_config", "target_modules", "task_type", "trainable_token_indices",
    "use_rslora", "velora_config",
];
/// The ways of starting an adapter that leave the base's weights as they are.
const PLAIN_STARTS: [&str; 5] = ["gaussian", "eva", "orthogonal", "mica", "nora"];

pub(crate) struct PeftConfig {
    /// What it was trained on.
    pub(crate) base: Option<String>,
    pub(super) selection: Selection,
    /// Whether what it does to the embedding is also done to a tied head.
    pub(super) keeps_tie: bool,
    trained_tokens: Option<TrainedTokens>,
    rank: Patterned,
    alpha: Patterned,
    is_rank_stabilised: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of tokens, or one for each module")]
enum TrainedTokens {
    OfEmbedding(Vec<usize>),
    ByModule(BTreeMap<String, Vec<usize>>),
}

/// A number that some modules have their own of.
struct Patterned {
    usual: f64,
    exceptions: Vec<(Regex, f64)>,
}

impl PeftConfig {
    pub(crate) fn read(folder: &Path) -> Result<Self, Error> {
        let settings = Settings::read(&folder.join(ADAPTER_CONFIG_FILE))?;
        refuse_variants(&settings)?;
        Ok(Self {
            base: settings.get::<String>("base_model_name_or_path")?.filter(|name| !name.is_empty()),
            selection: Selection::new(&settings)?,
            keeps_tie: settings.is_on("ensure_weight_tying"),
            trained_tokens: settings.get("trainable_token_indices")?,
            rank: Patterned::new(&settings, "r", "rank_pattern")?,
            alpha: Patterned::new(&settings, "lora_alpha", "alpha_pattern")?,
            is_rank_stabilised: settings.is_on("use_rslora"),
        })
    }

    pub(super) fn rank(&self, target: Target) -> f64 {
        self.rank.of(target)
    }

    /// What the product of a module's two matrices is multiplied by.
    pub(super) fn scale(&self, target: Target) -> f64 {
        self.alpha.of(target) / if self.is_rank_stabilised { self.rank(target).sqrt() } else { self.rank(target) }
    }

    /// The tokens whose rows in this table were trained.
    pub(super) fn trained_tokens(&self, table: Target) -> Option<&[usize]> {
        match self.trained_tokens.as_ref()? {
            TrainedTokens::OfEmbedding(tokens) => (table == Target::Embedding).then_some(tokens),
            TrainedTokens::ByModule(modules) => {
                modules.iter().find(|(end, _)| table.name().ends_with(*end)).map(|(_, tokens)| &tokens[..])
            }
        }
    }
}

fn refuse_variants(settings: &Settings) -> Result<(), Error> {
    let is_one_of = |name: &str, values: &[&str]| {
        let given = settings.value(name).as_str();
        given.is_none_or(|given| values.iter().any(|value| given.eq_ignore_ascii_case(value)))
    };
    // The kind comes first, since every other setting of another kind is strange.
    for (name, values) in
        [("peft_type", &["LORA"][..]), ("task_type", &["CAUSAL_LM"]), ("init_lora_weights", &PLAIN_STARTS)]
    {
        if !is_one_of(name, values) {
            return Err(settings.refusal(name, SUPPORTED));
        }
    }
    if settings.is_on("use_dora") {
        return Err(Error::unsupported("a DoRA adapter (use_dora)", SUPPORTED));
    }
    settings.refuse_any(&VARIANTS, SUPPORTED)?;

    // PEFT ignores a key that it does not know, such as a trainer's note. But a later PEFT may know more than this list.
    let version = settings.value("peft_version").as_str().unwrap_or_default().split('.');
    if version.take(2).map(|part| part.parse().unwrap_or(0)).gt(KNOWN_VERSION) {
        let is_new = |name: &&str| !PLAIN.contains(name) && !name.starts_with("unsloth");
        settings
            .refuse_any(&settings.values.keys().map(String::as_str).filter(is_new).collect::<Vec<_>>(), SUPPORTED)?;
    }
    Ok(())
}

impl Patterned {
    fn new(settings: &Settings, usual: &str, field: &str) -> Result<Self, Error> {
        let (path, patterns) = (&settings.path, settings.get::<Map<_, _>>(field)?.unwrap_or_default());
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
        Ok(Self {
            // PEFT's default for both the rank and alpha.
            usual: settings.get(usual)?.unwrap_or(8.0),
            exceptions: patterns.into_iter().map(exception).collect::<Result<_, Error>>()?,
        })
    }

    fn of(&self, target: Target) -> f64 {
        let module = target.name();
        self.exceptions.iter().find(|(regex, _)| regex.is_match(&module)).map_or(self.usual, |&(_, value)| value)
    }
}
