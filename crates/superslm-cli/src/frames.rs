//! Steps a cast as a game would, and times the calls.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use superslm::{Budget, Cast, Sequence};

pub(crate) struct Frames {
    cast: Cast,
    budget: Budget,
    /// The time from one call to the next. Without it, each comes as soon as it can do anything.
    period: Option<Duration>,
    pub(crate) calls: Vec<Duration>,
    /// From each call's start until a GPU had done its work.
    pub(crate) rounds: Vec<Duration>,
}

impl Frames {
    pub(crate) fn new(budget: Budget, period: Option<Duration>) -> Self {
        Self { cast: Cast::new(), budget, period, calls: Vec::new(), rounds: Vec::new() }
    }

    /// Steps until `members` have no work.
    pub(crate) fn flush(&mut self, members: &mut [Sequence]) -> Result<()> {
        loop {
            let start = Instant::now();
            let step = self.cast.step(&mut *members, &mut self.budget.clone());
            self.calls.push(start.elapsed());
            for member in members.iter_mut() {
                member.take_error().map_or(Ok(()), Err).context("the model stopped")?;
                if self.period.is_none() {
                    member.wait().context("the model stopped")?;
                }
            }
            self.rounds.extend(self.period.is_none().then(|| start.elapsed()));
            if !step.is_working() {
                return Ok(());
            }
            if let Some(period) = self.period {
                std::thread::sleep(period.saturating_sub(start.elapsed()));
            }
        }
    }
}

/// The least time, in milliseconds, that this share of `times` is within.
pub(crate) fn percentile(times: &mut [Duration], percent: usize) -> Option<f64> {
    times.sort();
    let index = (times.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(times[index].as_secs_f64() * 1e3)
}
