//! Renders a Jinja chat template as transformers does.

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Value, json};

use super::SUPPORTED;
use crate::Error;

const NAME: &str = "chat_template";
/// What one rendering may take. An instruction costs one, and so do 64 bytes that it makes or writes.
const FUEL: u64 = 1_000_000;
/// Bytes in what it writes. Each text of a chat format has a far lower limit.
const MOST_OUTPUT: usize = 1 << 20;
/// Tags that open or close a `generation` block. The template is parsed again for each.
const MOST_GENERATION_TAGS: usize = 64;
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

/// What a template is told, besides the messages.
#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) adds_generation_prompt: bool,
    /// transformers tells it nothing of thinking unless it is asked to.
    pub(super) thinks: Option<bool>,
}

pub(super) struct Jinja {
    environment: Environment<'static>,
}

impl Jinja {
    pub(super) fn new(mut source: String, variables: &BTreeMap<String, String>) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| Err::<String, _>(refusal(message)));
        environment.add_function("strftime_now", strftime);
        environment.add_filter("tojson", super::tojson::tojson);
        // Jinja does not count none as iterable, and minijinja does.
        environment.add_test("iterable", |value: minijinja::Value| !value.is_none() && value.try_iter().is_ok());
        for (name, text) in variables {
            environment.add_global(name.clone(), text.clone());
        }
        // transformers adds a block that only marks text for training. Where the parser stops at one, `with` stands in.
        for _ in 0..=MOST_GENERATION_TAGS {
            let Err(error) = environment.add_template_owned(NAME, source.clone()) else {
                return Ok(Self { environment });
            };
            let place = error.range().unwrap_or_default();
            match source.get(place.clone()) {
                Some("generation") => source.replace_range(place, "with"),
                Some("endgeneration") => source.replace_range(place, "endwith"),
                _ => return Err(failed(error)),
            }
        }
        Err(failed(refusal(format!("it has over {MOST_GENERATION_TAGS} generation tags"))))
    }

    pub(super) fn render(
        &self,
        messages: &[Value],
        tools: Option<&[Value]>,
        options: Options,
    ) -> Result<String, Error> {
        let mut variables = json!({
            "messages": messages, "tools": tools, "documents": null,
            "add_generation_prompt": options.adds_generation_prompt,
        });
        if tools.is_some() {
            // The name by which SmolLM3's first template takes them.
            variables["xml_tools"] = tools.into();
        }
        if let Some(thinks) = options.thinks {
            variables["enable_thinking"] = thinks.into();
        }
        let text = self
            .environment
            .get_template(NAME)
            .and_then(|template| template.render(Serde(&variables)))
            .map_err(failed)?;
        if text.len() > MOST_OUTPUT {
            return Err(failed(refusal(format!("it writes over {MOST_OUTPUT} bytes"))));
        }
        Ok(text)
    }
}

fn failed(error: minijinja::Error) -> Error {
    Error::unsupported(format_args!("a chat template that fails with \"{:.300}\"", error.to_string()), SUPPORTED)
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
