//! Takes some texts through an embedder together, in pieces that fit the budget.
//!
//! A token of an encoder sees later ones, so no batch can go through all layers by itself. The operations are cut into
//! *stages* instead, and every batch goes through a stage before any starts the next.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Poll, Waker};

use superslm_core::{BackendError, Delivery, Operation, Output, PAGE, UNIT_BATCH, operations};
use superslm_format::{BLOCK, Pooling};

use super::cost_model::Cost;
use super::executor::Executor;
use super::meter::Meter;
use crate::backend::{BlockTable, OpenPass, PageStore, Supply, TableSegment};

/// The pages that an embedder on the CPU keeps for its next texts.
const KEPT_PAGES: usize = 64;

/// An embedder's forward pass. Each stage costs a batch one layer unit.
#[derive(Debug)]
pub(crate) struct Stages {
    pub(crate) executor: Arc<Executor>,
    stages: Vec<Vec<Operation>>,
    /// Unless the backend needs to be told beforehand how many pages are wanted.
    pages: Option<Arc<dyn PageStore>>,
}

/// Texts that are under way. Their tokens are numbered from the first text's first, and each is a row.
#[derive(Debug)]
pub(crate) struct Encoding {
    stages: Arc<Stages>,
    texts: Vec<Text>,
    rows: usize,
    stage: usize,
    /// The first row of the batch, and the operation of the stage at which that stands.
    batch: usize,
    operation: usize,
    /// How many of the operation's rows are done, or of its blocks of outputs if it is a matmul.
    done: usize,
    delivered: usize,
}

#[derive(Debug)]
struct Text {
    tokens: Vec<u32>,
    first_row: usize,
    /// The first token whose hidden state is wanted.
    first_result: usize,
    table: Box<dyn BlockTable>,
}

impl Stages {
    pub(crate) fn new(executor: Arc<Executor>) -> Result<Self, BackendError> {
        let (config, engine, mut stages) = (executor.config(), &executor.weights.engine, vec![Vec::new()]);
        for operation in operations(config, Output::Hidden).filter(|it| it.is_needed(Output::Hidden, false)) {
            let is_last = match operation {
                Operation::Hidden => false,
                _ if config.is_encoder() => matches!(operation, Operation::Store(_)),
                _ => operation.ends_a_unit(config),
            };
            stages.last_mut().expect("there is always one").push(operation);
            stages.extend(is_last.then(Vec::new));
        }
        let pages =
            (!engine.is_remote()).then(|| Arc::clone(engine).store(KEPT_PAGES, Supply::Private { at_first: 1 }));
        Ok(Self { stages, pages: pages.transpose()?, executor })
    }
}

impl Text {
    /// Its tokens among these `rows`.
    fn within(&self, rows: &Range<usize>) -> Range<usize> {
        let own = |row: usize| row.saturating_sub(self.first_row).min(self.tokens.len());
        own(rows.start)..own(rows.end)
    }
}

impl Encoding {
    /// For up to [`UNIT_BATCH`] texts.
    pub(crate) fn new(stages: &Arc<Stages>, texts: &[Vec<u32>]) -> Result<Self, BackendError> {
        let (weights, mut rows) = (&stages.executor.weights, 0);
        let pages = match &stages.pages {
            Some(pages) => Arc::clone(pages),
            None => {
                let count = texts.iter().map(|tokens| tokens.len().div_ceil(PAGE)).sum::<usize>();
                Arc::clone(&weights.engine).store(count.max(1), Supply::Shared)?
            }
        };
        let wants_last = weights.file().embedder().is_some_and(|settings| settings.pooling == Pooling::Last);
        let text = |tokens: &Vec<u32>| {
            let (first_row, first_result) = (rows, if wants_last { tokens.len().saturating_sub(1) } else { 0 });
            let mut table = Arc::clone(&pages).new_table();
            table.reserve_outputs((tokens.len() - first_result) * weights.config().hidden)?;
            rows += tokens.len();
            Ok(Text { tokens: tokens.clone(), first_row, first_result, table })
        };
        let texts = texts.iter().map(text).collect::<Result<_, BackendError>>()?;
        Ok(Self { stages: Arc::clone(stages), texts, rows, stage: 0, batch: 0, operation: 0, done: 0, delivered: 0 })
    }

