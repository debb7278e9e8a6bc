//! Times work by the device's own clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use superslm_core::{BackendError, lock};
use wgpu::BufferUsages;

use crate::connection::{Allocation, Connection};
use crate::held::Held;
use crate::layout::TIMESTAMP_BYTES;
use crate::ticket::Ticket;

/// Room for the timestamps at the start and the end of some intervals.
#[derive(Debug)]
pub(crate) struct Timestamps {
    pub(crate) queries: Held<wgpu::QuerySet>,
    resolved: Allocation,
    readback: Allocation,
}

impl Timestamps {
    /// Unless the device has none.
    pub(crate) fn new(connection: &Connection, intervals: usize) -> Result<Option<Self>, BackendError> {
        if !connection.features.contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Ok(None);
        }
        let (count, bytes) = (2 * intervals as u32, intervals as u64 * TIMESTAMP_BYTES);
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
        let buffer = |usage| connection.buffer("timestamps", bytes, usage);
        Ok(Some(Self {
            queries: connection.hold(connection.create(bytes, |device| device.create_query_set(&descriptor))?)?,
            resolved: buffer(BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?,
            readback: buffer(BufferUsages::MAP_READ | BufferUsages::COPY_DST)?,
        }))
    }

    /// Has them read back by the time that `ticket` is done.
    pub(crate) fn resolve(
        &self,
        connection: &Connection,
        encoder: &mut wgpu::CommandEncoder,
        ticket: &Arc<Ticket>,
    ) -> Result<(), BackendError> {
        let (queries, resolved) = (connection.get(&self.queries)?, connection.get(&self.resolved)?);
        let readback = connection.get(&self.readback)?;
        encoder.resolve_query_set(&queries, 0..queries.count(), &resolved, 0);
        encoder.copy_buffer_to_buffer(&resolved, 0, &readback, 0, readback.size());
        ticket.map_on_submit(encoder, &readback, readback.size());
        Ok(())
    }

    /// The length of each interval, once that ticket is done. One that ends before it starts has none.
    pub(crate) fn read(&self, connection: &Connection) -> Result<Vec<Duration>, BackendError> {
        let (readback, period) = (connection.get(&self.readback)?, connection.handles()?.1.get_timestamp_period());
        let intervals: Vec<[u64; 2]> =
            bytemuck::pod_collect_to_vec(&readback.get_mapped_range(..).map_err(|error| connection.fail(error))?);
        readback.unmap();
        #[expect(clippy::float_arithmetic, reason = "a time decides how work is sliced, and never a result")]
        let length = |[start, end]: [u64; 2]| {
            Duration::from_nanos((end.saturating_sub(start) as f64 * f64::from(period)) as u64)
        };
        Ok(intervals.into_iter().map(length).collect())
    }
}

/// Times one submission at a time.
#[derive(Debug)]
pub(crate) struct Stopwatch {
    pub(crate) timestamps: Option<Timestamps>,
    /// The submission being timed and its dispatches, until its time is read.
    running: Mutex<Option<(Arc<Ticket>, usize)>>,
}

impl Stopwatch {
    pub(crate) fn new(connection: &Connection) -> Result<Self, BackendError> {
        Ok(Self { timestamps: Timestamps::new(connection, 1)?, running: Mutex::default() })
    }

    /// Takes the stopwatch for a submission, if there is one and it is free.
    pub(crate) fn claim(&self, ticket: &Arc<Ticket>, dispatches: usize) -> bool {
        let mut running = lock(&self.running);
        let is_free = self.timestamps.is_some() && running.is_none();
        if is_free {
            *running = Some((Arc::clone(ticket), dispatches));
        }
        is_free
    }

    /// The submission's time, once it is done. That frees the stopwatch.
    pub(crate) fn read(&self, connection: &Connection) -> Option<Duration> {
        let mut running = lock(&self.running);
        let (_, dispatches) = running.take_if(|(ticket, _)| ticket.is_done())?;
        let time = self.timestamps.as_ref()?.read(connection).ok()?.pop();
        lock(&connection.instruments.simulated_clock).map(|[delay, each]| delay + each * dispatches as u32).or(time)
    }
}
