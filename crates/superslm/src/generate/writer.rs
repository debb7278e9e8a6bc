//! Adds tokens to a reply, takes back those that its screen refuses, and finishes it.

use superslm_format::chat::Piece;
use superslm_schema::Source;

use super::calling::{self, Opening};
use super::generation::Generation;
use super::reply::FinishReason;
use super::screen::Reading;
use super::words::Words;
use crate::chat::Transcript;
use crate::tokenizer::{self, TextStream};

/// A reply under way, with what it is written to.
pub(crate) struct Writer<'a> {
    pub(crate) generation: &'a mut Generation,
    pub(crate) transcript: &'a mut Transcript,
    pub(crate) stream: &'a mut TextStream,
}

impl Writer<'_> {
    pub(super) fn tokens_left(&self) -> usize {
        let max_tokens = self.generation.ending.max_tokens.unwrap_or(usize::MAX);
        max_tokens.saturating_sub(self.transcript.body().len()).min(self.transcript.free())
    }

    /// Adds a token that the sampler picked, with its log probability.
    pub(super) fn accept(&mut self, token: u32, score: i32) {
        let index = self.transcript.body().len();
        self.generation.scores.iter_mut().for_each(|scores| scores.push(score));
        if self.transcript.weights.vocabulary().ends.contains(&token) {
            return self.end();
        }
        assert!(self.push(token, self.tokens_left() - 1), "the sampler picks only what is allowed");
        self.generation.screen.iter_mut().for_each(|screen| screen.standing.picks.push(index));
        if self.screen(false) {
            self.show();
        }
    }

    /// Adds `tokens` for as long as each leaves room to finish, and says whether there were any such.
    pub(super) fn force(&mut self, tokens: &[u32]) -> bool {
        for (index, &token) in tokens.iter().enumerate() {
            if !self.tokens_left().checked_sub(1).is_some_and(|spare| self.push(token, spare)) {
                return index > 0;
            }
            self.generation.scores.iter_mut().for_each(|scores| scores.push(0));
            if !self.screen(false) {
                break;
            }
            self.show();
        }
        !tokens.is_empty()
    }

    /// For when the sampler has no choice: adds the next token of the constraint's ending, or ends.
    pub(super) fn take_shortest_way(&mut self) {
        match self.generation.constraint.as_mut().and_then(|constraint| constraint.matcher.ending_token()) {
            None => self.end(),
            Some(token) if self.force(&[token]) => {}
            // Only a save from another model can have left too little room.
            Some(_) => self.finish(FinishReason::Interrupted),
        }
    }

    /// Adds a token, unless a constraint is against it or would then not finish in `spare` more.
    fn push(&mut self, token: u32, spare: usize) -> bool {
        let Generation { constraint, calling, screen, .. } = self.generation;
        let (vocabulary, index) = (self.transcript.weights.vocabulary(), self.transcript.body().len());
        let all = if vocabulary.is_control(token) { &[] } else { vocabulary.token_bytes(token) };
        let mut words = if calling.is_some() && constraint.is_some() { &[] } else { all };
        let mut offset = 0;
        if let (None, Some(calling)) = (&constraint, &mut *calling) {
            match calling.opening(&vocabulary, self.stream.text(), token, spare) {
                Opening::Words => {}
                Opening::Call(start) => (*constraint, words, offset) = (calling.open(index), &all[..start], start),
                Opening::Refused => return false,
            }
        }

        let mut reading = Reading::Text;
        if let Some(constraint) = constraint {
            let was_in_string = screen.is_some() && constraint.matcher.characters_left().is_some();
            if !constraint.push(&constraint.spelling(&vocabulary, token)[offset..], spare) {
                return false;
            }
            let is_in_string = was_in_string || (screen.is_some() && constraint.matcher.characters_left().is_some());
            reading = match constraint.source() {
                Source::Regex(_) | Source::Choice(_) => Reading::Text,
                Source::Tools(_) if !is_in_string => Reading::Framing,
                Source::Json(..) | Source::Tools(_) => Reading::Escaped,
            };
        }
        words.iter().for_each(|&byte| self.stream.push(byte));
        if let Some(screen) = screen {
            // A token that stands for itself, as a call's first may, still ends the word before it.
            let framing = if all.is_empty() && constraint.is_some() { b"\n" } else { &all[offset..] };
            screen.push([(&all[..offset], Reading::Text), (framing, reading)]);
        }
        if calling.as_ref().is_some_and(|calling| calling.first_token == Some(index)) {
            self.stream.cut(self.stream.text().trim_end().len());
        }
        self.transcript.last_mut().body.push(token);
        true
    }

    /// Writes the reply again with its first `count` tokens, and says whether they were all allowed.
    pub(crate) fn replay(&mut self, count: usize) -> bool {
        let body = &mut self.transcript.last_mut().body;
        let tokens = body[..count].to_vec();
        body.clear();
        let Generation { constraint, calling, screen, scores, .. } = self.generation;
        let flags = constraint.as_ref().map(|constraint| (constraint.was_hurried, constraint.was_cut));
        *constraint = calling.as_mut().map_or_else(|| constraint.as_ref().map(|it| it.restarted()), |it| it.begin());
        screen.iter_mut().for_each(|screen| screen.rewind());
        scores.iter_mut().for_each(|scores| scores.resize(count, 0));
        self.stream.rewind();
        let is_whole = tokens.into_iter().all(|token| self.push(token, usize::MAX));
        if let Some((constraint, flags)) = self.generation.constraint.as_mut().zip(flags) {
            (constraint.was_hurried, constraint.was_cut) = flags;
        }
        is_whole
    }

    /// Says whether the tokens may stay. If not, it has taken some back.
    fn screen(&mut self, is_final: bool) -> bool {
        let (vocabulary, body) = (self.transcript.weights.vocabulary(), self.transcript.body());
        let kept = self.generation.screen.as_mut().and_then(|screen| screen.check(&vocabulary, body, is_final));
        kept.map(|count| self.replay(count)).is_none()
    }

    fn show(&mut self) {
        let is_at_limit = self.generation.ending.max_tokens == Some(self.transcript.body().len());
        let reason = if is_at_limit { FinishReason::TokenLimit } else { FinishReason::Full };
        self.show_within((self.tokens_left() == 0).then_some(reason));
    }

    /// Shows what is sure to stay, and finishes if the words have come to a `limit` or to an end that the request set.
    pub(crate) fn show_within(&mut self, limit: Option<FinishReason>) {
        let (generation, length) = (&*self.generation, self.stream.text().len());
        let settled = generation.screen.as_ref().map_or(length, |screen| screen.settled_bytes().min(length));
        if generation.constraint.is_some() {
            return self.stream.show(settled, settled);
        }
        let words = Words { generation, vocabulary: self.transcript.weights.vocabulary(), stream: self.stream };
        match words.end(limit) {
            Some((length, reason)) => {
                self.cut(length);
                self.finish(reason);
            }
            None => self.stream.show(words.sure(settled), settled),
        }
    }

    /// For when the model has ended its turn, or a constraint has come to its end.
    pub(super) fn end(&mut self) {
        if !self.screen(true) {
            return;
        }
        let Generation { constraint, calling, scores, .. } = self.generation;
        let mut reason = FinishReason::End;
        if let Some(constraint) = constraint {
            if let (Some(first), Some(scores)) = (calling.as_ref().and_then(|calling| calling.first_token), scores) {
                let (vocabulary, tokens) = (self.transcript.weights.vocabulary(), &self.transcript.body()[first..]);
                let calls = calling::calls(constraint, &vocabulary, self.stream.text(), tokens, &scores[first..]);
                (self.transcript.last_mut().calls, reason) = (calls, FinishReason::ToolCalls);
            }
            if constraint.was_hurried {
                reason = FinishReason::ForcedShut;
            } else if constraint.was_cut {
                reason = FinishReason::MaxLength;
            }
        }
        self.seal(reason);
    }

    /// Ends the reply where it stands, without calls that it has begun or a banned word that it has come to.
    pub(crate) fn finish(&mut self, reason: FinishReason) {
        if let Some(first) = self.generation.calling.as_ref().and_then(|calling| calling.first_token) {
            self.transcript.last_mut().body.truncate(first);
            self.generation.constraint = None;
            self.retokenize();
        }
        let (vocabulary, text) = (self.transcript.weights.vocabulary(), self.stream.text());
        if self.generation.screen.as_ref().is_some_and(|screen| screen.ends_in_a_ban(&vocabulary, text.len())) {
            self.cut(0);
        }
        self.seal(reason);
    }

    fn seal(&mut self, reason: FinishReason) {
        self.generation.finish_reason = Some(reason);
        self.transcript.last_mut().is_finished = true;
        self.stream.end();
    }

    /// Drops the text from `length` on, as far as it has not been shown.
    fn cut(&mut self, length: usize) {
        if length < self.stream.text().len() {
            self.stream.cut(length);
            self.retokenize();
        }
    }

    /// Makes the reply's tokens match its text again, after that has been cut, perhaps inside a token.
    fn retokenize(&mut self) {
        let (vocabulary, text) = (self.transcript.weights.vocabulary(), self.stream.text());
        let (whole_tokens, length) = TextStream::tokens_within(&vocabulary, self.transcript.body(), text.len());
        let rest = tokenizer::encode(vocabulary, &[Piece::Plain(&text[length..])]).unwrap_or_default();
        self.generation.scores.iter_mut().for_each(|scores| scores.truncate(whole_tokens + rest.len().min(1)));
        self.transcript.last_mut().body.splice(whole_tokens.., rest);
        // Only a reply that is ending is cut, and its context then leaves it more room.
        self.transcript.last_mut().is_finished = true;
        self.transcript.trim_body();
    }
}
