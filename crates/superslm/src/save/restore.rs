//! Brings saves back. One that another model file made is restored from its text.

use std::borrow::Cow;
use std::sync::Arc;

use superslm_format::Kind;
use superslm_format::chat::Piece;

use super::adapters::Finder;
use super::codec::malformed;
use super::file::Save;
use super::resume::resume_reply;
use super::state::{SavedPrefix, SavedSequence, SavedTurn};
use crate::cache::SavedKv;
use crate::chat::{Input, TokenizedPrefix, Transcript, Turn, TurnTokens, WhenFull};
use crate::error::Error;
use crate::generate::{Conversation, Decoder, FollowUp, GrammarCache, MAX_RESULTS, Mind, Session, Task, Writer};
use crate::scheduler::{self, Home, Pool, PooledPrefix, SaturationCounts};
use crate::tokenizer::encode_document;
use crate::weights::Weights;

pub(crate) fn restore_prefix(pool: &Arc<Pool>, bytes: &[u8]) -> Result<PooledPrefix, Error> {
    let (save, weights) = (Save::read(bytes.into(), Kind::Prefix, SavedPrefix::read)?, &pool.executor.weights);
    let kv = if save.state.model == *weights.identity() { save.kv(weights.config())? } else { None };
    let mut adapters = Finder::new(weights);
    let prefix = pool.stack(&adapters.preambles(&save.state.preambles)?)?;
    let prefix = prefix.ok_or_else(|| Error::Save(malformed("has no prefix")))?;
    if let Some(kv) = kv {
        prefix.import(kv, (!adapters.has_substituted).then_some(save.state.saturation))?;
    }
    Ok(prefix)
}

pub(crate) fn read_sequence(bytes: Cow<'_, [u8]>) -> Result<Save<SavedSequence>, Error> {
    Save::read(bytes, Kind::Sequence, SavedSequence::read)
}

/// Also says whether the model or an adapter is another file than was saved. `tokens` replaces the saved allowance.
pub(crate) fn restore_sequence(
    save: &Save<SavedSequence>,
    home: Home,
    grammars: &GrammarCache,
    tokens: Option<usize>,
    mind: Mind,
) -> Result<(Session, bool), Error> {
    let weights = Arc::clone(home.weights());
    let mut restorer = Restorer::new(save, &weights, grammars, &mind)?;
    let allowance = tokens.map_or(Ok(save.state.allowance), |count| home.check_tokens(count))?;
    let (home, prefix) = settle(home, &save.state, &mut restorer.adapters)?;
    let empty = Transcript::new(Arc::clone(&weights), prefix, allowance, save.state.when_full);
    let conversation = restorer.conversation(empty, restorer.is_from_text)?;
    let mut session = Session::new(home, conversation)?;
    session.mind = mind;
    restorer.resume(&mut session);
    Ok((session, restorer.is_patched()))
}

/// The same into `session`, which keeps its prefix, its system prompt, its size and its memory.
pub(crate) fn load_sequence(
    save: &Save<SavedSequence>,
    session: &mut Session,
    grammars: &GrammarCache,
) -> Result<bool, Error> {
    let (weights, old) = (Arc::clone(session.home.weights()), &session.conversation.transcript);
    let mut restorer = Restorer::new(save, &weights, grammars, &session.mind)?;
    let empty = Transcript::new(Arc::clone(&weights), Arc::clone(old.usual_prefix()), old.allowance, old.when_full);
    session.move_to(session.home.clone(), restorer.conversation(empty, true)?)?;
    session.state.halt();
    session.state.reset_drafter();
    restorer.resume(session);
    Ok(restorer.is_patched())
}

