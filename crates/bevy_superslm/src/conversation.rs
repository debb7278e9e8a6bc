//! A built talker's sequence, and what has come of it.

use std::mem;

use superslm::{Adapter, Decoder, Error, Recall, Request, Sequence, Status, ToolCall, Tools, Turn};

use crate::activity::Activity;
use crate::events::News;
use crate::save::{Line, SavedLine, TalkerSave};

#[derive(Debug)]
pub(crate) struct Conversation {
    pub(crate) sequence: Sequence,
    pub(crate) tools: Option<Tools>,
    pub(crate) words: String,
    /// The calls that wait for the game.
    pub(crate) calls: Vec<ToolCall>,
    /// The rest of the full save that the sequence is gathering.
    saving: Option<TalkerSave>,
    /// After an error it is not stepped, or a lost GPU would give that error in every frame.
    pub(crate) is_stalled: bool,
    /// Whether the reply under way, which may follow a call, has had words.
    is_speaking: bool,
    /// The settings that it was built with, for a new game. The last one may have unlocked secrets.
    built: (Decoder, Option<Adapter>, Recall),
}

impl Conversation {
    pub(crate) fn new(sequence: Sequence, tools: Option<Tools>) -> Self {
        let (words, calls) = Default::default();
        let built = (sequence.decoder().clone(), sequence.adapter().cloned(), sequence.recall().clone());
        Self { sequence, tools, words, calls, saving: None, is_stalled: false, is_speaking: false, built }
    }

    /// Takes all that the sequence has to give. It must precede a new request, which would drop that.
    pub(crate) fn collect(&mut self, news: &mut Vec<News>) {
        if let Some(error) = self.sequence.take_error() {
            self.sequence.interrupt();
            self.is_stalled = true;
            news.push(News::Failed(error.into()));
            news.extend(self.give_up_full_save().map(News::Saved));
        }
        let mut text = self.sequence.take_text();
        if !text.is_empty() {
            if !mem::replace(&mut self.is_speaking, true) && !self.words.is_empty() {
                text.insert(0, ' ');
            }
            self.words += &text;
            news.push(News::Said(text));
        }
        news.extend(std::iter::from_fn(|| self.sequence.take_sentence()).map(News::Sentence));
        if let Some(reply) = self.sequence.take_reply() {
            self.is_speaking = false;
            match reply.tool_calls() {
                [] => news.push(News::Replied(Box::new(reply))),
                calls => self.await_calls(calls.to_vec(), false, news),
            }
        }
        news.extend(Some(self.sequence.take_forgotten()).filter(|turns| !turns.is_empty()).map(News::Forgot));
        if self.saving.is_some()
            && let Some(sequence) = self.sequence.take_full_save()
        {
            news.extend(self.saving.take().map(|rest| News::Saved(TalkerSave { sequence, ..rest })));
        }
    }

    fn await_calls(&mut self, calls: Vec<ToolCall>, is_from_save: bool, news: &mut Vec<News>) {
        news.extend(calls.iter().cloned().map(|call| News::Called { call, is_from_save }));
        self.calls = calls;
    }

    /// Gives [`Error::Busy`] if the line has to wait.
    pub(crate) fn start(&mut self, line: &Line) -> Result<(), Error> {
        if self.is_stalled || !self.calls.is_empty() {
            return Err(Error::Busy);
        }
        match line {
            Line::Request(request) => {
                self.sequence.ask(Request::clone(request))?;
                (self.words, self.is_speaking) = Default::default();
                Ok(())
            }
            Line::Turn(turn) => self.sequence.add_turn(turn.clone()),
        }
    }

    pub(crate) fn answer(&mut self, call: &ToolCall, result: String) -> Result<(), Error> {
        let Some(index) = self.calls.iter().position(|waiting| waiting == call) else { return Ok(()) };
        // Even if the sequence refuses the result, as when it is too long, the call must not hold the queue up for ever.
        self.calls.remove(index);
        self.sequence.answer_tool(call, result).map(drop)
    }

    pub(crate) fn interrupt(&mut self, news: &mut Vec<News>) {
        self.sequence.interrupt();
        self.collect(news);
        self.calls.clear();
    }

    pub(crate) fn undo(&mut self, news: &mut Vec<News>) {
        let start = news.iter().rposition(|news| matches!(news, News::TurnStarted)).unwrap_or(0);
        news.extract_if(start.., |news| !news.outlasts_an_undo()).for_each(drop);
        self.sequence.undo();
        self.calls.clear();
        self.words.clear();
        self.is_speaking = false;
    }

    fn without_sequence(&self, queue: Vec<SavedLine>) -> TalkerSave {
        let (words, is_speaking, is_acting) = (self.words.clone(), self.is_speaking, !self.calls.is_empty());
        TalkerSave { sequence: Vec::new(), words, is_speaking, is_acting, queue }
    }

    pub(crate) fn save(&self, queue: Vec<SavedLine>) -> TalkerSave {
        TalkerSave { sequence: self.sequence.save(), ..self.without_sequence(queue) }
    }

    /// Gives a small save at once if there can be no full one.
    pub(crate) fn request_full_save(&mut self, queue: Vec<SavedLine>) -> Option<TalkerSave> {
        let is_begun = match self.sequence.prefix() {
            _ if self.is_stalled => false,
            Some(prefix) => self.sequence.request_full_save_without(&prefix).is_ok(),
            None => self.sequence.request_full_save().is_ok(),
        };
        self.saving = None;
        if !is_begun {
            return Some(self.save(queue));
        }
        self.saving = Some(self.without_sequence(queue));
        None
    }

    /// Gives a small save, which needs no work, in place of the full one that the game waits for.
    pub(crate) fn give_up_full_save(&mut self) -> Option<TalkerSave> {
        self.saving.take().map(|TalkerSave { queue, .. }| self.save(queue))
    }

    /// Whether a load has to wait, because it would cut short the save that is being gathered.
    pub(crate) fn is_saving(&self) -> bool {
        self.saving.is_some()
    }

    pub(crate) fn load(&mut self, save: TalkerSave, news: &mut Vec<News>) -> Result<(), Error> {
        if save.sequence.is_empty() {
            let (decoder, adapter, recall) = self.built.clone();
            self.sequence.reset();
            self.sequence.set_decoder(decoder)?;
            self.sequence.set_adapter(adapter.as_ref())?;
            self.sequence.set_recall(recall)?;
        } else {
            self.sequence.load(save.sequence)?;
        }
        news.retain(News::outlasts_a_load);
        (self.words, self.is_speaking, self.is_stalled) = (save.words, save.is_speaking, false);
        let last = self.sequence.history().pop();
        let calls = last.iter().flat_map(Turn::tool_calls).filter(|call| save.is_acting && call.result().is_none());
        self.await_calls(calls.cloned().collect(), true, news);
        Ok(())
    }

    pub(crate) fn activity(&self) -> Activity {
        match self.sequence.status() {
            _ if self.is_stalled => Activity::Failed,
            _ if !self.calls.is_empty() => Activity::Acting,
            Status::Recalling | Status::Reading { .. } => Activity::Reading,
            Status::Replying if self.is_speaking => Activity::Speaking,
            Status::Replying | Status::Thinking => Activity::Thinking,
            _ => Activity::Idle,
        }
    }
}
