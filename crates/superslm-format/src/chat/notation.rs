//! Writes JSON values as chat templates do.

use std::iter;

use serde_json::Value;

/// How values are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Notation {
    /// Whether `true`, `false` and `null` are `True`, `False` and `None`.
    pub is_python: bool,
    /// Whether strings have single quotes.
    pub has_single_quotes: bool,
    /// The spaces that each level of nesting adds to its lines. With none, a value takes one line.
    pub indent: u8,
    /// The spaces that every line but the first starts with, besides those.
    pub margin: u8,
}

impl Notation {
    /// One line of JSON, with a space after each comma and colon.
    pub const JSON: Self = Self { is_python: false, has_single_quotes: false, indent: 0, margin: 0 };
    /// What Python prints.
    pub const PYTHON: Self = Self { is_python: true, has_single_quotes: true, ..Self::JSON };

    /// What stands around a string.
    pub fn quote(self) -> char {
        if self.has_single_quotes { '\'' } else { '"' }
    }

    /// Its words for `null`, `true` and `false`.
    pub fn constants(self) -> [&'static str; 3] {
        if self.is_python { ["None", "True", "False"] } else { ["null", "true", "false"] }
    }

    /// The text of `value`, with `quote` around every string.
    pub fn write_quoted(self, value: &Value, quote: char) -> String {
        self.write_nested(value, self.margin.into(), &|_| quote)
    }

    /// The text of `value`. As in Python, a string that has an apostrophe gets double quotes if that spares an escape.
    pub fn write(self, value: &Value) -> String {
        let quote = |text: &str| if text.contains('\'') && !text.contains('"') { '"' } else { self.quote() };
        self.write_nested(value, self.margin.into(), &quote)
    }

    fn write_nested(self, value: &Value, margin: usize, quote: &dyn Fn(&str) -> char) -> String {
        let inner = margin + usize::from(self.indent);
        let nested = |value| self.write_nested(value, inner, quote);
        let (brackets, parts): (_, Vec<_>) = match value {
            Value::Null => return self.constants()[0].to_owned(),
            Value::Bool(is_true) => return self.constants()[if *is_true { 1 } else { 2 }].to_owned(),
            Value::Number(number) => return number.to_string(),
            Value::String(text) => return quoted(text, quote(text)),
            Value::Array(items) => (["[", "]"], items.iter().map(nested).collect()),
            Value::Object(members) => {
                let member = |(name, value): (&String, _)| [quoted(name, quote(name)), nested(value)].join(": ");
                (["{", "}"], members.iter().map(member).collect())
            }
        };
        if self.indent == 0 || parts.is_empty() {
            return brackets.join(&parts.join(", "));
        }
        let [line, last_line] = [inner, margin].map(|width| iter::once('\n').chain(iter::repeat_n(' ', width)));
        let (line, last_line) = (String::from_iter(line), String::from_iter(last_line));
        brackets.join(&[&*line, &parts.join(&format!(",{line}")), &last_line].concat())
    }
}

fn quoted(text: &str, quote: char) -> String {
    if quote == '"' {
        return Value::from(text).to_string();
    }
    let escaped = |part| {
        let json = quoted(part, '"');
        json[1..json.len() - 1].replace('\'', "\\'")
    };
    format!("'{}'", text.split('"').map(escaped).collect::<Vec<_>>().join("\""))
}