    /// Goes on as far as `meter` allows. `take` gets each text's hidden states once, in order.
    pub(crate) fn advance(
        &mut self,
        meter: &mut Meter<'_>,
        take: &mut dyn FnMut(Delivery<'_>),
    ) -> Result<Poll<()>, BackendError> {
        if self.poll(None)?.is_pending() {
            return Ok(Poll::Pending);
        }
        let (stages, mut outcome) = (Arc::clone(&self.stages), Ok(()));
        let longest = self.texts.iter().map(|text| text.tokens.len()).max().unwrap_or(0);
        meter.in_pass(&stages.executor, longest, |pass, meter| {
            outcome = match self.run(&stages, longest, pass, meter) {
                Ok(true) => self.deliver(pass, take),
                unfinished => unfinished.map(drop),
            };
        })?;
        outcome.map(|()| if self.delivered == self.texts.len() { Poll::Ready(()) } else { Poll::Pending })
    }

    /// Whether the device has done the work that it was given.
    pub(crate) fn poll(&mut self, waker: Option<&Waker>) -> Result<Poll<()>, BackendError> {
        for text in &mut self.texts {
            if text.table.poll(waker)?.is_pending() {
                return Ok(Poll::Pending);
            }
        }
        Ok(Poll::Ready(()))
    }

    /// Blocks until it has.
    pub(crate) fn wait(&mut self) -> Result<(), BackendError> {
        self.texts.iter_mut().try_for_each(|text| text.table.wait())
    }

    /// Says whether every row has been through every stage. After an error it stands at the piece that failed.
    fn run(
        &mut self,
        Stages { executor, stages, .. }: &Stages,
        longest: usize,
        pass: &mut dyn OpenPass,
        meter: &mut Meter<'_>,
    ) -> Result<bool, BackendError> {
        while let Some(stage) = stages.get(self.stage).filter(|_| self.rows > 0) {
            let (mut piece, mut rows) =
                (stage[self.operation].clone(), self.batch..self.rows.min(self.batch + UNIT_BATCH));
            let (item, items) = match piece.outputs().map(|outputs| outputs.len()) {
                Some(outputs) => (Cost::block(executor.config(), &piece, rows.len()), outputs / BLOCK),
                None => (Cost::row(executor.config(), &piece, rows.len().min(longest), longest), rows.len()),
            };
            let allowed = (!pass.must_pause()).then(|| meter.allow(executor, &piece, item, items - self.done));
            let Some(count) = allowed.flatten() else { return Ok(false) };
            match piece.outputs() {
                Some(outputs) => *outputs = self.done * BLOCK..(self.done + count) * BLOCK,
                None => rows = rows.start + self.done..rows.start + self.done + count,
            }
            meter.measure(executor, &piece, item.times(count), || self.run_piece(piece.clone(), rows, pass))?;

            self.done = (self.done + count) % items;
            self.operation += usize::from(self.done == 0);
            if self.operation == stage.len() {
                meter.spend(1);
                (self.operation, self.batch) = (0, self.batch + UNIT_BATCH);
                if self.batch >= self.rows {
                    (self.batch, self.stage) = (0, self.stage + 1);
                }
            }
        }
        Ok(true)
    }

    fn run_piece(&mut self, piece: Operation, rows: Range<usize>, pass: &mut dyn OpenPass) -> Result<(), BackendError> {
        for text in self.texts.iter_mut().filter(|_| matches!(piece, Operation::Embed)) {
            let own = text.within(&rows);
            assert!(text.table.own(own.clone())?.is_ready(), "its pool has a page for every token");
            pass.lend_rows(&mut *text.table, own.end)?;
        }
        let mut segments = self.texts.iter_mut().filter_map(|text| {
            let own = Some(text.within(&rows)).filter(|own| !own.is_empty())?;
            Some(TableSegment {
                table: &mut *text.table,
                position: own.start,
                length: text.tokens.len(),
                tokens: &text.tokens[own.clone()],
                rows: own,
                first_result: text.first_result,
                output: Output::Hidden,
                listed: &[],
                adapter: None,
            })
        });
        pass.run(piece, &mut segments)
    }

    /// Asks for all results that are still due, so that a device sends them together.
    fn deliver(&mut self, pass: &mut dyn OpenPass, take: &mut dyn FnMut(Delivery<'_>)) -> Result<(), BackendError> {
        let width = self.stages.executor.config().hidden;
        for (index, text) in self.texts.iter_mut().enumerate().skip(self.delivered) {
            if let Poll::Ready(delivery) = pass.collect(&mut *text.table)?
                && index == self.delivered
            {
                take(Delivery {
                    values: &delivery.values[..(text.tokens.len() - text.first_result) * width],
                    ..delivery
                });
                self.delivered += 1;
            }
        }
        Ok(())
    }
}
