//! Reduces a Jinja chat template to the text that it puts around each turn.

mod jinja;
mod layout;
mod thinking;
mod tojson;
mod tools;
#[doc(hidden)]
pub mod trial;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use jinja::Jinja;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use superslm_format::chat::ChatFormat;
pub(crate) use tools::conventional_calls;

use crate::folder::{self, DEFAULT_TEMPLATE_FILE, TEMPLATE_FILE, TEMPLATES_FOLDER};
use crate::settings::Settings;
use crate::{Error, file, json, text};

const SUPPORTED: &str =
    "chat templates that put fixed text around each turn (another can be put in chat_template.jinja)";
/// Bytes in a template.
const MOST_SOURCE: usize = 64 << 10;
/// Enough for the deepest expression that a template has room for, and the deepest list that its fuel can build. Only
/// what is used of it takes memory.
const STACK_BYTES: usize = 256 << 20;
/// Real templates take milliseconds. Fuel does not count the work of comparing or walking lists that share their parts.
const MOST_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Template {
    pub(crate) source: String,
    /// The special tokens, which templates use by name.
    pub(crate) variables: BTreeMap<String, String>,
}

/// The template that transformers would take from a folder with this `tokenizer_config.json`, if it has one.
pub(crate) fn find(folder: &Path, config: &Settings) -> Result<Option<String>, Error> {
    for name in [DEFAULT_TEMPLATE_FILE, TEMPLATE_FILE] {
        if let Some(source) = file::optional(file::read_text(&folder.join(name), json::MAX_TEXT_BYTES))? {
            return Ok(Some(source));
        }
    }
    if !folder::list(&folder.join(TEMPLATES_FOLDER), &["jinja"]).is_empty() {
        return Err(Error::invalid(
            folder,
            format_args!("it has {TEMPLATES_FOLDER}, but no default: add {TEMPLATE_FILE}"),
        ));
    }
    let given = config.value("chat_template");
    let default = match given {
        Value::Null => return Ok(None),
        Value::Array(list) => list.iter().rfind(|named| named["name"] == "default").map(|named| &named["template"]),
        Value::Object(by_name) => by_name.get("default"),
        _ => Some(given),
    };
    let problem = "chat_template must be a template, or a list with one named \"default\"";
    default
        .and_then(Value::as_str)
        .map(|source| Some(source.to_owned()))
        .ok_or_else(|| Error::invalid(&config.path, problem))
}

impl Template {
    pub(crate) fn chat_format(&self) -> Result<ChatFormat, Error> {
        if self.source.len() > MOST_SOURCE {
            return Err(Error::unsupported(format_args!("a chat template of over {MOST_SOURCE} bytes"), SUPPORTED));
        }
        trial::check(self)?;
        self.chat_format_here().unwrap_or_else(|| Err(too_slow()))
    }

    /// On a thread of its own, so that how deep a template may go does not depend on the caller's stack. Gives nothing
    /// if that takes too long.
    fn chat_format_here(&self) -> Option<Result<ChatFormat, Error>> {
        let ((sender, receiver), Self { source, variables }) = (mpsc::channel(), self.clone());
        let reduce = move || thinking::chat_format(&Jinja::new(text::with_line_feeds(&source), &variables)?);
        if let Err(error) = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || _ = sender.send(reduce())) {
            return Some(Err(superslm::Error::Threads(error.to_string()).into()));
        }
        match receiver.recv_timeout(MOST_TIME) {
            Ok(format) => Some(format),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(crashes())),
        }
    }
}

fn too_slow() -> Error {
    Error::unsupported(format_args!("a chat template that runs for over {MOST_TIME:?}"), SUPPORTED)
}

fn crashes() -> Error {
    Error::unsupported("a chat template that exhausts the stack or the memory", SUPPORTED)
}
