//! Works out a chat layout from what a template renders, and checks it with the library's own renderer.

use serde_json::{Value, json};
use superslm_format::chat::Role::{self, Assistant, System, User};
use superslm_format::chat::{ChatLayout, Message, Position, Renderer, Skipped, Trim, Wrapper};

use super::SUPPORTED;
use super::jinja::{Jinja, Options};
use crate::Error;

/// Stands for the text of a message.
pub(super) const MARK: &str = "\u{e000}turn\u{e001}";
/// The conversation from which a layout is worked out.
const ROLES: [Role; 4] = [System, User, Assistant, User];
/// Messages in the longest test conversation, which ends with a user's.
const LONGEST_PROBE: usize = 65;

/// A template, with what it is told of thinking.
#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    pub(super) jinja: &'a Jinja,
    pub(super) thinks: Option<bool>,
}

/// What closes a user's message and the model's.
struct Closes {
    user: String,
    assistant: String,
}

impl Probe<'_> {
    /// The simplest layout that gives what the template gives.
    pub(super) fn layout(self) -> Result<ChatLayout, Error> {
        let (gaps, mut has_tried) = (self.gaps(&ROLES, true)?, false);
        let closes: Vec<_> = self.final_closes().into_iter().chain([common_closes(&gaps)]).collect();
        for (has_separator, folds) in [(false, false), (true, false), (false, true), (true, true)] {
            for closes in &closes {
                let Some(layout) = self.candidate(&gaps, closes, folds)? else { continue };
                if layout.separator.is_empty() != has_separator {
                    has_tried = true;
                    if self.renders_like(&layout)? {
                        return Ok(layout);
                    }
                }
            }
        }
        Err(if has_tried { rewrites() } else { misfit() })
    }

    /// Renders a conversation of marks, and gives the text before, between and after them.
    pub(super) fn gaps(self, roles: &[Role], adds_generation_prompt: bool) -> Result<Vec<String>, Error> {
        let messages: Vec<_> = roles.iter().map(|&role| (role, MARK)).collect();
        let gaps: Vec<_> = self.render(&messages, adds_generation_prompt)?.split(MARK).map(str::to_owned).collect();
        if gaps.len() == roles.len() + 1 { Ok(gaps) } else { Err(misfit()) }
    }

    fn render(self, messages: &[(Role, &str)], adds_generation_prompt: bool) -> Result<String, Error> {
        let messages: Vec<_> = messages.iter().map(|(role, text)| message(role.name(), text)).collect();
        self.jinja.render(&messages, None, Options { adds_generation_prompt, thinks: self.thinks })
    }

    /// Gives nothing if the template refuses.
    pub(super) fn render_with_tools(self, messages: &[Value], tools: &[Value]) -> Option<String> {
        self.jinja.render(messages, Some(tools), Options { adds_generation_prompt: true, thinks: self.thinks }).ok()
    }

    /// What follows each role's message when it is the last.
    fn final_closes(self) -> Option<Closes> {
        let after = |messages: usize| self.gaps(&ROLES[..messages], false).ok()?.pop();
        Some(Closes { user: after(4)?, assistant: after(3)? })
    }

    /// The layout that has these `gaps` between the messages of [`ROLES`], if one with these `closes` does.
    fn candidate(self, gaps: &[String], closes: &Closes, folds: bool) -> Result<Option<ChatLayout>, Error> {
        let alone = self.gaps(&[User], true)?;
        // A folded message may close in a way of its own, so the reply is looked at after an ordinary one.
        let before_reply = if folds { &self.gaps(&ROLES[1..], true)?[1] } else { &gaps[2] };
        let (Some(user_open), Some(assistant_open), Some(generation_prompt)) = (
            gaps[3].strip_prefix(&closes.assistant),
            before_reply.strip_prefix(&closes.user),
            alone[1].strip_prefix(&closes.user),
        ) else {
            return Ok(None);
        };
        let (system_close, folded_user) =
            match (folds, gaps[1].strip_suffix(user_open), gaps[2].strip_suffix(assistant_open)) {
                (false, Some(close), _) => (close, None),
                (true, _, Some(close)) => (&*closes.user, Some(self.wrapper(1, &gaps[1], close)?)),
                _ => return Ok(None),
            };
        let first_open = common_end(&alone[0], user_open);
        Ok(Some(ChatLayout {
            no_system: alone[0][..alone[0].len() - first_open].to_owned(),
            separator: user_open[..user_open.len() - first_open].to_owned(),
            generation_prompt: generation_prompt.to_owned(),
            system: self.wrapper(0, &gaps[0], system_close)?,
            user: self.wrapper(3, user_open, &closes.user)?,
            assistant: self.wrapper(2, assistant_open, &closes.assistant)?,
            folded_user,
            tools: None,
            skipped_system: match ["", " "].map(|text| self.render(&[(System, text), (User, MARK)], true).ok()) {
                [_, Some(blank)] if blank == alone.join(MARK) => Skipped::Blank,
                [Some(empty), _] if empty == alone.join(MARK) => Skipped::Empty,
                _ => Skipped::Nothing,
            },
        }))
    }

    /// The wrapper of the message at `index` of [`ROLES`].
    fn wrapper(self, index: usize, open: &str, close: &str) -> Result<Wrapper, Error> {
        let with = |text: &str| {
            let mut messages = ROLES.map(|role| (role, MARK));
            messages[index].1 = text;
            self.render(&messages, true)
        };
        let plain = with(MARK)?;
        let drops = |before: &str, after: &str| with(&[before, MARK, after].concat()).map(|text| text == plain);
        let start = drops(" ", "")?;
        let trim = Trim { start, end: drops("", " ")?, first_lines: !start && drops("\n", "")? };
        Ok(Wrapper { open: open.to_owned(), close: close.to_owned(), trim })
    }

    /// Whether `layout` gives what the template gives, for text that templates are known to tidy, cut or escape.
    fn renders_like(self, layout: &ChatLayout) -> Result<bool, Error> {
        let long = "On and on. ".repeat(400);
        let requests = [" Hi,\n\"you\" & <me>. ", "", "\n\tA\n\n\nb  c\r\n\\ 'd'\n", &long, "Bye"];
        // A reply stays in the history as the model gave it, so only what changes an ordinary one matters.
        let replies = ["Héllo! ", "1\n2"];
        let mut whole = vec![(System, "\nYou are\n\nMara.\n")];
        for turn in 0..=LONGEST_PROBE / 2 {
            whole.extend([(User, requests[turn % requests.len()]), (Assistant, replies[turn % replies.len()])]);
        }
        let blank = [whole[0], (User, " ")];
        let mut conversations = Vec::from_iter(layout.folded_user.is_some().then_some(&blank[..]));
        for messages in [1, 3, 5, LONGEST_PROBE] {
            conversations.extend([&whole[..=messages], &whole[1..=messages]]);
        }

        for messages in conversations {
            let mut renderer = Renderer::new(layout, Position::Start);
            for &(role, text) in messages {
                renderer.message(&Message::text(role, text), char::is_whitespace);
            }
            renderer.generation_prompt();
            if self.render(messages, true)? != renderer.text() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// For a template that adds something after the last message: what both roles' messages end with, up to a tag or a
/// line.
fn common_closes(gaps: &[String]) -> Closes {
    let mut length = 0;
    for ((index, ours), theirs) in gaps[2].char_indices().zip(gaps[3].chars()) {
        if ours != theirs {
            break;
        } else if ours == '>' || ours == '\n' {
            length = index + 1;
        }
    }
    Closes { user: gaps[2][..length].to_owned(), assistant: gaps[2][..length].to_owned() }
}

/// The bytes of the longest text that both end with.
fn common_end(a: &str, b: &str) -> usize {
    a.chars().rev().zip(b.chars().rev()).take_while(|(a, b)| a == b).map(|(same, _)| same.len_utf8()).sum()
}

fn misfit() -> Error {
    Error::unsupported("a chat template whose text around each turn depends on the conversation", SUPPORTED)
}

fn rewrites() -> Error {
    Error::unsupported("a chat template that rewrites the text of turns, or drops some", SUPPORTED)
}

/// A message as a template takes it.
pub(super) fn message(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}
