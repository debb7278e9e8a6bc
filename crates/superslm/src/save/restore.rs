//! Brings saves back. One that another model file made is restored from its text.

use std::sync::Arc;

use superslm_format::Kind;
use superslm_format::chat::Piece;
use superslm_schema::Matcher;

use super::adapters::Finder;
use super::codec::malformed;
use super::file::Save;
use super::state::{SavedPrefix, SavedSequence, SavedTurn};
use crate::cache::SavedKv;
use crate::chat::{Input, TokenizedPrefix, Transcript, TurnTokens, fit};
use crate::error::Error;
use crate::generate::{
    Constraint, Conversation, Decoder, Ending, FinishReason, Generation, GrammarCache, MAX_RESULTS, Session, Task,
    ThoughtTags,
};
use crate::scheduler::{self, Home, Pool, PooledPrefix, SaturationCounts};
use crate::tokenizer::{TextStream, encode_document};
use crate::weights::Weights;

pub(crate) fn restore_prefix(pool: &Arc<Pool>, bytes: &[u8]) -> Result<PooledPrefix, Error> {
    let (save, weights) = (Save::read(bytes, Kind::Prefix, SavedPrefix::read)?, &pool.executor.weights);
    let kv = if save.state.model == *weights.identity() { Some(save.kv(weights.config())?) } else { None };
    let mut adapters = Finder::new(weights);
    let prefix = pool.stack(&adapters.preambles(&save.state.preambles)?)?;
    let prefix = prefix.ok_or_else(|| Error::Save(malformed("has no prefix")))?;
    if let Some(kv) = kv {
        prefix.import(kv, (!adapters.has_substituted).then_some(save.state.saturation))?;
    }
    Ok(prefix)
}

pub(crate) fn read_sequence(bytes: &[u8]) -> Result<Save<SavedSequence>, Error> {
    Save::read(bytes, Kind::Sequence, SavedSequence::read)
}

/// Also says whether the model or an adapter is another file than was saved. `tokens` replaces the saved allowance.
pub(crate) fn restore_sequence(
    save: &Save<SavedSequence>,
    home: Home,
    grammars: &GrammarCache,
    tokens: Option<usize>,
) -> Result<(Session, bool), Error> {
    let (saved, weights) = (&save.state, &Arc::clone(home.weights()));
    let restorer = Restorer { saved, weights, grammars, is_from_text: saved.prefix.model != *weights.identity() };
    let kv = if restorer.is_from_text { SavedKv::default() } else { save.kv(weights.config())? };
    let allowance = tokens.map_or(Ok(saved.allowance), |count| home.check_tokens(count))?;
    let mut adapters = Finder::new(weights);
    let (home, prefix) = settle(home, saved, &mut adapters)?;
    let decoder = restorer.decoder(&saved.decoder)?;
    let transcript = restorer.transcript(prefix, allowance, &mut adapters)?;

    let is_patched = restorer.is_from_text || adapters.has_substituted;
    let mut counts = if is_patched { SaturationCounts::default() } else { saved.counts };
    let mut conversation = Conversation::new(transcript, decoder);
    restorer.resume_task(&mut conversation, counts)?;
    match fit(conversation.transcript.clone(), conversation.room()) {
        // A patch must not cost the game its save, even if the open turn has become too long to keep.
        Err(Error::TooLong { .. }) if restorer.is_from_text => {
            conversation = Conversation::new(fit(conversation.closed_transcript(), None)?, conversation.decoder);
        }
        fitted => conversation.transcript = fitted?,
    }
    counts.tokens = counts.tokens.min(conversation.transcript.len());

    let mut session = Session::new(home, conversation)?;
    scheduler::import(&mut session.state, kv)?;
    (session.state.saturation.counts, session.state.priority) = (counts, saved.priority);
    // Between turns, a full save lacks only the last token or so, which can wait for the next request.
    let is_complete = !kv.words.is_empty() && session.state.cache.cached == kv.tokens.len();
    session.resume()?;
    if is_complete && matches!(session.conversation.task, Task::None) {
        session.state.halt();
    }
    Ok((session, is_patched))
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
    weights: &'a Arc<Weights>,
    grammars: &'a GrammarCache,
    /// Whether another model file made the save, so that its token ids mean nothing.
    is_from_text: bool,
}

