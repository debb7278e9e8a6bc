//! Scores the options of a ranking side by side. Each has a *branch*: a state that shares the prompt's pages, and that
//! is a member of the same batches as the others.
//!
//! Branches take their pages from what the sequence has reserved and is not using. If that is too little for all, they
//! go in waves, which changes no result.

use std::task::Poll;

use superslm_core::{OutputValues, PAGE, UNIT_BATCH};

use super::delivery::{OutputConsumer, Plan};
use super::member::{Hold, Member};
use super::ranking::Scorer;
use super::shadow;
use super::state::{Branch, SequenceState};

/// The most rows of logits that one branch holds, and that one wave does.
const MOST_ROWS: usize = 8;
const WAVE_ROWS: usize = 2 * UNIT_BATCH;

/// The free tokens that a sequence needs, to score an option of so many: the prompt's last page is copied.
pub(crate) fn room_to_rank(tokens: usize) -> usize {
    tokens + PAGE
}

/// Takes in the scores of a wave that is done and starts the next. Takes out the branches that have work, if any do.
pub(super) fn borrow(member: &mut Member<'_>) -> Option<Vec<Branch>> {
    if !member.awaits_branches() {
        return None;
    }
    let (state, ranking) = (&mut *member.state, member.consumer.as_mut()?.ranking()?);
    if is_wave_done(state) {
        for branch in state.branches.drain(..) {
            ranking.scores.push(ranking.firsts[ranking.scores.len()] + branch.scorer.sum);
        }
        state.branches = wave(state, &ranking.options[ranking.scores.len()..]);
    }
    state.branches.iter_mut().for_each(|branch| branch.state.priority = state.priority);
    Some(std::mem::take(&mut state.branches)).filter(|branches| !branches.is_empty())
}

/// Puts them back after a round. If one has failed, the wave starts again once the game has taken the error.
pub(super) fn give_back(state: &mut SequenceState, mut branches: Vec<Branch>) {
    match branches.iter_mut().find_map(|branch| branch.state.failure.take()) {
        None => state.branches = branches,
        failure => state.failure = failure,
    }
}

/// Whether another round would get further with the ranking of `member`.
pub(super) fn can_go_on(member: &mut Member<'_>) -> bool {
    member.hold == Hold::Branches && member.awaits_branches() && is_wave_done(member.state)
}

fn is_wave_done(state: &SequenceState) -> bool {
    state.branches.iter().all(|branch| branch.scorer.is_done())
}

/// Branches for as many of the first `options` as there is room for.
fn wave(state: &SequenceState, options: &[Vec<u32>]) -> Vec<Branch> {
    let (start, mut branches) = (state.cache.cached, Vec::new());
    let (mut pages, mut rows) = (start.div_ceil(PAGE), 0);
    for option in options {
        pages += (start + option.len()).div_ceil(PAGE) - start / PAGE;
        rows += option.len().clamp(1, MOST_ROWS);
        if !branches.is_empty() && (pages > state.cache.capacity().div_ceil(PAGE) || rows > WAVE_ROWS) {
            break;
        }
        let mut branch = Branch {
            state: *shadow::branch(state, start),
            scorer: Scorer::new(&state.executor.weights, start, option.clone()),
        };
        branch.state.enqueue_for_reply();
        branches.push(branch);
    }
    branches
}

impl OutputConsumer for Scorer {
    /// One row at a time, since each takes a good part of a frame's budget.
    fn receive(&mut self, values: OutputValues<'_>) -> Poll<()> {
        let OutputValues::AllLogits(logits) = values else { return Poll::Ready(()) };
        self.score_next(logits);
        if self.scored == self.queued.end { Poll::Ready(()) } else { Poll::Pending }
    }

    fn plan(&mut self, _listed: &mut Vec<u32>) -> Poll<Option<Plan>> {
        self.queued = self.scored..self.tokens.len().min(self.scored + MOST_ROWS);
        Poll::Ready((!self.is_done()).then_some(Plan::Score(self.queued.len())))
    }

    fn generated(&self) -> (usize, [&[u32]; 2]) {
        (self.start, [&self.tokens[..self.queued.end], &[]])
    }
}
