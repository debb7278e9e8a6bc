use std::time::Duration;

use superslm_core::{BackendError, Instant, Operation, UNIT_BATCH};

use super::budget::Budget;
use super::cost_model::{Cost, Usage};
use super::device_timing::{PROBE_SHARE, Submission};
use super::executor::Executor;
use crate::backend::OpenPass;

/// How late a chore may end. Dropping one that is nearly done would waste more.
const GRACE: Duration = Duration::from_micros(200);
/// The budgets that a batch on a device may take, unless it has no more rows than a layer unit.
const MOST_FRAMES_A_BATCH: u32 = 16;

/// Draws a budget down during one call. Without a time limit it never reads a clock.
pub(crate) struct Meter<'a> {
    budget: &'a mut Budget,
    /// When the call began, and how long it may take.
    clock: Option<(Instant, Duration)>,
    /// The time that devices are expected to take over what this call has recorded.
    deferred: Duration,
    /// The same for the open pass, by class.
    usage: Usage,
    /// The most of that, if the open pass is a probe.
    probe: Option<Duration>,
    /// Whether it was a probe that ran out of time, which leaves the rest of the budget to other calls.
    has_cut_a_probe: bool,
    /// Whether the time left was found too short for anything.
    is_out_of_time: bool,
    has_done_a_chore: bool,
    /// When the last such piece began.
    piece_start: Option<Duration>,
    /// The layers of a draft model that have yet to make a unit.
    small_layers: u64,
}

impl<'a> Meter<'a> {
    pub(crate) fn start(budget: &'a mut Budget) -> Self {
        let clock = budget.time.map(|limit| (Instant::now(), limit));
        Self {
            budget,
            clock,
            deferred: Duration::ZERO,
            usage: Usage::default(),
            probe: None,
            has_cut_a_probe: false,
            is_out_of_time: false,
            has_done_a_chore: false,
            piece_start: None,
            small_layers: 0,
        }
    }

    pub(crate) fn stop(self) {
        let left = |(start, limit): (Instant, Duration)| limit.saturating_sub(start.elapsed().max(self.deferred));
        let is_spent = self.is_out_of_time && !self.has_cut_a_probe;
        self.budget.time = self.clock.map(|clock| if is_spent { Duration::ZERO } else { left(clock) });
        self.budget.is_fresh &= !self.has_done_a_chore;
    }

    /// A fresh budget buys one chore and one piece of a batch, however little time it has. If it bought only one of
    /// them, a member who always has a chore would keep all batches waiting.
    pub(crate) fn is_spent(&self) -> bool {
        self.budget.units == 0 || (self.is_out_of_time && !self.budget.is_fresh)
    }

    /// Whether it counts layer units, so that the same calls must make the same progress on any threads.
    pub(crate) fn counts_units(&self) -> bool {
        self.budget.units <= u64::MAX / 4
    }

    /// The budget of a part of its work that starts now, beside others. Only the first part is owed any progress.
    pub(crate) fn for_part(&self, is_first: bool) -> Budget {
        let time = self.clock.map(|(start, limit)| limit.saturating_sub(start.elapsed()));
        Budget { time, is_fresh: is_first && self.budget.is_fresh, ..*self.budget }
    }

    /// Follows such parts. Unless they are all done, the time is up.
    pub(crate) fn end_parts(&mut self, are_done: bool) {
        self.is_out_of_time |= !are_done && self.is_timed();
        self.note_progress();
    }

    pub(super) fn is_out_of_time(&self) -> bool {
        self.is_out_of_time
    }

    pub(super) fn is_timed(&self) -> bool {
        self.clock.is_some()
    }

    /// The time that this call has taken, or zero without a time limit.
    pub(super) fn elapsed(&self) -> Duration {
        self.clock.map_or(Duration::ZERO, |(start, _)| start.elapsed())
    }

    pub(super) fn is_late(&self) -> bool {
        self.clock.is_some_and(|(start, limit)| start.elapsed() > limit.saturating_add(GRACE))
    }

    pub(crate) fn spend(&mut self, units: u64) {
        self.budget.units -= units;
    }

    /// Follows a layer, or a slice of the head.
    pub(super) fn spend_layer(&mut self, executor: &Executor) {
        self.small_layers += 1;
        if self.small_layers >= executor.layers_a_unit {
            self.round_up();
        }
    }

    /// Spends a unit for the layers that have not been paid for, if there are any.
    pub(super) fn round_up(&mut self) {
        let units = std::mem::take(&mut self.small_layers).min(1);
        self.spend(units);
    }

    pub(crate) fn note_progress(&mut self) {
        self.budget.is_fresh = false;
    }

