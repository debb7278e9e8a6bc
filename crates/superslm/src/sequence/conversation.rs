//! All of a sequence that a save holds: its transcript, and the work that is under way on it.

use superslm_core::Goal;

use super::raw::Kept;
use super::transcript::{Room, Transcript};
use crate::decoder::greedy;
use crate::request::Ending;
use crate::schedule::{Counts, Listener};
use crate::text::{self, Piece, TextStream};
use crate::{Error, FinishReason, Reply};

#[derive(Debug, Clone)]
pub(crate) struct Conversation {
    pub(crate) transcript: Transcript,
    pub(crate) work: Work,
    pub(crate) stream: TextStream,
    pub(super) kept: Kept,
}

#[derive(Debug, Clone)]
pub(crate) enum Work {
    None,
    /// Fed tokens are being read, for the results of the last so many.
    Feed(Goal, usize),
    /// The last turn is under way, or its reply has not been taken.
    Reply(Speech),
}

#[derive(Debug, Clone)]
pub(crate) struct Speech {
    pub(crate) ending: Ending,
    pub(crate) finish_reason: Option<FinishReason>,
    /// What cancelling goes back to.
    pub(crate) counts_before: Counts,
}

impl Conversation {
    pub(crate) fn new(transcript: Transcript) -> Self {
        Self { transcript, work: Work::None, stream: TextStream::default(), kept: Kept::default() }
    }

    pub(crate) fn with_transcript(self, transcript: Transcript) -> Self {
        Self { transcript, ..self }
    }

    pub(crate) fn speech(&self) -> Option<&Speech> {
        if let Work::Reply(speech) = &self.work { Some(speech) } else { None }
    }

    pub(super) fn finish_reason(&self) -> Option<FinishReason> {
        self.speech()?.finish_reason
    }

    pub(super) fn is_replying(&self) -> bool {
        self.speech().is_some_and(|speech| speech.finish_reason.is_none())
    }

    /// The results that it waits for: what they are, and of how many tokens.
    pub(super) fn awaited(&self) -> Option<(Goal, usize)> {
        match self.work {
            Work::Feed(goal, rows) => Some((goal, rows)),
            _ => self.is_replying().then_some((Goal::Logits, 1)),
        }
    }

    /// What the last turn needs, if it is still open.
    pub(crate) fn room(&self) -> Option<Room> {
        let least = self.is_replying().into();
        (!matches!(self.work, Work::None | Work::Feed(Goal::Kv, _))).then_some(Room { least, wanted: least })
    }

    /// How many values each delivery has.
    pub(super) fn result_values(&self) -> usize {
        self.awaited().map_or(0, |(goal, rows)| rows * self.transcript.model.result_width(goal))
    }

    /// Makes room for all that the work under way can bring, so that a step need not allocate.
    pub(super) fn reserve(&mut self) -> Result<(), Error> {
        match &self.work {
            Work::Reply(Speech { ending, finish_reason: None, .. }) => {
                let tokens = self.transcript.reserve_given(ending.max_tokens.unwrap_or(usize::MAX))?;
                self.stream.reserve(tokens, self.transcript.model.file().longest_token())
            }
            Work::Feed(..) => self.kept.reserve(self.result_values()),
            _ => Ok(()),
        }
    }

    /// The transcript as it will be once the last reply is taken.
    pub(crate) fn closed_transcript(&self) -> Transcript {
        let mut transcript = self.transcript.clone();
        self.speech().into_iter().for_each(|_| transcript.close_turn());
        transcript
    }

    pub(super) fn take_reply(&mut self) -> Option<Reply> {
        let (finish_reason, tokens) = (self.finish_reason()?, self.transcript.given().to_vec());
        let prompt_tokens =
            self.transcript.runs().flatten().take(self.transcript.len() - tokens.len()).copied().collect();
        self.transcript.close_turn();
        self.work = Work::None;
        Some(Reply { text: self.stream.text().to_owned(), tokens, prompt_tokens, finish_reason })
    }

    pub(super) fn end_reply(&mut self, reason: FinishReason) {
        if let Work::Reply(speech) = &mut self.work {
            speech.finish_reason = Some(reason);
            self.stream.show_all();
        }
    }

    /// Adds the decoder's choice to the reply, and says why that ends it, if it does.
    fn accept(&mut self, token: u32) -> Option<FinishReason> {
        let Self { transcript, work: Work::Reply(Speech { ending, .. }), stream, .. } = self else { return None };
        let max_tokens = ending.max_tokens.unwrap_or(usize::MAX);
        if transcript.given().len() >= max_tokens {
            return Some(FinishReason::TokenLimit);
        } else if transcript.model.file().vocabulary().ends.contains(&token) {
            return Some(FinishReason::End);
        }
        transcript.given_mut().push(token);
        stream.push_token(&transcript.model.file().vocabulary(), token);
        if stream.show_until(&ending.stops) {
            self.respell();
            Some(FinishReason::Stop)
        } else if transcript.given().len() == max_tokens {
            Some(FinishReason::TokenLimit)
        } else {
            (transcript.free() == 0).then_some(FinishReason::Full)
        }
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

impl Listener for Conversation {
    fn hear(&mut self, results: &[i32]) -> Option<u32> {
        if let Work::Feed(goal, _) = self.work {
            self.kept.fill(goal, &results[..self.result_values()]);
            self.work = Work::None;
            return None;
        }
        let token = greedy(&results[..self.transcript.model.file().vocabulary().count()]);
        let reason = self.accept(token);
        reason.into_iter().for_each(|reason| self.end_reply(reason));
        reason.is_none().then_some(token)
    }
}
