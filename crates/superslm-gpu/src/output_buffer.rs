use std::sync::{Arc, Mutex};

use superslm_core::{BackendError, Delivery, SITES, Saturation, UNIT_BATCH, is_worth_keeping, lock};
use superslm_format::Config;
use wgpu::BufferUsages;

use crate::arena::Slot;
use crate::connection::{Allocation, Buffer, Connection};
use crate::layout::COUNTER_WORDS;
use crate::recording::{Recording, Source};
use crate::ticket::Ticket;

const RESERVED: &str = "the output buffer was reserved";

/// Room for results, on the device and on the host, which sequences borrow while they have any.
pub(crate) type SpareRooms = Mutex<Vec<(Allocation, Vec<i32>)>>;

/// One sequence's results, on their way from the device.
#[derive(Debug, Default)]
pub struct OutputBuffer {
    pub(crate) counter: Option<Slot>,
    /// The last submission with work of this sequence's, until that is done.
    pub(crate) ticket: Option<Arc<Ticket>>,
    /// The results of a head that runs on the host.
    pub(crate) host: superslm_cpu::OutputBuffer,
    pub(crate) results_are_on_host: bool,
    /// The counts, then the results, in memory that the host can map.
    staging: Option<Allocation>,
    counter_is_cleared: bool,
    /// Whether work has been recorded since the last readback was.
    stale: bool,
    /// How far into the results work has written since the last delivery.
    written: usize,
    /// How many results the readback under way has.
    reading: Option<usize>,
    values: Vec<i32>,
    device_saturation: Saturation,
    saturation: Saturation,
}

fn staging_offset(value: usize) -> u64 {
    4 * (COUNTER_WORDS + value) as u64
}

impl OutputBuffer {
    /// Takes one of the `spare` rooms before it allocates.
    pub(crate) fn reserve(
        &mut self,
        connection: &Connection,
        spare: &SpareRooms,
        values: usize,
    ) -> Result<(), BackendError> {
        if self.staging.is_none()
            && let Some((staging, values)) = lock(spare).pop()
        {
            (self.staging, self.values) = (Some(staging), values);
        }
        if self.staging.is_none() || self.values.len() < values {
            let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
            let staging = connection.buffer("readback", staging_offset(values), usage)?;
            self.values = bytemuck::try_zeroed_vec(values).map_err(|()| BackendError::OutOfMemory(4 * values))?;
            // A readback under way goes with the old buffer, so the counts must be read again.
            self.stale |= self.reading.take().is_some();
            (self.staging, self.written) = (Some(staging), 0);
        }
        Ok(())
    }

    pub(crate) fn release(&mut self, config: &Config, spare: &SpareRooms) {
        if self.ticket.is_none()
            && let Some(staging) = self.staging.take()
        {
            let (values, mut spare) = (std::mem::take(&mut self.values), lock(spare));
            if spare.len() < UNIT_BATCH && is_worth_keeping(config, values.len()) {
                spare.push((staging, values));
            }
            self.written = 0;
        }
    }

    pub(crate) fn clear_counts(&mut self) {
        self.counter_is_cleared = false;
        self.host.clear_counts();
    }

    /// Notes that `recording` has work for this sequence, and gives the index of its counts.
    pub(crate) fn join(&mut self, recording: &mut Recording) -> u32 {
        let counter = self.counter.as_ref().expect(RESERVED).index;
        if !std::mem::replace(&mut self.counter_is_cleared, true) {
            recording.clear_counter(counter);
        }
        (self.ticket, self.stale) = (Some(Arc::clone(&recording.ticket)), true);
        counter
    }

    /// Where results from `start` to `end` are to be copied.
    pub(crate) fn target(&mut self, start: usize, end: usize) -> (Buffer, u64) {
        assert!(end <= self.values.len(), "the output buffer has room for every result");
        self.written = self.written.max(end);
        (Buffer::clone(self.staging.as_ref().expect(RESERVED)), staging_offset(start))
    }

    /// Has the counts and results read back after `recording`, unless the host has them already.
    pub(crate) fn request(&mut self, recording: &mut Recording) {
        if self.stale {
            let counter = self.join(recording) as usize;
            let staging = self.target(0, 0).0;
            recording.copy(Source::Counters, counter * COUNTER_WORDS, COUNTER_WORDS, (staging.clone(), 0));
            recording.read_back(staging, staging_offset(self.written));
            (self.stale, self.reading) = (false, Some(self.written));
        }
    }

    /// Takes in what was read back. The ticket must be done.
    pub(crate) fn land(&mut self, connection: &Connection) -> Result<(), BackendError> {
        self.ticket = None;
        let Some(count) = self.reading.take() else { return Ok(()) };
        let staging = connection.get(self.staging.as_ref().expect(RESERVED))?;
        let view = staging.get_mapped_range(..staging_offset(count)).map_err(|error| connection.fail(error))?;
        let (counts, values) = view.split_at(4 * COUNTER_WORDS);
        bytemuck::cast_slice_mut(&mut self.values[..count]).copy_from_slice(&values[..4 * count]);
        self.device_saturation = Saturation::default();
        for (site, count) in SITES.into_iter().zip(counts.as_chunks().0) {
            self.device_saturation.record(site, u64::from_le_bytes(*count));
        }
        drop(view);
        staging.unmap();
        Ok(())
    }

    /// What the last readback brought.
    pub(crate) fn landed(&self) -> &[i32] {
        &self.values
    }

    pub(crate) fn deliver(&mut self) -> Delivery<'_> {
        let host = self.host.delivery();
        (self.saturation, self.written) = (self.device_saturation, 0);
        self.saturation.absorb(host.saturation);
        Delivery {
            values: if self.results_are_on_host { host.values } else { &self.values },
            saturation: &self.saturation,
        }
    }
}
