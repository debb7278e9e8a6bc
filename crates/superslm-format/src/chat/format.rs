//! A chat template, reduced to the fixed text that it puts around each message. That text may hold control tokens.

use super::message::Role;
use super::tools::ToolFormat;

/// How a model wants a conversation written.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChatFormat {
    /// For replies that come at once.
    pub layout: ChatLayout,
    /// If the model can think.
    pub thinking: Option<Thinking>,
}

/// How a model thinks before it replies.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Thinking {
    /// For replies that follow a thought. In most models only its generation prompt differs from the usual layout's.
    pub layout: ChatLayout,
    /// What the model starts its thought with.
    pub open: String,
    /// What ends the thought. The model's own choice of its first token does too.
    pub close: String,
}

/// The text around the messages of a conversation.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ChatLayout {
    /// What comes first when there is no system prompt. It often holds a default one.
    pub no_system: String,
    /// The start of a wrapper's `open` that only separates messages, and so is left out before the first.
    pub separator: String,
    /// What asks the model to reply.
    pub generation_prompt: String,
    /// Around the system prompt.
    pub system: Wrapper,
    /// The system prompts that count as none.
    pub skipped_system: Skipped,
    /// Around a user's message.
    pub user: Wrapper,
    /// Around a finished message of the model's.
    pub assistant: Wrapper,
    /// If the system prompt is folded into the first user message: what stands around that user's text, instead of
    /// the system prompt's `close` and the user's wrapper.
    pub folded_user: Option<Wrapper>,
    /// If the template has a format for tools.
    pub tools: Option<ToolFormat>,
}

/// The text around one role's message.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Wrapper {
    /// What comes before the message.
    pub open: String,
    /// What comes after it.
    pub close: String,
    /// Where the message loses its white space.
    pub trim: Trim,
}

/// The ends of a message from which white space is dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Trim {
    /// Before the first other character.
    pub start: bool,
    /// After the last.
    pub end: bool,
    /// Before the first other character, but only line feeds.
    pub first_lines: bool,
}

/// The messages that a template leaves out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Skipped {
    /// It writes every one.
    #[default]
    Nothing,
    /// Those with no text at all.
    Empty,
    /// Those with no text once they are trimmed.
    Blank,
}

impl ChatFormat {
    /// The usual layout, and then the one for thinking.
    pub fn layouts(&self) -> impl Iterator<Item = &ChatLayout> {
        [&self.layout].into_iter().chain(self.thinking.as_ref().map(|thinking| &thinking.layout))
    }

    /// Whether thinking changes more than the generation prompt, so that the whole conversation is written another way.
    pub fn depends_on_thinking(&self) -> bool {
        self.thinking.as_ref().is_some_and(|Thinking { layout: other, .. }| {
            let own = &self.layout;
            (&own.no_system, &own.separator, own.skipped_system, &own.tools)
                != (&other.no_system, &other.separator, other.skipped_system, &other.tools)
                || own.wrappers().ne(other.wrappers())
        })
    }

    /// All its text.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let tags = self.thinking.iter().flat_map(|thinking| [&*thinking.open, &thinking.close]);
        self.layouts().flat_map(ChatLayout::texts).chain(tags)
    }
}

impl ChatLayout {
    /// What stands around a message of this role.
    pub fn wrapper(&self, role: Role) -> &Wrapper {
        match role {
            Role::System => &self.system,
            Role::User => &self.user,
            Role::Assistant => &self.assistant,
        }
    }

    /// Every wrapper, in the order of the file.
    pub fn wrappers(&self) -> impl Iterator<Item = &Wrapper> {
        // Every field is named, so that a new wrapper cannot be left out.
        let Self {
            system,
            user,
            assistant,
            folded_user,
            no_system: _,
            separator: _,
            generation_prompt: _,
            skipped_system: _,
            tools: _,
        } = self;
        [system, user, assistant].into_iter().chain(folded_user)
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        let wrappers = self.wrappers().flat_map(|wrapper| [&*wrapper.open, &wrapper.close]);
        let tools = self.tools.iter().flat_map(|tools| tools.texts().chain(&tools.declaration.close));
        let own = [&*self.no_system, &self.separator, &self.generation_prompt];
        own.into_iter().chain(wrappers).chain(tools.map(String::as_str))
    }
}
