//! Makes a team of the tasks of one parallel-for. The first task to start leads, and the others help until it is done.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, mpsc};

use superslm_core::{BackendError, lock};

use super::helpers::Helpers;

type Fork<'a> = dyn Fn(&(dyn Fn(usize) + Sync)) -> Result<(), BackendError> + 'a;
pub(super) type Run = fn(&mut (dyn FnMut() + Send), &Fork<'_>) -> Result<(), BackendError>;

thread_local! {
    static ENLISTED: RefCell<Option<Arc<Helpers>>> = const { RefCell::new(None) };
}

/// The other tasks, if this thread is leading.
pub(super) fn helpers() -> Option<Arc<Helpers>> {
    ENLISTED.with_borrow(Clone::clone)
}

/// Has `fork` run tasks, of which one does `work`. No task waits for another to start.
pub(super) fn run(work: &mut (dyn FnMut() + Send), fork: &Fork<'_>) -> Result<(), BackendError> {
    let (caller, calls) = mpsc::channel();
    let (lead, calls) = (Mutex::new(Some((work, caller))), Mutex::new(calls));
    fork(&|_| {
        let lead = lock(&lead).take();
        if let Some((work, caller)) = lead {
            let _leading = Leading(ENLISTED.replace(Some(Arc::new(Helpers::own(move |task| _ = caller.send(task))))));
            return work();
        }
        loop {
            let Ok(help) = lock(&calls).recv() else { break };
            help();
        }
    })
}

/// Lets the other tasks go when it is dropped, after a panic too.
struct Leading(Option<Arc<Helpers>>);

impl Drop for Leading {
    fn drop(&mut self) {
        ENLISTED.set(self.0.take());
    }
}
