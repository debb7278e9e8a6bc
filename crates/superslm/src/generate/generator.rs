//! The state machine of one reply. Its phases are the thought, if there is one, and then the text.
//!
//! The scheduler calls [`Generator::plan`] and [`Generator::sample`] in turn, until the reply has finished.

use std::task::Poll;

use superslm_core::{Output, OutputValues};
use superslm_format::chat::Piece;

use super::constraint::{Constraint, MOST_LISTED};
use super::ending::Ending;
use super::reply::FinishReason;
use super::sampler::{Decoder, Past, Sampler};
use super::thought::ThoughtTags;
use crate::chat::{Room, Transcript};
use crate::error::Error;
use crate::scheduler::SaturationCounts;
use crate::tokenizer::{self, TextStream};

/// How a reply is to be generated, and where it stands. Its tokens are in the transcript.
#[derive(Debug, Clone)]
pub(crate) struct Generation {
    pub(crate) ending: Ending,
    pub(crate) sampler: Sampler,
    pub(crate) constraint: Option<Constraint>,
    /// If there is a thought, and whether that is still under way.
    pub(crate) thought_tags: Option<ThoughtTags>,
    pub(crate) is_thinking: bool,
    pub(crate) finish_reason: Option<FinishReason>,
    /// What cancelling goes back to.
    pub(crate) counts_before: SaturationCounts,
}

/// A reply under way, with what it is written to.
pub(super) struct Generator<'a> {
    pub(super) generation: &'a mut Generation,
    pub(super) transcript: &'a mut Transcript,
    pub(super) stream: &'a mut TextStream,
}

impl Generation {
    pub(crate) fn new(ending: Ending, decoder: Decoder, constraint: Option<Constraint>) -> Self {
        Self {
            ending,
            sampler: Sampler::new(decoder),
            constraint,
            thought_tags: None,
            is_thinking: false,
            finish_reason: None,
            counts_before: SaturationCounts::default(),
        }
    }

    /// Readies it for the last turn of `transcript`, and says how much room it needs there.
    pub(super) fn begin(&mut self, transcript: &Transcript) -> Result<Room, Error> {
        self.thought_tags = ThoughtTags::of(transcript)?;
        self.is_thinking = self.thought_tags.is_some();
        let (least, quarter) = (self.least_tokens(), transcript.size() / 4);
        self.ending.max_tokens = match self.ending.max_tokens {
            None => Some(quarter.max(1) + least - 1),
            Some(usize::MAX) => None,
            limit => limit,
        };
        let thought_tokens = transcript.turns().last().and_then(|turn| turn.input.thought_tokens()).unwrap_or(0);
        Ok(Room {
            least: least + self.thought_tags.as_ref().map_or(0, ThoughtTags::len),
            wanted: transcript.reply_room(self.ending.max_tokens) + thought_tokens.min(quarter),
        })
    }

    /// The tokens of the shortest way to end the text.
    fn least_tokens(&mut self) -> usize {
        self.constraint.as_mut().map_or(0, |constraint| constraint.matcher.tokens_to_end()).max(1)
    }
}

