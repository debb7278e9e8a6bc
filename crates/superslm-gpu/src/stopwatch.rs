//! Times one submission at a time, by the device's own clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use superslm_core::{BackendError, lock};
use wgpu::BufferUsages;

use crate::connection::{Allocation, Connection};
use crate::layout::TIMESTAMP_BYTES;
use crate::ticket::Ticket;

#[derive(Debug)]
pub(crate) struct Stopwatch {
    /// A device without timestamps has none.
    queries: Option<wgpu::QuerySet>,
    resolved: Allocation,
    readback: Allocation,
    /// The submission being timed, until its time is read.
    running: Mutex<Option<Arc<Ticket>>>,
}

impl Stopwatch {
    pub(crate) fn new(connection: &Connection) -> Result<Self, BackendError> {
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let has_timestamps = connection.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let create = || connection.create(TIMESTAMP_BYTES, |device| device.create_query_set(&descriptor));
        let buffer = |usage| connection.buffer("timestamps", TIMESTAMP_BYTES, usage);
        Ok(Self {
            queries: has_timestamps.then(create).transpose()?,
            resolved: buffer(BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?,
            readback: buffer(BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
            running: Mutex::default(),
        })
    }

    /// Takes the stopwatch for a submission, if there is one and it is free.
    pub(crate) fn claim(&self, ticket: &Arc<Ticket>) -> bool {
        let mut running = lock(&self.running);
        let is_free = self.queries.is_some() && running.is_none();
        if is_free {
            *running = Some(Arc::clone(ticket));
        }
        is_free
    }

    /// What a compute pass writes if it is the first of its submission, or the last.
    pub(crate) fn writes(&self, is_first: bool, is_last: bool) -> Option<wgpu::ComputePassTimestampWrites<'_>> {
        self.queries.as_ref().filter(|_| is_first || is_last).map(|query_set| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: is_first.then_some(0),
            end_of_pass_write_index: is_last.then_some(1),
        })
    }

    /// Sends both timestamps to the buffer that it returns, which must then be mapped.
    pub(crate) fn resolve(&self, encoder: &mut wgpu::CommandEncoder) -> &wgpu::Buffer {
        self.queries.iter().for_each(|queries| encoder.resolve_query_set(queries, 0..2, &self.resolved, 0));
        encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.readback, 0, TIMESTAMP_BYTES);
        &self.readback
    }

    /// The submission's time, once it is done. That frees the stopwatch.
    pub(crate) fn read(&self, connection: &Connection) -> Option<Duration> {
        let mut running = lock(&self.running);
        running.take_if(|ticket| ticket.is_done())?;
        let [start, end]: [u64; 2] = bytemuck::pod_read_unaligned(&self.readback.get_mapped_range(..).ok()?);
        self.readback.unmap();
        #[expect(clippy::float_arithmetic, reason = "a time decides how work is sliced, and never a result")]
        let nanoseconds = end.saturating_sub(start) as f64 * f64::from(connection.queue.get_timestamp_period());
        Some(Duration::from_nanos(nanoseconds as u64))
    }
}
