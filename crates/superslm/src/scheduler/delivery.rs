//! Hands a sequence's outputs to whoever waits for them, and asks a reply what it needs next.

use std::task::Poll;

use superslm_core::{BackendError, Output, OutputValues};

use super::meter::Meter;
use super::state::SequenceState;
use crate::backend::OpenPass;

/// Takes the outputs that a [`SequenceState`] was asked for.
pub(crate) trait OutputConsumer {
    fn receive(&mut self, values: OutputValues<'_>);

    /// If a reply is under way, adds to `tokens` what it has generated beyond them, and says which output it needs next.
    /// For [`Output::ListedLogits`] it fills `listed`.
    fn plan(&mut self, tokens: &mut Vec<u32>, listed: &mut Vec<u32>) -> Option<Output>;
}

/// Asks for the outputs of the queued tokens, and hands them over if they are there and there is time.
pub(super) fn collect(
    state: &mut SequenceState,
    pass: &mut dyn OpenPass,
    consumer: Option<&mut dyn OutputConsumer>,
    meter: &mut Meter<'_>,
) -> Result<Poll<()>, BackendError> {
    let first_uncounted = state.first_uncounted();
    let Poll::Ready(delivery) = pass.collect(&mut *state.cache.table)? else { return Ok(Poll::Pending) };
    if !meter.has_time() {
        return Ok(Poll::Ready(()));
    }
    meter.note_progress();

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

    if let (Some(request), Some(consumer)) = (state.queue.request.take(), consumer) {
        let (config, output) = (state.executor.config(), request.output);
        let (tokens, listed) = (&mut state.cache.tokens, &mut state.queue.listed);
        let draft = state.drafter.retract(tokens);
        consumer.receive(output.read(config, listed, delivery.values, 0..tokens.len() - request.first_result));
        let mut accepted = 0;
        while accepted < draft.len() && confirm(consumer, draft[accepted], output, tokens, listed) {
            accepted += 1;
            consumer.receive(output.read(config, listed, delivery.values, accepted..accepted + 1));
        }
        state.drafter.learn(draft.len(), accepted);
        state.queue.end -= draft.len() - accepted;
        state.queue.needs_plan = true;
        state.truncate(state.queue.end);
    }
    state.saturation.counts.tokens = state.cache.cached;
    Ok(Poll::Ready(()))
}

/// Adds `drafted` to `tokens` if that is all that the reply has generated, and it wants the same `output` after it.
fn confirm(
    consumer: &mut dyn OutputConsumer,
    drafted: u32,
    output: Output,
    tokens: &mut Vec<u32>,
    listed: &mut Vec<u32>,
) -> bool {
    let known = tokens.len();
    let is_right = consumer.plan(tokens, listed) == Some(output) && tokens[known..] == [drafted];
    tokens.truncate(known + usize::from(is_right));
    is_right
}

/// Queues what a reply needs for its next token, and drafts up to `room` tokens after that. If the reply needs nothing
/// more, the sequence halts.
pub(super) fn plan(state: &mut SequenceState, consumer: &mut dyn OutputConsumer, room: usize) {
    let known = state.cache.tokens.len();
    let Some(output) = consumer.plan(&mut state.cache.tokens, &mut state.queue.listed) else { return state.halt() };
    if output.needs_whole_head() && state.cache.tokens.len() == known + 1 {
        let fitting = (state.cache.capacity() - state.cache.tokens.len()).min(state.queue.chunk_limit - 1);
        state.drafter.extend(&mut state.cache.tokens, room.min(state.executor.max_draft).min(fitting));
    }
    state.extend_queue(Some((output, 1 + state.drafter.pending())));
    state.queue.last_added = (state.cache.tokens.len() - known).max(1);
}
