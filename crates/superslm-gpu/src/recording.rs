//! One submission's commands. They are encoded only at its end, so that nothing can fail halfway through.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::Gpu;
use crate::arena::Arena;
use crate::connection::Connection;
use crate::layout::{COUNTER_WORDS, MAX_DISPATCHES, PARAMS_STRIDE, TABLE_WORDS};
use crate::params::Params;
use crate::pipelines::Pipelines;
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
enum Command {
    Dispatch { kernel: EntryPoint, operand: Option<wgpu::BindGroup>, params_offset: u32, grid: [u32; 3] },
    Copy { source: Source, offset: u64, bytes: u64, target: (wgpu::Buffer, u64) },
    ClearCounter(u32),
}

#[derive(Debug)]
pub(crate) struct Recording {
    pub(crate) ticket: Arc<Ticket>,
    commands: Vec<Command>,
    params: Vec<u8>,
    tables: Vec<u32>,
    readbacks: Vec<wgpu::Buffer>,
    is_timed: bool,
}

impl Recording {
    pub(crate) fn new() -> Self {
        let (commands, params, tables) = (Vec::new(), Vec::new(), Vec::new());
        Self { ticket: Ticket::new(), commands, params, tables, readbacks: Vec::new(), is_timed: false }
    }

    /// Whether it is time to submit. Half of the room is kept, which is more than any one operation takes.
    pub(crate) fn is_full(&self) -> bool {
        self.params.len() >= MAX_DISPATCHES * PARAMS_STRIDE / 2 || self.tables.len() >= TABLE_WORDS / 2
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
        operand: Option<&wgpu::BindGroup>,
        params: Params,
        grid: [usize; 3],
    ) {
        let offset = self.params.len();
        self.params.extend_from_slice(bytemuck::bytes_of(&params));
        self.params.resize(offset + PARAMS_STRIDE, 0);
        let (operand, grid) = (operand.cloned(), grid.map(|count| count as u32));
        self.commands.push(Command::Dispatch { kernel, operand, params_offset: offset as u32, grid });
    }

    /// Copies `words` from word `start` of `source`.
    pub(crate) fn copy(&mut self, source: Source, start: usize, words: usize, target: (wgpu::Buffer, u64)) {
        self.commands.push(Command::Copy { source, offset: 4 * start as u64, bytes: 4 * words as u64, target });
    }

    pub(crate) fn clear_counter(&mut self, counter: u32) {
        self.commands.push(Command::ClearCounter(counter));
    }

    pub(crate) fn start(&mut self, stopwatch: &Stopwatch) -> bool {
        self.is_timed = !self.params.is_empty() && stopwatch.claim(&self.ticket);
        self.is_timed
    }

    pub(crate) fn read_back(&mut self, staging: wgpu::Buffer) {
        if !self.readbacks.contains(&staging) {
            self.readbacks.push(staging);
        }
    }

    /// The caller holds the arena's lock, so that no other submission comes between the writes and this one.
    pub(crate) fn submit(self, gpu: &Gpu, arena: &mut Arena) {
        let Gpu { connection, pipelines, stopwatch, .. } = gpu;
        if self.commands.is_empty() {
            return self.ticket.arrive();
        }
        let Connection { device, queue, instruments, .. } = connection;
        if !self.params.is_empty() {
            queue.write_buffer(&arena.fixed.params, 0, &self.params);
            queue.write_buffer(&arena.fixed.tables, 0, bytemuck::cast_slice(&self.tables));
        }
        let mut encoder = device.create_command_encoder(&Default::default());
        if let Some(old) = arena.outgrown.take() {
            encoder.copy_buffer_to_buffer(&old.values, 0, &arena.rows.values, 0, old.values.size());
            encoder.copy_buffer_to_buffer(&old.codes, 0, &arena.rows.codes, 0, old.codes.size());
        }
        let stopwatch = self.is_timed.then_some(stopwatch);
        self.encode(&mut encoder, pipelines, arena, stopwatch);
        instruments.dispatches.fetch_add((self.params.len() / PARAMS_STRIDE) as u64, Relaxed);
        instruments.readbacks.fetch_add(self.readbacks.len() as u64, Relaxed);
        let timestamps = stopwatch.map(|stopwatch| stopwatch.resolve(&mut encoder));
        for staging in self.readbacks.iter().chain(timestamps) {
            // If mapping fails, so will reading the buffer.
            let ticket = self.ticket.expect();
            encoder.map_buffer_on_submit(staging, wgpu::MapMode::Read, .., move |_| ticket.arrive());
        }
        connection.submit(Some(encoder.finish()), &self.ticket);
    }

    fn encode(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        pipelines: &Pipelines,
        arena: &Arena,
        stopwatch: Option<&Stopwatch>,
    ) {
        let is_dispatch = |command: &Command| matches!(command, Command::Dispatch { .. });
        let first_pass = self.commands.iter().position(is_dispatch);
        let last_dispatch = self.commands.iter().rposition(is_dispatch).unwrap_or(0);
        let last_pass = self.commands[..last_dispatch].iter().rposition(|command| !is_dispatch(command));
        let last_pass = last_pass.map_or(0, |before| before + 1);
        let mut open_pass = None;
        for (index, command) in self.commands.iter().enumerate() {
            match command {
                Command::Dispatch { kernel, operand, params_offset, grid: [x, y, z] } => {
                    let pass = open_pass.get_or_insert_with(|| {
                        let timestamp_writes =
                            stopwatch.and_then(|watch| watch.writes(Some(index) == first_pass, index == last_pass));
                        encoder
                            .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes })
                            .forget_lifetime()
                    });
                    pass.set_pipeline(&pipelines.kernels[kernel]);
                    pass.set_bind_group(0, &arena.rows.group, &[*params_offset]);
                    operand.iter().for_each(|operand| pass.set_bind_group(1, operand, &[]));
                    pass.dispatch_workgroups(*x, *y, *z);
                }
                Command::Copy { source, offset, bytes, target: (target, target_offset) } => {
                    open_pass = None;
                    let source = match source {
                        Source::Scratch => &arena.fixed.scratch,
                        Source::Counters => &arena.fixed.counters,
                        Source::RowValues => &arena.rows.values,
                        Source::RowCodes => &arena.rows.codes,
                    };
                    encoder.copy_buffer_to_buffer(source, *offset, target, *target_offset, *bytes);
                }
                Command::ClearCounter(counter) => {
                    open_pass = None;
                    let bytes = 4 * COUNTER_WORDS as u64;
                    encoder.clear_buffer(&arena.fixed.counters, u64::from(*counter) * bytes, Some(bytes));
                }
            }
        }
    }
}
