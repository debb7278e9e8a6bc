//! The innermost loop of the matmuls with weights and with keys.

use superslm_format::{PANEL, QUAD};

use super::Simd;
use crate::codes::Codes;
use crate::prefetch::Stream;

/// One quad of columns of a panel: a cache line.
pub(super) type Line = [i8; PANEL * QUAD];

/// Lines in one turn of the loop. Every panel has a multiple.
pub(super) const TURN: usize = Stream::LINES;

/// Cuts `$count` rows into tiles, and evaluates `$body` with each one's first row and, as a constant, its size.
macro_rules! for_tiles {
    ($count:expr, |$first:ident, $size:ident| $body:expr) => {{
        let mut $first = 0;
        while $first < $count {
            let left = $count - $first;
            // Constant conditions keep the sizes that a tier never uses from being compiled.
            $first += if const { S::TILE_ROWS == 8 } && left >= 8 {
                for_tiles!(8, $size, $body)
            } else if const { S::TILE_ROWS == 6 } && left >= 6 {
                for_tiles!(6, $size, $body)
            } else if const { S::TILE_ROWS >= 4 } && left >= 4 {
                for_tiles!(4, $size, $body)
            } else if const { S::TILE_ROWS >= 4 } && left == 3 {
                for_tiles!(3, $size, $body)
            } else if left >= 2 {
                for_tiles!(2, $size, $body)
            } else {
                for_tiles!(1, $size, $body)
            };
        }
    }};
    ($rows:literal, $size:ident, $body:expr) => {{
        const $size: usize = $rows;
        $body;
        $rows
    }};
}
pub(super) use for_tiles;

/// The exact sums of `P` panels with `R` inputs, held in registers. `look_ahead` is called once for each turn.
#[inline(always)]
pub(super) fn tile<S: Simd, const P: usize, const R: usize>(
    simd: S,
    panels: [&[Line]; P],
    inputs: &[Codes<'_>],
    mut look_ahead: impl FnMut(),
) -> [[S::Vector; R]; P] {
    let turns = inputs[0].words.len() / TURN;
    let mut lines: [&[[Line; TURN]]; P] = [&[]; P];
    let mut words: [&[[i32; TURN]]; R] = [&[]; R];
    let (mut sets, is_small) = ([[[simd.splat(0); R]; P]; 2], P * R <= S::FEW_SUMS);
    for row in 0..R {
        words[row] = &inputs[row].words.as_chunks().0[..turns];
        for panel in 0..P {
            lines[panel] = &panels[panel].as_chunks().0[..turns];
            // Takes back what the offset of the weights will add.
            sets[0][panel][row] = simd.splat(-S::OFFSET * inputs[row].sum);
        }
    }
    if const { S::OCTETS && R > 1 } {
        let [mut sums, _] = sets;
        for panel in 0..P {
            sums[panel] = octets(simd, lines[panel], words, &mut look_ahead);
        }
        return sums;
    }
    for turn in 0..turns {
        look_ahead();
        for index in 0..TURN {
            let sums = &mut sets[if is_small { index % 2 } else { 0 }];
            let mut quads = [simd.splat(0); P];
            for panel in 0..P {
                quads[panel] = simd.load_quads(&lines[panel][turn][index]);
            }
            for row in 0..R {
                for panel in 0..P {
                    sums[panel][row] = simd.dot_quads(sums[panel][row], quads[panel], words[row][turn][index]);
                }
            }
        }
    }
    let [mut sums, others] = sets;
    for row in 0..R {
        for panel in 0..P {
            sums[panel][row] = simd.add(sums[panel][row], others[panel][row]);
        }
        for spill in if S::SPILLS { inputs[row].spills } else { &[] } {
            for panel in 0..P {
                let quads = simd.load_quads(&panels[panel][spill.index as usize]);
                sums[panel][row] = simd.dot_quads(sums[panel][row], quads, spill.word);
            }
        }
    }
    sums
}

/// The sums of one panel, two lines at a time.
#[inline(always)]
fn octets<S: Simd, const R: usize>(
    simd: S,
    lines: &[[Line; TURN]],
    words: [&[[i32; TURN]]; R],
    mut look_ahead: impl FnMut(),
) -> [S::Vector; R] {
    let (mut sums, mut inputs) = ([simd.splat(0); R], [[0; 2]; R]);
    let lines: &[[Line; 2]] = lines.as_flattened().as_chunks().0;
    let mut pairs: [&[[i32; 2]]; R] = [&[]; R];
    for row in 0..R {
        pairs[row] = &words[row].as_flattened().as_chunks().0[..lines.len()];
    }
    for index in 0..lines.len() {
        if index % 2 == 0 {
            look_ahead();
        }
        for row in 0..R {
            inputs[row] = pairs[row][index];
        }
        simd.dot_octets(&mut sums, [simd.load_quads(&lines[index][0]), simd.load_quads(&lines[index][1])], inputs);
    }
    simd.untangle(&mut sums);
    sums
}
