//! The renderer's messages that have to do with tools.

use serde_json::Value;

use super::format::Trim;
use super::message::{Message, Part, Role};
use super::notation::Notation;
use super::render::{Position, Renderer, is_stripped, trimmed};

impl<'a> Renderer<'a> {
    /// Starts a conversation with a system prompt that declares `tools`, which are in OpenAI's form. Templates put the
    /// tools last, so text `after` them is a paragraph of its own.
    pub fn system_with_tools(
        &mut self,
        before: Vec<&'a str>,
        tools: &[Value],
        after: Vec<&'a str>,
        is_space: impl Fn(char) -> bool,
    ) {
        let (layout, is_space) = (self.layout, |character| is_stripped(character, &is_space));
        let format = &layout.tool_format().declaration;
        if before.iter().all(|text| text.is_empty()) {
            self.trusted(format.no_system.clone());
        } else {
            self.trusted(format.before_system.clone());
            trimmed(before, layout.system.trim, is_space).into_iter().for_each(|text| self.plain(text));
            self.trusted(format.after_system.clone());
        }
        for (index, tool) in tools.iter().enumerate() {
            if index > 0 {
                self.trusted(format.between.clone());
            }
            self.plain(format.notation.write(if format.is_function_only { &tool["function"] } else { tool }));
        }
        self.trusted(format.after.clone());

        let after = trimmed(after, Trim { start: true, end: true, first_lines: false }, is_space);
        if after.iter().any(|text| !text.is_empty()) {
            self.plain(if format.after.ends_with("\n\n") { "" } else { "\n\n" });
            after.into_iter().for_each(|text| self.plain(text));
            self.plain(if format.close.is_some() { "" } else { "\n\n" });
        }
        self.position = match &format.close {
            None => Position::InUser,
            Some(close) if *close == layout.system.close && layout.folded_user.is_some() => Position::InSystem,
            Some(close) => {
                self.trusted(close.clone());
                Position::BetweenMessages
            }
        };
    }

    /// Adds a message in which the model says `words`, and makes `calls`: each a tool's name and its arguments.
    pub fn calls(&mut self, words: &'a str, calls: &[(&'a str, Value)], is_space: impl Fn(char) -> bool + Copy) {
        let tool_format = self.layout.tool_format();
        let format = &tool_format.calls;
        if calls.len() > 1 && format.between_calls[0].is_empty() {
            // They came from another model, and this one makes one call a message.
            self.calls(words, &calls[..1], is_space);
            return self.calls("", &calls[1..], is_space);
        }
        self.message(&Message { role: Role::Assistant, parts: vec![Part::Text(words), Part::Generated] }, is_space);
        if !words.is_empty() {
            self.trusted(format.after_words.clone());
        }
        self.trusted(format.open.clone());
        for (index, (name, arguments)) in calls.iter().enumerate() {
            self.plain(*name);
            let mut has_arguments = false;
            for (name, value) in arguments.as_object().into_iter().flatten() {
                self.trusted(if has_arguments { &format.between_arguments } else { &format.before_arguments }.clone());
                self.plain(name.clone());
                self.trusted(format.before_value.clone());
                let bare = value.as_str().filter(|_| format.has_bare_strings);
                self.plain(bare.map_or_else(|| format.notation.write(value), str::to_owned));
                has_arguments = true;
            }
            let ends = if index + 1 == calls.len() { &format.close } else { &format.between_calls };
            self.trusted(ends[usize::from(!has_arguments)].clone());
        }
    }

    /// Adds the results of the calls before, if there are any.
    pub fn results(&mut self, results: impl IntoIterator<Item = &'a str>) {
        let (format, mut is_first) = (&self.layout.tool_format().results, true);
        for result in results {
            if std::mem::take(&mut is_first) {
                self.close_message();
                self.trusted(format.open.clone());
            } else {
                self.trusted(format.between.clone());
            }
            match format.is_quoted {
                true => self.plain(Notation::JSON.write(&result.into())),
                false => self.plain(result),
            }
        }
        if !is_first {
            self.trusted(format.close.clone());
            self.position = Position::BetweenMessages;
        }
    }
}
