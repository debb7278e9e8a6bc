use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::handoff::Request;
use super::sync::mpsc::{self, Sender};
use super::sync::thread;
use super::worker::{WHOLE_SHARE, Worker};
use crate::error::Error;

/// A handle to a model's worker, which ends when the last one is dropped.
#[derive(Debug, Clone)]
pub(crate) struct Background {
    requests: Sender<Request>,
    share: Arc<AtomicU32>,
}

impl Background {
    pub(crate) fn start() -> Result<Self, Error> {
        let ((requests, receiver), share) = (mpsc::channel(), Arc::new(AtomicU32::new(WHOLE_SHARE)));
        let worker = Worker::new(receiver, Arc::clone(&share));
        let spawned = thread::Builder::new().name("superslm".to_owned()).spawn(|| {
            lower_priority();
            worker.run();
        });
        spawned.map(|_| Self { requests, share }).map_err(|error| Error::Threads(error.to_string()))
    }

    /// The percentage of time in which the worker may work.
    pub(crate) fn share(&self) -> u32 {
        self.share.load(Relaxed)
    }

    pub(crate) fn set_share(&self, percent: u32) {
        if self.share.swap(percent.min(WHOLE_SHARE), Relaxed) != percent.min(WHOLE_SHARE) {
            self.send(Request::Wake);
        }
    }

    /// If the worker has panicked, the mailboxes say so.
    pub(super) fn send(&self, request: Request) {
        _ = self.requests.send(request);
    }
}

/// Nice 9 on Linux, and "below normal" on Windows. At the very lowest, a game that fills every core would get no reply.
#[cfg(any(target_os = "linux", target_os = "android", target_os = "macos", target_os = "ios", windows))]
const LOW_PRIORITY: u8 = 25;

/// Lets the game's threads go before this one. If the system refuses, the thread still does its work.
pub(crate) fn lower_priority() {
    #[cfg(any(target_os = "linux", target_os = "android", target_os = "macos", target_os = "ios", windows))]
    if let Ok(low) = LOW_PRIORITY.try_into().map(thread_priority::ThreadPriority::Crossplatform) {
        _ = thread_priority::set_current_thread_priority(low);
        // However nice it is, a thread of the usual policy may take the core from the step that has just woken it.
        #[cfg(any(target_os = "linux", target_os = "android"))]
        {
            use thread_priority::{NormalThreadSchedulePolicy::Batch, ThreadSchedulePolicy::Normal};
            _ = thread_priority::set_thread_priority_and_policy(
                thread_priority::thread_native_id(),
                low,
                Normal(Batch),
            );
        }
    }
}

/// The suite looks at the threads on Linux.
#[cfg(windows)]
#[cfg(test)]
mod tests {
    use thread_priority::{ThreadPriority, WinAPIThreadPriority, get_current_thread_priority};

    #[test]
    fn a_background_thread_is_below_normal() {
        let lowered = std::thread::spawn(|| {
            super::lower_priority();
            get_current_thread_priority()
        });
        assert_eq!(lowered.join().unwrap(), Ok(ThreadPriority::Os(WinAPIThreadPriority::BelowNormal.into())));
    }
}