/// Finds or makes the prefixes that were saved, unless another was given.
fn settle(home: Home, saved: &SavedSequence, adapters: &mut Finder<'_>) -> Result<(Home, Arc<TokenizedPrefix>), Error> {
    let home = match home {
        Home::Alone(_) => {
            let stack = TokenizedPrefix::new(home.weights(), adapters.preambles(&saved.prefix.preambles)?)?;
            let prefix = stack.with_system(home.weights(), saved.system.clone())?;
            return Ok((home, prefix));
        }
        Home::Pool(pool) => match pool.stack(&adapters.preambles(&saved.prefix.preambles)?)? {
            Some(prefix) => Home::Prefix(prefix),
            None => Home::Pool(pool),
        },
        Home::Prefix(_) => home,
    };
    let prefix = home.prefix_with(saved.system.clone())?;
    Ok((home, prefix))
}

struct Restorer<'a> {
    saved: &'a SavedSequence,
    kv: Option<SavedKv>,
    weights: &'a Weights,
    grammars: &'a GrammarCache,
    adapters: Finder<'a>,
    /// Whether another model file made the save, so that its turns are taken from their text.
    is_from_text: bool,
    /// Whether the sequence has anything to recall from.
    recalls: bool,
}

impl<'a> Restorer<'a> {
    fn new(
        save: &'a Save<SavedSequence>,
        weights: &'a Weights,
        grammars: &'a GrammarCache,
        mind: &Mind,
    ) -> Result<Self, Error> {
        let is_from_text = save.state.prefix.model != *weights.identity();
        let kv = if is_from_text { None } else { save.kv(weights.config())? };
        Ok(Self {
            saved: &save.state,
            kv,
            weights,
            grammars,
            adapters: Finder::new(weights),
            is_from_text,
            recalls: mind.recalls(),
        })
    }

    fn is_patched(&self) -> bool {
        self.is_from_text || self.adapters.has_substituted
    }

    fn counts(&self) -> SaturationCounts {
        if self.is_patched() { SaturationCounts::default() } else { self.saved.counts }
    }

    /// The saved conversation, as far as it fits in `empty`. With `may_close`, that holds for its open turn too.
    fn conversation(&mut self, empty: Transcript, may_close: bool) -> Result<Conversation, Error> {
        let decoder = self.decoder(&self.saved.decoder)?;
        let mut conversation = Conversation::new(self.transcript(empty)?, decoder);
        if let Some(saved) = &self.saved.follow_up {
            conversation.follow_up = Some(FollowUp { decoder: self.decoder(&saved.decoder)?, ..saved.clone() }.into());
        }
        self.resume_task(&mut conversation, self.counts())?;
        match conversation.refit() {
            // A patch must not cost the game its save, even if the open turn has become too long to keep.
            Err(Error::TooLong { .. } | Error::Full { .. })
                if may_close && conversation.transcript.when_full == WhenFull::Forget =>
            {
                let closed = Conversation::new(conversation.closed_transcript(), conversation.decoder);
                conversation = Conversation { follow_up: conversation.follow_up, ..closed };
                conversation.refit()?;
            }
            outcome => outcome?,
        }
        Ok(conversation)
    }

    /// Has `session`, which has that conversation, go on from there with what it can use of the KV cache.
    fn resume(&mut self, session: &mut Session) {
        let tokens = self.counts().tokens.min(session.state.cache.tokens.len());
        session.state.saturation.counts = SaturationCounts { tokens, ..self.counts() };
        session.state.priority = self.saved.priority;
        (session.mind.recall, session.mind.memories) = match self.saved.mind.clone() {
            Some(Mind { recall, memories, .. }) => (recall, memories),
            None => (session.mind.built.clone(), Default::default()),
        };
        if let Some(kv) = self.kv.take() {
            scheduler::offer(&mut session.state, Arc::new(kv));
        }
        session.resume();
    }

