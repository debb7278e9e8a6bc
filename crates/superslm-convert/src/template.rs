//! Reduces a Jinja chat template to the text that it puts around each turn.

use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value, json};
use superslm_format::{Frame, Frames};

use crate::{Error, json};

/// Instructions that one rendering may take.
const FUEL: u64 = 1_000_000;
const SUPPORTED: &str = "chat templates that put fixed text around each turn";

/// A role and what it says.
type Turn<'a> = (&'a str, &'a str);

/// What `tokenizer_config.json` says about conversations.
pub(crate) struct Chat {
    /// A base model has none.
    pub(crate) frames: Option<Frames>,
    /// The spelling of the tokenizer's end token.
    pub(crate) end_token: Option<String>,
}

struct Template {
    source: String,
    /// The special tokens, which templates use by name.
    variables: Map<String, Value>,
}

impl Chat {
    pub(crate) fn read(folder: &Path) -> Result<Self, Error> {
        let path = folder.join("tokenizer_config.json");
        let config: Map<String, Value> = json::optional(json::read(&path))?.unwrap_or_default();
        let spelling = |value: &Value| value.get("content").unwrap_or(value).as_str().map(str::to_owned);
        let tokens = config.iter().filter(|(name, _)| name.ends_with("_token"));
        let variables: Map<_, _> =
            tokens.filter_map(|(name, value)| Some((name.clone(), spelling(value)?.into()))).collect();
        let end_token = config.get("eos_token").and_then(spelling);

        let source = match json::optional(json::read_text(&folder.join("chat_template.jinja")))? {
            Some(source) => Some(source),
            None => inline_template(&path, config.get("chat_template").unwrap_or(&Value::Null))?,
        };
        // Jinja reads every line ending as a line feed.
        let template = source.map(|source| Template { source: source.replace("\r\n", "\n"), variables });
        Ok(Self { frames: template.map(|template| template.frames()).transpose()?, end_token })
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

impl Template {
    fn render(&self, turns: &[Turn<'_>], asks_for_reply: bool) -> Result<String, Error> {
        let failed = |error| Error::unsupported(format_args!("a chat template that fails with \"{error}\""), SUPPORTED);
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<String, minijinja::Error> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let mut variables = self.variables.clone();
        let messages = turns.iter().map(|(role, content)| json!({"role": role, "content": content}));
        variables.insert("messages".to_owned(), messages.collect());
        variables.insert("add_generation_prompt".to_owned(), asks_for_reply.into());
        environment.render_str(&self.source, Serde(&variables)).map_err(failed)
    }

    fn frames(&self) -> Result<Frames, Error> {
        let frames = self.guess_frames()?;
        let turns = [("user", " Hi,\n\"you\" & <me>. "), ("assistant", "Héllo! "), ("user", ""), ("assistant", "1\n2")];
        let turns = [&turns[..], &[("user", "Bye")]].concat();
        for system in [Some("You are Mara.\n"), None] {
            for turns in [&turns[..1], &turns[..3], &turns] {
                let whole = system.map(|text| ("system", text)).into_iter().chain(turns.iter().copied());
                if self.render(&whole.collect::<Vec<_>>(), true)? != assemble(&frames, system, turns) {
                    return Err(Error::unsupported("a chat template that rewrites the text of turns", SUPPORTED));
                }
            }
        }
        Ok(frames)
    }

    /// Renders conversations of markers, and reads the frames from between them.
    fn guess_frames(&self) -> Result<Frames, Error> {
        const MARK: &str = "\u{e000}turn\u{e001}";
        let misfit = || Error::unsupported("a chat template whose frames depend on the conversation", SUPPORTED);
        let gaps = |roles: &[&str], asks_for_reply| {
            let turns: Vec<_> = roles.iter().map(|&role| (role, MARK)).collect();
            let gaps: Vec<_> = self.render(&turns, asks_for_reply)?.split(MARK).map(str::to_owned).collect();
            if gaps.len() == roles.len() + 1 { Ok(gaps) } else { Err(misfit()) }
        };
        let after = |text: &str, start: &str| text.strip_prefix(start).map(str::to_owned).ok_or_else(misfit);
        let before = |text: &str, end: &str| text.strip_suffix(end).map(str::to_owned).ok_or_else(misfit);

        let long = gaps(&["system", "user", "assistant", "user"], false)?;
        let assistant_close = gaps(&["system", "user", "assistant"], false)?.remove(3);
        let alone = gaps(&["user"], true)?;
        let user = Frame { open: after(&long[3], &assistant_close)?, close: long[4].clone() };
        Ok(Frames {
            system: Frame { open: long[0].clone(), close: before(&long[1], &user.open)? },
            no_system: before(&alone[0], &user.open)?,
            assistant: Frame { open: after(&long[2], &user.close)?, close: assistant_close },
            reply: after(&alone[1], &user.close)?,
            user,
        })
    }
}

/// The conversation as the frames give it, ready for a reply.
fn assemble(frames: &Frames, system: Option<&str>, turns: &[Turn<'_>]) -> String {
    let framed = |frame: &Frame, text: &str| [&frame.open, text, &frame.close].concat();
    let opening = system.map_or_else(|| frames.no_system.clone(), |text| framed(&frames.system, text));
    let turns =
        turns.iter().map(|&(role, text)| framed(if role == "user" { &frames.user } else { &frames.assistant }, text));
    [opening, turns.collect(), frames.reply.clone()].concat()
}
