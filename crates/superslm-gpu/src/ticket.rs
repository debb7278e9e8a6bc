use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;

use superslm_core::lock;

/// Tells when one submission, and the readbacks that follow it, are done.
#[derive(Debug)]
pub(crate) struct Ticket {
    /// Starts at one, for the submission that is yet to be made.
    awaited: AtomicUsize,
    waker: Mutex<Option<Waker>>,
    pub(crate) submission: OnceLock<wgpu::SubmissionIndex>,
}

impl Ticket {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self { awaited: AtomicUsize::new(1), waker: Mutex::default(), submission: OnceLock::new() })
    }

    /// Has the first `bytes` of `buffer` mapped after the encoder's commands, and waits for that too.
    pub(crate) fn map_on_submit(
        self: &Arc<Self>,
        encoder: &mut wgpu::CommandEncoder,
        buffer: &wgpu::Buffer,
        bytes: u64,
    ) {
        self.awaited.fetch_add(1, SeqCst);
        let ticket = Arc::clone(self);
        // If mapping fails, so will reading the buffer.
        encoder.map_buffer_on_submit(buffer, wgpu::MapMode::Read, ..bytes, move |_| ticket.arrive());
    }

    /// Reports one thing done.
    pub(crate) fn arrive(&self) {
        if self.awaited.fetch_sub(1, SeqCst) == 1 {
            lock(&self.waker).take().into_iter().for_each(Waker::wake);
        }
    }

    pub(crate) fn wake_when_done(&self, waker: &Waker) {
        *lock(&self.waker) = Some(waker.clone());
    }

    pub(crate) fn is_done(&self) -> bool {
        self.awaited.load(SeqCst) == 0
    }
}
