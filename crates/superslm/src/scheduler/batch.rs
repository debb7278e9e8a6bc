//! Chooses who goes through the model together.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use arrayvec::ArrayVec;
use superslm_core::{MAX_BATCH, UNIT_BATCH};

use super::chunk;
use super::executor::Executor;
use super::fairness::Waiting;
use super::forward::Forward;
use super::member::{Hold, Member};
use super::meter::Meter;
use super::queue::{Chunk, Cursor};
use crate::backend::OpenPass;

/// The rows that prefills get beside sequences that are decoding: as many as those have, within these limits. With
/// fewer, the weights would be read for too little. With more, decoding a token would take over twice its usual time.
const PREFILL_ROWS: [usize; 2] = [8, UNIT_BATCH / 2];

/// Takes the first of `members`, who are in order of rank, through the layers or the head, with all who can join.
pub(super) fn run(
    pass: &mut dyn OpenPass,
    executor: &Arc<Executor>,
    members: &mut [Member<'_>],
    meter: &mut Meter<'_>,
) {
    let limit = if meter.counts_units() { UNIT_BATCH } else { executor.engine().most_rows() };
    let is_remote = executor.engine().is_remote();
    let most_results = if is_remote { UNIT_BATCH } else { MAX_BATCH };
    if members[0].state.queue.chunk.is_none() {
        start(executor, members, if is_remote { meter.affordable_rows(executor, limit) } else { limit }, most_results);
    }
    // A call with another kind of budget may have started a larger chunk.
    let Chunk { cursor, rows: first_rows, .. } = *members[0].state.queue.chunk();
    let (mut batch, mut rows, mut results) = (ArrayVec::<&mut Member<'_>, MAX_BATCH>::new(), 0, 0);
    for member in members.iter_mut().filter(|member| member.can_join_batch() || member.can_ride()) {
        let most_rows = if member.is_rider { executor.rows_with_rider() } else { limit.max(first_rows) };
        if member.is_on(executor)
            && let Some(chunk) = member.state.queue.chunk
            && chunk.cursor == cursor
            && rows + chunk.rows <= most_rows
            && results + places(member) <= most_results
        {
            (rows, results) = (rows + chunk.rows, results + places(member));
            batch.push(member);
        }
    }

    if !equip(pass, &mut batch, meter) {
        return;
    }
    match (Forward { pass, executor, members: &mut batch, meter }).run() {
        Ok(true) => {}
        Ok(false) => return,
        Err(error) => return batch.into_iter().for_each(|member| member.state.failure = Some(error.clone())),
    }
    for member in batch {
        chunk::end_stage(member.state, pass);
        if let Some(progress) = &member.prefix_progress {
            progress.store(member.state.cache.cached, Relaxed);
        }
        if !cursor.is_past_layers() {
            member.waiting.batches = 0;
        }
    }
    if !cursor.is_past_layers() {
        // One who is there only to be saved has missed nothing.
        for member in members.iter_mut().filter(|member| member.waiting.batches == 0 || member.state.needs_rows()) {
            member.waiting = Waiting { batches: member.waiting.batches + 1, is_passed_over: false };
        }
    }
}

/// How many of a batch's places for results the member's chunk takes. A member takes one even if it has no results.
fn places(member: &mut Member<'_>) -> usize {
    chunk::result_rows(member.state).max(1)
}

/// Shares out the `limit` of rows in a new batch, and its places for `results`.
fn start(executor: &Arc<Executor>, members: &mut [Member<'_>], limit: usize, mut results: usize) {
    let ready = || members.iter().filter(|member| member.can_join_batch());
    let decoding = || ready().filter(|member| member.state.is_decoding());
    let least_score = ready().map(Member::weight).max().unwrap_or(0);
    let decoding_urgency = decoding().map(|member| member.state.urgency()).max();
    let (mut rows, mut prefill_rows) = (limit, decoding().count().clamp(PREFILL_ROWS[0], PREFILL_ROWS[1]));

    for member in members.iter_mut().filter(|member| member.can_join_batch() && member.is_on(executor)) {
        if member.state.queue.chunk.is_some() || member.score() < least_score || results == 0 {
            continue;
        }
        let without_results = member.state.queue.first_result().saturating_sub(member.state.cache.cached);
        let most = rows.min(without_results.saturating_add(results));
        let is_held_back = !member.state.is_decoding() && Some(member.state.urgency()) <= decoding_urgency;
        let taken = chunk::start(member.state, if is_held_back { most.min(prefill_rows) } else { most });
        prefill_rows -= if is_held_back { taken } else { 0 };
        rows -= taken;
        results -= if taken > 0 { places(member) } else { 0 };
    }
    let is_only_decoding = members.iter().all(|member| !member.can_join_batch() || member.state.is_decoding());
    if let Some(rider) = members.iter_mut().find(|member| member.can_ride() && member.is_on(executor))
        && is_only_decoding
        && limit - rows < executor.rows_with_rider()
    {
        // Half a chunk from an idle step could not join this batch.
        rider.state.truncate(rider.state.cache.cached);
        chunk::start(rider.state, executor.rows_with_rider() - (limit - rows));
    }
    // A batch counts as missed even if it is cancelled before its end, and by those who are in the middle of another.
    let is_left_out = |member: &&mut Member<'_>| {
        member.state.needs_rows() && member.state.queue.chunk.as_ref().is_none_or(|chunk| chunk.cursor != Cursor::START)
    };
    for Member { waiting, .. } in members.iter_mut().filter(is_left_out) {
        *waiting = Waiting { batches: waiting.batches + u64::from(waiting.is_passed_over), is_passed_over: true };
    }
}

/// Gets everyone their pages and rows, and says whether that is done. Copying a page takes time, so it may not be.
fn equip(pass: &mut dyn OpenPass, batch: &mut [&mut Member<'_>], meter: &mut Meter<'_>) -> bool {
    for member in batch {
        match chunk::equip(member.state, pass) {
            Ok(Poll::Ready(false)) => continue,
            Ok(Poll::Ready(true)) => meter.note_progress(),
            Ok(Poll::Pending) => member.hold = Hold::Pages,
            Err(error) => member.state.failure = Some(error),
        }
        if !member.is_free() || !meter.has_time() {
            return false;
        }
    }
    true
}
