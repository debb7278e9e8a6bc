//! All of a sequence that a save holds: its transcript, and the task that is under way on it.

use std::cmp::Reverse;
use std::sync::Arc;
use std::task::Poll;

use superslm_core::{Output, OutputValues};

use super::controls::{Controls, ToolChoice};
use super::ending::Ending;
use super::feed::Kept;
use super::generation::Generation;
use super::generator::Generator;
use super::reply::{FinishReason, Reply};
use super::sampler::Decoder;
use super::writer::Writer;
use crate::chat::{Ephemeral, Extent, Room, Transcript, Turn, after_next_cut, close_last, fit, may_cut, remove_last};
use crate::error::Error;
use crate::scheduler::{self, Change, Forecast, OutputConsumer, Plan, Ranking, SequenceState, TurnCounts};
use crate::tokenizer::TextStream;
use crate::weights::AdapterSpans;

#[derive(Debug, Clone)]
pub(crate) struct Conversation {
    pub(crate) transcript: Transcript,
    /// For requests that bring none.
    pub(crate) decoder: Decoder,
    pub(crate) task: Task,
    pub(crate) stream: TextStream,
    pub(crate) kept: Kept,
    /// If the last reply that was taken called tools.
    pub(crate) follow_up: Option<Arc<FollowUp>>,
}

/// How a reply goes on once its calls have been answered: as its request said.
#[derive(Debug, Clone)]
pub(crate) struct FollowUp {
    /// The number of the turn that made them.
    pub(crate) turn: usize,
    pub(crate) ephemeral: Ephemeral,
    pub(crate) ending: Ending,
    pub(crate) decoder: Decoder,
    pub(crate) controls: Controls,
}

#[derive(Debug, Clone)]
pub(crate) enum Task {
    None,
    /// Fed tokens are being prefilled, for this output of the last so many.
    Feed(Output, usize),
    /// The last turn is under way, or its reply has not been taken.
    Reply(Box<Generation>),
}

impl Conversation {
    pub(crate) fn new(transcript: Transcript, decoder: Decoder) -> Self {
        Self {
            transcript,
            decoder,
            task: Task::None,
            stream: TextStream::default(),
            kept: Kept::default(),
            follow_up: None,
        }
    }

    pub(crate) fn generation(&self) -> Option<&Generation> {
        if let Task::Reply(generation) = &self.task { Some(generation) } else { None }
    }

    /// The last turn. An open one has only what has been shown of its reply.
    pub(super) fn last_turn(&self) -> Option<Turn> {
        let mut turn = self.transcript.turns().last()?.to_turn(&self.transcript.weights);
        if self.generation().is_some() && turn.reply.is_some() {
            turn.reply = Some(self.stream.shown().to_owned());
        }
        Some(turn)
    }

    pub(crate) fn history(&self) -> Vec<Turn> {
        let mut earlier = self.transcript.history();
        earlier.pop();
        let last = self.last_turn().filter(|_| !self.is_ranking());
        earlier.into_iter().map(|turn| turn.to_turn(&self.transcript.weights)).chain(last).collect()
    }

    /// Whether the last turn is only there to be ranked, and leaves again.
    pub(super) fn is_ranking(&self) -> bool {
        self.generation().is_some_and(|generation| generation.ranking.is_some())
    }

    /// Forgets no more turns than it must, after its prefix, its size or its tokenizer has changed.
    pub(crate) fn refit(&mut self) -> Result<(), Error> {
        if self.finish_reason().is_some() {
            // Its context and its thought have done their work, and must not cost a turn.
            self.transcript.last_mut().is_finished = true;
        }
        let room = self.room();
        fit(&mut self.transcript, room, Extent::Least)?;
        if self.generation().is_none() {
            self.transcript.settle();
        }
        Ok(())
    }

    pub(super) fn finish_reason(&self) -> Option<FinishReason> {
        self.generation()?.finish_reason
    }

    /// The generation, unless it has finished.
    pub(super) fn open_generation(&self) -> Option<&Generation> {
        self.generation().filter(|generation| generation.finish_reason.is_none())
    }

    pub(crate) fn is_replying(&self) -> bool {
        self.open_generation().is_some()
    }

