//! Hands a sequence's outputs to whoever waits for them, and asks a reply what it needs next.

use std::task::Poll;

use superslm_core::{BackendError, Output, OutputValues};

use super::foresight::Forecast;
use super::meter::Meter;
use super::state::SequenceState;
use crate::backend::OpenPass;

/// Takes the outputs that a [`SequenceState`] was asked for.
pub(crate) trait OutputConsumer: Send {
    fn receive(&mut self, values: OutputValues<'_>);

    /// If a reply is under way, adds to `tokens` what it has generated beyond them, and says which output it needs
    /// next. For [`Output::ListedLogits`] it fills `listed`. It is pending if it has done a short piece of that, and
    /// must be asked again.
    fn plan(&mut self, tokens: &mut Vec<u32>, listed: &mut Vec<u32>) -> Poll<Option<Output>>;

    /// If a reply has finished, gives `state` the tokens that its turn has as history, and says so.
    fn close(&self, state: &mut SequenceState) -> bool;

    fn forecast(&self) -> Option<Forecast>;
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

    if let (Some(request), Some(consumer)) = (state.queue.request.take(), consumer.as_deref_mut()) {
        let (config, output) = (state.executor.config(), request.output);
        let (tokens, listed) = (&mut state.cache.tokens, &mut state.queue.listed);
        let draft = state.drafter.retract(tokens);
        let start = meter.elapsed();
        consumer.receive(output.read(config, listed, delivery.values, 0..tokens.len() - request.first_result));
        state.queue.delivery_time = meter.elapsed() - start;
        let mut accepted = 0;
        while accepted < draft.len() && confirm(consumer, draft[accepted], output, tokens, listed, meter) {
            accepted += 1;
            consumer.receive(output.read(config, listed, delivery.values, accepted..accepted + 1));
        }
        state.drafter.learn(draft.len(), accepted);
        state.queue.end -= draft.len() - accepted;
        state.queue.needs_plan = true;
        state.truncate(state.queue.end);
    }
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
    let (known, mut next) = (tokens.len(), Poll::Pending);
    while next.is_pending() && !meter.is_late() {
        next = consumer.plan(tokens, listed);
    }
    let is_right = next == Poll::Ready(Some(output)) && tokens[known..] == [drafted];
    tokens.truncate(known + usize::from(is_right));
    is_right
}

/// Queues what a reply needs for its next token, and drafts up to `room` tokens after that. If the reply needs nothing
/// more, the sequence halts.
pub(super) fn plan(state: &mut SequenceState, consumer: &mut dyn OutputConsumer, room: usize) {
    let known = state.cache.tokens.len();
    let output = match consumer.plan(&mut state.cache.tokens, &mut state.queue.listed) {
        Poll::Pending => return,
        Poll::Ready(Some(output)) => output,
        Poll::Ready(None) => {
            consumer.close(state);
            return state.halt();
        }
    };
    state.queue.draft_room = room.min(state.executor.max_draft);
    if output.needs_whole_head() && state.cache.tokens.len() == known + 1 {
        let fitting = (state.cache.capacity() - state.cache.tokens.len()).min(state.queue.chunk_limit - 1);
        state.drafter.extend(&mut state.cache.tokens, state.queue.draft_room.min(fitting));
    }
    state.extend_queue(Some((output, 1 + state.drafter.pending())));
    state.queue.last_added = (state.cache.tokens.len() - known).max(1);
}
