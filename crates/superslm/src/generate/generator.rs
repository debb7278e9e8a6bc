//! The state machine of one reply. Its phases are the thought, the words and the tool calls, of which any may be
//! missing. Under a schema, a document stands in place of the last two.
//!
//! The scheduler calls [`Generator::plan`] and [`Generator::sample`] in turn, until the reply has finished.

use std::task::Poll;

use superslm_core::probability::log_sum_exp;
use superslm_core::{Output, OutputValues, argmax};
use superslm_schema::Mask;

use super::calling::Opening;
use super::constraint::MOST_LISTED;
use super::generation::Generation;
use super::reply::FinishReason;
use super::sampler::{Decoder, Past, logit_of};
use super::screen::Screen;
use super::writer::Writer;
use crate::chat::Transcript;

/// `ln(2/3)`. A call starts only where it is twice as likely as all the ways to go on in words together. It has one
/// first token and they have many, so it would otherwise win too often. And a wrong action costs more than a
/// wrong word.
const CALL_THRESHOLD: i64 = -26_573;

/// A reply under way.
pub(super) struct Generator<'a>(pub(super) Writer<'a>);

impl Generator<'_> {
    /// Adds the tokens that need no model, and says which output the next token needs, unless the reply has finished.
    ///
    /// What it adds depends only on the tokens so far, so calling it again, as after a restore, adds nothing. It is
    /// pending while a schema's mask is being made.
    pub(super) fn plan(&mut self, listed: &mut Vec<u32>) -> Poll<Option<Output>> {
        let Writer { generation, transcript, .. } = &mut self.0;
        let usual = generation.sampler.output(transcript.weights.file().token_count());
        if generation.is_thinking {
            let kept = generation.least_tokens().max(transcript.reply_room(generation.ending.max_tokens));
            generation.is_thinking = generation.thought_tags.as_ref().is_some_and(|tags| tags.plan(transcript, kept));
        }
        if generation.is_thinking {
            return Poll::Ready(Some(usual));
        } else if generation.ranking.as_ref().is_some_and(|ranking| ranking.is_done()) {
            self.0.finish(FinishReason::End);
        }
        while self.0.generation.finish_reason.is_none() {
            let Generation { constraint, screen, scores, ranking, .. } = &*self.0.generation;
            if constraint.is_none() {
                let needs_all =
                    scores.is_some() || ranking.is_some() || screen.as_ref().is_some_and(|it| it.is_strict());
                return Poll::Ready(Some(if needs_all { Output::AllLogits } else { usual }));
            } else if let Some(output) = std::task::ready!(self.advance(listed)) {
                return Poll::Ready(Some(output));
            }
        }
        Poll::Ready(None)
    }

    /// Takes one step under a constraint, unless that needs an output of the model.
    fn advance(&mut self, listed: &mut Vec<u32>) -> Poll<Option<Output>> {
        let (left, writer) = (self.0.tokens_left(), &mut self.0);
        let Some(constraint) = &mut writer.generation.constraint else { return Poll::Ready(None) };
        if left == 0 || constraint.matcher.is_at_end() {
            // It could have gone on, if it stops only for want of room.
            constraint.was_hurried |= !constraint.matcher.is_at_end() && !constraint.is_of_calls();
            writer.end();
            return Poll::Ready(None);
        } else if constraint.needs_probe() {
            constraint.masks = None;
            return Poll::Ready(Some(Output::AllLogits));
        }
        let may_jump = writer.generation.calling.as_ref().is_none_or(|calling| calling.may_jump(constraint));
        let forced =
            if may_jump { constraint.forced_tokens(writer.transcript.weights.vocabulary()) } else { Vec::new() };
        if writer.force(&forced) {
            return Poll::Ready(None);
        }

        let Some(constraint) = &mut writer.generation.constraint else { return Poll::Ready(None) };
        let Some(allowed) = constraint.matcher.try_mask(usize::MAX) else { return Poll::Pending };
        let Some(in_time) = constraint.matcher.try_mask(left - 1) else { return Poll::Pending };
        listed.clear();
        listed.extend(allowed.iter().take(MOST_LISTED + 1));
        if in_time.iter().next().is_none() || (listed.len() == 1 && !constraint.is_of_calls()) {
            constraint.was_hurried |= listed.len() > 1;
            writer.take_shortest_way();
            return Poll::Ready(None);
        }
        // A call's probability is among all tokens, and not only those that are allowed.
        let needs_all = listed.len() > MOST_LISTED || constraint.is_of_calls();
        constraint.masks = Some([allowed, in_time]);
        Poll::Ready(Some(if needs_all { Output::AllLogits } else { Output::ListedLogits }))
    }

    /// Picks the token that was planned for.
    pub(super) fn sample(&mut self, logits: OutputValues<'_>) {
        let logits = self.of_tokens(logits);
        let thought = self.0.generation.is_thinking.then(|| self.pick_unchecked(logits)).flatten();
        let Writer { generation, transcript, .. } = &mut self.0;
        if let Some((token, tags)) = thought.zip(generation.thought_tags.as_ref()) {
            generation.is_thinking = tags.accept(transcript, token);
            return;
        } else if let Some(ranking) = &mut generation.ranking {
            return ranking.receive(&transcript.weights, logits);
        }

        let mut masks = None;
        if let Some(constraint) = &mut generation.constraint {
            if let OutputValues::AllLogits(all) = logits
                && constraint
                    .matcher
                    .characters_left()
                    .is_some_and(|left| left as usize <= transcript.weights.file().longest_token())
            {
                constraint.note_favourite(&transcript.weights.vocabulary(), argmax(all));
            }
            masks = constraint.masks.take();
            if masks.is_none() {
                constraint.probed_at = Some(constraint.matcher.text().len());
                return;
            }
        }
        if self.0.tokens_left() == 0 {
            return self.0.finish(FinishReason::TokenLimit);
        }
        let [allowed, in_time] = masks.as_ref().map_or([None; 2], |masks| masks.each_ref().map(|mask| Some(&**mask)));
        let Generation { calling, scores, .. } = &*self.0.generation;
        let total = scores.as_ref().map(|_| total(logits, allowed.filter(|_| calling.is_none())));
        let token = self.pick(logits, in_time, total);
        let Generation { sampler, constraint, calling, .. } = &mut *self.0.generation;
        if let (Some(constraint), Some(allowed), Some(in_time)) = (constraint, allowed, in_time)
            && allowed != in_time
            && let Some(favourite) = sampler.favourite(logits, allowed).filter(|&token| !in_time.contains(token))
        {
            constraint.was_hurried = true;
            let favourite = constraint.spelling(&self.0.transcript.weights.vocabulary(), favourite);
            if calling.as_ref().is_some_and(|it| it.limit_would_pick_the_tool(constraint.matcher.text(), favourite)) {
                return self.0.finish(FinishReason::TokenLimit);
            }
        }
        let Some(token) = token else { return self.0.take_shortest_way() };
        self.0.accept(token, score(logits, total, token).clamp(i32::MIN.into(), 0) as i32);
    }

    /// The token that it would pick from a draft model's `logits`, if the `drafted` ones were its own already, and
    /// whether that would be its last.
    ///
    /// The sampler then has the random number and the penalties that it will have for the model's logits.
    pub(super) fn propose(&mut self, logits: OutputValues<'_>, drafted: &[u32]) -> Option<(u32, bool)> {
        let length = self.open_tokens().len();
        self.open_tokens().extend(drafted);
        let token = self.pick_unchecked(self.of_tokens(logits));
        self.open_tokens().truncate(length);
        let is_at_limit = !self.0.generation.is_thinking && drafted.len() + 1 >= self.0.tokens_left();
        token.map(|token| (token, is_at_limit || self.0.transcript.weights.vocabulary().ends.contains(&token)))
    }

    /// Those of the thought, or else of the reply.
    fn open_tokens(&mut self) -> &mut Vec<u32> {
        let turn = self.0.transcript.last_mut();
        if self.0.generation.is_thinking { &mut turn.thought } else { &mut turn.body }
    }

    /// The head may have more rows than the tokenizer has tokens.
    fn of_tokens<'a>(&self, logits: OutputValues<'a>) -> OutputValues<'a> {
        let OutputValues::AllLogits(all) = logits else { return logits };
        OutputValues::AllLogits(&all[..self.0.transcript.weights.file().token_count()])
    }

    /// The sampler's token, which neither a screen nor a grammar has seen.
    ///
    /// For a draft, the next token's mask stands in for the later ones', since inside a string they hardly differ.
    fn pick_unchecked(&mut self, logits: OutputValues<'_>) -> Option<u32> {
        let Writer { generation: Generation { sampler, constraint, is_thinking, .. }, transcript, .. } = &mut self.0;
        let constraint = constraint.as_ref().filter(|_| !*is_thinking);
        let mask = constraint.and_then(|it| it.masks.as_ref()).map(|[_, in_time]| &**in_time);
        sampler.choose(logits, (mask, &mut |_, _| true), past(transcript, *is_thinking, constraint.is_none()))
    }

    /// The sampler's token. If that is refused, it picks again among those that are not, which costs more.
    fn pick(&mut self, logits: OutputValues<'_>, mask: Option<&Mask>, total: Option<i64>) -> Option<u32> {
        let spare = self.0.tokens_left() - 1;
        let Writer { generation: Generation { sampler, constraint, calling, screen, .. }, transcript, stream } =
            &mut self.0;
        let vocabulary = transcript.weights.vocabulary();
        let past = past(transcript, false, constraint.is_none());
        let lookout = screen.as_ref().filter(|screen| {
            let schema = constraint.as_mut().filter(|constraint| !constraint.is_of_calls());
            schema.is_some_and(|schema| screen.has_way_on(&vocabulary, &mut schema.matcher, &[]))
        });
        let mut fits = |token: u32, decoder: &Decoder, lookout: Option<&Screen>| match (&mut *constraint, &mut *calling)
        {
            (Some(constraint), _) if vocabulary.ends.contains(&token) => constraint.matcher.is_complete(),
            (Some(constraint), _) => {
                let (bytes, matcher) = (constraint.spelling(&vocabulary, token), &mut constraint.matcher);
                matcher.allows(bytes, spare) && lookout.is_none_or(|it| it.has_way_on(&vocabulary, matcher, bytes))
            }
            (None, Some(calling)) => match calling.opening(&vocabulary, stream.text(), token, spare) {
                Opening::Call(_) => score(logits, total, token) + decoder.bias_of(token) > CALL_THRESHOLD,
                opening => opening == Opening::Words,
            },
            (None, None) => true,
        };
        let mut is_allowed = |token, decoder: &Decoder| {
            screen.as_ref().is_none_or(|screen| screen.allows(&vocabulary, token)) && fits(token, decoder, lookout)
        };
        let first = sampler
            .choose(logits, (mask, &mut |_, _| true), past.clone())
            .filter(|&token| is_allowed(token, &sampler.decoder));
        first.or_else(|| sampler.choose(logits, (mask, &mut is_allowed), past.clone())).or_else(|| {
            screen.as_mut().filter(|screen| screen.is_strict())?.standing.is_waived = true;
            sampler.choose(logits, (mask, &mut |token, decoder| fits(token, decoder, None)), past)
        })
    }
}

fn past(
    transcript: &Transcript,
    is_thought: bool,
    is_prose: bool,
) -> Past<'_, impl DoubleEndedIterator<Item = &[u32]> + Clone> {
    let replies = transcript.replies().chain(is_thought.then(|| transcript.thought()));
    Past { replies, turn: transcript.turn_number(), prose: is_prose.then(|| transcript.weights.vocabulary()) }
}

/// What the logits of the tokens that `mask` has are measured against.
fn total(logits: OutputValues<'_>, mask: Option<&Mask>) -> i64 {
    match (logits, mask) {
        (OutputValues::AllLogits(all), Some(mask)) => {
            log_sum_exp((0..).zip(all).filter(|&(token, _)| mask.contains(token)).map(|(_, &logit)| logit))
        }
        (OutputValues::AllLogits(all) | OutputValues::ListedLogits(_, all), _) => log_sum_exp(all.iter().copied()),
        _ => 0,
    }
}

/// The log probability of `token`, if a `total` was computed.
fn score(logits: OutputValues<'_>, total: Option<i64>, token: u32) -> i64 {
    logit_of(logits, token).zip(total).map_or(0, |(logit, total)| i64::from(logit) - total)
}
