//! What a stack of prefixes says, as tokens.

use std::sync::Arc;

use super::Preamble;
use crate::adapter::{self, Attribution};
use crate::error::in_range;
use crate::text::Piece::{self, Plain, Trusted};
use crate::text::{self, Held, common_length};
use crate::{Adapter, Error, Model};

/// The most prefixes in a stack.
pub(crate) const MAX_DEPTH: usize = 16;

/// All that comes before a sequence's turns.
#[derive(Debug)]
pub(crate) struct Script {
    /// One for each prefix, from the bottom. Each names its adapter.
    pub(crate) layers: Vec<Preamble>,
    /// The sequence's own addition to the system turn.
    pub(crate) system: Option<String>,
    /// The tokens that no later text can change.
    pub(crate) tokens: Vec<u32>,
    /// Who reads the first `prefix_length` of them. The rest go with the first turn.
    pub(crate) adapters: Attribution,
    pub(crate) prefix_length: usize,
    /// The rest of the text, which is tokenised with the first turn.
    held: Held,
    /// How many tokens it has on its own; if it is empty, how many the template puts in its place.
    length: usize,
}

impl Script {
    pub(crate) fn new(model: &Model, mut layers: Vec<Preamble>) -> Result<Arc<Self>, Error> {
        in_range("the number of prefixes in a stack", layers.len(), 0, MAX_DEPTH)?;
        let mut beneath = None;
        for layer in &mut layers {
            beneath = adapter::on(layer.adapter.as_ref().unwrap_or(&beneath).as_ref(), model)?;
            layer.adapter = Some(beneath.clone());
        }
        let mut script = Self::tokenised(model, layers, None)?;
        for (index, layer) in script.layers.iter().enumerate() {
            if layer.own_adapter() != script.layers[..index].last().and_then(Preamble::own_adapter) {
                let beneath = Self::tokenised(model, script.layers[..index].to_vec(), None)?;
                script.adapters.set_from(common_length(&beneath.tokens, &script.tokens), layer.own_adapter());
            }
        }
        Ok(Arc::new(script))
    }

    /// These prefixes, which have no system text yet, with `system` as the sequence's own.
    pub(crate) fn with_system(self: &Arc<Self>, model: &Model, system: Option<String>) -> Result<Arc<Self>, Error> {
        if system.is_none() {
            return Ok(Arc::clone(self));
        }
        let script = Self::tokenised(model, self.layers.clone(), system)?;
        let prefix_length = common_length(&self.tokens, &script.tokens);
        Ok(Arc::new(Self { adapters: self.adapters.clone(), prefix_length, ..script }))
    }

    fn tokenised(model: &Model, layers: Vec<Preamble>, system: Option<String>) -> Result<Self, Error> {
        let (vocabulary, own) = (model.file().vocabulary(), system.clone().map(Preamble::new));
        let (tokens, held) = text::encode_settled(vocabulary, &pieces(model, layers.iter().chain(&own))?)?;
        let (prefix_length, adapters) = (tokens.len(), Attribution::default());
        let mut script = Self { layers, system, tokens, adapters, prefix_length, held, length: 0 };
        script.length = script.tokens.len() + text::encode(vocabulary, &script.lead(model, true))?.len();
        if !script.is_empty() && script.length >= model.context() {
            return Err(Error::TooLong { needed: script.length + 1, available: model.context() });
        }
        Ok(script)
    }

    /// The adapter that a sequence on it starts with.
    pub(crate) fn adapter(&self) -> Option<&Adapter> {
        self.layers.last()?.own_adapter()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.layers.is_empty() && self.system.is_none()
    }

    /// The text that the first turn starts with. Only a chat turn brings the template's own system turn.
    pub(crate) fn lead<'a>(&'a self, model: &'a Model, is_chat: bool) -> Vec<Piece<'a>> {
        match model.file().frames().filter(|_| is_chat && self.is_empty()) {
            Some(frames) => vec![Trusted(&frames.no_system)],
            None => self.held.pieces().collect(),
        }
    }

    /// The tokens that it counts as before a first turn of this kind.
    pub(crate) fn length(&self, is_chat: bool) -> usize {
        if self.is_empty() && !is_chat { 0 } else { self.length }
    }
}

fn pieces<'a>(model: &'a Model, layers: impl Iterator<Item = &'a Preamble>) -> Result<Vec<Piece<'a>>, Error> {
    let layers: Vec<_> = layers.collect();
    let (chat, raw) = layers.split_at(layers.iter().position(|layer| layer.raw).unwrap_or(layers.len()));
    let (vocabulary, mut pieces) = (model.file().vocabulary(), Vec::new());
    if !chat.is_empty() {
        text::push_framed(&mut pieces, &vocabulary, &model.frames()?.system, chat.iter().map(|layer| &*layer.text));
    } else if !raw.is_empty() {
        pieces.extend(text::raw_start(&vocabulary));
    }
    for (index, layer) in chat.iter().chain(raw).enumerate() {
        pieces.extend((index >= chat.len()).then_some(Plain(&layer.text)));
        layer.examples.iter().try_for_each(|example| example.push_pieces(model, &mut pieces))?;
    }
    Ok(pieces)
}
