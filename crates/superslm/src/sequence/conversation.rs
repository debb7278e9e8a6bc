//! All of a sequence that a save holds: its transcript, and the work that is under way on it.

use superslm_core::Goal;

use super::raw::Kept;
use super::speech::{Speaker, Speech};
use super::transcript::{Room, Transcript};
use crate::decoder::Logits;
use crate::schedule::Listener;
use crate::text::TextStream;
use crate::{Error, FinishReason, Reply, Turn};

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
    Reply(Box<Speech>),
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

    /// One turn of the history. An open one has only what has been shown of its reply.
    pub(super) fn turn(&self, index: usize) -> Turn {
        let entries = self.transcript.entries();
        let mut turn = entries[index].turn(&self.transcript.model);
        if index + 1 == entries.len() && self.speech().is_some() {
            turn.reply = Some(self.stream.shown().to_owned());
        }
        turn
    }

    pub(super) fn finish_reason(&self) -> Option<FinishReason> {
        self.speech()?.finish_reason
    }

    pub(super) fn is_replying(&self) -> bool {
        self.speech().is_some_and(|speech| speech.finish_reason.is_none())
    }

    pub(super) fn is_thinking(&self) -> bool {
        self.is_replying() && self.speech().is_some_and(|speech| speech.is_thinking)
    }

    /// The text of the open turn's thought.
    pub(crate) fn thought(&self) -> String {
        let marks = self.speech().and_then(|speech| speech.marks.as_ref());
        marks.map(|marks| marks.spell(&self.transcript.model, self.transcript.thought())).unwrap_or_default()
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
        let guide = self.speech().and_then(|speech| speech.guide.clone()).filter(|_| self.is_replying());
        let least = guide.map_or(0, |mut guide| guide.matcher.tokens_to_end()).max(self.is_replying().into());
        let marks = self.speech().and_then(|speech| speech.marks.as_ref()).filter(|_| self.is_thinking());
        let least = least.saturating_add(marks.map_or(0, |marks| marks.lacking(self.transcript.thought())));
        (!matches!(self.work, Work::None | Work::Feed(Goal::Kv, _))).then_some(Room { least, wanted: least })
    }

    /// How many values each delivery has.
    pub(super) fn result_values(&self) -> usize {
        let model = &self.transcript.model;
        let guesses = if self.is_replying() { model.most_guesses } else { 0 };
        self.awaited().map_or(0, |(goal, rows)| (rows + guesses) * model.result_width(goal))
    }

    /// Makes room for all that the work under way can bring, so that a step need not allocate.
    pub(super) fn reserve(&mut self) -> Result<(), Error> {
        match &mut self.work {
            Work::Reply(speech) if speech.finish_reason.is_none() => {
                speech.workspace.reserve(&speech.decoder, self.transcript.model.vocabulary_size())?;
                speech.marks.iter().try_for_each(|marks| marks.reserve(&mut self.transcript))?;
                let tokens = self.transcript.reserve_given(speech.ending.max_tokens.unwrap_or(usize::MAX))?;
                self.stream.reserve(tokens, self.transcript.model.file().longest_token())
            }
            Work::Feed(..) => self.kept.reserve(self.result_values()),
            _ => Ok(()),
        }
    }

    /// The transcript as it will be once the last reply is taken.
    pub(crate) fn closed_transcript(&self) -> Transcript {
        let mut transcript = self.transcript.clone();
        if self.speech().is_some() {
            transcript.close_turn();
        }
        transcript
    }

    pub(super) fn take_reply(&mut self) -> Option<Reply> {
        let (finish_reason, tokens) = (self.finish_reason()?, self.transcript.given().to_vec());
        let (thought, prompt) =
            (self.thought(), self.transcript.len() - tokens.len() - self.transcript.thought().len());
        let prompt_tokens = self.transcript.runs().flatten().take(prompt).copied().collect();
        self.transcript.close_turn();
        self.work = Work::None;
        Some(Reply { text: self.stream.text().to_owned(), thought, tokens, prompt_tokens, finish_reason })
    }

    pub(super) fn speaker(&mut self) -> Option<Speaker<'_>> {
        let Self { transcript, work: Work::Reply(speech), stream, .. } = self else { return None };
        speech.finish_reason.is_none().then_some(Speaker { speech, transcript, stream })
    }
}

impl Listener for Conversation {
    fn hear(&mut self, results: &[i32], listed: Option<&[u32]>) {
        let count = self.transcript.model.file().vocabulary().count();
        if let Work::Feed(goal, _) = self.work {
            self.kept.fill(goal, &results[..self.result_values()]);
            self.work = Work::None;
        } else if let Some(mut speaker) = self.speaker() {
            speaker.hear(listed.map_or_else(
                || Logits::All(&results[..count]),
                |tokens| Logits::Listed(tokens, &results[..tokens.len()]),
            ));
        }
    }

    fn plan(&mut self, tokens: &mut Vec<u32>, listed: &mut Vec<u32>) -> Option<Goal> {
        let goal = self.speaker()?.plan(listed)?;
        let (thought, given) = (self.transcript.thought(), self.transcript.given());
        let known = thought.len() + given.len() - (self.transcript.len() - tokens.len());
        tokens.extend(thought.iter().chain(given).skip(known));
        Some(goal)
    }
}
