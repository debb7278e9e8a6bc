//! A reply, token by token.

use superslm_core::Goal;

use super::thought::Marks;
use super::transcript::Transcript;
use crate::decoder::{Logits, Past, Workspace};
use crate::request::Ending;
use crate::schedule::Counts;
use crate::schema::{Guide, MOST_LISTED};
use crate::text::{self, Piece, TextStream};
use crate::{Decoder, FinishReason};

#[derive(Debug, Clone)]
pub(crate) struct Speech {
    pub(crate) ending: Ending,
    pub(crate) decoder: Decoder,
    pub(crate) guide: Option<Guide>,
    /// If there is a thought, and whether that is still under way.
    pub(crate) marks: Option<Marks>,
    pub(crate) is_thinking: bool,
    pub(crate) finish_reason: Option<FinishReason>,
    /// What cancelling goes back to.
    pub(crate) counts_before: Counts,
    pub(super) workspace: Workspace,
}

/// A reply under way, with what it is written to.
pub(super) struct Speaker<'a> {
    pub(super) speech: &'a mut Speech,
    pub(super) transcript: &'a mut Transcript,
    pub(super) stream: &'a mut TextStream,
}

impl Speech {
    pub(crate) fn new(ending: Ending, decoder: Decoder, guide: Option<Guide>, counts_before: Counts) -> Self {
        let (marks, is_thinking, finish_reason, workspace) = Default::default();
        Self { ending, decoder, guide, marks, is_thinking, finish_reason, counts_before, workspace }
    }

    /// The tokens of the shortest way to end the reply itself.
    pub(super) fn least_tokens(&mut self) -> usize {
        self.guide.as_mut().map_or(0, |guide| guide.matcher.tokens_to_end()).max(1)
    }
}

impl Speaker<'_> {
    /// Says what needs no model, and then which logits the next token needs: all, or those that it lists.
    ///
    /// What it says depends only on the tokens so far, so doing it again after a restore adds nothing.
    pub(super) fn plan(&mut self, listed: &mut Vec<u32>) -> Option<Goal> {
        if self.speech.is_thinking {
            let kept = self.speech.least_tokens().max(self.transcript.reply_room(self.speech.ending.max_tokens));
            self.speech.is_thinking = self.speech.marks.as_ref().is_some_and(|marks| marks.plan(self.transcript, kept));
        }
        if self.speech.is_thinking {
            return Some(Goal::Logits);
        }
        while self.speech.finish_reason.is_none() {
            let left = self.tokens_left();
            let Some(guide) = &mut self.speech.guide else { return Some(Goal::Logits) };
            let Some(spare) = left.checked_sub(1).filter(|_| !guide.matcher.is_at_end()) else {
                // It could have gone on, if it stops only for want of room.
                guide.was_hurried |= !guide.matcher.is_at_end();
                self.finish(FinishReason::End);
                break;
            };
            let forced = guide.forced_tokens(self.transcript.model.file().vocabulary());
            if forced.into_iter().take_while(|&token| self.say(token)).count() > 0 {
                continue;
            }

            let guide = self.speech.guide.as_mut()?;
            let [allowed, in_time] = guide.masks.insert([usize::MAX, spare].map(|spare| guide.matcher.mask(spare)));
            listed.clear();
            listed.extend(allowed.iter().take(MOST_LISTED + 1));
            match listed[..] {
                _ if in_time.iter().next().is_none() => {
                    guide.was_hurried = true;
                    self.finish(FinishReason::End);
                }
                [only] => self.accept(only),
                _ => return Some(if listed.len() > MOST_LISTED { Goal::Logits } else { Goal::Listed }),
            }
        }
        None
    }

    /// Picks the token that was planned for.
    pub(super) fn hear(&mut self, logits: Logits<'_>) {
        if let Speech { is_thinking: is_thinking @ true, marks: Some(marks), decoder, workspace, .. } = self.speech {
            let replies = self.transcript.replies().chain([self.transcript.thought()]);
            let token = decoder.choose(logits, None, Past { replies, turn: self.transcript.turn_number() }, workspace);
            *is_thinking = marks.accept(self.transcript, token);
            return;
        }
        if self.tokens_left() == 0 {
            return self.finish(FinishReason::TokenLimit);
        }
        let Speech { decoder, guide, workspace, .. } = self.speech;
        let masks = guide.as_mut().and_then(|guide| guide.masks.take());
        let past = Past { replies: self.transcript.replies(), turn: self.transcript.turn_number() };
        let token = decoder.choose(logits, masks.as_ref().map(|[_, in_time]| &**in_time), past, workspace);
        if let Some((guide, [allowed, in_time])) = guide.as_mut().zip(masks).filter(|(_, [a, b])| a != b) {
            guide.was_hurried |= workspace.favourite(logits, &allowed).is_some_and(|token| !in_time.contains(token));
        }
        self.accept(token);
    }

    pub(super) fn finish(&mut self, reason: FinishReason) {
        let was_hurried =
            reason == FinishReason::End && self.speech.guide.as_ref().is_some_and(|guide| guide.was_hurried);
        self.speech.finish_reason = Some(if was_hurried { FinishReason::ForcedShut } else { reason });
        self.stream.show_all();
    }

    fn tokens_left(&self) -> usize {
        let max_tokens = self.speech.ending.max_tokens.unwrap_or(usize::MAX);
        max_tokens.saturating_sub(self.transcript.given().len()).min(self.transcript.free())
    }

    /// Adds the decoder's choice to the reply, or ends the reply.
    fn accept(&mut self, token: u32) {
        if self.transcript.model.file().vocabulary().ends.contains(&token) {
            return self.finish(FinishReason::End);
        }
        assert!(self.say(token), "a mask has only tokens that the schema allows");
        if self.stream.show_until(&self.speech.ending.stops) {
            self.respell();
            self.finish(FinishReason::Stop);
        } else if self.tokens_left() == 0 && self.speech.guide.is_none() {
            let is_at_limit = self.speech.ending.max_tokens == Some(self.transcript.given().len());
            self.finish(if is_at_limit { FinishReason::TokenLimit } else { FinishReason::Full });
        }
    }

    /// Adds a token, unless a schema is against it or would then not finish in time.
    fn say(&mut self, token: u32) -> bool {
        let (vocabulary, spare) = (self.transcript.model.file().vocabulary(), self.tokens_left().checked_sub(1));
        if !spare
            .is_some_and(|spare| self.speech.guide.as_mut().is_none_or(|guide| guide.push(&vocabulary, token, spare)))
        {
            return false;
        }
        self.stream.push_token(&vocabulary, token);
        if self.speech.guide.is_some() {
            self.stream.show_all();
        }
        self.transcript.given_mut().push(token);
        true
    }

    /// Makes the reply's tokens spell its text again, after a stop string has cut that, perhaps inside a token.
    fn respell(&mut self) {
        let (vocabulary, text) = (self.transcript.model.file().vocabulary(), self.stream.text());
        let (whole_tokens, length) = TextStream::tokens_within(&vocabulary, self.transcript.given(), text.len());
        let rest = text::encode(vocabulary, &[Piece::Plain(&text[length..])]).unwrap_or_default();
        self.transcript.given_mut().splice(whole_tokens.., rest);
        self.transcript.trim_given();
    }
}
