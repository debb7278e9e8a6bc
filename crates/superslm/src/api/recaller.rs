//! Searches a character's lore and memories for each request.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::Arc;

use super::embedder::Embedder;
use super::index::Index;
use super::model::Model;
use crate::background::{Background, Job};
use crate::error::Error;
use crate::generate::{Mind, Session, memories_of};
use crate::hit::Hit;
use crate::scheduler::{Budget, Meter, Step};
use crate::search::{CatchUp, Search, Store, Tags};

/// A search finds this many times as many passages as are wanted, since some may be repeats, old questions or too long.
const SPARE_HITS: usize = 8;

/// What a builder has been told that a character knows and remembers.
#[derive(Debug, Clone, Default)]
pub(super) struct Sources {
    lore: Option<Index>,
    /// For its memories.
    embedder: Option<Embedder>,
    /// The model's worker, which does the searches too if the embedder has none.
    background: Option<Background>,
    /// Only the methods that set those two name this function, so a game that calls neither links no search.
    start: Option<fn(Self) -> Box<dyn Recaller>>,
}

/// Goes with a session whose mind recalls.
pub(super) trait Recaller: Debug + Send + Sync {
    /// Follows every change to the conversation: it remembers the turns that are forgotten, and starts or drops the
    /// search for a request.
    fn sync(&mut self, session: &mut Session);

    /// For a session whose conversation and memories have been replaced. Of its forgotten turns, so many are
    /// remembered already.
    fn restart(&mut self, remembered: usize);

    fn fork(&self) -> Box<dyn Recaller>;

    /// Works on the search that a request waits for, and then lets its reply begin.
    fn recall(&mut self, session: &mut Session, budget: &mut Budget) -> Result<Step, Error>;

    /// Whether some passages or memories have yet to be embedded.
    fn can_prepare(&self) -> bool;

    /// Embeds those, so that the next request need not.
    fn prepare(&mut self, session: &Session, budget: &mut Budget) -> Step;

    fn wait(&mut self) -> Result<(), Error>;
}

#[derive(Debug)]
struct Searcher {
    sources: Sources,
    embedder: Embedder,
    /// The mind's memories, and the id of each there.
    memories: Store,
    ids: VecDeque<u32>,
    /// How many forgotten turns it has been shown.
    remembered: usize,
    /// The lore and the memories as they stood when the request under way was made.
    asked: Option<(Option<Store>, Store)>,
    search: Option<Job<Vec<Hit>>>,
    idle: Option<Job<()>>,
    /// Whether idle work has failed. It is then left to the next request, which reports the error.
    has_failed: bool,
    /// The model's demand at its last idle step.
    demand: u64,
}

impl Sources {
    pub(super) fn know(&mut self, lore: &Index) {
        self.lore = Some(lore.clone());
        self.start = Some(Searcher::start);
    }

    pub(super) fn remember(&mut self, embedder: &Embedder) {
        self.embedder = Some(embedder.clone());
        self.start = Some(Searcher::start);
    }

    /// A mind with no memories yet.
    pub(super) fn mind(&self) -> Result<Mind, Error> {
        if let Some((lore, own)) = self.lore.as_ref().zip(self.embedder.as_ref())
            && lore.embedder.encoder.identity() != own.encoder.identity()
        {
            return Err(Error::Conflict { first: "an index of one embedder", second: "memories of another" });
        }
        Ok(Mind { knows: self.lore.is_some(), remembers: self.embedder.is_some(), ..Mind::default() })
    }

    pub(super) fn into_recaller(self, model: &Model) -> Option<Box<dyn Recaller>> {
        self.start.map(|start| start(Self { background: model.background.clone(), ..self }))
    }
}

impl Searcher {
    fn start(sources: Sources) -> Box<dyn Recaller> {
        let embedder = sources.lore.as_ref().map(Index::embedder).or(sources.embedder.as_ref());
        let mut embedder = embedder.expect("it was given one of them").clone();
        embedder.model.background = embedder.model.background.or_else(|| sources.background.clone());
        Box::new(Self::new(embedder, sources))
    }

    fn new(embedder: Embedder, sources: Sources) -> Self {
        let (memories, (ids, asked, search, idle)) = (Store::new(&embedder.encoder), Default::default());
        Self { sources, embedder, memories, ids, remembered: 0, asked, search, idle, has_failed: false, demand: 0 }
    }

    fn remember(&mut self, Session { conversation, mind, .. }: &mut Session) {
        let forgotten = &conversation.transcript.forgotten;
        let new = forgotten.count.saturating_sub(std::mem::replace(&mut self.remembered, forgotten.count));
        mind.memories.range(self.ids.len()..).for_each(|memory| self.store(memory));
        for turn in &forgotten.untaken[forgotten.untaken.len().saturating_sub(new)..] {
            for memory in memories_of(&self.embedder.encoder, turn) {
                // Greetings that come again and again must not push the rest out.
                if let Some(known) = mind.memories.iter().position(|known| **known == memory) {
                    self.forget(mind, known);
                }
                let memory = memory.into();
                self.store(&memory);
                mind.memories.push_back(memory);
                self.trim(mind);
            }
        }
        self.trim(mind);
    }