impl Generator<'_> {
    /// Adds the tokens that need no model, and says which output the next token needs, unless the reply has finished.
    ///
    /// What it adds depends only on the tokens so far, so calling it again, as after a restore, adds nothing. It is
    /// pending while a schema's mask is being made.
    pub(super) fn plan(&mut self, listed: &mut Vec<u32>) -> Poll<Option<Output>> {
        if self.generation.is_thinking {
            let reply_room = self.transcript.reply_room(self.generation.ending.max_tokens);
            let kept = self.generation.least_tokens().max(reply_room);
            let tags = self.generation.thought_tags.as_ref();
            self.generation.is_thinking = tags.is_some_and(|tags| tags.plan(self.transcript, kept));
        }
        if self.generation.is_thinking || self.generation.constraint.is_none() {
            return Poll::Ready(Some(self.generation.sampler.output(self.transcript.weights.file().token_count())));
        }
        self.plan_constrained(listed)
    }

    fn plan_constrained(&mut self, listed: &mut Vec<u32>) -> Poll<Option<Output>> {
        while self.generation.finish_reason.is_none() {
            let left = self.tokens_left();
            let Some(constraint) = &mut self.generation.constraint else { break };
            if left == 0 || constraint.matcher.is_at_end() {
                // It could have gone on, if it stops only for want of room.
                constraint.was_hurried |= !constraint.matcher.is_at_end();
                self.finish(FinishReason::End);
                break;
            }
            let mut has_forced = false;
            for token in constraint.forced_tokens(self.transcript.weights.vocabulary()) {
                if !self.push(token) {
                    break;
                }
                has_forced = true;
            }
            if has_forced {
                continue;
            }

            let Some(constraint) = &mut self.generation.constraint else { break };
            let Some(allowed) = constraint.matcher.try_mask(usize::MAX) else { return Poll::Pending };
            let Some(in_time) = constraint.matcher.try_mask(left - 1) else { return Poll::Pending };
            let [allowed, in_time] = constraint.masks.insert([allowed, in_time]);
            listed.clear();
            listed.extend(allowed.iter().take(MOST_LISTED + 1));
            if in_time.iter().next().is_none() {
                constraint.was_hurried = true;
                self.finish(FinishReason::End);
            } else if let [only] = listed[..] {
                self.accept(only);
            } else {
                let output = if listed.len() > MOST_LISTED { Output::AllLogits } else { Output::ListedLogits };
                return Poll::Ready(Some(output));
            }
        }
        Poll::Ready(None)
    }

    /// Picks the token that was planned for.
    pub(super) fn sample(&mut self, mut logits: OutputValues<'_>) {
        if let OutputValues::AllLogits(all) = &mut logits {
            // The head may have more rows than the tokenizer has tokens.
            *all = &all[..self.transcript.weights.file().token_count()];
        }
        let turn = self.transcript.turn_number();
        if let Generation { is_thinking: true, thought_tags: Some(tags), sampler, .. } = self.generation {
            let replies = self.transcript.replies().chain([self.transcript.thought()]);
            let token = sampler.choose(logits, None, Past { replies, turn });
            self.generation.is_thinking = tags.accept(self.transcript, token);
            return;
        }
        if self.tokens_left() == 0 {
            return self.finish(FinishReason::TokenLimit);
        }

        let Generation { sampler, constraint, .. } = self.generation;
        let masks = constraint.as_mut().and_then(|constraint| constraint.masks.take());
        let past = Past { replies: self.transcript.replies(), turn };
        let token = sampler.choose(logits, masks.as_ref().map(|[_, in_time]| &**in_time), past);
        if let (Some(constraint), Some([allowed, in_time])) = (constraint, masks)
            && allowed != in_time
        {
            constraint.was_hurried |= sampler.favourite(logits, &allowed).is_some_and(|token| !in_time.contains(token));
        }
        self.accept(token);
    }

    pub(super) fn finish(&mut self, mut reason: FinishReason) {
        if reason == FinishReason::End && self.generation.constraint.as_ref().is_some_and(|it| it.was_hurried) {
            reason = FinishReason::ForcedShut;
        }
        self.generation.finish_reason = Some(reason);
        self.transcript.last_mut().is_finished = true;
        self.stream.show_all();
    }

    fn tokens_left(&self) -> usize {
        let max_tokens = self.generation.ending.max_tokens.unwrap_or(usize::MAX);
        max_tokens.saturating_sub(self.transcript.body().len()).min(self.transcript.free())
    }

    /// Adds a chosen token to the reply, and checks the stop conditions.
    fn accept(&mut self, token: u32) {
        if self.transcript.weights.vocabulary().ends.contains(&token) {
            return self.finish(FinishReason::End);
        }
        assert!(self.push(token), "a mask has only tokens that the schema allows");
        if self.stream.show_until(&self.generation.ending.stops) {
            self.finish(FinishReason::Stop);
            self.retokenize();
        } else if self.tokens_left() == 0 && self.generation.constraint.is_none() {
            let is_at_limit = self.generation.ending.max_tokens == Some(self.transcript.body().len());
            self.finish(if is_at_limit { FinishReason::TokenLimit } else { FinishReason::Full });
        }
    }

    /// Adds a token, unless there is no room, or a schema is against it or would then not finish in time.
    fn push(&mut self, token: u32) -> bool {
        let Some(spare) = self.tokens_left().checked_sub(1) else { return false };
        let vocabulary = self.transcript.weights.vocabulary();
        if let Some(constraint) = &mut self.generation.constraint
            && !constraint.push(&vocabulary, token, spare)
        {
            return false;
        }
        self.stream.push_token(&vocabulary, token);
        if self.generation.constraint.is_some() {
            self.stream.show_all();
        }
        self.transcript.last_mut().body.push(token);
        true
    }

    /// Makes the reply's tokens match its text again, after a stop string has cut that, perhaps inside a token.
    fn retokenize(&mut self) {
        let (vocabulary, text) = (self.transcript.weights.vocabulary(), self.stream.text());
        let (whole_tokens, length) = TextStream::tokens_within(&vocabulary, self.transcript.body(), text.len());
        let rest = tokenizer::encode(vocabulary, &[Piece::Plain(&text[length..])]).unwrap_or_default();
        self.transcript.last_mut().body.splice(whole_tokens.., rest);
        self.transcript.trim_body();
    }
}
