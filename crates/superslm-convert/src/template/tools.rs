//! Works out a template's tool format from what it renders, and checks that with the library's own renderer.

use serde_json::{Value, json};
use superslm_format::chat::Role::{Assistant, System, User};
use superslm_format::chat::{
    CallFormat, ChatLayout, Declaration, Message, Notation, Position, Renderer, ResultFormat, ToolFormat,
};

use super::layout::{MARK, Probe, message};

/// The names of the test's tools and of their arguments, and two values. No template has these of its own.
const NAMES: [&str; 2] = ["zq_first", "zq_second"];
const KEYS: [&str; 2] = ["zq_left", "zq_right"];
const VALUES: [u32; 2] = [70_513, 70_517];

type Call = (&'static str, Value);

/// A template that knows of tools, and its layout without them.
struct ToolProbe<'a> {
    probe: Probe<'a>,
    layout: &'a ChatLayout,
    tools: [Value; 2],
}

/// The format of a template that declares tools in a way that can be had. If it leaves calls to the game to write, the
/// format has none yet, and [`conventional_calls`] gives those.
pub(super) fn tool_format(probe: Probe<'_>, layout: &ChatLayout) -> Option<ToolFormat> {
    let tools = NAMES.map(|name| {
        let properties = json!({KEYS[0]: {"type": "string", "default": null}, KEYS[1]: {"enum": [1, true]}});
        let parameters = json!({"type": "object", "properties": properties, "required": []});
        let function = json!({"name": name, "description": "It's <é>.", "parameters": parameters});
        json!({"type": "function", "function": function})
    });
    let probe = ToolProbe { probe, layout, tools };
    let writes_calls = probe.after_calls("", &[(NAMES[0], json!({}))])?.contains(NAMES[0]);
    let calls = if writes_calls { probe.calls()? } else { CallFormat::default() };
    let format = ToolFormat { declaration: probe.declaration()?, results: probe.results()?, calls };
    probe.renders_like(&format).then_some(format)
}

/// How the models that have one of these marks call tools, which their templates do not say.
pub(crate) fn conventional_calls(declaration: &Declaration, is_token: impl Fn(&str) -> bool) -> Option<CallFormat> {
    let is_asked_for = |mark| [&declaration.no_system, &declaration.after].iter().any(|text| text.contains(mark));
    if is_asked_for("<tool_call>") {
        Some(CallFormat::json("<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>"))
    } else if is_asked_for("<|tool_call|>") {
        Some(CallFormat::json("<|tool_call|>[", ", ", "]"))
    } else {
        is_token("<|tool_call_start|>").then(|| CallFormat::python("<|tool_call_start|>", "<|tool_call_end|>"))
    }
}

/// The text before, between and after `marks`, which `text` has in this order.
fn around<const N: usize>(mut text: &str, marks: [&str; N]) -> Option<([String; N], String)> {
    let mut gaps = [const { String::new() }; N];
    for (gap, mark) in gaps.iter_mut().zip(marks) {
        let before;
        (before, text) = text.split_once(mark)?;
        before.clone_into(gap);
    }
    Some((gaps, text.to_owned()))
}

fn message_with_calls(words: &str, calls: &[Call]) -> Value {
    let call =
        |(name, arguments): &Call| json!({"type": "function", "function": {"name": name, "arguments": arguments}});
    json!({"role": "assistant", "content": words, "tool_calls": Value::from_iter(calls.iter().map(call))})
}