    fn store(&mut self, memory: &Arc<str>) {
        self.ids.push_back(self.memories.next_id());
        self.memories.push(Arc::clone(memory), &Tags::default());
    }

    fn trim(&mut self, mind: &mut Mind) {
        (mind.recall.memories..mind.memories.len()).for_each(|_| self.forget(mind, 0));
    }

    fn forget(&mut self, mind: &mut Mind, index: usize) {
        mind.memories.remove(index);
        self.ids.remove(index).map(|id| self.memories.remove(id));
    }

    /// Turns that have made room for the request are out of its prompt, though they are not yet forgotten for good.
    fn snapshot(&self, session: &Session) -> (Option<Store>, Store) {
        let (transcript, mut memories) = (&session.conversation.transcript, self.memories.clone());
        for turn in
            transcript.history().into_iter().filter(|turn| session.mind.remembers && transcript.is_displaced(turn))
        {
            for memory in memories_of(&self.embedder.encoder, &turn.to_turn(&transcript.weights)) {
                memories.push(memory.into(), &Tags::default());
            }
        }
        (self.sources.lore.as_ref().map(Index::store), memories)
    }
}

impl Recaller for Searcher {
    fn sync(&mut self, session: &mut Session) {
        if session.mind.remembers {
            self.remember(session);
        }
        let Some((text, _)) = session.conversation.query() else { return (self.asked, self.search) = (None, None) };
        if self.search.is_none() {
            let asked = self.asked.take().unwrap_or_else(|| self.snapshot(session));
            let ((lore, memories), recall) = (self.asked.insert(asked), &session.mind.recall);
            let passages = CatchUp::new(&self.embedder.encoder, lore.as_ref(), Some(memories));
            let tags = Tags::new(&recall.tags).unwrap_or_default();
            self.search =
                Some(self.embedder.job(Search::new(passages, text, Some(tags), SPARE_HITS * recall.passages)));
            (self.idle, self.has_failed) = (None, false);
        }
    }

    fn restart(&mut self, remembered: usize) {
        *self = Self { remembered, ..Self::new(self.embedder.clone(), self.sources.clone()) };
    }

    fn fork(&self) -> Box<dyn Recaller> {
        let (memories, remembered, asked) = (self.memories.clone(), self.remembered, self.asked.clone());
        Box::new(Self {
            memories,
            ids: self.ids.clone(),
            remembered,
            asked,
            ..Self::new(self.embedder.clone(), self.sources.clone())
        })
    }

    fn recall(&mut self, session: &mut Session, budget: &mut Budget) -> Result<Step, Error> {
        self.sync(session);
        let Some(search) = &mut self.search else { return Ok(Step::Done) };
        session.state.note_demand();
        let step = search.step(budget)?;
        if step.is_working() {
            return Ok(step);
        }
        // Tokenizing the passages takes time too.
        let mut meter = Meter::start(budget);
        let supplied = meter.has_time().then(|| search.take()).flatten().map(|hits| {
            meter.note_chore();
            self.search = None;
            session.supply(&hits).map(|()| self.asked = None)
        });
        meter.stop();
        supplied.map_or(Ok(Step::OutOfBudget), |outcome| outcome.map(|()| Step::Done))
    }

    fn can_prepare(&self) -> bool {
        !(self.has_failed || self.memories.is_filled() && self.sources.lore.as_ref().is_none_or(Index::is_filled))
    }

    fn prepare(&mut self, session: &Session, budget: &mut Budget) -> Step {
        // As with all idle work, a time budget is left to any character that a player waits for.
        let is_in_demand = std::mem::replace(&mut self.demand, session.state.demand()) != self.demand;
        while self.can_prepare() {
            if is_in_demand && budget.is_timed() {
                return Step::OutOfBudget;
            }
            let start = || {
                let lore = self.sources.lore.as_ref().map(Index::store);
                self.embedder.job(CatchUp::new(&self.embedder.encoder, lore.as_ref(), Some(&self.memories)))
            };
            match self.idle.get_or_insert_with(start).step(budget) {
                Ok(step) if step.is_working() => return step,
                outcome => (self.idle, self.has_failed) = (None, outcome.is_err()),
            }
        }
        self.idle = None;
        Step::Done
    }

    fn wait(&mut self) -> Result<(), Error> {
        self.search.iter_mut().try_for_each(Job::wait)?;
        self.idle.iter_mut().try_for_each(Job::wait)
    }
}
