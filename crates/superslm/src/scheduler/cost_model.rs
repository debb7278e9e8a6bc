//! What work costs on one model's backend, learnt from the work that time budgets have bought.

use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use superslm_core::fixed::ceil_log2;
use superslm_core::{LONG_BATCH, Operation, lock};
use superslm_format::{BLOCK, Config};

const KINDS: usize = 7;
/// Batches of 1, 2, up to 4 and so on rows each have their own rates.
const SIZES: usize = ceil_log2(LONG_BATCH) as usize + 1;
const CLASSES: usize = KINDS * SIZES;
/// A rate at which the first estimate is right.
const ONE: i128 = 1 << 16;
/// One measurement changes a rate by no more than this factor, since it may be of a thread that was put to sleep.
const LARGEST_CHANGE: i128 = 8;
/// Browsers round their clock to as much as a millisecond, so most pieces would seem to take no time at all.
const LEAST_MEASURABLE: Duration = Duration::from_millis(if cfg!(target_family = "wasm") { 3 } else { 0 });

/// The class of some work, and a first estimate of its time: that of one desktop core, or of a weak GPU.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cost {
    class: usize,
    nanoseconds: u64,
}

impl Cost {
    fn new(kind: usize, rows: usize, nanoseconds: u64) -> Self {
        Self { class: kind * SIZES + ceil_log2(rows) as usize, nanoseconds }
    }

    /// One block of a matmul's outputs. Reading a weight costs about as much as multiplying it by seven rows.
    pub(super) fn block(config: &Config, operation: &Operation, rows: usize) -> Self {
        let (kind, columns, planes) = match operation {
            Operation::Project(_, projection, _) => (0, config.shape(*projection).1, 1),
            _ => (1, config.hidden, 2),
        };
        Self::new(kind, rows, (BLOCK * columns * (7 + planes * rows) / 80) as u64)
    }

    /// The matmuls of all the layers.
    pub(super) fn layers(config: &Config, rows: usize) -> Self {
        Self::new(0, rows, config.all_layer_weights() * (7 + rows as u64) / 80)
    }

    /// One row of any other operation, with `depth` positions to attend to and `neighbours` rows that share them.
    pub(super) fn row(config: &Config, operation: &Operation, neighbours: usize, depth: usize) -> Self {
        match operation {
            Operation::Attend(layer) => {
                let seen = config.attention(*layer).seen(depth - 1).len();
                Self::new(2, neighbours, (seen as u64 + 64) * config.query_width() as u64 / 10)
            }
            Operation::Convolve(layer) => {
                Self::new(3, neighbours, ((4 + config.taps(*layer)) * config.hidden / 2) as u64)
            }
            Operation::Adapt(_, projection) => Self::new(5, neighbours, 3 * config.shape(*projection).1 as u64),
            Operation::ListedHead => Self::new(4, 1, 64 * config.hidden as u64),
            Operation::TopK => Self::new(6, 1, config.vocabulary as u64 / 8),
            Operation::Store(_) => Self::new(5, neighbours, 3 * config.query_width() as u64),
            Operation::Embed
            | Operation::Normalise(_)
            | Operation::AddNormalised(_)
            | Operation::Gate(_)
            | Operation::Hidden => Self::new(3, neighbours, 2 * config.widest_input() as u64),
            Operation::Project(..) | Operation::Head(_) => unreachable!("a matmul is cut into blocks"),
        }
    }

    pub(super) fn times(self, count: usize) -> Self {
        Self { nanoseconds: self.nanoseconds * count as u64, ..self }
    }
}

/// Some work that is timed as a whole.
#[derive(Debug)]
pub(super) struct Usage {
    /// The nanoseconds expected of each class.
    classes: [u64; CLASSES],
    first_estimate: u64,
}

impl Default for Usage {
    fn default() -> Self {
        Self { classes: [0; CLASSES], first_estimate: 0 }
    }
}

impl Usage {
    pub(super) fn add(&mut self, cost: Cost, expected: Duration) {
        self.classes[cost.class] += expected.as_nanos() as u64;
        self.first_estimate += cost.nanoseconds;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.classes == [0; CLASSES]
    }

    pub(super) fn expected(&self) -> Duration {
        Duration::from_nanos(self.classes.iter().sum())
    }

    pub(super) fn first_estimate(&self) -> Duration {
        Duration::from_nanos(self.first_estimate)
    }
}

#[derive(Debug)]
pub(super) struct CostModel {
    /// Each class's real time over its first estimate, or zero if it has not been measured.
    rates: [AtomicU32; CLASSES],
    /// What stands in for those: the rate of the largest class in the last measurement.
    usual_rate: AtomicU32,
    least_measurable: Duration,
    /// Pieces that have yet to add up to that, and their time.
    gathered: Mutex<(Usage, Duration)>,
}

