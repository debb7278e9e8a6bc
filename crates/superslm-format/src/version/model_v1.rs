//! Version 1 of models has flags for all layers instead of a spec for each, and one layout for its chat format.

use bytemuck::{Pod, Zeroable};

use super::Migrated;
use crate::chat::{ChatFormat, ChatLayout, SectionReader, Skipped, Thinking, Trim, Wrapper};
use crate::config::{StoredShape, TIED_HEAD};
use crate::error::within;
use crate::{Config, Container, FormatError, LayerSpec, Tag};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StoredConfig {
    shape: StoredShape,
    /// A bit for each layer.
    wide_keys: [u8; 16],
}

const QKV_BIAS: u32 = 2;
const QK_NORM: u32 = 4;
/// The three lower flags of the chat section say which roles' messages are trimmed.
const THINKS: u32 = 8;

pub(super) fn migrate(file: &Container) -> Result<Migrated, FormatError> {
    let mut sections = vec![(Tag::CONFIG.at(0), config(file)?.to_bytes())];
    if let Some(bytes) = file.get(Tag::CHAT.at(0)) {
        sections.push((Tag::CHAT.at(0), chat_format(SectionReader(bytes))?.to_bytes()));
    }
    Ok(sections)
}

pub(super) fn config(file: &Container) -> Result<Config, FormatError> {
    let StoredConfig { shape, wide_keys } = file.exactly(Tag::CONFIG.at(0), 1)?[0];
    let flags = within("the config's flags", shape.flags, 0..=TIED_HEAD + QKV_BIAS + QK_NORM)?;
    let config = shape.with_layers(LayerSpec::transformer(flags & QKV_BIAS != 0, flags & QK_NORM != 0));
    config.validate()?;
    let wide_keys = u128::from_le_bytes(wide_keys);
    let last_wide = (u128::BITS - wide_keys.leading_zeros()) as usize;
    within("the last layer with wide keys", last_wide, 0..=config.layers.len())?;
    Ok(Config { layers: config.layers.with_wide_keys(wide_keys), ..config })
}

fn chat_format(mut from: SectionReader<'_>) -> Result<ChatFormat, FormatError> {
    let flags = from.flags(2 * THINKS - 1)?;
    let trim = |flag: u32| Trim { start: flags & flag != 0, end: flags & flag != 0, first_lines: false };
    let layout = ChatLayout {
        system: Wrapper { open: from.text()?, close: from.text()?, trim: trim(1) },
        no_system: from.text()?,
        user: Wrapper { open: from.text()?, close: from.text()?, trim: trim(2) },
        assistant: Wrapper { open: from.text()?, close: from.text()?, trim: trim(4) },
        generation_prompt: from.text()?,
        separator: String::new(),
        folded_user: None,
        tools: None,
        skipped_system: Skipped::Nothing,
    };
    let mut thinking = None;
    if flags & THINKS != 0 {
        let layout = ChatLayout { generation_prompt: from.text()?, ..layout.clone() };
        thinking = Some(Thinking { layout, open: from.text()?, close: from.text()? });
    }
    from.end()?;
    Ok(ChatFormat { layout, thinking })
}
