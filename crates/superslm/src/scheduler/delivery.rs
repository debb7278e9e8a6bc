//! Hands a sequence's outputs to whoever waits for them, and asks a reply what it needs next.

use std::task::Poll;

use superslm_core::{BackendError, Output, OutputValues};

use super::foresight::Forecast;
use super::meter::Meter;
use super::ranking::Ranking;
use super::state::SequenceState;
use crate::backend::OpenPass;

/// Takes the outputs that a [`SequenceState`] was asked for.
pub(crate) trait OutputConsumer: Send {
    /// This and [`plan`](Self::plan) are pending if they have done a short piece of the work, and must be called again.
    fn receive(&mut self, values: OutputValues<'_>) -> Poll<()>;

    /// Says what it needs next, if it needs anything. For [`Output::ListedLogits`] it fills `listed`.
    fn plan(&mut self, listed: &mut Vec<u32>) -> Poll<Option<Plan>>;

    /// The position from which it has generated the sequence's tokens, and those tokens. It may take some back.
    fn generated(&self) -> (usize, [&[u32]; 2]);

    /// The token that it would pick after those that are `drafted`, if it had these `values` from a draft model, and
    /// whether that would be its last.
    fn propose(&mut self, _values: OutputValues<'_>, _drafted: &[u32]) -> Option<(u32, bool)> {
        None
    }

    /// If a reply has finished, gives `state` the tokens that its turn has as history, and says so.
    fn close(&self, _state: &mut SequenceState) -> bool {
        false
    }

    fn forecast(&self) -> Option<Forecast> {
        None
    }

    /// The ranking that it waits for, if it waits for one.
    fn ranking(&mut self) -> Option<&mut Ranking> {
        None
    }
}

/// Has a draft model start on up to so many tokens, and says whether it will draft.
pub(super) type BeginDraft = fn(&mut SequenceState, usize) -> bool;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plan {
    /// This output of the last token, to pick the next one from.
    Pick(Output),
    /// All logits of so many of the last tokens.
    Score(usize),
}

/// Asks for the outputs of the queued tokens, and hands them over if they are there and there is time.
pub(super) fn collect(
    state: &mut SequenceState,
    pass: &mut dyn OpenPass,
    mut consumer: Option<&mut dyn OutputConsumer>,
    meter: &mut Meter<'_>,
) -> Result<Poll<()>, BackendError> {
    let first_uncounted = state.first_uncounted();
    state.cache.table.reserve_outputs(0)?;
    let Poll::Ready(delivery) = pass.collect(&mut *state.cache.table)? else { return Ok(Poll::Pending) };
    if !meter.has_time_for(state.queue.delivery_time) {
        return Ok(Poll::Ready(()));
    }
    meter.note_chore();

    let counts = &mut state.saturation.counts;
    if state.cache.cached > first_uncounted {
        let has_draft = state.drafter.pending() > 0;
        if (state.saturation.has_strays || has_draft) && delivery.saturation.total() > 0 {
            // The work is done again, to count it right. Only a model that clamps pays for that.
            if has_draft {
                state.drop_draft();
                state.drafter.give_up();
            }
            state.truncate(first_uncounted);
            return Ok(Poll::Ready(()));
        }
        counts.total.absorb(delivery.saturation);
    }
    if let Some(base) = state.base.as_ref().filter(|base| counts.tokens < base.tokens) {
        counts.total.absorb(&base.shared.progress().saturation);
    }

    if let (Some(request), Some(consumer)) = (state.queue.request, consumer.as_deref_mut()) {
        let (config, output) = (state.executor.config(), request.output);
        let (tokens, listed) = (&mut state.cache.tokens, &mut state.queue.listed);
        let draft = state.drafter.retract(tokens);
        loop {
            let start = meter.elapsed();
            let received =
                consumer.receive(output.read(config, listed, delivery.values, 0..tokens.len() - request.first_result));
            state.queue.delivery_time = meter.elapsed() - start;
            if received.is_ready() {
                break;
            } else if !meter.has_time_for(state.queue.delivery_time) {
                // The outputs stay where they are, and their clamps must not be counted again.
                state.saturation.counts.tokens = state.cache.cached;
                return Ok(Poll::Ready(()));
            }
        }
        let mut accepted = 0;
        while accepted < draft.len() && confirm(consumer, draft[accepted], output, tokens, listed, meter) {
            accepted += 1;
            _ = consumer.receive(output.read(config, listed, delivery.values, accepted..accepted + 1));
        }
        // A token that was right is not accepted if the reply ends with it, or goes on with forced ones.
        let (start, generated) = consumer.generated();
        let next = draft.get(accepted).and_then(|drafted| {
            generated.into_iter().flatten().nth(tokens.len() - start).map(|picked| picked == drafted)
        });
        if !state.drafting.learn(accepted, next == Some(false)) {
            state.drafter.learn(draft.len(), accepted);
        }
        state.queue.end -= draft.len() - accepted;
        state.queue.needs_plan = true;
        state.truncate(state.queue.end);
    }
    state.queue.request = None;
    state.saturation.counts.tokens = state.cache.cached;
    state.cache.table.release_outputs();
    if consumer.is_some_and(|consumer| consumer.close(state)) {
        state.halt();
    }
    Ok(Poll::Ready(()))
}

/// Adds `drafted` to `tokens` if that is all that the reply has generated, and it wants the same `output` after it.
/// A call that is late gives up the draft.
fn confirm(
    consumer: &mut dyn OutputConsumer,
    drafted: u32,
    output: Output,
    tokens: &mut Vec<u32>,
    listed: &mut Vec<u32>,
    meter: &Meter<'_>,
) -> bool {
    let mut next = Poll::Pending;
    while next.is_pending() && !meter.is_late() {
        next = consumer.plan(listed);
    }
    let (start, generated) = consumer.generated();
    let is_right = next == Poll::Ready(Some(Plan::Pick(output)))
        && generated.into_iter().flatten().eq(tokens[start..].iter().chain([&drafted]));
    tokens.extend(is_right.then_some(drafted));
    is_right
}

/// Queues what a reply needs for its next token, and drafts up to `room` tokens after that. If the reply needs nothing
/// more, the sequence halts.
pub(super) fn plan(
    state: &mut SequenceState,
    consumer: &mut dyn OutputConsumer,
    room: usize,
    begin: Option<BeginDraft>,
) {
    let known = state.cache.tokens.len();
    let plan = match consumer.plan(&mut state.queue.listed) {
        Poll::Pending => return,
        Poll::Ready(Some(plan)) => plan,
        Poll::Ready(None) => {
            consumer.close(state);
            return state.halt();
        }
    };
    let (start, generated) = consumer.generated();
    let kept = state.cache.replace_tokens(start, generated, None).min(known);
    state.truncate(kept);
    state.saturation.counts.tokens = state.saturation.counts.tokens.min(kept);
    match plan {
        Plan::Score(rows) => state.extend_queue(Some((Output::AllLogits, rows))),
        Plan::Pick(output) => {
            state.queue.draft_room = room.min(state.executor.max_draft);
            if output.needs_whole_head() && state.cache.tokens.len() == known + 1 {
                let fitting = (state.cache.capacity() - state.cache.tokens.len()).min(state.queue.chunk_limit - 1);
                draft(state, state.queue.draft_room.min(fitting), begin);
            }
            state.extend_queue(Some((output, 1 + state.drafter.pending())));
        }
    }
    state.queue.last_added = (state.cache.tokens.len() - kept).max(1);
}

/// Earlier text drafts for nothing, so a draft model is asked only if that has too little.
fn draft(state: &mut SequenceState, most: usize, begin: Option<BeginDraft>) {
    state.drafter.extend(&mut state.cache.tokens, most);
    let is_past_the_prompt = state.cache.cached + 1 == state.settled_tokens().len();
    let is_wanted = state.drafter.pending() < most && is_past_the_prompt && !state.drafter.has_given_up();
    if let Some(begin) = begin.filter(|_| is_wanted) {
        let quoted = state.drafter.retract(&mut state.cache.tokens);
        if !begin(state, most) {
            state.drafter.replace(&mut state.cache.tokens, &quoted);
        }
    }
}
