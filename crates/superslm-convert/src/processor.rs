//! All that a model does with text: its tokenizer, its chat template, and the tokens that end its replies.

use std::collections::BTreeSet;
use std::path::Path;

use superslm_format::{Frames, VocabularyTables, limits};

use crate::folder::TOKENIZER_FILE;
use crate::settings::Settings;
use crate::template::{self, Template};
use crate::tokenizer::{Declared, Tokenizer};
use crate::{Error, generation};

pub(crate) struct Processor {
    pub(crate) vocabulary: VocabularyTables,
    /// A base model has none.
    pub(crate) frames: Option<Frames>,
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
        let layers: Vec<_> = folders.into_iter().zip(&declared).collect();

        let owner = layers.iter().rposition(|(folder, _)| folder.join(TOKENIZER_FILE).exists()).unwrap_or(0);
        let mut tokenizer = Tokenizer::read(layers[owner].0)?;
        declared[owner..].iter().try_for_each(|declared| tokenizer.declare(declared))?;
        ends.extend(declared.iter().filter_map(|declared| tokenizer.added_id(declared.text_of("eos_token")?)));
        let template = template(&layers)?;
        let mut frames = template.as_ref().map(Template::frames).transpose()?;
        let is_framed = |text: &str| frames.iter().flat_map(Frames::pieces).any(|piece| piece.contains(text));
        let is_end = |text: &str| declared.iter().any(|declared| declared.chooses_end(text));
        if let Some(text) = tokenizer.rowless(rows).find(|text| is_framed(text) || is_end(text)) {
            let role = if is_framed(text) { "the chat template uses the token" } else { "the eos_token is" };
            let problem = format_args!("{role} {text:?}, but the model has only {rows} rows, and none for it");
            return Err(Error::invalid(layers[owner].0, problem));
        }

        let is_markup = markup(&declared[declared.len() - 1], template.as_ref(), frames.as_ref())?;
        let mut vocabulary = tokenizer.into_tables(rows, is_markup)?;
        // An id past the tokenizer is never chosen, so it ends nothing.
        ends.retain(|&id| (id as usize) < vocabulary.spellings.len());
        vocabulary.ends = ends.into_iter().collect::<BTreeSet<_>>().into_iter().collect();
        if vocabulary.ends.len() > limits::END_TOKENS {
            let problem =
                format_args!("it has {} end tokens, and the limit is {}", vocabulary.ends.len(), limits::END_TOKENS);
            return Err(Error::invalid(checkpoint, problem));
        }
        if let Some(frames) = &mut frames {
            let spelled = |id: u32| &vocabulary.spellings[id as usize][..];
            let stripping =
                vocabulary.added.iter().filter(|added| added.strips_left()).map(|added| spelled(added.id()));
            fit(frames, vocabulary.spellings.iter().map(Vec::as_slice), stripping);
        }
        Ok(Self { vocabulary, frames })
    }
}

/// The template of the last folder that has one, with the named tokens of all of them.
pub(crate) fn template(layers: &[(&Path, &Declared)]) -> Result<Option<Template>, Error> {
    let variables = layers.iter().flat_map(|(_, declared)| declared.variables());
    let variables = variables.map(|(name, text)| (name.to_owned(), text.to_owned())).collect();
    for (folder, declared) in layers.iter().rev() {
        if let Some(source) = template::find(folder, &declared.config)? {
            return Ok(Some(Template { source, variables }));
        }
    }
    Ok(None)
}

/// Fits a template's frames to a tokenizer with these `spellings`, of which `stripping` take in the white space before.
pub(crate) fn fit<'a>(
    frames: &mut Frames,
    mut spellings: impl Iterator<Item = &'a [u8]>,
    mut stripping: impl Iterator<Item = &'a [u8]>,
) {
    // A thought ends at the first token of its mark, so that must be the mark and nothing else.
    frames.thinking.take_if(|thinking| !spellings.any(|spelling| spelling == thinking.close.trim().as_bytes()));
    // Turns are tokenised apart, so the token that opens one cannot reach the end of the one before.
    if stripping.any(|spelling| frames.user.open.as_bytes().starts_with(spelling)) {
        frames.assistant.close.truncate(frames.assistant.close.trim_end().len());
    }
}

/// Says which added tokens a player must not be able to type, although they are not special: those that mark turns, and
/// those that the checkpoint itself asks to guard.
fn markup(
    declared: &Declared,
    template: Option<&Template>,
    frames: Option<&Frames>,
) -> Result<impl Fn(&str) -> bool + use<>, Error> {
    let listed: Option<BTreeSet<String>> = declared.config.get("chat_control_tokens")?;
    let turns = frames.iter().flat_map(|frames| [&frames.system, &frames.user, &frames.assistant]);
    let marks: Vec<_> = turns.flat_map(|frame| [frame.open.clone(), frame.close.clone()]).collect();
    let guards_all = listed.is_none() && declared.config.is_on("sanitize_control_tokens");
    let source = template.filter(|_| guards_all).map(|template| template.source.clone()).unwrap_or_default();
    Ok(move |text: &str| {
        // A word in a frame, such as a character's name, is one that a player may use too.
        let is_word = text.chars().all(|letter| letter.is_alphanumeric() || letter.is_whitespace());
        listed.as_ref().is_some_and(|listed| listed.contains(text))
            || !text.trim().is_empty() && source.contains(text)
            || !is_word && marks.iter().any(|mark| mark.contains(text))
    })
}