    pub(crate) fn note_chore(&mut self) {
        self.has_done_a_chore = true;
    }

    /// Whether a short task on the host may begin.
    pub(crate) fn has_time(&mut self) -> bool {
        self.has_time_for(Duration::ZERO)
    }

    /// The same for a piece of a full save or of a search, which is expected to take as long as the last.
    pub(crate) fn has_time_for_a_piece(&mut self) -> bool {
        let now = self.elapsed();
        let last = self.piece_start.replace(now).map_or(Duration::ZERO, |start| now - start);
        self.has_time_for(last)
    }

    /// The same for a task that is `expected` to take so long.
    pub(super) fn has_time_for(&mut self, expected: Duration) -> bool {
        let is_first = self.budget.is_fresh && !self.has_done_a_chore;
        let fits = |(start, limit): (Instant, Duration)| start.elapsed() + expected.saturating_sub(GRACE) < limit;
        let has_time = is_first || self.clock.is_none_or(fits);
        self.is_out_of_time |= !has_time;
        has_time
    }

    /// The rows for a new batch on a device: `most`, or fewer if it would keep a new speaker waiting for many frames.
    pub(super) fn affordable_rows(&self, executor: &Executor, most: usize) -> usize {
        let Some((_, limit)) = self.clock else { return most };
        let time = |rows| executor.costs.expect(Cost::layers(executor.config(), rows));
        let mut rows = most;
        while rows > UNIT_BATCH && time(rows) / MOST_FRAMES_A_BATCH > limit {
            rows /= 2;
        }
        rows
    }

    /// How many of `count` items of `operation`, each `item` large, to do now.
    pub(super) fn allow(
        &mut self,
        executor: &Executor,
        operation: &Operation,
        item: Cost,
        count: usize,
    ) -> Option<usize> {
        if self.is_spent() {
            return None;
        }
        let Some((start, limit)) = self.clock else { return Some(count) };
        let usable = if executor.engine().defers(operation) {
            let left = limit.saturating_sub(start.elapsed().max(self.deferred));
            let expected = executor.costs.expect(item);
            // A probe with no work would be owed for ever.
            let least = if self.usage.is_empty() { expected } else { Duration::ZERO };
            let allowed = self.probe.map_or(left, |probe| probe.saturating_sub(self.usage.expected()).max(least));
            self.has_cut_a_probe = allowed < expected && expected <= left;
            left.min(allowed)
        } else {
            // A piece may take longer than expected, so it gets only part of what is left. The last sixteenth would go
            // in pieces too small to share among threads.
            let left = limit.saturating_sub(start.elapsed());
            if left < limit / 16 { Duration::ZERO } else { left - left / 4 }
        };
        let fitting = (usable.as_nanos() / executor.costs.expect(item).as_nanos()).min(count as u128) as usize;
        let allowed = fitting.max(self.budget.is_fresh.into());
        self.is_out_of_time = allowed == 0;
        (allowed > 0).then_some(allowed)
    }

    /// Runs a piece of `operation`, and accounts for its time.
    pub(super) fn measure(
        &mut self,
        executor: &Executor,
        operation: &Operation,
        cost: Cost,
        run: impl FnOnce() -> Result<(), BackendError>,
    ) -> Result<(), BackendError> {
        let start = self.clock.map(|_| Instant::now());
        run()?;
        self.note_progress();
        let Some(start) = start else { return Ok(()) };
        let expected = executor.costs.expect(cost);
        if executor.engine().defers(operation) {
            self.deferred += expected;
            self.usage.add(cost, expected);
        } else {
            executor.costs.note(cost, expected, start.elapsed());
        }
        Ok(())
    }

    /// Runs `work` in a pass, and has the device time what it defers.
    pub(super) fn in_pass(
        &mut self,
        executor: &Executor,
        positions: usize,
        mut work: impl FnMut(&mut dyn OpenPass, &mut Self),
    ) -> Result<(), BackendError> {
        // Only a GPU has readings, so a game without one need not link what learns from them.
        let is_probe = || executor.timing.take_reading(&executor.costs, || executor.engine().read_stopwatch());
        self.probe = self.clock.filter(|_| cfg!(feature = "gpu") && is_probe()).map(|(_, limit)| limit / PROBE_SHARE);
        let mut recorded_at = None;
        executor.engine().in_pass(positions, &mut |pass| {
            work(pass, self);
            recorded_at = (!self.usage.is_empty() && pass.start_stopwatch()).then(Instant::now);
        })?;
        let usage = std::mem::take(&mut self.usage);
        if let Some(recorded_at) = recorded_at {
            executor.timing.await_reading(Submission { usage, on_host: recorded_at.elapsed(), probe: self.probe });
        }
        Ok(())
    }
}
