//! Whether an adapter can be kept apart from its base.
//!
//! An attached adapter shares the base's tables, tokenizer, template and end tokens. One that was trained with others
//! would be given prompts that it has never seen, so it has to be merged.

use std::collections::HashMap;
use std::fmt::Display;
use std::path::Path;

use superslm_format::{AddedToken, ModelFile, SplitRule, Vocabulary, VocabularyTables};

use crate::folder::TOKENIZER_FILE;
use crate::peft::Peft;
use crate::tokenizer::{Declared, Tokenizer};
use crate::{Error, generation, processor};

pub(crate) fn check(folder: &Path, peft: &Peft, base: &ModelFile) -> Result<(), Error> {
    if let Some(name) = peft.first_beyond_layers() {
        return Err(must_merge(format_args!("the tensor {name}")));
    }
    let (declared, vocabulary) = (Declared::read(folder)?, base.vocabulary());
    let known: HashMap<_, _> = vocabulary.added_index.iter().collect();
    let id_of = |text: &str| {
        let by_bytes = || (0..vocabulary.count() as u32).find(|&id| vocabulary.token_bytes(id) == text.as_bytes());
        known.get(text).map(|added| added.id()).or_else(by_bytes)
    };
    // Trainers often add a token to pad with, which no prompt or reply has in it.
    let pad = declared.text_of("pad_token");
    // A token that the embedding has no row for is no part of a model, as Gemma's for images is not.
    let matters = |text: &str| vocabulary.count() < base.config().vocabulary || declared.chooses_end(text);
    let mut texts = declared.all().map(|token| token.content.as_str()).filter(|text| matters(text));
    if let Some(text) = texts.find(|&text| !text.is_empty() && Some(text) != pad && id_of(text).is_none()) {
        return Err(must_merge(format_args!("a token of its own, {text:?},")));
    }
    if folder.join(TOKENIZER_FILE).exists() {
        let mut tokenizer = Tokenizer::read(folder, true)?;
        tokenizer.declare(&declared)?;
        let pad = pad.and_then(|text| tokenizer.added_id(text));
        compare(&tokenizer.into_tables(base.config().vocabulary, |_| false)?, pad, &vocabulary, &known)?;
    }

    let ends = generation::adapter_end_tokens(folder)?.into_iter().chain(declared.text_of("eos_token").and_then(id_of));
    if let Some(id) = ends.into_iter().find(|id| !vocabulary.ends.contains(id)) {
        let text = String::from_utf8_lossy(vocabulary.token_bytes(id));
        return Err(must_merge(format_args!("an end token of its own, {text:?},")));
    }
    if let Some(template) = processor::template(&[(folder, &declared)])? {
        let mut format = template.chat_format()?;
        let stripping = known.iter().filter(|(_, added)| added.strips_left()).map(|(text, _)| text.as_bytes());
        processor::fit(&mut format, (0..vocabulary.count() as u32).map(|id| vocabulary.token_bytes(id)), stripping);
        if base.chat_format().is_some_and(|own| own.layout.tools.is_none()) {
            // A model of version 1 has no tool format, whatever its template had.
            format.layout.tools = None;
            format.thinking.iter_mut().for_each(|thinking| thinking.layout.tools = None);
        }
        if Some(&format) != base.chat_format() {
            return Err(must_merge("a chat template of its own"));
        }
    }
    Ok(())
}

fn compare(
    own: &VocabularyTables,
    pad: Option<u32>,
    base: &Vocabulary<'_>,
    known: &HashMap<&str, AddedToken>,
) -> Result<(), Error> {
    let finding = |added: &AddedToken| (added.id(), added.strips_left(), added.strips_right());
    for added in own.added.iter().filter(|added| Some(added.id()) != pad) {
        let lossy = String::from_utf8_lossy(&own.token_bytes[added.id() as usize]);
        let text = own.added_texts.get(&added.id()).map_or(&*lossy, String::as_str);
        if known.get(text).map(finding) != Some(finding(added)) {
            return Err(must_merge(format_args!("a token of its own, {text:?},")));
        }
    }
    // transformers drops SmolLM2's rule for digits when it saves that tokenizer again.
    let splits_alike =
        own.split == base.split || (own.split, base.split) == (SplitRule::Gpt2, SplitRule::DigitsThenGpt2);
    let is_same = splits_alike
        && (own.start, own.normalisation.is_some()) == (base.start, base.normalisation.is_some())
        && (0..).zip(&own.token_bytes).all(|(id, bytes)| Some(id) == pad || bytes == base.token_bytes(id))
        && own.merges.iter().all(|merge| base.merge(merge.pair) == Some(*merge));
    if is_same { Ok(()) } else { Err(must_merge("a tokenizer of its own")) }
}

fn must_merge(what: impl Display) -> Error {
    let supported = "such an adapter only into its base's weights: use `convert BASE --merge ADAPTER`";
    Error::unsupported(format_args!("attaching an adapter that has {what}"), supported)
}
