//! Spreads the items of an operation over threads.

mod ahead;
mod claims;
mod disjoint;
mod enlist;
mod helpers;
mod stalls;
mod team;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};

pub(crate) use claims::{Claimed, Claims};
pub(crate) use disjoint::Disjoint;
pub use helpers::Helpers;
use superslm_core::BackendError;
use team::Team;

use crate::prefetch::Span;
use crate::workspace::{Scratch, Workspace};

/// The most threads that work on one step.
pub const MAX_THREADS: usize = 64;

/// Calls its second argument once with each index below its first, and returns when all those calls have.
type ParallelFor = dyn Fn(usize, &(dyn Fn(usize) + Sync)) + Send + Sync;

/// Who does the work. Each count is from 1 to [`MAX_THREADS`].
#[derive(Clone)]
pub enum Threads {
    /// The caller alone.
    Caller,
    /// This many: the caller, and the rest from a pool.
    Pool(usize, Arc<Helpers>),
    /// At most this many tasks of the game's job system, and what makes a team of them.
    Custom(usize, Arc<ParallelFor>, enlist::Run),
}

impl Threads {
    /// At most `count` tasks of a job system. A game that never calls this links nothing for them.
    pub fn custom(count: usize, parallel_for: Arc<ParallelFor>) -> Self {
        Self::Custom(count, parallel_for, enlist::run)
    }

    /// How many may work at once.
    pub fn count(&self) -> usize {
        match self {
            Self::Caller => 1,
            Self::Pool(count, _) | Self::Custom(count, ..) => *count,
        }
    }

    /// Whether a pass calls the game's job system, and waits for that.
    pub fn are_custom(&self) -> bool {
        matches!(self, Self::Custom(2.., ..))
    }

    /// Runs `work` once, such that no pass in it calls a job system.
    ///
    /// A job system may run any of the game's jobs before it returns. If one of those waited for something that `work`
    /// holds, neither would ever end.
    pub fn run_undisturbed(&self, work: impl FnOnce() + Send) -> Result<(), BackendError> {
        match self {
            Self::Custom(count @ 2.., parallel_for, enlist) => {
                let mut work = Some(work);
                enlist(&mut || work.take().map_or((), |work| work()), &|task| {
                    run_checked(&**parallel_for, *count, task)
                })
            }
            _ => {
                work();
                Ok(())
            }
        }
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Caller => f.write_str("Caller"),
            Self::Pool(count, _) => write!(f, "Pool({count})"),
            Self::Custom(count, ..) => write!(f, "Custom({count})"),
        }
    }
}

/// The threads of one step.
pub(crate) enum Crew<'a> {
    Caller,
    Pool(Team),
    Custom(usize, &'a ParallelFor),
}

impl<'a> Crew<'a> {
    pub(crate) fn gather(threads: &'a Threads) -> Self {
        match threads {
            Threads::Caller | Threads::Pool(1, _) => Self::Caller,
            Threads::Pool(count, helpers) => Self::Pool(Team::gather(*count, Arc::clone(helpers))),
            Threads::Custom(count, parallel_for, _) => match enlist::helpers() {
                Some(helpers) => Self::Pool(Team::gather(*count, helpers)),
                None => Self::Custom(*count, &**parallel_for),
            },
        }
    }

    /// Says which weights are needed after the next job, for those who wait meanwhile.
    pub(crate) fn expect(&self, weights: impl FnOnce() -> Span) {
        if let Self::Pool(team) = self {
            team.expect(weights());
        }
    }

    /// Calls `work` once for each item, with its thread's scratch.
    pub(crate) fn run(
        &mut self,
        workspace: &Workspace,
        items: usize,
        work: &(dyn Fn(&mut Scratch, usize) + Sync),
    ) -> Result<(), BackendError> {
        self.share(workspace, items, &|scratch, claimed| claimed.for_each(|item| work(scratch, item)))
    }

    /// Calls `work` once for each thread that gets any items. It must do them all.
    pub(crate) fn share(
        &mut self,
        workspace: &Workspace,
        items: usize,
        work: &(dyn Fn(&mut Scratch, Claimed<'_>) + Sync),
    ) -> Result<(), BackendError> {
        let claims = &workspace.claims;
        let share = |worker| {
            let mut claimed = claims.of(worker);
            if claimed.has_any() {
                work(&mut workspace.scratch(worker), claimed);
            }
        };
        match self {
            Self::Pool(team) if items > 1 => {
                claims.deal(items, team.size());
                team.run(&share);
            }
            Self::Custom(most, parallel_for) if items > 1 => {
                let tasks = items.min(*most);
                claims.deal(items, tasks);
                run_checked(*parallel_for, tasks, &share)?;
            }
            _ => work(&mut workspace.scratch(0), Claimed::all(items)),
        }
        Ok(())
    }
}

/// Trusts the game's parallel-for with nothing: a task that comes twice, or out of range, is not run.
fn run_checked(parallel_for: &ParallelFor, tasks: usize, task: &(dyn Fn(usize) + Sync)) -> Result<(), BackendError> {
    let (started, finished, abused) = (AtomicU64::new(0), AtomicU64::new(0), AtomicBool::new(false));
    parallel_for(tasks, &|index| {
        if index < tasks && started.fetch_or(1 << index, Relaxed) >> index & 1 == 0 {
            task(index);
            finished.fetch_add(1, AcqRel);
        } else {
            abused.store(true, Relaxed);
        }
    });
    if finished.into_inner() == tasks as u64 && !abused.into_inner() { Ok(()) } else { Err(BackendError::ParallelFor) }
}
