//! Speculative decoding with a small model, which goes through the scheduler like any other.
//!
//! A sequence that is drafting waits, while a second state with the draft model's KV cache takes its place for a few
//! passes. Nothing there can fail a reply or change it.

use std::any::Any;
use std::sync::Arc;
use std::task::Poll;

use arrayvec::ArrayVec;
use superslm_core::{Output, OutputValues, PAGE, UNIT_BATCH};
use superslm_format::ModelFile;

use super::acceptance::ONE;
use super::delivery::{BeginDraft, OutputConsumer, Plan};
use super::drafter::{CHEAP_ROWS, MAX_DRAFT};
use super::drafting::Drafting;
use super::excerpt::{MOST_TOKENS, around, gap};
use super::executor::Executor;
use super::member::Member;
use super::meter::Meter;
use super::state::{Seat, SequenceState};
use crate::cache::PagePool;
use crate::error::Error;
use crate::weights::Weights;

/// About what one more row adds to a pass.
const ROW_COST: u64 = ONE / 32;
/// About how many passes over one row take as long as one over a full batch.
const PASSES_A_BATCH: u64 = 4;

/// It holds the functions that draft, so that a game which has none does not link them.
#[derive(Debug)]
pub(crate) struct DraftModel {
    executor: Arc<Executor>,
    /// What a drafted token costs.
    cost: u64,
    /// The most tokens that it prefills between two of a reply's, which takes about as long as one of those.
    catch_up: usize,
    begin: BeginDraft,
    run: fn(&mut [Member<'_>], &mut Meter<'_>, Round) -> bool,
}

/// Works for some members until they are done, or the budget is spent.
type Round = fn(&mut [Member<'_>], &mut Meter<'_>);

/// Takes the draft model's outputs, and has the reply's own sampler pick from them.
struct Proposer<'a> {
    reply: &'a mut dyn OutputConsumer,
    output: Output,
    start: usize,
    wanted: &'a mut usize,
    drafted: &'a mut ArrayVec<u32, MAX_DRAFT>,
}

impl DraftModel {
    /// It runs on the threads of `target`, which is on the CPU. There is none if it could never pay.
    pub(crate) fn boxed(file: Arc<ModelFile>, target: &Weights) -> Result<Option<Box<dyn Any + Send + Sync>>, Error> {
        let weights = Weights::on_cpu(target.cpu.with_file(file));
        if weights.tokens_digest != target.tokens_digest {
            return Err(Error::OtherTokenizer);
        }
        // Decoding takes time in proportion to the file, and a small model somewhat more.
        let [own, other] = [&weights, target].map(|it| it.file().container().bytes().len() as u64);
        let pass = (5 * own * ONE / (4 * other)).max(1);
        let layers_a_unit = (target.config().layer_weights(0) / weights.config().layer_weights(0)).max(1);
        let is_of_use = pass + ROW_COST < ONE && weights.config().context >= 2 * PAGE;
        let model = is_of_use.then(|| Self {
            executor: Arc::new(Executor { layers_a_unit, ..Executor::new(weights) }),
            cost: pass + ROW_COST,
            catch_up: (ONE / (PASSES_A_BATCH * pass)).max(1) as usize * UNIT_BATCH,
            begin,
            run,
        });
        Ok(model.map(|model| Box::new(model) as _))
    }

    fn of(executor: &Executor) -> Option<&Self> {
        executor.draft_model.as_ref()?.downcast_ref()
    }

