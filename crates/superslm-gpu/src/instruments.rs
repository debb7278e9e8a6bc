use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

/// Counters and faults, for tests and reports. Counts start from 1, so a fault that is set for 0 never comes.
#[derive(Debug, Default)]
pub struct Instruments {
    /// Buffers asked for.
    pub allocations: AtomicU64,
    /// Bytes in live buffers.
    pub live_bytes: AtomicU64,
    /// Devices to which wgpu still has a handle.
    pub live_devices: AtomicU64,
    /// Submissions to the queue.
    pub submissions: AtomicU64,
    /// Parts of those that were sent ahead of the rest.
    pub early_submissions: AtomicU64,
    /// Kernels dispatched.
    pub dispatches: AtomicU64,
    /// Buffers mapped for reading.
    pub readbacks: AtomicU64,
    /// The bytes that were mapped of them.
    pub readback_bytes: AtomicU64,
    /// Bind groups made.
    pub bind_groups: AtomicU64,
    /// Makes this allocation run out of memory.
    pub fail_allocation: AtomicU64,
    /// Destroys the device after this submission.
    pub destroy_after_submission: AtomicU64,
    /// Compiles the kernels slightly wrong, as a faulty driver might.
    pub miscompile: AtomicBool,
    /// Makes a submission seem to take a delay, and a time for each of its dispatches.
    pub simulated_clock: Mutex<Option<[Duration; 2]>>,
    /// While there is a map here, each kernel's dispatches and their time are added to it, if the device has
    /// timestamps. A step then waits for the device.
    pub profile: Mutex<Option<BTreeMap<String, (u64, Duration)>>>,
}
