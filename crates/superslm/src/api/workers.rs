//! Which threads a model gets.

use std::sync::Arc;

use rayon::ThreadPoolBuilder;
use superslm_cpu::{Helpers, MAX_THREADS, Threads};

use crate::background::{Background, lower_priority};
use crate::error::{Error, in_range};

/// It holds the functions that start threads, so that a game that asks for none does not link them.
#[derive(Debug, Clone)]
pub(super) enum Workers {
    /// A pool is yet to be made for all but the caller, whose place a worker may take.
    Own {
        count: usize,
        pool: fn(usize, bool) -> Result<Threads, Error>,
        worker: Option<StartWorker>,
    },
    Given(Threads),
}

type StartWorker = fn() -> Result<Background, Error>;

impl Default for Workers {
    fn default() -> Self {
        Self::Given(Threads::Caller)
    }
}

impl Workers {
    pub(super) fn own(count: usize) -> Self {
        Self::Own { count, pool, worker: None }
    }

    pub(super) fn in_the_background(count: usize) -> Self {
        Self::Own { count, pool, worker: Some(Background::start) }
    }

    /// How many threads read and hash a file. A game's own threads are not kept from its frames for that.
    pub(super) fn for_opening(&self) -> usize {
        if let Self::Own { count, .. } = *self { count.min(MAX_THREADS) } else { 1 }
    }

    pub(super) fn start(&self) -> Result<Threads, Error> {
        let check = |count| in_range("the number of threads", count, 1, MAX_THREADS);
        match self {
            Self::Given(threads) => check(threads.count()).map(|_| threads.clone()),
            Self::Own { count: 1, .. } => Ok(Threads::Caller),
            Self::Own { count, pool, worker } => pool(check(*count)?, worker.is_some()),
        }
    }

    pub(super) fn start_worker(&self) -> Result<Option<Background>, Error> {
        if let Self::Own { worker: Some(start), .. } = self { start().map(Some) } else { Ok(None) }
    }
}

fn pool(count: usize, is_background: bool) -> Result<Threads, Error> {
    let mut pool = ThreadPoolBuilder::new().num_threads(count - 1);
    if is_background {
        pool = pool.start_handler(|_| lower_priority());
    }
    let pool = pool.thread_name(|index| format!("superslm-{index}")).build();
    let pool = pool.map_err(|error| Error::Threads(error.to_string()))?;
    Ok(Threads::Pool(count, Arc::new(Helpers::own(move |task| pool.spawn(task)))))
}
