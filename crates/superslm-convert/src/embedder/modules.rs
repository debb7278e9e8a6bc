//! The files in which sentence-transformers says what it does around a model.

use std::path::Path;

use serde::Deserialize;
use superslm_format::Pooling;

use crate::settings::Settings;
use crate::{Error, file, folder, json};

pub(super) const MODULES_FILE: &str = "modules.json";
const TEXT_FILE: &str = "sentence_bert_config.json";
const PROMPTS_FILE: &str = "config_sentence_transformers.json";

pub(super) const SUPPORTED: &str = "embedders that are a BERT or a supported language model, then pooling by the mean, \
    the first token or the last, and then perhaps normalising";

/// What older files have a flag for, and newer ones give as `pooling_mode`.
const MODES: [(&str, &str, Option<Pooling>); 6] = [
    ("pooling_mode_mean_tokens", "mean", Some(Pooling::Mean)),
    ("pooling_mode_cls_token", "cls", Some(Pooling::First)),
    ("pooling_mode_lasttoken", "lasttoken", Some(Pooling::Last)),
    ("pooling_mode_max_tokens", "max", None),
    ("pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens", None),
    ("pooling_mode_weightedmean_tokens", "weightedmean", None),
];

#[derive(Deserialize)]
struct Module {
    r#type: String,
    #[serde(default)]
    path: String,
}

pub(super) struct Modules {
    pub(super) pooling: Pooling,
    /// Whether the tokens of a prefix are pooled with the rest.
    pub(super) pools_prefix: bool,
    pub(super) normalises: bool,
    pub(super) length: Option<usize>,
    pub(super) lowers_case: bool,
    /// For a plain text, a query and a passage.
    pub(super) prefixes: [String; 3],
}

impl Module {
    fn class(&self) -> &str {
        self.r#type.rsplit('.').next().unwrap_or_default()
    }

    fn config(&self) -> String {
        format!("{}/{}", self.path, folder::CONFIG_FILE)
    }
}

fn list(checkpoint: &Path) -> Result<Option<Vec<Module>>, Error> {
    file::optional(json::read(&checkpoint.join(MODULES_FILE)))
}

/// The names of these files in `checkpoint`. The list of modules comes first, and says where the pooling's file is.
pub(crate) fn files(checkpoint: &Path) -> Vec<String> {
    let pooling = list(checkpoint).ok().flatten().into_iter().flatten().find(|module| module.class() == "Pooling");
    let pooling = pooling.map(|module| module.config()).filter(|name| folder::check_inside(checkpoint, name).is_ok());
    [MODULES_FILE, TEXT_FILE, PROMPTS_FILE].map(str::to_owned).into_iter().chain(pooling).collect()
}

impl Modules {
    /// Without a list of modules, sentence-transformers takes the mean.
    pub(super) fn read(checkpoint: &Path) -> Result<Self, Error> {
        let (mut pooling, mut pools_prefix, mut normalises) = (Pooling::Mean, true, false);
        if let Some(modules) = list(checkpoint)? {
            let classes = Vec::from_iter(modules.iter().map(Module::class));
            if !matches!(classes[..], ["Transformer", "Pooling"] | ["Transformer", "Pooling", "Normalize"]) {
                return Err(Error::unsupported(format_args!("an embedder of the modules {classes:.40?}"), SUPPORTED));
            } else if !["", "."].contains(&&*modules[0].path) {
                return Err(Error::unsupported("an embedder whose transformer is in a folder of its own", SUPPORTED));
            }
            folder::check_inside(&checkpoint.join(MODULES_FILE), &modules[1].config())?;
            let settings = Settings::read(&checkpoint.join(modules[1].config()))?;
            (pooling, pools_prefix) = (pooling_of(&settings)?, settings.get("include_prompt")?.unwrap_or(true));
            normalises = modules.len() == 3;
        }
        let [text, prompts] = [TEXT_FILE, PROMPTS_FILE].map(|name| Settings::read_if_present(&checkpoint.join(name)));
        let (text, prompts) = (text?, prompts?);
        prompts.refuse_any(&["truncate_dim"], SUPPORTED)?;
        let (length, lowers_case) = (text.get("max_seq_length")?, text.is_on("do_lower_case"));
        Ok(Self { pooling, pools_prefix, normalises, length, lowers_case, prefixes: prefixes(&prompts)? })
    }
}

fn pooling_of(settings: &Settings) -> Result<Pooling, Error> {
    let named = settings.value("pooling_mode");
    let is_chosen = |&&(flag, name, _): &&(&str, &str, Option<Pooling>)| match named.as_array() {
        Some(names) => names.contains(&name.into()),
        None if named.is_null() => settings.is_on(flag) || name == "mean" && settings.value(flag).is_null(),
        None => named == name,
    };
    match Vec::from_iter(MODES.iter().filter(is_chosen))[..] {
        [&(.., Some(pooling))] => Ok(pooling),
        ref modes => {
            let names = Vec::from_iter(modes.iter().map(|(_, name, _)| name));
            Err(Error::unsupported(format_args!("pooling by {names:?}"), SUPPORTED))
        }
    }
}

/// As `encode`, `encode_query` and `encode_document` choose them.
fn prefixes(settings: &Settings) -> Result<[String; 3], Error> {
    let named = |name: &str| settings.value("prompts")[name].as_str();
    let plain = settings.get::<String>("default_prompt_name")?.and_then(|name| named(&name));
    let passage = ["document", "passage", "corpus"].into_iter().find_map(named);
    Ok([plain, named("query").or(plain), passage.or(plain)].map(|text| text.unwrap_or_default().to_owned()))
}
