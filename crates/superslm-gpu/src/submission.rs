//! Encodes a recording for wgpu, and sends it to the device.

use std::sync::atomic::Ordering::Relaxed;

use superslm_core::{BackendError, lock};

use crate::Gpu;
use crate::arena::Arena;
use crate::layout::{COUNTER_WORDS, PARAMS_STRIDE};
use crate::recording::{Command, Dispatch, Recording, Source};
use crate::stopwatch::Timestamps;

/// The dispatches after which the device is sent what has been encoded so far. Sending has a cost of its own, so the
/// parts grow.
const EARLY_AFTER: [usize; 3] = [16, 64, 256];

/// Which intervals are timed.
#[derive(Clone, Copy)]
enum Timing<'a> {
    Whole(&'a Timestamps),
    EachDispatch(&'a Timestamps),
}

/// The caller holds the arena's lock, so that no other submission comes between the writes and this one.
pub(crate) fn submit(gpu: &Gpu, arena: &mut Arena, recording: &Recording) -> Result<(), BackendError> {
    let Recording { ticket, commands, params, tables, readbacks, .. } = recording;
    let (connection, instruments, dispatches) = (&gpu.connection, &gpu.connection.instruments, recording.dispatches());
    if commands.is_empty() {
        ticket.arrive();
        return Ok(());
    }
    let is_profiled = dispatches > 0 && !recording.is_timed && lock(&instruments.profile).is_some();
    let profile = if is_profiled { Timestamps::new(connection, dispatches)? } else { None };
    let stopwatch = gpu.stopwatch.timestamps.as_ref().filter(|_| recording.is_timed);
    let timing = stopwatch.map(Timing::Whole).or(profile.as_ref().map(Timing::EachDispatch));
    if dispatches > 0 {
        connection.write(&arena.fixed.params, 0, params)?;
        connection.write(&arena.fixed.tables, 0, bytemuck::cast_slice(tables))?;
    }
    let mut encoder = connection.encoder()?;
    if let Some(old) = arena.outgrown.take() {
        for (from, to) in [(&old.values, &arena.rows.values), (&old.codes, &arena.rows.codes)] {
            encoder.copy_buffer_to_buffer(&connection.get(from)?, 0, &connection.get(to)?, 0, from.size);
        }
    }

    let is_sent_before = |index: usize| EARLY_AFTER.contains(&index) && dispatches > index + index / 2;
    let share_a_pass = |a: &Command, b: &Command| match (a, b) {
        (Command::Dispatch(_), Command::Dispatch(next)) => !is_profiled && !is_sent_before(next.index),
        _ => false,
    };
    for run in commands.chunk_by(share_a_pass) {
        match &run[0] {
            Command::Dispatch(first) => {
                if is_sent_before(first.index) {
                    connection.submit_early(std::mem::replace(&mut encoder, connection.encoder()?).finish())?;
                }
                let index = first.index as u32;
                let writes = timing.map(|timing| match timing {
                    Timing::Whole(timestamps) => {
                        (timestamps, (index == 0).then_some(0), (first.index + run.len() == dispatches).then_some(1))
                    }
                    Timing::EachDispatch(timestamps) => (timestamps, Some(2 * index), Some(2 * index + 1)),
                });
                encode_pass(gpu, arena, &mut encoder, run, writes)?;
            }
            Command::Copy { source, offset, bytes, target: (target, target_offset) } => {
                let source = connection.get(match source {
                    Source::Scratch => &arena.fixed.scratch,
                    Source::Counters => &arena.fixed.counters,
                    Source::RowValues => &arena.rows.values,
                    Source::RowCodes => &arena.rows.codes,
                })?;
                encoder.copy_buffer_to_buffer(&source, *offset, &connection.get(target)?, *target_offset, *bytes);
            }
            Command::ClearCounter(counter) => {
                let bytes = 4 * COUNTER_WORDS as u64;
                encoder.clear_buffer(&connection.get(&arena.fixed.counters)?, u64::from(*counter) * bytes, Some(bytes));
            }
        }
    }

    for (staging, bytes) in readbacks {
        ticket.map_on_submit(&mut encoder, &connection.get(staging)?, *bytes);
        instruments.readback_bytes.fetch_add(*bytes, Relaxed);
    }
    if let Some(Timing::Whole(timestamps) | Timing::EachDispatch(timestamps)) = timing {
        timestamps.resolve(connection, &mut encoder, ticket)?;
    }
    instruments.dispatches.fetch_add(dispatches as u64, Relaxed);
    instruments.readbacks.fetch_add(readbacks.len() as u64, Relaxed);
    connection.submit(Some(encoder.finish()), ticket)?;
    profile.map_or(Ok(()), |timestamps| add_to_profile(gpu, recording, &timestamps))
}

/// A compute pass of some dispatches. It `writes` timestamps at its start and its end, if they have a place.
fn encode_pass(
    gpu: &Gpu,
    arena: &Arena,
    encoder: &mut wgpu::CommandEncoder,
    dispatches: &[Command],
    writes: Option<(&Timestamps, Option<u32>, Option<u32>)>,
) -> Result<(), BackendError> {
    let (connection, writes) = (&gpu.connection, writes.filter(|(_, start, end)| start.or(*end).is_some()));
    let queries = writes.map(|(timestamps, ..)| connection.get(&timestamps.queries)).transpose()?;
    let timestamp_writes =
        queries.as_ref().zip(writes).map(|(query_set, (_, start, end))| wgpu::ComputePassTimestampWrites {
            query_set,
            beginning_of_pass_write_index: start,
            end_of_pass_write_index: end,
        });
    let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
    let common = connection.get(&arena.rows.group)?;
    for Dispatch { kernel, operand, index, grid: [x, y, z] } in dispatches.iter().filter_map(Command::as_dispatch) {
        pass.set_pipeline(&connection.get(&gpu.pipelines.kernels[kernel])?);
        pass.set_bind_group(0, &common, &[(index * PARAMS_STRIDE) as u32]);
        if let Some(operand) = operand {
            pass.set_bind_group(1, &connection.get(operand)?, &[]);
        }
        pass.dispatch_workgroups(*x, *y, *z);
    }
    Ok(())
}

fn add_to_profile(gpu: &Gpu, recording: &Recording, timestamps: &Timestamps) -> Result<(), BackendError> {
    gpu.connection.wait(&recording.ticket)?;
    let times = timestamps.read(&gpu.connection)?;
    if let Some(profile) = &mut *lock(&gpu.connection.instruments.profile) {
        for (dispatch, time) in recording.commands.iter().filter_map(Command::as_dispatch).zip(times) {
            let (count, total) = profile.entry(recording.name(dispatch)).or_default();
            (*count, *total) = (*count + 1, total.saturating_add(time));
        }
    }
    Ok(())
}