    /// If the reply cannot begin until passages have been recalled: what to search for, and the tokens for those.
    pub(crate) fn query(&self) -> Option<&(String, usize)> {
        self.open_generation().and(self.transcript.turns().last())?.input.ephemeral()?.query.as_ref()
    }

    /// The text of the open turn's thought.
    pub(crate) fn thought(&self) -> String {
        let tags = self.generation().and_then(|generation| generation.thought_tags.as_ref());
        tags.map(|tags| tags.text_of(&self.transcript.weights, self.transcript.thought())).unwrap_or_default()
    }

    /// The largest output that it may wait for, and of how many tokens.
    pub(super) fn awaited(&self) -> Option<(Output, usize)> {
        match self.task {
            Task::Feed(output, rows) => Some((output, rows)),
            _ => self.is_replying().then_some((Output::AllLogits, 1)),
        }
    }

    /// What the last turn needs, if it is still open.
    fn room(&self) -> Option<Room> {
        if matches!(self.task, Task::None | Task::Feed(Output::None, _)) {
            return None;
        }
        let Some(generation) = self.open_generation() else { return Some(Room::default()) };
        let mut least = generation.least_tokens();
        if let (Some(tags), true) = (&generation.thought_tags, generation.is_thinking) {
            least = least.saturating_add(tags.lacking(self.transcript.thought()));
        }
        Some(Room { least, wanted: least })
    }

    /// Makes room for all that the task can bring, so that a step need not allocate.
    pub(crate) fn reserve(&mut self) -> Result<(), Error> {
        match &mut self.task {
            Task::Reply(generation) if generation.finish_reason.is_none() => {
                generation.sampler.reserve(self.transcript.weights.config().vocabulary)?;
                if let Some(tags) = &generation.thought_tags {
                    tags.reserve(&mut self.transcript)?;
                }
                let tokens = self.transcript.reserve_body(generation.ending.max_tokens.unwrap_or(usize::MAX))?;
                self.stream.reserve(tokens, self.transcript.weights.file().longest_token())
            }
            Task::Feed(output, rows) => self.kept.reserve(*rows * output.room(self.transcript.weights.config())),
            _ => Ok(()),
        }
    }

    /// Hands `state` the tokens of the turns from `index` on. It has those of the turns before.
    pub(crate) fn sync(&self, state: &mut SequenceState, index: usize) {
        let adapters = self.transcript.adapters_from(index, &state.cache.adapters);
        self.sync_with(state, index, Some(adapters));
    }

    fn sync_with(&self, state: &mut SequenceState, index: usize, adapters: Option<AdapterSpans>) {
        let transcript = &self.transcript;
        // Nothing more follows a finished reply's context and thought, so the KV cache can go on without them.
        let (start, runs) = transcript.runs_from(index, self.finish_reason().is_some());
        let forgotten =
            TurnCounts { for_good: transcript.forgotten.count, displaced: transcript.forgotten.displaced.len() };
        let is_nearly_full = transcript.free() < transcript.last_need;
        scheduler::sync_tokens(
            state,
            Change { start, runs, adapters, may_forget: may_cut(transcript), is_nearly_full, forgotten },
        );
    }

    /// Queues every token that is not in the KV cache of `state`, with the outputs that the task needs.
    pub(crate) fn enqueue(&self, state: &mut SequenceState) {
        match self.finish_reason() {
            // Whoever steps until the work is done wants the reply, and the rest can wait for idle steps.
            Some(_) if state.import.is_none() => state.halt(),
            None if self.query().is_some() => state.halt(),
            None if self.is_replying() => state.enqueue_for_reply(),
            _ => state.enqueue(self.awaited()),
        }
    }

    fn never_began(&self) -> bool {
        self.finish_reason() == Some(FinishReason::Interrupted) && self.transcript.body().is_empty()
    }

    /// The transcript as it will be once the last reply is taken.
    pub(crate) fn closed_transcript(&self) -> Transcript {
        let mut transcript = self.transcript.clone();
        if self.is_ranking() {
            remove_last(&mut transcript, |_| false);
        } else if self.generation().is_some() {
            close_last(&mut transcript, self.never_began());
        }
        transcript
    }

