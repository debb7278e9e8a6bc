//! A chat format as a section of a model's file.

use super::format::{ChatFormat, ChatLayout, Skipped, Thinking, Trim, Wrapper};
use super::notation::Notation;
use super::tools::{CallFormat, Declaration, ResultFormat, ToolFormat};
use crate::error::within;
use crate::{Container, FormatError, SectionId, Tag, limits};

const ID: SectionId = Tag::CHAT.at(0);
const HAS_TOOLS: u32 = 8;

impl ChatFormat {
    /// The bytes of the chat section.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        write_layout(&mut out, &self.layout);
        write_number(&mut out, self.thinking.is_some().into());
        if let Some(Thinking { layout, open, close }) = &self.thinking {
            write_layout(&mut out, layout);
            write_text(&mut out, open);
            write_text(&mut out, close);
        }
        out
    }

    pub(crate) fn read(file: &Container) -> Result<Option<Self>, FormatError> {
        let Some(mut from) = file.get(ID).map(SectionReader) else { return Ok(None) };
        let layout = from.layout()?;
        let thinking = match from.flags(1)? {
            0 => None,
            _ => Some(Thinking { layout: from.layout()?, open: from.text()?, close: from.text()? }),
        };
        from.end()?;
        Ok(Some(Self { layout, thinking }))
    }
}

fn write_number(out: &mut Vec<u8>, number: u32) {
    out.extend(number.to_le_bytes());
}

fn write_text(out: &mut Vec<u8>, text: &str) {
    write_number(out, text.len() as u32);
    out.extend(text.bytes());
}

fn write_layout(out: &mut Vec<u8>, layout: &ChatLayout) {
    let flags = u32::from(layout.folded_user.is_some()) + 2 * layout.skipped_system as u32;
    write_number(out, flags + HAS_TOOLS * u32::from(layout.tools.is_some()));
    for text in [&layout.no_system, &layout.separator, &layout.generation_prompt] {
        write_text(out, text);
    }
    for Wrapper { open, close, trim } in layout.wrappers() {
        write_text(out, open);
        write_text(out, close);
        write_number(out, u32::from(trim.start) + 2 * u32::from(trim.end) + 4 * u32::from(trim.first_lines));
    }
    if let Some(tools) = &layout.tools {
        write_tools(out, tools);
    }
}

fn write_tools(out: &mut Vec<u8>, tools: &ToolFormat) {
    let ToolFormat { declaration, calls, results } = tools;
    let flags = [declaration.close.is_some(), declaration.is_function_only, calls.has_bare_strings, results.is_quoted];
    write_number(out, flags.into_iter().rfold(0, |higher, flag| 2 * higher + u32::from(flag)));
    for Notation { is_python, has_single_quotes, indent, margin } in [declaration.notation, calls.notation] {
        out.extend([is_python.into(), has_single_quotes.into(), indent, margin]);
    }
    tools.texts().chain(&declaration.close).for_each(|text| write_text(out, text));
}

/// What is left of a chat section.
pub(crate) struct SectionReader<'a>(pub(crate) &'a [u8]);

impl SectionReader<'_> {
    fn number(&mut self) -> Result<u32, FormatError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(|| ID.error("ends early"))?;
        self.0 = rest;
        Ok(u32::from_le_bytes(*bytes))
    }

    pub(crate) fn flags(&mut self, most: u32) -> Result<u32, FormatError> {
        within("a flag of the chat format", self.number()?, 0..=most)
    }

    pub(crate) fn text(&mut self) -> Result<String, FormatError> {
        let length = self.number()? as usize;
        within("the length of a text of the chat format", length, 0..=self.0.len().min(limits::CHAT_TEXT_BYTES))?;
        let text;
        (text, self.0) = self.0.split_at(length);
        str::from_utf8(text).map(str::to_owned).map_err(|_| ID.error("is not UTF-8"))
    }

    fn wrapper(&mut self) -> Result<Wrapper, FormatError> {
        let (open, close, flags) = (self.text()?, self.text()?, self.flags(7)?);
        Ok(Wrapper {
            open,
            close,
            trim: Trim { start: flags & 1 != 0, end: flags & 2 != 0, first_lines: flags & 4 != 0 },
        })
    }

    fn layout(&mut self) -> Result<ChatLayout, FormatError> {
        let flags = self.flags(HAS_TOOLS + 5)?;
        let skipped = within("a flag of the chat format", flags % HAS_TOOLS / 2, 0..=2)?;
        Ok(ChatLayout {
            skipped_system: [Skipped::Nothing, Skipped::Empty, Skipped::Blank][skipped as usize],
            no_system: self.text()?,
            separator: self.text()?,
            generation_prompt: self.text()?,
            system: self.wrapper()?,
            user: self.wrapper()?,
            assistant: self.wrapper()?,
            folded_user: if flags & 1 != 0 { Some(self.wrapper()?) } else { None },
            tools: if flags & HAS_TOOLS != 0 { Some(self.tools()?) } else { None },
        })
    }

    fn notation(&mut self) -> Result<Notation, FormatError> {
        let [is_python, has_single_quotes, indent, margin] = self.number()?.to_le_bytes();
        within("a flag of the chat format", is_python | has_single_quotes, 0..=1)?;
        within("an indent of the chat format", indent.max(margin), 0..=8)?;
        Ok(Notation { is_python: is_python == 1, has_single_quotes: has_single_quotes == 1, indent, margin })
    }

    fn tools(&mut self) -> Result<ToolFormat, FormatError> {
        let (flags, notations) = (self.flags(15)?, [self.notation()?, self.notation()?]);
        let mut declaration = Declaration {
            before_system: self.text()?,
            after_system: self.text()?,
            no_system: self.text()?,
            between: self.text()?,
            after: self.text()?,
            close: None,
            notation: notations[0],
            is_function_only: flags & 2 != 0,
        };
        let calls = CallFormat {
            after_words: self.text()?,
            open: self.text()?,
            before_arguments: self.text()?,
            before_value: self.text()?,
            between_arguments: self.text()?,
            close: [self.text()?, self.text()?],
            between_calls: [self.text()?, self.text()?],
            notation: notations[1],
            has_bare_strings: flags & 4 != 0,
        };
        let results =
            ResultFormat { open: self.text()?, between: self.text()?, close: self.text()?, is_quoted: flags & 8 != 0 };
        if flags & 1 != 0 {
            declaration.close = Some(self.text()?);
        }
        if calls.is_readable() {
            Ok(ToolFormat { declaration, calls, results })
        } else {
            Err(ID.error("has a format in which tool calls could be read in two ways"))
        }
    }

    pub(crate) fn end(self) -> Result<(), FormatError> {
        if self.0.is_empty() { Ok(()) } else { Err(ID.error("has bytes past its end")) }
    }
}
