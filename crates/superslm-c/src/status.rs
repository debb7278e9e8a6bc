//! How a call's outcome reaches C.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use superslm::Error;

/// How a call went. A later version may add values, so treat one that you do not know as an error.
#[repr(u32)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SslmStatus {
    /// It succeeded.
    Ok = 0,
    /// A pointer is null, a text is not UTF-8, or a setting cannot be.
    InvalidArgument = 1,
    /// Another call is using the handle, or a list has the handle twice.
    InUse = 2,
    /// The library has a bug. Free the handles that the call was given, and please report the message.
    Panic = 3,
    /// A file cannot be read.
    File = 4,
    /// A model, an adapter, an index or a save is damaged, or is of another kind.
    Damaged = 5,
    /// There is too little memory or video memory.
    OutOfMemory = 6,
    /// The pool has no room for another prefix or sequence.
    PoolFull = 7,
    /// The text does not fit in the sequence.
    TooLong = 8,
    /// The sequence is still working on a reply.
    Busy = 9,
    /// There is no reply or result to give, or no call that waits for this result.
    NothingAsked = 10,
    /// A schema or a list of tools does not compile.
    Schema = 11,
    /// Something belongs to another model or embedder, or needs an adapter that is not loaded.
    OtherModel = 12,
    /// The model has no chat template, or cannot think.
    Unsupported = 13,
    /// No GPU works, or the library was built without its GPU backend.
    NoGpu = 14,
    /// The GPU was reset or removed. Save the sequences, and open the model again.
    DeviceLost = 15,
    /// Threads cannot be started, or the job system skipped or repeated a task.
    Threads = 16,
    /// This machine computes wrong results.
    Mismatch = 17,
}

pub struct Failure {
    status: SslmStatus,
    message: String,
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(status: SslmStatus, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(SslmStatus::InvalidArgument, message)
    }

    fn of_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
        Self::new(SslmStatus::Panic, format!("SuperSLM has a bug: {}", text.unwrap_or("it panicked")))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Open { .. } => SslmStatus::File,
            Error::Format(_) | Error::Save(_) => SslmStatus::Damaged,
            Error::OutOfMemory { .. } | Error::OutOfVideoMemory { .. } | Error::PoolTooLarge { .. } => {
                SslmStatus::OutOfMemory
            }
            Error::PoolFull { .. } => SslmStatus::PoolFull,
            Error::TooLong { .. } | Error::Full { .. } => SslmStatus::TooLong,
            Error::Busy => SslmStatus::Busy,
            Error::NothingAsked | Error::NoSuchCall { .. } => SslmStatus::NothingAsked,
            Error::Schema(_) | Error::NoSuchSchema { .. } => SslmStatus::Schema,
            Error::OtherModel
            | Error::OtherTokenizer
            | Error::OtherBase { .. }
            | Error::OtherEmbedder
            | Error::MissingAdapter { .. } => SslmStatus::OtherModel,
            Error::NoChatTemplate | Error::CannotThink => SslmStatus::Unsupported,
            Error::NoGpu | Error::GpuUnusable(_) => SslmStatus::NoGpu,
            Error::DeviceLost(_) => SslmStatus::DeviceLost,
            Error::Threads(_) | Error::ParallelFor => SslmStatus::Threads,
            Error::Mismatch { .. } => SslmStatus::Mismatch,
            _ => SslmStatus::InvalidArgument,
        };
        Self::new(status, error.to_string())
    }
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// The body of every function that can fail.
pub fn guard(call: impl FnOnce() -> Result) -> SslmStatus {
    let outcome = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| Err(Failure::of_panic(&*payload)));
    let Err(Failure { status, message }) = outcome else { return SslmStatus::Ok };
    // A thread that is ending has nowhere to keep it.
    _ = MESSAGE.try_with(|kept| kept.replace(CString::new(message.replace('\0', "\\0")).unwrap_or_default()));
    status
}

/// The body of every function that frees a handle.
pub fn free<T>(handle: Option<Box<T>>) {
    _ = catch_unwind(AssertUnwindSafe(|| drop(handle)));
}

/// The message of the last call that failed on this thread, which is empty if none has. It is never null.
///
/// The library owns it. It is valid until another call fails on this thread, or the thread ends.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_last_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0". The library owns it, and it is always valid.
#[unsafe(no_mangle)]
pub extern "C" fn sslm_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("a literal")), SslmStatus::Panic);
        assert_eq!(MESSAGE.take().to_str(), Ok("SuperSLM has a bug: a literal"));
        assert_eq!(guard(|| panic!("a {} byte", std::hint::black_box('\0'))), SslmStatus::Panic);
        assert_eq!(MESSAGE.take().to_str(), Ok("SuperSLM has a bug: a \\0 byte"));
    }
}
