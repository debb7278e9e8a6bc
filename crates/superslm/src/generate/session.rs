//! Keeps a conversation and its KV cache in step, through everything that a game can do to a sequence.

use std::future::poll_fn;

use sha2::{Digest as _, Sha256};
use superslm_core::{Output, Patience};
use superslm_format::Digest;

use super::controls::ToolChoice;
use super::conversation::{Conversation, FollowUp, Task};
use super::feed::{Keep, MAX_RESULTS};
use super::generation::Generation;
use super::grammars::GrammarCache;
use super::mind::Mind;
use super::reply::{FinishReason, Reply};
use super::status::Status;
use crate::cache::Reservation;
use crate::chat::{Extent, Input, Room, ToolCall, Turn, fit, may_cut, remove_last};
use crate::error::{Error, in_range};
use crate::scheduler::{
    self, Budget, Home, Member, OutputConsumer, PooledPrefix, SaturationCounts, SequenceState, Step,
};

/// The calls in one turn after which the character has to speak.
const MOST_CALLS: usize = 16;

/// What the public `Sequence` wraps, and whose methods of the same names document these. If one fails, nothing has
/// changed.
#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) state: SequenceState,
    pub(crate) conversation: Conversation,
    pub(crate) mind: Mind,
    reservation: Reservation,
    pub(crate) home: Home,
}

impl Session {
    /// Reserves the KV cache of `conversation`, and queues nothing.
    pub(crate) fn new(home: Home, mut conversation: Conversation) -> Result<Self, Error> {
        conversation.reserve()?;
        let (mut state, reservation) = home.new_state(&conversation.transcript)?;
        conversation.sync(&mut state, 0);
        Ok(Self { state, conversation, mind: Mind::default(), reservation, home })
    }

    /// Goes on with the task that its conversation came with.
    pub(crate) fn resume(&mut self) {
        self.enqueue_from(0);
    }

    pub(crate) fn ask(&mut self, input: Input, generation: Generation, grammars: &GrammarCache) -> Result<(), Error> {
        self.start_turn(input, Some((generation, grammars)), false)
    }

    /// Says whether that was the last result that the turn lacked, so that its reply goes on.
    pub(crate) fn answer_tool(
        &mut self,
        call: &ToolCall,
        result: String,
        grammars: &GrammarCache,
    ) -> Result<bool, Error> {
        self.check_no_reply()?;
        let missing = || Error::NoSuchCall { tool: call.name.clone() };
        // Without its request's bans and narrowings, a turn must not go on.
        let Conversation { transcript, follow_up, .. } = &self.conversation;
        let follow_up = follow_up.as_ref().filter(|it| it.turn == transcript.turn_number()).ok_or_else(missing)?;
        let mut turn = self.conversation.last_turn().filter(|turn| turn.reply.is_none()).ok_or_else(missing)?;
        let first = turn.calls.len() - turn.rounds().next_back().map_or(0, <[_]>::len);
        let is_same = |other: &&mut ToolCall| {
            (&other.name, &other.arguments, &other.result) == (&call.name, &call.arguments, &None)
        };
        turn.calls[first..].iter_mut().find(is_same).ok_or_else(missing)?.result = Some(result);
        if turn.calls[first..].iter().any(|call| call.result.is_none()) {
            return self.start_turn(Input::Added(turn), None, true).map(|()| false);
        }

        let FollowUp { mut ephemeral, mut ending, decoder, mut controls, .. } = FollowUp::clone(follow_up);
        ephemeral.thought_tokens.take_if(|_| transcript.weights.thinking().is_err());
        // The default has been filled in already, so the request had asked for no limit.
        ending.max_tokens.get_or_insert(usize::MAX);
        if turn.calls.len() >= MOST_CALLS {
            controls.tool_choice = ToolChoice::None;
        }
        let generation = Generation::new(ending, decoder, controls, None);
        self.start_turn(Input::Request { turn, ephemeral: Some(ephemeral) }, Some((generation, grammars)), true)
            .map(|()| true)
    }