impl Restorer<'_> {
    fn decoder(&self, saved: &Decoder) -> Result<Decoder, Error> {
        let mut decoder = saved.clone();
        if self.is_from_text {
            decoder.biases.clear();
        }
        decoder.check(self.weights).map_err(|_| Error::Save(malformed("has a decoder with a setting out of range")))?;
        Ok(decoder)
    }

    fn tokens(&self, saved: &[u32]) -> Result<Vec<u32>, Error> {
        self.weights.check_tokens(saved).map_err(|_| Error::Save(malformed("has a token that the model lacks")))?;
        Ok(saved.to_vec())
    }

    fn transcript(
        &self,
        prefix: Arc<TokenizedPrefix>,
        allowance: usize,
        adapters: &mut Finder<'_>,
    ) -> Result<Transcript, Error> {
        let saved = self.saved;
        let thinks = saved.turns.last().is_some_and(|turn| turn.input.thought_tokens().is_some());
        let transcript = Transcript::new(Arc::clone(self.weights), prefix, allowance, saved.when_full);
        let mut transcript = transcript.into_layout(saved.is_in_thinking_layout || thinks)?;
        (transcript.adapter, transcript.forgotten) = (adapters.find(&saved.adapter)?, saved.forgotten);
        for SavedTurn { input, adapter, tokens, text } in &saved.turns {
            let mut input = input.clone();
            if let Input::Request { ephemeral: Some(ephemeral), .. } = &mut input
                && self.weights.thinking().is_err()
            {
                ephemeral.thought_tokens = None;
            }
            let body = match self.is_from_text {
                true => encode_document(self.weights.vocabulary(), Piece::Plain(text))?,
                false => self.tokens(tokens)?,
            };
            transcript.push(TurnTokens::new(input, adapters.find(adapter)?, body))?;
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
                self.resume_thought(&mut generation, &mut conversation.transcript)?;
                self.resume_schema(&mut generation, &conversation.transcript)?;
                conversation.stream = self.resume_text(&mut generation, &conversation.transcript);
                Task::Reply(generation)
            }
            task => task.clone(),
        };
        Ok(())
    }

    /// Gives the last turn its thought again, if it has one and the model can think.
    fn resume_thought(&self, generation: &mut Generation, transcript: &mut Transcript) -> Result<(), Error> {
        let (tokens, text) = &self.saved.thought;
        generation.thought_tags = ThoughtTags::of(transcript)?;
        generation.is_thinking &= generation.thought_tags.is_some() && transcript.body().is_empty();
        transcript.last_mut().thought = match generation.thought_tags.as_ref().filter(|_| !tokens.is_empty()) {
            Some(tags) if self.is_from_text => tags.around(self.weights, text, !generation.is_thinking)?,
            Some(_) => self.tokens(tokens)?,
            None => Vec::new(),
        };
        Ok(())
    }

    /// Takes a new constraint through the reply so far. Under another tokenizer the rest may need a higher limit.
    fn resume_schema(&self, generation: &mut Generation, transcript: &Transcript) -> Result<(), Error> {
        let Some((source, was_hurried)) = &self.saved.schema else { return Ok(()) };
        let (vocabulary, reply) = (self.weights.vocabulary(), transcript.body());
        let mut constraint = Constraint::new(Matcher::new(self.grammars.grammar(vocabulary, source.clone())?));
        constraint.was_hurried = *was_hurried;
        if !reply.iter().all(|&token| constraint.push(&vocabulary, token, usize::MAX)) {
            generation.finish_reason.get_or_insert(FinishReason::Interrupted);
        }
        let least = reply.len().saturating_add(constraint.matcher.tokens_to_end());
        let max_tokens = generation.ending.max_tokens.map(|most| most.max(least));
        (generation.ending, generation.constraint) = (Ending { max_tokens, stops: Vec::new() }, Some(constraint));
        Ok(())
    }

    fn resume_text(&self, generation: &mut Generation, transcript: &Transcript) -> TextStream {
        if transcript.last_is_empty() {
            generation.finish_reason.get_or_insert(FinishReason::Interrupted);
        }
        let mut stream;
        if generation.finish_reason.is_some() {
            stream = TextStream::of_text(self.saved.turns.last().map(|turn| turn.text.clone()).unwrap_or_default());
            stream.show_all();
        } else {
            stream = TextStream::of(&self.weights.vocabulary(), transcript.body());
            if stream.show_until(&generation.ending.stops) {
                generation.finish_reason = Some(FinishReason::Stop);
            }
        }
        stream.skip(self.saved.taken);
        stream
    }
}
