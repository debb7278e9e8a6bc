//! Reduces a Jinja chat template to the text that it puts around each turn.

mod frames;
mod render;

use std::path::Path;

use render::Template;
use serde_json::{Map, Value};
use superslm_format::Frames;

use crate::{Error, file, json};

const SUPPORTED: &str =
    "chat templates that put fixed text around each turn (another can be put in chat_template.jinja)";

/// What `tokenizer_config.json` says about conversations.
pub(crate) struct Chat {
    /// A base model has none.
    pub(crate) frames: Option<Frames>,
    /// The spelling of the tokenizer's end token.
    pub(crate) end_token: Option<String>,
}

impl Chat {
    pub(crate) fn read(folder: &Path) -> Result<Self, Error> {
        let path = folder.join("tokenizer_config.json");
        let read = |path: &Path| file::optional(json::read::<Map<String, Value>>(path)).map(Option::unwrap_or_default);
        let mut config = read(&folder.join("special_tokens_map.json"))?;
        config.extend(read(&path)?.into_iter().filter(|(_, value)| !value.is_null()));
        let spelling = |value: &Value| value.get("content").unwrap_or(value).as_str().map(str::to_owned);
        let tokens = config.iter().filter(|(name, _)| name.ends_with("_token"));
        let variables: Map<_, _> =
            tokens.filter_map(|(name, value)| Some((name.clone(), spelling(value)?.into()))).collect();
        let end_token = config.get("eos_token").and_then(spelling);

        let source = match file::optional(file::read_text(&folder.join("chat_template.jinja"), json::MAX_TEXT_BYTES))? {
            Some(source) => Some(source),
            None => inline_template(&path, config.get("chat_template").unwrap_or(&Value::Null))?,
        };
        let template = source.map(|source| Template::new(&source, variables)).transpose()?;
        Ok(Self { frames: template.as_ref().map(frames::reduce).transpose()?, end_token })
    }
}

fn inline_template(path: &Path, value: &Value) -> Result<Option<String>, Error> {
    let default = |list: &'_ Vec<Value>| list.iter().find(|named| named["name"] == "default").cloned();
    match value.as_array().and_then(default).as_ref().map_or(value, |named| &named["template"]) {
        Value::Null => Ok(None),
        Value::String(source) => Ok(Some(source.clone())),
        _ => Err(Error::invalid(path, "chat_template must be a template, or a list with one named \"default\"")),
    }
}
