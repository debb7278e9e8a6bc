//! The buffers that every kernel is bound to, and the rows and counters that sequences hold in them.

use std::sync::{Arc, Mutex};

use superslm_core::{BackendError, lock};
use wgpu::BufferUsages;

use crate::connection::{Allocation, BindGroup, BindGroupLayout, Buffer, Connection};
use crate::layout::{COUNTER_WORDS, Layout, MAX_COUNTERS, MAX_DISPATCHES, PARAMS_STRIDE, TABLE_WORDS};

/// The activations of one token: a place in the device's buffers of rows.
#[derive(Debug)]
pub struct Row {
    pub(crate) slot: Slot,
    /// Its twin, once the head has run on the host.
    pub(crate) host: Option<superslm_cpu::Row>,
    /// Whether its residual has been read back, and the twin has yet to take it.
    pub(crate) crossing: bool,
}

type FreeList = Arc<Mutex<Vec<u32>>>;

/// An index that goes back to its list when dropped. Work in flight may still use it, but all later work follows that.
#[derive(Debug)]
pub(crate) struct Slot {
    pub(crate) index: u32,
    home: FreeList,
}

impl Slot {
    fn take(list: &FreeList) -> Option<Self> {
        lock(list).pop().map(|index| Self { index, home: Arc::clone(list) })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&self.home).push(self.index);
    }
}

#[derive(Debug)]
pub(crate) struct Rows {
    pub(crate) values: Allocation,
    pub(crate) codes: Allocation,
    pub(crate) group: BindGroup,
    capacity: usize,
}

#[derive(Debug)]
pub(crate) struct Fixed {
    pub(crate) params: Allocation,
    pub(crate) tables: Allocation,
    pub(crate) counters: Allocation,
    pub(crate) scratch: Allocation,
    constants: Buffer,
    bind_layout: BindGroupLayout,
    layout: Layout,
}

#[derive(Debug)]
pub(crate) struct Arena {
    pub(crate) fixed: Fixed,
    pub(crate) rows: Rows,
    /// The rows before they grew, until the next submission copies them over.
    pub(crate) outgrown: Option<Rows>,
    free_rows: FreeList,
    free_counters: FreeList,
}

impl Arena {
    pub(crate) fn new(
        connection: &Connection,
        layout: Layout,
        bind_layout: &BindGroupLayout,
        constants: &Buffer,
    ) -> Result<Self, BackendError> {
        let params_usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let fixed = Fixed {
            params: connection.buffer("params", (MAX_DISPATCHES * PARAMS_STRIDE) as u64, params_usage)?,
            tables: connection.storage("tables", 4 * TABLE_WORDS as u64)?,
            counters: connection.storage("counters", 4 * (MAX_COUNTERS * COUNTER_WORDS) as u64)?,
            scratch: connection.storage("scratch", 4 * layout.scratch as u64)?,
            constants: constants.clone(),
            bind_layout: bind_layout.clone(),
            layout,
        };
        let list = |count: usize| Arc::new(Mutex::new((0..count as u32).rev().collect()));
        let rows = fixed.rows(connection, layout.first_rows())?;
        Ok(Self {
            fixed,
            rows,
            outgrown: None,
            free_rows: list(layout.first_rows()),
            free_counters: list(MAX_COUNTERS),
        })
    }

    /// Takes a row, and doubles the room for them if there is none.
    pub(crate) fn take_row(&mut self, connection: &Connection) -> Result<Row, BackendError> {
        loop {
            if let Some(slot) = Slot::take(&self.free_rows) {
                return Ok(Row { slot, host: None, crossing: false });
            }
            let (old, most) = (self.rows.capacity, self.fixed.layout.most_rows());
            if old >= most {
                return Err(BackendError::OutOfVideoMemory(self.fixed.layout.row_bytes(old + 1)[0]));
            }
            let grown = self.fixed.rows(connection, most.min(2 * old))?;
            lock(&self.free_rows).extend((old as u32..grown.capacity as u32).rev());
            // If they have grown twice with no submission between, the contents are still in the first buffers.
            self.outgrown.get_or_insert(std::mem::replace(&mut self.rows, grown));
        }
    }

    pub(crate) fn rows_taken(&self) -> usize {
        self.rows.capacity - lock(&self.free_rows).len()
    }

    pub(crate) fn take_counter(&self) -> Result<Slot, BackendError> {
        Slot::take(&self.free_counters).ok_or(BackendError::TooManySequences(MAX_COUNTERS))
    }
}

impl Fixed {
    fn rows(&self, connection: &Connection, capacity: usize) -> Result<Rows, BackendError> {
        let [values, codes] = self.layout.row_bytes(capacity);
        let (values, codes) = (connection.storage("row values", values)?, connection.storage("row codes", codes)?);
        let buffers = [&*self.params, &self.tables, &self.constants, &values, &codes, &self.counters, &self.scratch];
        Ok(Rows { group: connection.bind(&self.bind_layout, &buffers)?, values, codes, capacity })
    }
}
