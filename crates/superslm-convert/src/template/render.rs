//! Renders a Jinja chat template as transformers does.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, ErrorKind};
use regex::Regex;
use serde_json::{Map, Value, json};

use super::SUPPORTED;
use crate::Error;

/// Bytes in a template.
const MOST_SOURCE: usize = 64 << 10;
/// Instructions that one rendering may take.
const FUEL: u64 = 1_000_000;
/// Bytes in what it writes. Each piece of a frame has a far lower limit.
const MOST_OUTPUT: usize = 1 << 20;
/// Bytes in a string that it stores, and items in a list. One that doubled them would otherwise take all memory in a few
/// dozen instructions.
const MOST_STORED_BYTES: usize = 32 << 10;
const MOST_STORED_ITEMS: usize = 4096;
/// Lists and maps inside one another there, since printing or dropping them recurses.
const MOST_STORED_DEPTH: usize = 16;
/// Midnight on Friday 26 July 2024, the date that Llama 3's templates fall back on. Today's would make a model's
/// tokens depend on when it was converted.
const DATE: [(&str, &str); 17] = [
    ("Y", "2024"),
    ("y", "24"),
    ("m", "07"),
    ("-m", "7"),
    ("b", "Jul"),
    ("B", "July"),
    ("d", "26"),
    ("-d", "26"),
    ("e", "26"),
    ("a", "Fri"),
    ("A", "Friday"),
    ("F", "2024-07-26"),
    ("H", "00"),
    ("M", "00"),
    ("S", "00"),
    ("T", "00:00:00"),
    ("%", "%"),
];

/// A role and what it says.
pub(super) type Turn<'a> = (&'a str, &'a str);

/// What a rendering ends by asking for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Asks {
    Nothing,
    Reply,
    Thought,
}

pub(super) struct Template {
    source: String,
    /// The special tokens, which templates use by name.
    variables: Map<String, Value>,
}

impl Template {
    pub(super) fn new(source: &str, variables: Map<String, Value>) -> Result<Self, Error> {
        if source.len() > MOST_SOURCE {
            return Err(Error::unsupported(format_args!("a chat template of over {MOST_SOURCE} bytes"), SUPPORTED));
        }
        // The block only marks text for training.
        let generation = Regex::new(r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})").expect("the pattern is well formed");
        let source = generation.replace_all(source, |tag: &regex::Captures<'_>| {
            [&tag[1], if tag.get(2).is_some() { " endif " } else { " if true " }, &tag[3]].concat()
        });
        let assignment =
            r#"(?s)(\{%[-+]?\s*set\s[[:word:].,\s]+=)((?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^'"])*?)([-+]?%\})"#;
        let source =
            Regex::new(assignment).expect("the pattern is well formed").replace_all(&source, "$1 ($2) | small $3");
        // Jinja reads every line ending as a line feed.
        Ok(Self { source: source.replace("\r\n", "\n").replace('\r', "\n"), variables })
    }

    pub(super) fn render(&self, turns: &[Turn<'_>], asks: Asks) -> Result<String, Error> {
        let failed = |error| Error::unsupported(format_args!("a chat template that fails with \"{error}\""), SUPPORTED);
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| Err::<String, _>(refusal(message)));
        environment.add_function("strftime_now", strftime);
        environment.add_filter("small", small);
        // Jinja does not count none as iterable, and minijinja does.
        environment.add_test("iterable", |value: minijinja::Value| !value.is_none() && value.try_iter().is_ok());
        let mut variables = self.variables.clone();
        let messages = turns.iter().map(|(role, content)| json!({"role": role, "content": content}));
        let given = [
            ("messages", messages.collect()),
            ("add_generation_prompt", (asks != Asks::Nothing).into()),
            ("enable_thinking", (asks == Asks::Thought).into()),
            ("tools", Value::Null),
            ("documents", Value::Null),
        ];
        variables.extend(given.map(|(name, value)| (name.to_owned(), value)));
        let (template, mut room) = (environment.template_from_str(&self.source).map_err(failed)?, vec![0; MOST_OUTPUT]);
        let mut rest = &mut room[..];
        match template.render_captured_to(Serde(&variables), &mut rest).map(drop) {
            Err(_) if rest.is_empty() => Err(failed(refusal(format!("it writes over {MOST_OUTPUT} bytes")))),
            Err(error) => Err(failed(error)),
            Ok(()) => {
                let length = MOST_OUTPUT - rest.len();
                Ok(String::from_utf8_lossy(&room[..length]).into_owned())
            }
        }
    }
}

fn small(value: minijinja::Value) -> Result<minijinja::Value, minijinja::Error> {
    let (mut waiting, mut items) = (vec![(value.clone(), 0)], 0);
    while let Some((value, depth)) = waiting.pop() {
        let (bytes, kind) = (value.as_str().map(str::len), value.kind());
        items += if bytes.is_some() { 0 } else { value.len().unwrap_or(0) };
        for (count, most, what) in [
            (bytes.unwrap_or(0), MOST_STORED_BYTES, "bytes"),
            (items, MOST_STORED_ITEMS, "items"),
            (depth, MOST_STORED_DEPTH, "levels"),
        ] {
            if count > most {
                return Err(refusal(format!("it stores over {most} {what}")));
            }
        }
        if let ValueKind::Seq | ValueKind::Map = kind {
            let inner = |item| if kind == ValueKind::Map { value.get_item(&item).unwrap_or_default() } else { item };
            waiting.extend(value.try_iter()?.map(|item| (inner(item), depth + 1)));
        }
    }
    Ok(value)
}

fn refusal(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}

fn strftime(mut format: &str) -> Result<String, minijinja::Error> {
    let mut date = String::new();
    while let Some((text, rest)) = format.split_once('%') {
        let known = DATE.iter().find_map(|(directive, value)| Some((value, rest.strip_prefix(directive)?)));
        let (value, after) = known.ok_or_else(|| refusal(format!("strftime_now has no %{rest:.1}")))?;
        date.extend([text, value]);
        format = after;
    }
    Ok(date + format)
}