    pub(crate) fn add_turn(&mut self, turn: Turn) -> Result<(), Error> {
        self.check_no_reply()?;
        self.start_turn(Input::Added(turn), None, false)
    }

    pub(crate) fn set_pinned(&mut self, index: usize, is_pinned: bool) -> Result<(), Error> {
        self.check_no_reply()?;
        let transcript = &mut self.conversation.transcript;
        if index >= transcript.turns().len() {
            return Err(Error::NoSuchTurn { index, turns: transcript.turns().len() });
        }
        transcript.set_pinned(index, is_pinned);
        self.state.note_change(may_cut(transcript));
        Ok(())
    }

    pub(crate) fn feed(&mut self, tokens: &[u32], keep: Keep) -> Result<(), Error> {
        self.check_not_busy()?;
        let conversation = &mut self.conversation;
        conversation.transcript.weights.check_tokens(tokens)?;
        let (output, rows) = keep.outputs(tokens.len());
        if tokens.is_empty() && output != Output::None {
            return Err(Error::EmptyPrompt);
        }
        let values = rows.saturating_mul(output.room(conversation.transcript.weights.config()));
        in_range("the number of logits to keep", values, 0, MAX_RESULTS)?;

        // A feed after a feed only adds to it, and allocates nothing.
        let (last, adapter) = (conversation.transcript.turns().last(), &conversation.transcript.adapter);
        let follows_a_feed = last.is_some_and(|last| matches!(last.input, Input::Fed) && last.adapter == *adapter);
        let mut renewed = (!follows_a_feed).then(|| conversation.closed_transcript());
        if !tokens.is_empty() {
            if let Some(transcript) = &mut renewed {
                transcript.begin(Input::Fed)?;
            }
            let available = renewed.as_mut().unwrap_or(&mut conversation.transcript).reserve_body(usize::MAX)?;
            if tokens.len() > available {
                return Err(Error::TooLong { needed: tokens.len(), available });
            }
        }
        conversation.kept.reserve(values)?;

        if let Some(transcript) = renewed {
            conversation.transcript = transcript;
        }
        if !tokens.is_empty() {
            conversation.transcript.last_mut().body.extend(tokens);
        }
        conversation.task = Task::Feed(output, rows);
        conversation.stream.clear();
        conversation.kept.clear();
        self.enqueue_from(0);
        Ok(())
    }

    pub(crate) fn step(&mut self, budget: &mut Budget) -> Result<Step, Error> {
        scheduler::step_alone(&mut self.state, Some(&mut self.conversation), budget)
    }

