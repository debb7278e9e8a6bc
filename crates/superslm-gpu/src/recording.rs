//! One submission's commands. They are encoded only at its end, so that nothing can fail halfway through.

use std::sync::Arc;

use superslm_core::UNIT_BATCH;

use crate::connection::{BindGroup, Buffer};
use crate::layout::{MAX_DISPATCHES, PARAMS_STRIDE, TABLE_WORDS};
use crate::params::{Params, Preparation};
use crate::source::EntryPoint;
use crate::stopwatch::Stopwatch;
use crate::ticket::Ticket;

/// A buffer of the arena.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Source {
    Scratch,
    Counters,
    RowValues,
    RowCodes,
}

#[derive(Debug)]
pub(crate) struct Dispatch {
    pub(crate) kernel: EntryPoint,
    pub(crate) operand: Option<BindGroup>,
    /// How many dispatches come before it.
    pub(crate) index: usize,
    pub(crate) grid: [u32; 3],
}

#[derive(Debug)]
pub(crate) enum Command {
    Dispatch(Dispatch),
    Copy { source: Source, offset: u64, bytes: u64, target: (Buffer, u64) },
    ClearCounter(u32),
}

impl Command {
    pub(crate) fn as_dispatch(&self) -> Option<&Dispatch> {
        if let Self::Dispatch(dispatch) = self { Some(dispatch) } else { None }
    }
}

#[derive(Debug)]
pub(crate) struct Recording {
    pub(crate) ticket: Arc<Ticket>,
    pub(crate) commands: Vec<Command>,
    pub(crate) params: Vec<u8>,
    pub(crate) tables: Vec<u32>,
    /// Each buffer that is mapped afterwards, and how many of its bytes.
    pub(crate) readbacks: Vec<(Buffer, u64)>,
    pub(crate) is_timed: bool,
    /// The dispatches, of which each counts once for each layer unit's worth of its rows.
    load: usize,
}

impl Recording {
    pub(crate) fn new() -> Self {
        let (commands, params, tables, readbacks) = Default::default();
        Self { ticket: Ticket::new(), commands, params, tables, readbacks, is_timed: false, load: 0 }
    }

    /// Whether it is time to submit. Half of the room is kept, which is more than any one operation takes.
    pub(crate) fn is_full(&self) -> bool {
        self.load >= MAX_DISPATCHES / 2 || self.tables.len() >= TABLE_WORDS / 2
    }

    pub(crate) fn dispatches(&self) -> usize {
        self.params.len() / PARAMS_STRIDE
    }

    /// Adds words to the tables, and says where they start.
    pub(crate) fn table(&mut self, words: impl IntoIterator<Item = u32>) -> u32 {
        let start = self.tables.len() as u32;
        self.tables.extend(words);
        start
    }

    pub(crate) fn dispatch(
        &mut self,
        kernel: EntryPoint,
        operand: Option<&BindGroup>,
        params: Params,
        grid: [usize; 3],
    ) {
        let index = self.dispatches();
        self.params.extend_from_slice(bytemuck::bytes_of(&params));
        self.params.resize((index + 1) * PARAMS_STRIDE, 0);
        self.load += (params.rows as usize).div_ceil(UNIT_BATCH).max(1);
        let (operand, grid) = (operand.cloned(), grid.map(|count| count as u32));
        self.commands.push(Command::Dispatch(Dispatch { kernel, operand, index, grid }));
    }

    /// Copies `words` from word `start` of `source`.
    pub(crate) fn copy(&mut self, source: Source, start: usize, words: usize, target: (Buffer, u64)) {
        self.commands.push(Command::Copy { source, offset: 4 * start as u64, bytes: 4 * words as u64, target });
    }

    pub(crate) fn clear_counter(&mut self, counter: u32) {
        self.commands.push(Command::ClearCounter(counter));
    }

    pub(crate) fn start(&mut self, stopwatch: &Stopwatch) -> bool {
        self.is_timed = !self.params.is_empty() && stopwatch.claim(&self.ticket, self.dispatches());
        self.is_timed
    }

    pub(crate) fn read_back(&mut self, staging: Buffer, bytes: u64) {
        self.readbacks.retain(|(other, _)| *other != staging);
        self.readbacks.push((staging, bytes));
    }

    /// What a profile calls one of its dispatches.
    pub(crate) fn name(&self, Dispatch { kernel, index, .. }: &Dispatch) -> String {
        let params: Params = bytemuck::pod_read_unaligned(&self.params[index * PARAMS_STRIDE..][..size_of::<Params>()]);
        let mut name = format!("{kernel:?}");
        if params.end_output > 0 {
            name += &format!(" {} x {}", params.part_rows, params.columns);
        }
        match Preparation::ALL.into_iter().find(|&preparation| preparation as u32 == params.preparation) {
            Some(preparation) => format!("{name}, {preparation:?}"),
            None => name,
        }
    }
}
