//! What embedding, searching and classifying have in common.

use std::fmt::Debug;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::task::Poll;

use superslm_core::lock;

use crate::error::Error;
use crate::scheduler::{Budget, Meter};

pub(crate) type Progress<T> = Result<Poll<T>, Error>;

/// Work that can stop and go on. After an error it has lost nothing, and can be advanced again.
pub(crate) trait Work<T>: Debug + Send + Sync {
    /// Gives the result once. It is pending if the meter is spent, or a device or another thread has to finish first.
    fn advance(&mut self, meter: &mut Meter<'_>) -> Progress<T>;

    /// Blocks until that device or thread has.
    fn wait(&mut self) -> Result<(), Error>;
}

/// Gives the value of some [`Progress`], or returns if that has none.
macro_rules! ready {
    ($progress:expr) => {
        match $progress? {
            std::task::Poll::Ready(value) => value,
            std::task::Poll::Pending => return Ok(std::task::Poll::Pending),
        }
    };
}
pub(crate) use ready;

/// Advances `work` as far as `budget` allows.
pub(crate) fn advance<T>(work: &mut dyn Work<T>, budget: &mut Budget) -> Progress<T> {
    if budget.is_spent() {
        return Ok(Poll::Pending);
    }
    let mut meter = Meter::start(budget);
    let progress = work.advance(&mut meter);
    meter.stop();
    progress
}

/// Work that several searches need, and that whichever comes first goes on with.
#[derive(Debug)]
pub(crate) struct Shared<W>(Mutex<Option<W>>);

impl<W> Shared<W> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Pending while another thread is at it.
    pub(crate) fn claim(&self) -> Progress<MutexGuard<'_, Option<W>>> {
        Ok(match self.0.try_lock() {
            Ok(work) => Poll::Ready(work),
            Err(TryLockError::Poisoned(poisoned)) => Poll::Ready(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => Poll::Pending,
        })
    }

    /// Blocks until no other thread is at it, and no device is at the `part` of it that has model work.
    pub(crate) fn wait<T, P: Work<T>>(&self, part: impl FnOnce(&mut W) -> Option<&mut P>) -> Result<(), Error> {
        lock(&self.0).as_mut().and_then(part).map_or(Ok(()), P::wait)
    }
}
