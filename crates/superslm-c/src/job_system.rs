//! Runs the model on the host's threads.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use superslm::ModelBuilder;

use crate::status::{Failure, Result};

/// A game's own threads. Set either `spawn` or `parallel_for`, and prefer `spawn` if your job system has it.
///
/// The functions may be called from any thread, and from several at once. They must not throw or longjmp.
#[repr(C)]
pub struct SslmJobSystem {
    /// The sizeof this struct.
    size: usize,
    /// Is passed to each function. It must stay valid until `release` is called.
    user: *mut c_void,
    /// Queues a job that calls `run(task)` exactly once, and returns without waiting for it. A step never waits for a
    /// job to start, so one may run late, even after its model has been freed.
    spawn: Option<
        unsafe extern "C" fn(user: *mut c_void, run: unsafe extern "C" fn(task: *mut c_void), task: *mut c_void),
    >,
    /// Calls `run(task, index)` once for each index below `count`, on any threads, and returns when all have returned.
    /// It must return on the thread that it was called on, even if it waits on a fiber.
    parallel_for: Option<
        unsafe extern "C" fn(
            user: *mut c_void,
            count: usize,
            run: unsafe extern "C" fn(task: *mut c_void, index: usize),
            task: *mut c_void,
        ),
    >,
    /// Optional. Is called once for each call that was given this job system, when the library has no more use for
    /// `user`. That may be inside a job. It is called even if the call fails, unless a struct cannot be read.
    release: Option<unsafe extern "C" fn(user: *mut c_void)>,
}

/// A job system that is owed its `release`.
pub struct Host(SslmJobSystem);

// SAFETY: the header demands that the functions can be called from any thread.
unsafe impl Send for Host {}
// SAFETY: and from several at once.
unsafe impl Sync for Host {}

impl Drop for Host {
    fn drop(&mut self) {
        if let Some(release) = self.0.release {
            // SAFETY: it is the caller's own function and pointer, and this is the last use of them.
            unsafe { release(self.0.user) };
        }
    }
}

type Spawned = Box<dyn FnOnce() + Send>;

/// A panic in a task is kept from the host's frames, and resumed once those have returned.
struct Forked<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn std::any::Any + Send>>>,
}

impl Host {
    pub fn new(system: SslmJobSystem) -> Self {
        Self(system)
    }

    pub fn lend(self, builder: ModelBuilder, threads: usize) -> Result<ModelBuilder> {
        match (self.0.spawn, self.0.parallel_for) {
            (Some(spawn), None) => Ok(builder.thread_pool(threads, move |task| {
                // SAFETY: `run_spawned` gets the pointer that it expects, and the host promises to call it once.
                unsafe { spawn(self.user(), run_spawned, Box::into_raw(Box::<Spawned>::new(task)).cast()) };
            })),
            (None, Some(parallel_for)) => Ok(builder.parallel_for(threads, move |count, task| {
                let forked = Forked { task, panic: Mutex::new(None) };
                // SAFETY: the host promises that every call of `run_forked` returns before this does.
                unsafe { parallel_for(self.user(), count, run_forked, (&raw const forked).cast_mut().cast()) };
                if let Ok(Some(payload)) = forked.panic.into_inner() {
                    resume_unwind(payload);
                }
            })),
            _ => Err(Failure::invalid("a job system must have exactly one of `spawn` and `parallel_for`")),
        }
    }

    fn user(&self) -> *mut c_void {
        self.0.user
    }
}

unsafe extern "C" fn run_spawned(task: *mut c_void) {
    // SAFETY: `lend` made it from such a box, and the host passes it on once.
    let task = unsafe { Box::from_raw(task.cast::<Spawned>()) };
    // The step that the task helped has been told of its panic.
    _ = catch_unwind(AssertUnwindSafe(task));
}

unsafe extern "C" fn run_forked(task: *mut c_void, index: usize) {
    // SAFETY: `lend` keeps it alive until the host's `parallel_for` has returned.
    let forked = unsafe { &*task.cast::<Forked<'_>>() };
    if let Err(payload) = catch_unwind(AssertUnwindSafe(|| (forked.task)(index)))
        && let Ok(mut panic) = forked.panic.lock()
    {
        *panic = Some(payload);
    }
}