    pub(crate) fn as_member(&mut self) -> Member<'_> {
        Member::new(&mut self.state, Some(&mut self.conversation))
    }

    /// Waits for the work in flight, by blocking or by giving way to other tasks.
    pub(crate) async fn wait(&mut self, patience: Patience) -> Result<(), Error> {
        match patience {
            Patience::Block => Ok(self.state.wait()?),
            Patience::Yield => poll_fn(|context| self.state.poll(Some(context.waker()))?.map(Ok)).await,
        }
    }

    pub(crate) fn take_reply(&mut self) -> Option<Reply> {
        let turns = self.conversation.transcript.turns().len();
        let reply = self.conversation.reply()?;
        if self.conversation.is_ranking() {
            self.remove_last(self.conversation.generation().map(|generation| generation.counts_before));
            return Some(reply);
        }
        self.conversation.close_reply();
        let has_same_turns = self.conversation.transcript.turns().len() == turns;
        self.conversation.sync(&mut self.state, if has_same_turns { turns - 1 } else { 0 });
        Some(reply)
    }

    pub(crate) fn interrupt(&mut self) -> bool {
        let Some(mut writer) = self.conversation.writer() else { return false };
        writer.finish(FinishReason::Interrupted);
        self.conversation.close(&mut self.state);
        self.state.halt();
        true
    }

    pub(crate) fn undo(&mut self) -> Option<Turn> {
        let turn = self.conversation.last_turn()?;
        self.remove_last(self.conversation.open_generation().map(|generation| generation.counts_before));
        Some(turn)
    }

    fn remove_last(&mut self, counts: Option<SaturationCounts>) {
        let Self { state, conversation, reservation, home, .. } = self;
        remove_last(&mut conversation.transcript, |earlier| home.seat_anew(state, reservation, earlier).is_ok());
        self.drop_task(counts);
    }

    pub(crate) fn reset(&mut self) {
        self.conversation.transcript.clear();
        self.conversation.follow_up = None;
        self.mind.memories.clear();
        self.drop_task(Some(SaturationCounts::default()));
        self.state.reset_drafter();
    }

    pub(crate) fn fork(&self) -> Result<Self, Error> {
        let mut conversation = self.conversation.clone();
        conversation.reserve()?;
        let (mut state, reservation) = self.home.state_like(&self.state, &conversation.transcript)?;
        state.copy_from(&self.state)?;
        let mut fork = Self { state, conversation, mind: self.mind.clone(), reservation, home: self.home.clone() };
        fork.resume();
        if self.state.pending() == 0 && self.conversation.awaited().is_none() {
            fork.state.halt();
        }
        Ok(fork)
    }

    pub(crate) fn rebase(&mut self, prefix: &PooledPrefix) -> Result<(), Error> {
        let (home, old) = (Home::Prefix(prefix.clone()), &self.conversation.transcript);
        if home.weights().identity() != old.weights.identity() {
            return Err(Error::OtherModel);
        }
        let start = home.prefix_with(old.prefix().system.clone())?;
        let transcript = old.after(start, home.weights(), old.is_in_thinking_layout())?;
        let mut conversation = Conversation { transcript, ..self.conversation.clone() };
        if let Some(ranking) = conversation.writer().and_then(|writer| writer.generation.ranking.as_mut()) {
            ranking.restart();
        }
        conversation.refit()?;
        if conversation.is_replying() && conversation.transcript.last_is_empty() {
            return Err(Error::EmptyPrompt);
        }
        conversation.transcript.move_to(home.weights())?;
        self.move_to(home, conversation)?;
        self.enqueue_from(0);
        Ok(())
    }

    /// Starts over in `home` with `conversation` and an empty KV cache, and queues nothing.
    pub(crate) fn move_to(&mut self, home: Home, mut conversation: Conversation) -> Result<(), Error> {
        conversation.reserve()?;
        home.move_in(&mut self.state, &mut self.reservation, &conversation.transcript)?;
        (self.conversation, self.home) = (conversation, home);
        self.conversation.sync(&mut self.state, 0);
        Ok(())
    }

    pub(crate) fn status(&self) -> Status {
        let Self { state, conversation, .. } = self;
        let has_generated =
            !(conversation.transcript.body().is_empty() && conversation.transcript.thought().is_empty());
        if state.failure.is_some() {
            Status::Failed
        } else if conversation.finish_reason().is_some() {
            Status::Finished
        } else if conversation.query().is_some() {
            Status::Recalling
        } else if let Some(generation) = conversation.open_generation()
            && has_generated
            && state.is_decoding()
        {
            if generation.is_thinking { Status::Thinking } else { Status::Replying }
        } else if conversation.awaited().is_some() || state.pending() > 0 {
            let (done, total) = state.prefill_progress();
            Status::Reading { done, total }
        } else if state.is_exporting() {
            Status::Saving
        } else {
            Status::Idle
        }
    }

    pub(crate) fn digest(&self) -> Digest {
        let standing = match self.conversation.generation().map(|generation| generation.finish_reason) {
            None => 0,
            Some(None) => 1,
            Some(Some(reason)) => 2 + reason as u8,
        };
        let transcript = &self.conversation.transcript;
        let start = Sha256::new().chain_update(transcript.weights.identity()).chain_update([standing]);
        transcript.adapters().hash(start, transcript.runs()).finalize().into()
    }

    pub(crate) fn check_not_busy(&self) -> Result<(), Error> {
        if self.conversation.awaited().is_some_and(|(_, rows)| rows > 0) { Err(Error::Busy) } else { Ok(()) }
    }

    fn check_no_reply(&self) -> Result<(), Error> {
        if self.conversation.generation().is_some() { Err(Error::Busy) } else { Ok(()) }
    }

    /// Adds a turn, to which the model replies if there is a `generation`. It may take the last one's place.
    fn start_turn(
        &mut self,
        input: Input,
        generation: Option<(Generation, &GrammarCache)>,
        replaces: bool,
    ) -> Result<(), Error> {
        self.check_not_busy()?;
        let old = &mut self.conversation;
        let thinks = (input.is_chat() && generation.is_some()).then(|| input.thought_tokens().is_some());
        // Usually the earlier turns stay as they are, and then nothing here takes time in proportion to them.
        let only_adds = old.generation().is_none()
            && !replaces
            && !old.transcript.last_is_empty()
            && thinks.is_none_or(|thinks| old.transcript.is_in_layout(thinks));
        let was_for_thinking = old.transcript.is_in_thinking_layout();
        let mut transcript = match thinks {
            _ if only_adds => old.transcript.take(),
            Some(thinks) => old.closed_transcript().into_layout(thinks)?,
            None => old.closed_transcript(),
        };
        if replaces {
            transcript.pop();
        }
        transcript.has_switched_layout = transcript.is_in_thinking_layout() != was_for_thinking;
        let mut new =
            Conversation { follow_up: old.follow_up.clone(), ..Conversation::new(transcript, old.decoder.clone()) };
        let turns = new.transcript.turns().len();
        if let Err(error) = new.transcript.begin(input).and_then(|()| self.make_room(&mut new, generation)) {
            if only_adds {
                if new.transcript.history().len() > turns {
                    remove_last(&mut new.transcript, |_| true);
                }
                self.conversation.transcript = new.transcript;
            }
            return Err(error);
        }

        let is_same_start = only_adds && new.transcript.forgotten.displaced.is_empty();
        let first_changed = if is_same_start { new.transcript.turns().len().saturating_sub(2) } else { 0 };
        let old_stream = std::mem::replace(&mut self.conversation, new).stream;
        if self.conversation.generation().is_none() {
            self.conversation.stream = old_stream;
            self.conversation.transcript.settle();
        }
        self.enqueue_from(first_changed);
        Ok(())
    }

    /// Gives the last turn of `new` its task, and room for that in the transcript and in memory.
    fn make_room(
        &mut self,
        new: &mut Conversation,
        generation: Option<(Generation, &GrammarCache)>,
    ) -> Result<(), Error> {
        if new.transcript.last_is_empty() {
            return Err(Error::EmptyPrompt);
        }
        let mut room = Room::default();
        if let Some((mut generation, grammars)) = generation {
            generation.counts_before = self.state.saturation.counts;
            room = generation.begin(&new.transcript, grammars)?;
            new.transcript.last_need = new.transcript.last_mut().len() + room.wanted;
            new.task = Task::Reply(Box::new(generation));
        }
        fit(&mut new.transcript, Some(room), Extent::Cut)?;
        new.reserve()?;
        // If its layout has changed, so has how much of the prefix it can share.
        self.home.seat_anew(&mut self.state, &mut self.reservation, &new.transcript)
    }

    /// Hands the KV cache the tokens of the turns from `index` on, and queues every token that it lacks.
    pub(super) fn enqueue_from(&mut self, index: usize) {
        self.conversation.sync(&mut self.state, index);
        if let Task::Reply(generation) = &mut self.conversation.task {
            // Forgetting may have left fewer tokens counted than when the turn was asked.
            generation.counts_before.tokens = generation.counts_before.tokens.min(self.state.saturation.counts.tokens);
        }
        self.conversation.enqueue(&mut self.state);
    }

    /// For a transcript that has lost turns. What is not in the KV cache waits for idle steps, or for the next request.
    fn drop_task(&mut self, counts: Option<SaturationCounts>) {
        self.conversation.task = Task::None;
        self.conversation.sync(&mut self.state, 0);
        if let Some(counts) = counts {
            self.state.revert_counts(counts);
        }
        self.state.halt();
        self.conversation.stream.clear();
        self.conversation.kept.clear();
    }
}
