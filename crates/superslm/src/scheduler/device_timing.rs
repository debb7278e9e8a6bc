//! Learns what work costs from a device's timestamps, which may also hold the game's own work, or nothing at all.
//!
//! A reading is taken to be a fixed delay plus the work. Submissions that fill the same budget cannot tell those apart,
//! so now and then one is cut short, as a *probe* of the delay. A budget is charged for the work alone.

use std::sync::Mutex;
use std::time::Duration;

use superslm_core::lock;

use super::cost_model::{CostModel, Usage};

/// A probe gets one part in so many of its budget.
pub(super) const PROBE_SHARE: u32 = 8;
/// The readings from one probe to the next, while all goes as expected.
const PROBE_INTERVAL: u32 = 32;
/// No device beats the first estimates by so much, so a reading that does is from a broken clock.
const INCREDIBLE: u32 = 4096;

#[derive(Debug)]
pub(super) struct Submission {
    pub(super) usage: Usage,
    /// How long it took the host to make.
    pub(super) on_host: Duration,
    /// The work that it was allowed, if it is a probe.
    pub(super) probe: Option<Duration>,
}

#[derive(Debug, Default)]
pub(super) struct DeviceTiming(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// The submission that the device is timing.
    timed: Option<Submission>,
    /// What the last probes found. The newest is last.
    delays: [Duration; 5],
    /// Rises with each reading, and faster with those that are far from what was expected.
    doubt: u32,
    was_late: bool,
}

impl DeviceTiming {
    pub(super) fn await_reading(&self, submission: Submission) {
        lock(&self.0).timed = Some(submission);
    }

    /// Learns from the timed submission, if `read` has its time. Says whether the next is to be a probe.
    pub(super) fn take_reading(&self, costs: &CostModel, read: impl FnOnce() -> Option<Duration>) -> bool {
        let mut state = lock(&self.0);
        if let Some(reading) = state.timed.as_ref().and_then(|_| read())
            && let Some(submission) = state.timed.take()
        {
            state.learn(costs, &submission, reading);
        }
        state.timed.is_none() && state.doubt >= PROBE_INTERVAL
    }
}

impl State {
    /// The median, so that one probe beside a slow frame of the game's changes nothing.
    fn delay(&self) -> Duration {
        let mut delays = self.delays;
        delays.sort_unstable();
        delays[delays.len() / 2]
    }

    fn learn(&mut self, costs: &CostModel, Submission { usage, on_host, probe }: &Submission, reading: Duration) {
        let (expected, delay) = (usage.expected(), self.delay());
        if probe.is_some() {
            self.doubt = 0;
        }
        if reading <= usage.first_estimate() / INCREDIBLE {
            return;
        }
        if let Some(allowed) = *probe {
            // If a delay has been mistaken for work, even the least piece is expected to take longer than was allowed.
            let found = reading.saturating_sub(expected.min(allowed));
            self.delays.rotate_left(1);
            self.delays[self.delays.len() - 1] = found;
            self.doubt = if found.abs_diff(self.delay()) > 2 * allowed { PROBE_INTERVAL * 3 / 4 } else { 0 };
            return;
        }
        // A submission costs whichever side took longer.
        let work = reading.saturating_sub(delay).max(*on_host);
        let usual = expected + expected / 4;
        let is_late = work > usual;
        // One late reading may be the game's doing, so only a second is believed in full.
        let is_believed = std::mem::replace(&mut self.was_late, is_late);
        costs.learn(usage, if is_believed { work } else { work.min(usual) }, delay);
        self.doubt += if (is_late && is_believed) || work < expected / 2 { PROBE_INTERVAL / 8 } else { 1 };
    }
}

#[cfg(test)]
mod tests {
    use superslm_core::synthetic::QWEN_500M;
    use superslm_core::{Output, operations};
    use superslm_format::BLOCK;

    use super::super::cost_model::Cost;
    use super::*;

    const BUDGET: Duration = Duration::from_millis(2);
    const FRAMES: usize = 2000;