    fn new_state(&self, chunk_limit: usize) -> Option<Box<SequenceState>> {
        let capacity = MOST_TOKENS.min(self.executor.config().context);
        let pages = PagePool::private(&self.executor.weights, PAGE, capacity / PAGE).ok()?;
        let seat = Seat { executor: Arc::clone(&self.executor), pages, base: None, capacity };
        let mut state = Box::new(SequenceState::new(seat));
        state.queue.chunk_limit = chunk_limit;
        state.cache.prepare().ok().map(|()| state)
    }
}

/// How a sequence on `executor` begins to draft, if that has a draft model.
pub(super) fn beginning(executor: &Executor) -> Option<BeginDraft> {
    DraftModel::of(executor).map(|model| model.begin)
}

/// Has the draft model start on up to `most` tokens after those of `state`, if that pays. Says whether it will draft.
fn begin(state: &mut SequenceState, most: usize) -> bool {
    let SequenceState { executor, drafting, cache, queue, .. } = state;
    let Some(model) = DraftModel::of(executor) else { return false };
    let (wanted, tokens) = (drafting.acceptance.length(model.cost, most), &cache.tokens[..]);
    if wanted == 0 {
        return false;
    }
    drafting.state = drafting.state.take().or_else(|| model.new_state(queue.chunk_limit));
    let Some(own) = &mut drafting.state else {
        drafting.give_up();
        return false;
    };
    let known = &own.cache.tokens[..own.cache.cached];
    drafting.gap = gap(drafting.gap.clone(), tokens, known, own.cache.capacity() - MAX_DRAFT);
    own.sync_tokens(0, around(&drafting.gap, tokens), None);
    // A game can feed a token past the tokenizer's, for which a smaller head may have no row.
    if own.cache.tokens[own.cache.cached..].iter().any(|&token| token as usize >= model.executor.config().vocabulary) {
        return false;
    }
    own.extend_queue(None);
    own.queue.needs_plan = own.pending() <= model.catch_up;
    own.queue.end = own.queue.end.min(own.cache.cached + model.catch_up);
    drafting.wanted = Some(if own.queue.needs_plan { wanted } else { 0 });
    own.queue.needs_plan
}

/// Has `round` work for the draft models of those who wait for one, and says whether they have all finished.
pub(super) fn draft(members: &mut [Member<'_>], meter: &mut Meter<'_>, round: Round) -> bool {
    let model = members.iter().find(|member| member.is_drafting()).and_then(|it| DraftModel::of(&it.state.executor));
    model.map(|model| model.run).is_none_or(|run| run(members, meter, round))
}

fn run(members: &mut [Member<'_>], meter: &mut Meter<'_>, round: Round) -> bool {
    while members.iter().any(Member::is_drafting) {
        let mut waiting: ArrayVec<_, CHEAP_ROWS> =
            members.iter_mut().filter(|member| member.is_drafting()).take(CHEAP_ROWS).collect();
        let mut seats: ArrayVec<_, CHEAP_ROWS> = waiting.iter_mut().filter_map(|member| split(member)).collect();
        let mut own: ArrayVec<_, CHEAP_ROWS> =
            seats.iter_mut().map(|(state, proposer)| Member::new(state, Some(proposer))).collect();
        round(&mut own, meter);
        meter.round_up();
        drop(own);
        drop(seats);
        if waiting.iter_mut().map(|member| finish(member.state)).filter(|&is_done| !is_done).count() > 0 {
            return false;
        }
    }
    true
}

fn split<'a>(member: &'a mut Member<'_>) -> Option<(&'a mut SequenceState, Proposer<'a>)> {
    let SequenceState { drafting: Drafting { state, wanted, drafted, gap, .. }, cache, queue, .. } = &mut *member.state;
    let (reply, wanted) = (member.consumer.as_deref_mut()?, wanted.as_mut()?);
    let proposer = Proposer { reply, output: queue.output(), start: cache.tokens.len() - gap.len(), wanted, drafted };
    Some((state.as_deref_mut()?, proposer))
}

/// Queues the drafted tokens if the draft model has no more to do, and says whether that is so.
fn finish(state: &mut SequenceState) -> bool {
    let SequenceState { drafting, drafter, cache, .. } = state;
    match drafting.state.as_deref() {
        Some(own) if own.has_work() => return false,
        Some(own) if own.failure.is_none() => {}
        _ => drafting.give_up(),
    }
    drafting.wanted = None;
    if !drafting.drafted.is_empty() {
        let count = drafter.replace(&mut cache.tokens, &drafting.drafted);
        state.extend_queue(Some((state.queue.output(), 1 + count)));
        state.queue.last_added = 1 + count;
    }
    true
}

impl OutputConsumer for Proposer<'_> {
    fn receive(&mut self, values: OutputValues<'_>) -> Poll<()> {
        let proposal = self.reply.propose(values, self.drafted);
        self.drafted.extend(proposal.map(|(token, _)| token));
        if proposal.is_none_or(|(_, is_last)| is_last) {
            *self.wanted = 0;
        }
        Poll::Ready(())
    }

    fn plan(&mut self, _listed: &mut Vec<u32>) -> Poll<Option<Plan>> {
        Poll::Ready((self.drafted.len() < *self.wanted).then_some(Plan::Pick(self.output)))
    }

    fn generated(&self) -> (usize, [&[u32]; 2]) {
        (self.start, [self.drafted, &[]])
    }
}