    /// The reply, if it has finished.
    pub(super) fn reply(&self) -> Option<Reply> {
        let (generation, finish_reason, tokens) =
            (self.generation()?, self.finish_reason()?, self.transcript.body().to_vec());
        let prompt = self.transcript.len() - tokens.len() - self.transcript.thought().len();
        let ranking = generation.ranking.as_ref().filter(|ranking| ranking.is_done()).map(|it| it.scores.clone());
        let ranking = ranking.unwrap_or_default();
        let likeliest =
            generation.controls.options.iter().flatten().zip(&ranking).min_by_key(|&(_, &score)| Reverse(score));
        Some(Reply {
            text: likeliest.map_or(self.stream.text(), |(option, _)| option).to_owned(),
            thought: self.thought(),
            prompt_tokens: self.transcript.runs().flatten().take(prompt).copied().collect(),
            calls: self.transcript.turns().last()?.calls.clone(),
            recalled: self
                .transcript
                .turns()
                .last()?
                .input
                .ephemeral()
                .map(|it| it.recalled.clone())
                .unwrap_or_default(),
            log_probability: generation.scores.as_ref().map(|scores| scores.iter().copied().map(i64::from).sum()),
            tokens,
            finish_reason,
            ranking,
        })
    }

    /// Makes the finished reply history.
    pub(super) fn close_reply(&mut self) {
        let never_began = self.never_began();
        let Task::Reply(generation) = std::mem::replace(&mut self.task, Task::None) else { return };
        let (Generation { ending, sampler, mut controls, .. }, turn) = (*generation, self.transcript.last_mut());
        // The call that was required has been made.
        controls.tool_choice = ToolChoice::Auto;
        let ephemeral = turn.input.ephemeral().filter(|_| !turn.calls.is_empty()).cloned();
        let (turn, decoder) = (self.transcript.turn_number(), sampler.decoder);
        self.follow_up = ephemeral.map(|ephemeral| FollowUp { turn, ephemeral, ending, decoder, controls }.into());
        close_last(&mut self.transcript, never_began);
    }

    /// For a reply that has not finished.
    pub(crate) fn writer(&mut self) -> Option<Writer<'_>> {
        let Self { transcript, task: Task::Reply(generation), stream, .. } = self else { return None };
        generation.finish_reason.is_none().then_some(Writer { generation, transcript, stream })
    }
}

impl OutputConsumer for Conversation {
    fn receive(&mut self, values: OutputValues<'_>) -> Poll<()> {
        if let Task::Feed(output, _) = self.task {
            self.kept.fill(output, values);
            self.task = Task::None;
        } else if let Some(writer) = self.writer() {
            Generator(writer).sample(values);
        }
        Poll::Ready(())
    }

    fn plan(&mut self, listed: &mut Vec<u32>) -> Poll<Option<Plan>> {
        self.writer()
            .map_or(Poll::Ready(None), |writer| Generator(writer).plan(listed))
            .map(|output| output.map(Plan::Pick))
    }

    fn generated(&self) -> (usize, [&[u32]; 2]) {
        let (thought, body) = (self.transcript.thought(), self.transcript.body());
        (self.transcript.len() - thought.len() - body.len(), [thought, body])
    }

    fn propose(&mut self, values: OutputValues<'_>, drafted: &[u32]) -> Option<(u32, bool)> {
        Generator(self.writer()?).propose(values, drafted)
    }

    fn ranking(&mut self) -> Option<&mut Ranking> {
        self.writer().filter(|writer| !writer.generation.is_thinking)?.generation.ranking.as_mut()
    }

    fn close(&self, state: &mut SequenceState) -> bool {
        self.finish_reason().map(|_| self.sync_with(state, self.transcript.turns().len() - 1, None)).is_some()
    }

    fn forecast(&self) -> Option<Forecast> {
        let (transcript, open) = (&self.transcript, self.open_generation());
        let left = after_next_cut(transcript, open.is_some())?;
        let reply_room = transcript.reply_room(open.and_then(|generation| generation.ending.max_tokens));
        Some(Forecast {
            tokens: left.runs_from(0, true).1.flatten().copied().collect(),
            adapters: left.adapters(),
            slack: transcript.free().saturating_sub(reply_room + transcript.last_need),
        })
    }
}