    /// Decodes under `BUDGET`, as the meter would, on a device that is `speed` percent as fast as the first estimates
    /// at matmuls. Gives the real work of each frame. The `clock` has the frame, that work and a random percentage.
    fn simulate(speed: u32, clock: impl Fn(usize, Duration, u32) -> Duration) -> Vec<Duration> {
        let (config, mut token) = (QWEN_500M, Vec::new());
        for mut operation in operations(&config, Output::TopK(1)).filter(|it| it.is_needed(Output::TopK(1), false)) {
            match operation.outputs().map(|outputs| outputs.len() / BLOCK) {
                Some(blocks) => token.extend(vec![(Cost::block(&config, &operation, 1), speed); blocks]),
                // The small dispatches gain less from a fast card.
                None => token.push((Cost::row(&config, &operation, 1, 200), speed.min(300))),
            }
        }
        let (costs, timing, untaught) = (CostModel::default(), DeviceTiming::default(), CostModel::default());
        let (mut pieces, mut reading, mut seed) = (token.iter().cycle().peekable(), None, 1u64);
        let frame = |frame| {
            let probe = timing.take_reading(&costs, || reading).then_some(BUDGET / PROBE_SHARE);
            let (mut usage, mut real) = (Usage::default(), Duration::ZERO);
            while let Some(&(cost, speed)) = pieces.next_if(|(cost, _)| {
                usage.is_empty() || usage.expected() + costs.expect(*cost) <= probe.unwrap_or(BUDGET)
            }) {
                usage.add(cost, costs.expect(cost));
                real += untaught.expect(cost) * 100 / speed;
            }
            timing.await_reading(Submission { usage, on_host: Duration::from_micros(20), probe });
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            reading = Some(clock(frame, real, (seed >> 33) as u32 % 100));
            real
        };
        (0..FRAMES).map(frame).collect()
    }

    /// In percent of the budget.
    fn mean_and_p99(frames: &[Duration]) -> (u128, u128) {
        let mut sorted: Vec<_> = frames.iter().map(|real| real.as_nanos() * 100 / BUDGET.as_nanos()).collect();
        sorted.sort();
        (sorted.iter().sum::<u128>() / sorted.len() as u128, sorted[sorted.len() * 99 / 100])
    }

    #[test]
    fn a_constant_delay_costs_little_throughput() {
        for speed in [30, 500, 3000] {
            let (without, _) = mean_and_p99(&simulate(speed, |_, real, _| real));
            assert!(without >= 85, "{speed}: {without}");
            for delay in [500, 1500, 2500, 8000].map(Duration::from_micros) {
                let frames = simulate(speed, |_, real, _| real + delay);
                let ((mean, _), (_, p99)) = (mean_and_p99(&frames), mean_and_p99(&frames[200..]));
                println!("speed {speed}%, delay {delay:?}: {mean}% of the budget against {without}%, p99 {p99}%");
                assert!(mean * 100 >= without * 90 && p99 <= 125);
            }
        }
    }

    #[test]
    fn noise_and_slow_frames_cost_little_either() {
        let delay = Duration::from_micros(1500);
        let clocks: [&dyn Fn(usize, Duration, u32) -> Duration; 4] = [
            &|_, real, random| (real + delay) * (90 + random / 5) / 100,
            &|_, real, random| real + delay * (75 + random / 2) / 100,
            &|_, real, random| if random < 5 { real + 10 * delay } else { real },
            &|_, real, random| if random < 30 { Duration::ZERO } else { real + delay },
        ];
        for (index, clock) in clocks.into_iter().enumerate() {
            let (mean, p99) = mean_and_p99(&simulate(2000, clock)[200..]);
            println!("clock {index}: {mean}% of the budget, p99 {p99}%");
            assert!(mean >= 75 && p99 <= 150);
        }
    }

    #[test]
    fn a_delay_that_comes_and_goes_is_followed() {
        let frames = simulate(2000, |frame, real, _| real + Duration::from_micros(frame as u64 / 500 % 2 * 2500));
        for stretch in frames.chunks(500) {
            let (mean, p99) = mean_and_p99(&stretch[100..]);
            println!("{mean}% of the budget, p99 {p99}%, at most {:?}", stretch.iter().max());
            assert!(mean >= 85 && p99 <= 125);
            assert!(stretch.iter().all(|&real| real < 3 * BUDGET));
        }
    }

    #[test]
    fn a_clock_that_stands_still_leaves_the_first_estimates() {
        for reading in [0, 100].map(Duration::from_nanos) {
            let frames = simulate(100, |_, _, _| reading);
            assert!(frames.iter().all(|&real| real <= BUDGET && real > BUDGET / 2));
        }
    }
}
