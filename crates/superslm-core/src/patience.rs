//! Lets one `async` function serve both those who can block and those who cannot.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

/// What an `async` function does while a device works.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// It blocks, so its future is ready at the first poll.
    Block,
    /// It gives way to other tasks.
    Yield,
}

/// The future's result, if it has one at the first poll.
pub fn without_waiting<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Some(result),
        Poll::Pending => None,
    }
}
