//! All that a model does with text: its tokenizer, its chat template, and the tokens that end its replies.

use std::collections::BTreeSet;
use std::path::Path;

use superslm_format::chat::{ChatFormat, ChatLayout, ToolFormat};
use superslm_format::{VocabularyTables, limits};

use crate::folder::TOKENIZER_FILE;
use crate::settings::Settings;
use crate::template::{self, Template};
use crate::tokenizer::{Declared, Tokenizer};
use crate::{Error, generation};

/// What models are trained to mark thoughts and tools with, even where their templates do not.
const TAGS: [&str; 6] = ["think", "tools", "tool_call", "tool_response", "tool_call_start", "tool_call_end"];

pub(crate) struct Processor {
    pub(crate) vocabulary: VocabularyTables,
    /// A base model has none.
    pub(crate) chat_format: Option<ChatFormat>,
}

impl Processor {
    /// That of a checkpoint with so many rows. What an adapter's folder has comes before the checkpoint's own.
    pub(crate) fn read(
        checkpoint: &Path,
        config: &Settings,
        adapter: Option<&Path>,
        rows: usize,
    ) -> Result<Self, Error> {
        let mut ends = generation::end_tokens(checkpoint, config)?;
        ends.extend(adapter.map(generation::adapter_end_tokens).transpose()?.into_iter().flatten());
        let folders: Vec<_> = [checkpoint].into_iter().chain(adapter).collect();
        let declared = folders.iter().map(|folder| Declared::read(folder)).collect::<Result<Vec<_>, _>>()?;
        let sources: Vec<_> = folders.into_iter().zip(&declared).collect();

        let owner = sources.iter().rposition(|(folder, _)| folder.join(TOKENIZER_FILE).exists()).unwrap_or(0);
        let mut tokenizer = Tokenizer::read(sources[owner].0, true)?;
        declared[owner..].iter().try_for_each(|declared| tokenizer.declare(declared))?;
        ends.extend(declared.iter().filter_map(|declared| tokenizer.added_id(declared.text_of("eos_token")?)));
        let template = template(&sources)?;
        let mut chat_format = template.as_ref().map(Template::chat_format).transpose()?;
        let is_in_format =
            |text: &str| chat_format.iter().flat_map(ChatFormat::texts).any(|piece| piece.contains(text));
        let is_end = |text: &str| declared.iter().any(|declared| declared.chooses_end(text));
        if let Some(text) = tokenizer.rowless(rows).find(|text| is_in_format(text) || is_end(text)) {
            let role = if is_in_format(text) { "the chat template uses the token" } else { "the eos_token is" };
            let problem = format_args!("{role} {text:?}, but the model has only {rows} rows, and none for it");
            return Err(Error::invalid(sources[owner].0, problem));
        }

        let is_markup = markup(&declared[declared.len() - 1], template.as_ref(), chat_format.as_ref())?;
        let mut vocabulary = tokenizer.into_tables(rows, is_markup)?;
        // An id past the tokenizer is never chosen, so it ends nothing.
        ends.retain(|&id| (id as usize) < vocabulary.token_bytes.len());
        vocabulary.ends = ends.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
        if vocabulary.ends.len() > limits::END_TOKENS {
            let problem =
                format_args!("it has {} end tokens, and the limit is {}", vocabulary.ends.len(), limits::END_TOKENS);
            return Err(Error::invalid(checkpoint, problem));
        }
        if let Some(chat_format) = &mut chat_format {
            let bytes_of = |id: u32| &vocabulary.token_bytes[id as usize][..];
            let stripping =
                vocabulary.added.iter().filter(|added| added.strips_left()).map(|added| bytes_of(added.id()));
            fit(chat_format, vocabulary.token_bytes.iter().map(Vec::as_slice), stripping);
        }
        Ok(Self { vocabulary, chat_format })
    }
}

/// The template of the last folder that has one, with the named tokens of all of them.
pub(crate) fn template(sources: &[(&Path, &Declared)]) -> Result<Option<Template>, Error> {
    let variables = sources.iter().flat_map(|(_, declared)| declared.variables());
    let variables = variables.map(|(name, text)| (name.to_owned(), text.to_owned())).collect();
    for (folder, declared) in sources.iter().rev() {
        if let Some(source) = template::find(folder, &declared.config)? {
            return Ok(Some(Template { source, variables }));
        }
    }
    Ok(None)
}

/// Fits a chat format to a tokenizer with these `token_bytes`, of which `stripping` take in the white space before.
pub(crate) fn fit<'a>(
    format: &mut ChatFormat,
    token_bytes: impl Iterator<Item = &'a [u8]> + Clone,
    stripping: impl Iterator<Item = &'a [u8]> + Clone,
) {
    let is_token = |text: &str| token_bytes.clone().any(|bytes| bytes == text.as_bytes());
    // A thought ends at the first token of its tag, so that must be the tag and nothing else.
    format.thinking.take_if(|thinking| !is_token(thinking.close.trim()));
    for layout in [&mut format.layout].into_iter().chain(format.thinking.as_mut().map(|thinking| &mut thinking.layout))
    {
        if let Some(tools) = layout.tools.take_if(|tools| tools.calls.open.is_empty()) {
            let calls = template::conventional_calls(&tools.declaration, is_token);
            layout.tools = calls.map(|calls| ToolFormat { calls, ..tools });
        }
        // Turns are tokenized apart, so the token that opens one cannot reach the end of the one before.
        if stripping.clone().any(|bytes| layout.user.open.as_bytes().starts_with(bytes)) {
            layout.assistant.close.truncate(layout.assistant.close.trim_end().len());
        }
    }
}

/// Says which added tokens a player must not be able to type, although they are not special: those that mark turns,
/// thoughts or tools, and those that the checkpoint itself asks to guard.
fn markup(
    declared: &Declared,
    template: Option<&Template>,
    chat_format: Option<&ChatFormat>,
) -> Result<impl Fn(&str) -> bool + use<>, Error> {
    let listed: Option<BTreeSet<String>> = declared.config.get("chat_control_tokens")?;
    let turns = chat_format.iter().flat_map(|format| format.layouts()).flat_map(ChatLayout::wrappers);
    let tools = chat_format.and_then(|format| format.layout.tools.as_ref());
    let tools =
        tools.into_iter().flat_map(|tools| tools.calls.texts().chain([&tools.results.open, &tools.results.close]));
    let marks: Vec<_> = turns.flat_map(|wrapper| [&wrapper.open, &wrapper.close]).chain(tools).cloned().collect();
    let guards_all = listed.is_none() && declared.config.is_on("sanitize_control_tokens");
    let source = template.map(|template| template.source.clone()).unwrap_or_default();
    Ok(move |text: &str| {
        // A word in a wrapper, such as a character's name, is one that a player may use too.
        let is_word = text.chars().all(|letter| letter.is_alphanumeric() || letter.is_whitespace());
        let is_tag = text.len() > 2 && text.starts_with(['<', '[']) && text.ends_with(['>', ']']);
        listed.as_ref().is_some_and(|listed| listed.contains(text))
            || is_tag && TAGS.contains(&text.trim_matches(['<', '|', '/', '>']))
            || (is_tag || guards_all && !text.trim().is_empty()) && source.contains(text)
            || !is_word && marks.iter().any(|mark| mark.contains(text))
    })
}
