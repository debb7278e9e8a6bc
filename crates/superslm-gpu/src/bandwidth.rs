//! Measures how fast a device reads its memory, which is the ceiling of decoding.

use std::time::Duration;

use superslm_core::{BackendError, Instant, without_waiting};

use crate::GpuDevice;
use crate::connection::Connection;
use crate::layout::BINDING_BYTES;
use crate::pipelines::{WRITE, bind_layout, module, pipeline, pipeline_layout};
use crate::ticket::Ticket;

/// As `bandwidth.wgsl` has it.
const BYTES_A_WORKGROUP: u64 = 256 * 4 * 16;
/// Beside so long a submission, the time that it takes to start does not count.
const LONG_ENOUGH: Duration = Duration::from_millis(100);

/// In bytes a second. This blocks, and borrows 512 MiB of a card's memory, which is more than its caches hold.
pub fn bandwidth(gpu: &GpuDevice) -> Result<u64, BackendError> {
    let connection =
        without_waiting(Connection::open(gpu, 1, false, Default::default())).ok_or(BackendError::WouldBlock)??;
    let group_layout = bind_layout(&connection, &[WRITE])?;
    let layout = pipeline_layout(&connection, &[&group_layout])?;
    let [fill, read] = connection.create(0, |device| {
        let module = module(device, include_str!("shaders/bandwidth.wgsl").to_owned());
        ["fill", "read_all"].map(|entry| pipeline(device, &layout, &module, entry, None))
    })?;
    let mut groups = Vec::new();
    for _ in 0..if gpu.is_software() { 1 } else { 4 } {
        let buffer = connection.storage("bandwidth", BINDING_BYTES)?;
        groups.push((connection.get(&connection.bind(&group_layout, &[&buffer])?)?, buffer));
    }

    let run = |kernel: &wgpu::ComputePipeline, rounds: usize| {
        let (mut encoder, ticket) = (connection.encoder()?, Ticket::new());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(kernel);
        for (group, _) in groups.iter().cycle().take(rounds * groups.len()) {
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups((BINDING_BYTES / BYTES_A_WORKGROUP) as u32, 1, 1);
        }
        drop(pass);
        let (commands, start) = (encoder.finish(), Instant::now());
        connection.guarded(|| connection.submit(Some(commands), &ticket))?;
        connection.wait(&ticket).map(|()| start.elapsed())
    };
    run(&fill, 1)?;
    let mut rounds = 1;
    while run(&read, rounds)? < LONG_ENOUGH && rounds < 1024 {
        rounds *= 2;
    }
    let best = run(&read, rounds)?.min(run(&read, rounds)?);
    let bytes = (rounds * groups.len()) as u128 * u128::from(BINDING_BYTES);
    Ok((bytes * 1_000_000_000 / best.as_nanos().max(1)) as u64)
}