    fn decoder(&self, saved: &Decoder) -> Result<Decoder, Error> {
        let mut decoder = saved.clone();
        if self.is_from_text {
            // Biases name tokens, which mean something else to another tokenizer.
            let has_same_tokens = self.saved.tokens_digest == Some(self.weights.tokens_digest);
            decoder.biases.retain(|&(token, _)| has_same_tokens && (token as usize) < self.weights.config().vocabulary);
        }
        decoder.check(self.weights).map_err(|_| Error::Save(malformed("has a decoder with a setting out of range")))?;
        Ok(decoder)
    }

    fn tokens(&self, saved: &[u32]) -> Result<Vec<u32>, Error> {
        self.weights.check_tokens(saved).map_err(|_| Error::Save(malformed("has a token that the model lacks")))?;
        Ok(saved.to_vec())
    }

    fn transcript(&mut self, empty: Transcript) -> Result<Transcript, Error> {
        let saved = self.saved;
        let thinks = saved.turns.last().is_some_and(|turn| turn.input.thought_tokens().is_some());
        let mut transcript = empty.into_layout(saved.is_in_thinking_layout || thinks)?;
        transcript.has_switched_layout = saved.has_switched_layout && matches!(saved.task, Task::Reply(_));
        transcript.adapter = self.adapters.find(&saved.adapter)?;
        (transcript.forgotten.count, transcript.forgotten.untaken) = (saved.forgotten, Arc::new(saved.untaken.clone()));
        for (number, SavedTurn { input, adapter, tokens, text, calls, is_pinned, is_displaced }) in
            saved.turns.iter().enumerate()
        {
            let mut input = input.clone();
            if let Input::Request { ephemeral: Some(ephemeral), .. } = &mut input {
                ephemeral.thought_tokens.take_if(|_| self.weights.thinking().is_err());
                ephemeral.query.take_if(|_| !self.recalls);
            }
            let is_open = number + 1 == saved.turns.len() && matches!(saved.task, Task::Reply(_));
            let mut calls = calls.clone();
            let body = match self.is_from_text {
                // Another model writes calls in its own way. A reply that has not been taken keeps them until it is.
                true if !calls.is_empty() && !is_open => {
                    let mut turn = input.turn().cloned().unwrap_or(Turn::EMPTY);
                    turn.calls.append(&mut calls);
                    input = Input::Added(turn);
                    Vec::new()
                }
                // What has not been shown may be the start of a banned word.
                true if is_open && saved.progress.controls.bans.is_some() => {
                    let shown = &text[..text.floor_char_boundary(saved.progress.shown)];
                    encode_document(self.weights.vocabulary(), Piece::Plain(shown))?
                }
                true => encode_document(self.weights.vocabulary(), Piece::Plain(text))?,
                false => self.tokens(tokens)?,
            };
            let mut turn = TurnTokens::new(number, input, self.adapters.find(adapter)?, body);
            (turn.calls, turn.is_pinned) = (calls, *is_pinned);
            if *is_displaced {
                transcript.forgotten.displaced.push(turn);
            } else {
                transcript.push(turn)?;
            }
        }
        Ok(transcript)
    }

    fn resume_task(&self, conversation: &mut Conversation, counts: SaturationCounts) -> Result<(), Error> {
        conversation.task = match &self.saved.task {
            // Another model's tokens are not the ones whose outputs were asked for.
            Task::Feed(..) if self.is_from_text => Task::None,
            Task::Feed(output, rows) if rows.saturating_mul(output.room(self.weights.config())) > MAX_RESULTS => {
                return Err(Error::Save(malformed("awaits too many results")));
            }
            Task::Reply(saved) => {
                let mut generation = saved.clone();
                generation.counts_before = counts;
                generation.sampler.decoder = self.decoder(&saved.sampler.decoder)?;
                let Conversation { transcript, stream, .. } = conversation;
                let writer = Writer { generation: &mut generation, transcript, stream };
                resume_reply(writer, self.saved, self.grammars, self.is_from_text)?;
                Task::Reply(generation)
            }
            task => task.clone(),
        };
        Ok(())
    }
}
