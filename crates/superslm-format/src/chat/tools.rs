//! The text with which a model is told of tools, calls them and is given their results.

use super::notation::Notation;

/// How a model was trained to use tools.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ToolFormat {
    /// How it is told of them.
    pub declaration: Declaration,
    /// How it calls them.
    pub calls: CallFormat,
    /// How it is given their results.
    pub results: ResultFormat,
}

/// The start of a conversation that has tools. It takes the place of the system prompt's wrapper.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Declaration {
    /// What comes before the system prompt.
    pub before_system: String,
    /// What stands between that and the first tool.
    pub after_system: String,
    /// What comes before the first tool when there is no system prompt.
    pub no_system: String,
    /// What stands between two tools.
    pub between: String,
    /// What follows the last tool.
    pub after: String,
    /// What then closes the message. There is none if the first user's text goes on in the same message.
    pub close: Option<String>,
    /// How each tool is written.
    pub notation: Notation,
    /// Whether only a tool's `function` is written, without the object around it.
    pub is_function_only: bool,
}

/// The text around the names and the values of calls. Each field is tokenized as if it stood alone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CallFormat<T = String> {
    /// What stands between the model's words and its first call.
    pub after_words: T,
    /// What comes before the first tool's name.
    pub open: T,
    /// What stands between a tool's name and its first argument's.
    pub before_arguments: T,
    /// What stands between an argument's name and its value.
    pub before_value: T,
    /// What stands between a value and the next argument's name.
    pub between_arguments: T,
    /// What ends the last call: after its last value, or after its name if it has no arguments.
    pub close: [T; 2],
    /// The same for any other call, up to the next tool's name. They are empty if a reply can have only one call.
    pub between_calls: [T; 2],
    /// How values are written.
    pub notation: Notation,
    /// Whether an argument that is a string has no quotes.
    pub has_bare_strings: bool,
}

/// The text around the results of one message's calls.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResultFormat {
    /// What comes before the first.
    pub open: String,
    /// What stands between two.
    pub between: String,
    /// What follows the last.
    pub close: String,
    /// Whether each is written as a JSON string.
    pub is_quoted: bool,
}

impl ToolFormat {
    /// Its texts that every tool format has, in the order of the file.
    pub fn texts(&self) -> impl Iterator<Item = &String> {
        let Declaration { before_system, after_system, no_system, between, after, .. } = &self.declaration;
        let results = [&self.results.open, &self.results.between, &self.results.close];
        [before_system, after_system, no_system, between, after].into_iter().chain(self.calls.texts()).chain(results)
    }
}

impl<T> CallFormat<T> {
    /// Its texts, in the order of the file.
    pub fn texts(&self) -> impl Iterator<Item = &T> {
        let first =
            [&self.after_words, &self.open, &self.before_arguments, &self.before_value, &self.between_arguments];
        first.into_iter().chain(&self.close).chain(&self.between_calls)
    }

    /// The same, with each text changed.
    pub fn map<U>(&self, mut change: impl FnMut(&T) -> U) -> CallFormat<U> {
        CallFormat {
            after_words: change(&self.after_words),
            open: change(&self.open),
            before_arguments: change(&self.before_arguments),
            before_value: change(&self.before_value),
            between_arguments: change(&self.between_arguments),
            close: self.close.each_ref().map(&mut change),
            between_calls: self.between_calls.each_ref().map(&mut change),
            notation: self.notation,
            has_bare_strings: self.has_bare_strings,
        }
    }
}

impl CallFormat {
    /// What the name of a tool or of an argument cannot have, besides control characters. It is one of these that ends
    /// a name.
    pub const NOT_IN_NAMES: [char; 9] = ['"', '\'', '\\', '<', '>', '(', ')', '=', '/'];

    /// Whether it is plain where a call starts, and where each name and value ends.
    pub fn is_readable(&self) -> bool {
        let ends_a_name =
            |text: &str| text.starts_with(|first: char| first.is_control() || Self::NOT_IN_NAMES.contains(&first));
        let ends_a_value = |text: &str| match self.has_bare_strings {
            true => text.starts_with(['<', '\n']),
            false => text.starts_with(|first: char| !(first.is_alphanumeric() || "+-.".contains(first))),
        };
        let more = |index: usize| Some(&self.between_calls[index]).filter(|_| !self.between_calls[0].is_empty());
        self.open.starts_with(['<', '[', '{'])
            && self.notation.indent == 0
            && [&self.before_arguments, &self.before_value, &self.close[1]]
                .into_iter()
                .chain(more(1))
                .all(|text| ends_a_name(text))
            && [&self.between_arguments, &self.close[0]].into_iter().chain(more(0)).all(|text| ends_a_value(text))
    }

    /// Calls as JSON objects with a `name` and `arguments`, with this text around them and `between` them.
    pub fn json(open: &str, between: &str, close: &str) -> Self {
        const NAME: &str = r#"{"name": ""#;
        const ARGUMENTS: &str = r#"", "arguments": {"#;
        let ends = |next: &str| [format!("}}}}{next}"), format!("{ARGUMENTS}}}}}{next}")];
        Self {
            after_words: "\n".to_owned(),
            open: [open, NAME].concat(),
            before_arguments: [ARGUMENTS, "\""].concat(),
            before_value: "\": ".to_owned(),
            between_arguments: ", \"".to_owned(),
            close: ends(close),
            between_calls: ends(&[between, NAME].concat()),
            notation: Notation::JSON,
            has_bare_strings: false,
        }
    }

    /// Calls as a list in Python, such as `[sell(count=2)]`, with this text around it.
    pub fn python(open: &str, close: &str) -> Self {
        Self {
            after_words: String::new(),
            open: [open, "["].concat(),
            before_arguments: "(".to_owned(),
            before_value: "=".to_owned(),
            between_arguments: ", ".to_owned(),
            close: [format!(")]{close}"), format!("()]{close}")],
            between_calls: ["), ".to_owned(), "(), ".to_owned()],
            notation: Notation { is_python: true, ..Notation::JSON },
            has_bare_strings: false,
        }
    }
}