impl Default for CostModel {
    fn default() -> Self {
        Self {
            rates: [const { AtomicU32::new(0) }; CLASSES],
            usual_rate: AtomicU32::new(ONE as u32),
            least_measurable: LEAST_MEASURABLE,
            gathered: Mutex::default(),
        }
    }
}

impl CostModel {
    fn rate(&self, class: usize) -> i128 {
        Some(self.rates[class].load(Relaxed)).filter(|&rate| rate > 0).unwrap_or(self.usual_rate.load(Relaxed)).into()
    }

    pub(super) fn expect(&self, cost: Cost) -> Duration {
        let nanoseconds = i128::from(cost.nanoseconds) * self.rate(cost.class) / ONE;
        Duration::from_nanos(nanoseconds.max(1) as u64)
    }

    /// Takes note of a piece of work on the host, and learns from the pieces once the clock can tell their time.
    pub(super) fn note(&self, cost: Cost, expected: Duration, measured: Duration) {
        let gathered = &mut *lock(&self.gathered);
        gathered.0.add(cost, expected);
        gathered.1 += measured;
        if gathered.1.max(gathered.0.expected()) >= self.least_measurable {
            let (usage, measured) = std::mem::take(gathered);
            self.learn(&usage, measured, Duration::ZERO);
        }
    }

    /// Moves the rates towards those that would have predicted `measured`, each by its share of the prediction.
    ///
    /// They rise faster than they fall, because being late costs more than stopping early. They move less for work
    /// that is short beside the `delay` that has been taken off its time, since that is only known roughly.
    pub(super) fn learn(&self, usage: &Usage, measured: Duration, delay: Duration) {
        let doubt = delay.as_nanos().min(1 << 48) as i128 / 4;
        let shares = usage.classes.map(|nanoseconds| i128::from(nanoseconds.min(1 << 48)));
        let (total, squares) =
            shares.iter().fold((0, doubt * doubt), |(total, squares), share| (total + share, squares + share * share));
        let error = measured.as_nanos().min(1 << 48) as i128 - total;
        let step = error / if error > 0 { 2 } else { 4 };
        let mut usual = (0, 0);
        for (class, share) in shares.into_iter().enumerate().filter(|&(_, share)| share > 0) {
            let factor = (ONE + ONE * step * share / squares).clamp(ONE / LARGEST_CHANGE, ONE * LARGEST_CHANGE);
            let rate = (self.rate(class) * factor / ONE).clamp(16, u32::MAX.into()) as u32;
            self.rates[class].store(rate, Relaxed);
            usual = usual.max((share, rate));
        }
        self.usual_rate.store(usual.1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_ticks_in_milliseconds_teaches_the_time_of_far_shorter_pieces() {
        for real in [7_000, 90_000, 1_300_000] {
            let costs = CostModel { least_measurable: Duration::from_millis(3), ..CostModel::default() };
            let (cost, clock) = (Cost::new(0, 1, 30_000), |piece: u64| Duration::from_millis(piece * real / 1_000_000));
            for piece in 0..5000 {
                costs.note(cost, costs.expect(cost), clock(piece + 1) - clock(piece));
                let percent = costs.expect(cost).as_nanos() as u64 * 100 / real;
                assert!(piece < 2500 || (70..=150).contains(&percent), "{percent}");
            }
        }
    }

    /// Only the total of each submission is known, and its parts are far from their first estimates in both directions.
    #[test]
    fn totals_alone_teach_each_class_its_rate() {
        let (costs, truth) = (CostModel::default(), [40_000, 30, 900]);
        let pieces =
            |round: u64| (0..3).map(move |kind| Cost::new(kind, 1, 1_000_000 * (1 + (round >> (2 * kind)) % 4)));
        let real =
            |round| pieces(round).zip(truth).map(|(cost, thousandths)| cost.nanoseconds * thousandths / 1000).sum();
        for round in 0..40 {
            let mut usage = Usage::default();
            pieces(round).for_each(|cost| usage.add(cost, costs.expect(cost)));
            costs.learn(&usage, Duration::from_nanos(real(round)), Duration::ZERO);
        }
        for round in [0, 5, 42, 63] {
            let expected: Duration = pieces(round).map(|cost| costs.expect(cost)).sum();
            let percent = expected.as_nanos() * 100 / u128::from(real(round));
            assert!((50..=200).contains(&percent), "{percent}");
        }
    }
}
