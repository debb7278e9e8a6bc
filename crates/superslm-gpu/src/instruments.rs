use std::sync::atomic::{AtomicBool, AtomicU64};

/// Counters and faults, for tests. Counts start from 1, so a fault that is set for 0 never comes.
#[derive(Debug, Default)]
pub struct Instruments {
    /// Buffers asked for.
    pub allocations: AtomicU64,
    /// Bytes in live buffers.
    pub live_bytes: AtomicU64,
    /// Submissions to the queue.
    pub submissions: AtomicU64,
    /// Kernels dispatched.
    pub dispatches: AtomicU64,
    /// Buffers mapped for reading.
    pub readbacks: AtomicU64,
    /// Bind groups made.
    pub bind_groups: AtomicU64,
    /// Makes this allocation run out of memory.
    pub fail_allocation: AtomicU64,
    /// Destroys the device after this submission.
    pub destroy_after_submission: AtomicU64,
    /// Compiles the kernels slightly wrong, as a faulty driver might.
    pub miscompile: AtomicBool,
}
