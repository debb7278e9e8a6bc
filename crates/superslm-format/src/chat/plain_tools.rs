//! The tool format for a model whose chat template has none. Changing its text changes such a model's replies.

use std::borrow::Cow;

use super::format::ChatLayout;
use super::tools::{CallFormat, Declaration, ResultFormat, ToolFormat};

const INTRODUCTION: &str = "You can call these tools:\n<tools>[";
const INSTRUCTIONS: &str = "]</tools>\n\nIf none of the tools fits, answer in words. If a tool can do what the user \
    asks, your whole answer is a call to it, which starts with <tool_call>. Your answer must have exactly this format, \
    and no other text:\n";
const EXAMPLE: &str = r#"<tool_call>[{"name": "tool_name", "arguments": {"argument_name": "value"}}]</tool_call>"#;
/// A small model that was not trained on tools hardly ever makes a call, unless it seems to have made one before.
const EXAMPLE_REQUEST: &str = "Show me how you call a tool.";

impl ChatLayout {
    /// The model's own tool format, or else the plain one.
    pub fn tool_format(&self) -> Cow<'_, ToolFormat> {
        self.tools.as_ref().map_or_else(|| Cow::Owned(self.plain_tool_format()), Cow::Borrowed)
    }

    fn plain_tool_format(&self) -> ToolFormat {
        let Self { system, user, assistant, .. } = self;
        let (end, first) = self.folded_user.as_ref().map_or((&*system.close, user), |folded| ("", folded));
        let example = [end, &first.open, EXAMPLE_REQUEST, &first.close, &assistant.open, EXAMPLE, &assistant.close];
        ToolFormat {
            declaration: Declaration {
                before_system: system.open.clone(),
                after_system: ["\n\n", INTRODUCTION].concat(),
                no_system: [&system.open, INTRODUCTION].concat(),
                between: ", ".to_owned(),
                after: [INSTRUCTIONS, EXAMPLE].concat(),
                close: Some(example.concat()),
                ..Declaration::default()
            },
            calls: CallFormat::json("<tool_call>[", ", ", "]</tool_call>"),
            results: ResultFormat {
                open: [&user.open, "The tool answered: "].concat(),
                between: "\nThe next tool answered: ".to_owned(),
                close: ["\nNow tell me that, in your own words.", &user.close].concat(),
                is_quoted: false,
            },
        }
    }
}