impl ToolProbe<'_> {
    fn render(&self, messages: &[Value]) -> Option<String> {
        self.probe.render_with_tools(messages, &self.tools)
    }

    fn declaration(&self) -> Option<Declaration> {
        let with_system = self.render(&[message("system", MARK), message("user", MARK)])?;
        let without = self.render(&[message("user", MARK)])?;
        let indented =
            [(2, 0), (2, 2), (4, 0), (4, 4)].map(|(indent, margin)| Notation { indent, margin, ..Notation::JSON });
        let notations = [Notation::JSON, Notation::PYTHON].into_iter().chain(indented);
        let mut ways =
            [false, true].into_iter().flat_map(|only| notations.clone().map(move |notation| (notation, only)));
        ways.find_map(|(notation, is_function_only)| {
            let write = |tool: &Value| notation.write(if is_function_only { &tool["function"] } else { tool });
            let [first, second] = self.tools.each_ref().map(write);
            let ([before_system, after_system, between, rest], _) =
                around(&with_system, [MARK, &first, &second, MARK])?;
            let ([no_system], _) = around(&without, [&first])?;
            let (after, close) = self.split_close(&rest);
            Some(Declaration {
                before_system,
                after_system,
                no_system,
                between,
                after,
                close,
                notation,
                is_function_only,
            })
        })
    }

    /// Splits the text between the last tool and the first user's text into what ends the tools and their message.
    fn split_close(&self, text: &str) -> (String, Option<String>) {
        let Some(closed) = text.strip_suffix(&self.layout.user.open) else { return (text.to_owned(), None) };
        let closes = [&self.layout.system.close, &self.layout.user.close];
        let close = closes.into_iter().filter(|&close| closed.ends_with(close)).max_by_key(|close| close.len());
        let close = close.cloned().unwrap_or_default();
        (closed[..closed.len() - close.len()].to_owned(), Some(close))
    }

    /// What is written for a message of the model's, between its opening and its closing text.
    fn after_calls(&self, words: &str, calls: &[Call]) -> Option<String> {
        let text = self.render(&[message("user", MARK), message_with_calls(words, calls), message("tool", "")])?;
        let wrapper = &self.layout.assistant;
        let ([.., inside], _) = around(&text, [MARK, &wrapper.open, &wrapper.close])?;
        Some(inside)
    }

    fn calls(&self) -> Option<CallFormat> {
        let values = VALUES.map(|value| value.to_string());
        let (full, empty) = ((NAMES[0], json!({KEYS[0]: VALUES[0], KEYS[1]: VALUES[1]})), (NAMES[1], json!({})));
        let one = self.after_calls("", std::slice::from_ref(&full))?;
        let ([open, before_arguments, before_value, between_arguments, _], close) =
            around(&one, [NAMES[0], KEYS[0], &values[0], KEYS[1], &values[1]])?;
        let (_, close_after_name) = around(&self.after_calls("", std::slice::from_ref(&empty))?, [NAMES[1]])?;

        let several = self.after_calls("", &[full.clone(), empty, full.clone()]);
        let gaps = several.and_then(|text| around(&text, [&values[1], NAMES[1], NAMES[0]]));
        let between_calls = gaps.map(|([_, after_value, after_name], _)| [after_value, after_name]).unwrap_or_default();
        let after_words = self.after_calls(MARK, &[full]).and_then(|text| around(&text, [MARK, &open]));
        let after_words = after_words.map_or("\n".to_owned(), |([_, gap], _)| gap);

        let nested = json!({"a": [true, null, "b"]});
        let text = self.after_calls("", &[(NAMES[0], json!({KEYS[0]: nested, KEYS[1]: MARK}))])?;
        let notations = [Notation::JSON, Notation::PYTHON, Notation { is_python: true, ..Notation::JSON }];
        let format = CallFormat {
            notation: notations.into_iter().find(|notation| text.contains(&notation.write(&nested)))?,
            has_bare_strings: text.contains(&[&before_value, MARK].concat()),
            close: [close, close_after_name],
            after_words,
            open,
            before_arguments,
            before_value,
            between_arguments,
            between_calls,
        };
        format.is_readable().then_some(format)
    }

    fn results(&self) -> Option<ResultFormat> {
        let calls = message_with_calls("", &[(NAMES[0], json!({}))]);
        let text = self.render(&[message("user", MARK), calls, message("tool", KEYS[0]), message("tool", KEYS[1])])?;
        let is_quoted = text.rsplit_once(MARK)?.1.contains(&format!("\"{}\"", KEYS[0]));
        let [first, second] = KEYS.map(|key| if is_quoted { format!("\"{key}\"") } else { key.to_owned() });
        let ([.., open, between], rest) =
            around(&text, [MARK, &self.layout.assistant.open, &self.layout.assistant.close, &first, &second])?;
        Some(ResultFormat {
            open,
            between,
            close: rest.strip_suffix(&self.layout.generation_prompt)?.to_owned(),
            is_quoted,
        })
    }

    /// Whether `format` gives what the template gives, for a conversation with two rounds of calls.
    fn renders_like(&self, format: &ToolFormat) -> bool {
        let layout = ChatLayout { tools: Some(format.clone()), ..self.layout.clone() };
        let first = [(NAMES[0], json!({KEYS[0]: "é 1", KEYS[1]: [1, false, {"a": null}]}))];
        let second = [(NAMES[1], json!({})), (NAMES[0], json!({KEYS[1]: -2.5}))];
        let second = &second[..if format.calls.between_calls[0].is_empty() { 1 } else { 2 }];
        ["", "You are\nMara."].into_iter().all(|system| {
            let (mut renderer, mut messages) = (Renderer::new(&layout, Position::Start), Vec::new());
            renderer.system_with_tools(vec![system], &self.tools, Vec::new(), char::is_whitespace);
            messages.extend((!system.is_empty()).then(|| message(System.name(), system)));
            for (calls, request) in [(&first[..], "Hello."), (second, "Go on.")] {
                renderer.message(&Message::text(User, request), char::is_whitespace);
                messages.extend([message(User.name(), request), message_with_calls("", calls)]);
                if format.calls.open.is_empty() {
                    renderer.message(&Message::text(Assistant, ""), char::is_whitespace);
                } else {
                    renderer.calls("", calls, char::is_whitespace);
                }
                renderer.results(calls.iter().map(|_| "{\"a\": 1}"));
                messages.extend(calls.iter().map(|_| message("tool", "{\"a\": 1}")));
                if calls == first {
                    renderer.message(&Message::text(Assistant, "Done."), char::is_whitespace);
                    messages.push(message(Assistant.name(), "Done."));
                }
            }
            renderer.generation_prompt();
            self.render(&messages) == Some(renderer.text())
        })
    }
}
