//! The 256 tables of sixteen codes that groups of 4-bit weights choose from.

use rayon::prelude::*;
use superslm::Kernel;
use superslm_core::random::split_mix;
use superslm_format::{GROUP_COLUMNS, GROUP_ROWS, Tables};

const COUNT: usize = 256;
/// The root mean square of a row's codes. The largest code is then nearly four times that.
pub(super) const SPREAD: f64 = 34.0;
/// The best sixteen levels for a normal distribution (Max, 1960) are these and their negatives.
const NORMAL_LEVELS: [f32; 8] = [0.128, 0.388, 0.657, 0.942, 1.256, 1.618, 2.069, 2.733];
/// Values are looked up at this many points a code, and as far out as this many codes.
const FINENESS: f32 = 2.0;
const REACH: f32 = 160.0;
const POINTS: usize = (2.0 * REACH * FINENESS) as usize + 1;

/// Weights that share a table, in scales of their rows.
pub(super) type Group = [f32; GROUP_ROWS * GROUP_COLUMNS];

/// Each table's levels, in rising order.
#[derive(Clone)]
pub(super) struct Levels(Vec<[f32; 16]>);

/// Tables of whole codes, ready to be chosen from.
pub(super) struct Codebook {
    kernel: Kernel,
    levels: Levels,
    /// For each point, its squared distance from the nearest level of each table.
    errors: Vec<[u16; COUNT]>,
}

impl Levels {
    /// The normal distribution's, at many sizes and shaken a little.
    pub(super) fn initial() -> Self {
        let noise = |seed: usize| (split_mix(seed as u64) >> 48) as f32 / 32768.0 - 1.0;
        let table = |table: usize| {
            let size = SPREAD as f32 * (0.95 + 0.4 * noise(COUNT * 16 + table));
            let level = |index: usize| if index < 8 { -NORMAL_LEVELS[7 - index] } else { NORMAL_LEVELS[index - 8] };
            sorted(std::array::from_fn(|index| size * (level(index) + 0.1 * noise(table * 16 + index))))
        };
        Self((0..COUNT).map(table).collect())
    }

    /// One round of Lloyd's method: each level moves to the mean of the values that chose it.
    pub(super) fn learn(&mut self, kernel: Kernel, groups: &[Group]) {
        let codebook = Codebook::new(kernel, self);
        let choices: Vec<_> = groups.par_iter().map(|group| codebook.choose(group)).collect();
        // A level counts as a few values at its old place, so that one which few chose does not leap.
        let mut sums: Vec<_> = self.0.iter().map(|levels| levels.map(|level| (4.0 * level, 4.0))).collect();
        for (group, choice) in groups.iter().zip(choices) {
            for &value in group {
                let (sum, count) = &mut sums[usize::from(choice)][usize::from(codebook.nearest(choice, value).0)];
                (*sum, *count) = (*sum + value, *count + 1.0);
            }
        }
        self.0 = sums.into_iter().map(|sums| sorted(sums.map(|(sum, count)| sum / count))).collect();
    }
}

fn sorted(levels: [f32; 16]) -> [f32; 16] {
    let mut levels = levels.map(|level| level.clamp(-127.0, 127.0));
    levels.sort_by(f32::total_cmp);
    levels
}

impl Codebook {
    pub(super) fn new(kernel: Kernel, levels: &Levels) -> Self {
        let levels = Levels(levels.0.iter().map(|levels| levels.map(f32::round)).collect());
        let mut codebook = Self { kernel, levels, errors: Vec::new() };
        let errors = |point: usize| {
            let value = point as f32 / FINENESS - REACH;
            let distance = |choice: usize| (value - codebook.nearest(choice as u8, value).1) * FINENESS;
            std::array::from_fn(|choice| (distance(choice) * distance(choice)) as u16)
        };
        codebook.errors = (0..POINTS).map(errors).collect();
        codebook
    }

    pub(super) fn tables(&self) -> Tables {
        std::array::from_fn(|choice| self.levels.0[choice].map(|level| (level + 128.0) as u8))
    }

    /// The table with the least squared error.
    pub(super) fn choose(&self, group: &Group) -> u8 {
        self.kernel.widen(
            #[inline(always)]
            || {
                let mut totals = [0u16; COUNT];
                for value in group {
                    let errors = &self.errors[((value.clamp(-REACH, REACH) + REACH) * FINENESS + 0.5) as usize];
                    totals.iter_mut().zip(errors).for_each(|(total, error)| *total = total.saturating_add(*error));
                }
                (0..).zip(totals).fold(u32::MAX, |best, (choice, total)| best.min(u32::from(total) << 8 | choice)) as u8
            },
        )
    }

    /// The nibble of the level that is nearest to `value`, and that level.
    #[inline]
    pub(super) fn nearest(&self, choice: u8, value: f32) -> (u8, f32) {
        let levels = &self.levels.0[usize::from(choice)];
        let below = levels.iter().zip(&levels[1..]).filter(|&(low, high)| low + high < 2.0 * value).count();
        (below as u8, levels[below])
    }
}
