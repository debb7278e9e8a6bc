//! Leaves helpers out while there are more threads than free cores.
//!
//! A helper whose core is taken away holds its items for the system's whole time slice, and the others can only wait.

use std::time::Duration;

use superslm_core::Instant;

/// No wait is a stall unless it is this long, and longer than the work before it.
const LEAST_STALL: Duration = Duration::from_micros(500);
/// Stalls happen to anyone. Only this many, each this soon after the last, are taken for a lack of cores.
const STRIKES: u32 = 3;
const SOON: Duration = Duration::from_millis(30);
/// How long until one more helper is tried again.
const REST: Duration = Duration::from_millis(150);

#[derive(Debug, Default)]
pub(super) struct Stalls {
    resting: usize,
    strikes: u32,
    /// The last stall, or the last return of a helper.
    last_event: Option<Instant>,
}

impl Stalls {
    pub(super) fn is_stall(worked: Duration, waited: Duration) -> bool {
        waited > worked.max(LEAST_STALL)
    }

    /// Takes note of a stall in a team of which `working` take part.
    pub(super) fn note(&mut self, now: Instant, working: usize) {
        let is_soon = self.last_event.replace(now).is_some_and(|last| now - last < SOON);
        self.strikes = if is_soon { STRIKES.min(self.strikes + 1) } else { 1 };
        if self.strikes == STRIKES {
            self.resting += (working / 4).max(1);
        }
    }

    /// How many of a team of `size` are to work now.
    pub(super) fn working(&mut self, now: Instant, size: usize) -> usize {
        if self.resting > 0 && self.last_event.is_some_and(|last| now - last > REST) {
            (self.resting, self.last_event) = (self.resting.min(size) - 1, Some(now));
        }
        size.saturating_sub(self.resting).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helpers_rest_after_three_stalls_and_come_back_one_at_a_time() {
        let (mut stalls, start) = (Stalls::default(), Instant::now());
        let events =
            [(0, true), (90, true), (100, true), (110, true), (120, true), (200, false), (300, false), (310, true)];
        let working = events.into_iter().chain([(500, false), (700, false), (900, false)]).map(|(time, is_stall)| {
            let now = start + Duration::from_millis(time);
            if is_stall {
                stalls.note(now, 3);
            }
            stalls.working(now, 3)
        });
        assert_eq!(working.collect::<Vec<_>>(), [3, 3, 3, 2, 1, 1, 2, 1, 2, 3, 3]);
    }
}
