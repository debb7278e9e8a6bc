//! The exact sums of int8 weights with some rows.

use bytemuck::cast;
use superslm_format::{PANEL, QUAD};

use super::tile::{Line, TURN, for_tiles, tile};
use super::{Simd, vectors_mut};
use crate::codes::{Codes, Spill};
use crate::kernels::Lanes;
use crate::prefetch::{self, Span, Stream};

/// The most that a tile asks for in a turn. The CPU fetches any more by itself.
const MOST_LINES_A_TURN: usize = 10;

#[inline(always)]
pub(super) fn spill<S: Simd>(simd: S, words: &mut [i32], spills: &mut [Spill]) -> usize {
    let mut count = 0;
    if !S::SPILLS {
        return count;
    }
    for (vector, words) in vectors_mut(words).iter_mut().enumerate() {
        let mut oversized = simd.oversized(simd.load(words));
        while oversized != 0 {
            let lane = oversized.trailing_zeros() as usize;
            let whole: [i8; QUAD] = cast(words[lane]);
            words[lane] = cast(whole.map(|code| code >> 1));
            let word = cast(whole.map(|code| code - (code >> 1)));
            spills[count] = Spill { index: (vector * PANEL + lane) as u32, word };
            count += 1;
            oversized &= oversized - 1;
        }
    }
    count
}

/// What a tile asks memory for in each turn.
pub(super) trait LookAhead: Copy {
    fn turn(&mut self);
}

/// The next panels, whose fetching the tiles share.
pub(super) struct Shares {
    start: *const Line,
    turns: u32,
    lines_a_turn: u32,
    parts: u32,
    parts_done: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Share {
    address: *const Line,
    lines_a_turn: usize,
}

impl Shares {
    /// So many `parts`, for inputs of so many `words`.
    pub(super) fn new(next: Span, words: usize, parts: usize) -> Self {
        let turns = (words / TURN) as u32;
        let lines_a_turn = ((next.bytes / size_of::<Line>()) as u32).div_ceil(turns);
        Self { start: next.start.cast(), turns, lines_a_turn, parts: parts as u32, parts_done: 0 }
    }

    pub(super) fn take(&mut self, parts: usize) -> Share {
        let [before, after] =
            [0, parts as u32].map(|more| (self.lines_a_turn * (self.parts_done + more)).div_ceil(self.parts));
        self.parts_done += parts as u32;
        Share {
            address: self.start.wrapping_add((before * self.turns) as usize),
            lines_a_turn: (after - before) as usize,
        }
    }
}

impl LookAhead for Share {
    #[inline(always)]
    fn turn(&mut self) {
        // With a bound, the compiler leaves the loop as a chain of tests.
        for line in 0..MOST_LINES_A_TURN {
            if line >= self.lines_a_turn {
                break;
            }
            prefetch::later(self.address.wrapping_add(line));
        }
        self.address = self.address.wrapping_add(self.lines_a_turn);
    }
}

impl LookAhead for Stream {
    #[inline(always)]
    fn turn(&mut self) {
        Self::turn(self);
    }
}

/// One tile, in a function of its own so that it has every register.
#[inline(never)]
fn store_tile<S: Simd, const P: usize, const R: usize, A: LookAhead>(
    simd: S,
    lines: &[Line],
    inputs: &[Codes<'_>],
    mut ahead: A,
    (sums, sums_a_panel): (&mut [Lanes], usize),
) {
    simd.enter(
        #[inline(always)]
        move || {
            let panels = std::array::from_fn(|panel| &lines[panel * inputs[0].words.len()..]);
            let tile = tile::<S, P, R>(simd, panels, inputs, || ahead.turn());
            for panel in 0..P {
                let sums = &mut sums[panel * sums_a_panel..][..R];
                for row in 0..R {
                    sums[row] = simd.lanes(tile[panel][row]);
                }
            }
        },
    );
}

/// Runs `P` panels past every input, a tile of rows at a time.
fn sweep<S: Simd, const P: usize>(simd: S, lines: &[Line], inputs: &[Codes<'_>], next: Span, sums: &mut [Lanes]) {
    let (count, length) = (inputs.len(), inputs[0].words.len());
    let (whole, mut shares) = (count - count % S::TILE_ROWS, Shares::new(next, length, count / S::TILE_ROWS));
    let tile = if const { S::TILE_ROWS == 8 } {
        store_tile::<S, P, 8, Share>
    } else if const { S::TILE_ROWS == 6 } {
        store_tile::<S, P, 6, Share>
    } else if const { S::TILE_ROWS == 4 } {
        store_tile::<S, P, 4, Share>
    } else {
        store_tile::<S, P, 2, Share>
    };
    for first in (0..whole).step_by(S::TILE_ROWS) {
        tile(simd, lines, &inputs[first..], shares.take(1), (&mut sums[first..], count));
    }
    if whole < count {
        in_a_stream(simd, lines, Stream::idle(lines.as_ptr()), &inputs[whole..], (&mut sums[whole..], count));
    }
}

/// The sums of each panel go to the start of each of the `count` in `sums`.
pub(super) fn in_a_stream<S: Simd>(
    simd: S,
    lines: &[Line],
    first: Stream,
    inputs: &[Codes<'_>],
    (sums, count): (&mut [Lanes], usize),
) {
    let length = inputs[0].words.len();
    for (panel, (lines, sums)) in lines.chunks_exact(length).zip(sums.chunks_mut(count)).enumerate() {
        let ahead = first.after(panel * length);
        for_tiles!(inputs.len(), |first, ROWS| {
            let ahead =
                if ROWS == inputs.len() { ahead } else { ahead.part(length, first..first + ROWS, inputs.len()) };
            store_tile::<S, 1, ROWS, _>(simd, lines, &inputs[first..], ahead, (&mut sums[first..], count));
        });
    }
}

pub(super) fn in_tiles<S: Simd>(simd: S, lines: &[Line], inputs: &[Codes<'_>], next: Span, sums: &mut [Lanes]) {
    let length = inputs[0].words.len();
    let panels = lines.len() / length;
    let at_once = if panels.is_multiple_of(S::TILE_PANELS) { S::TILE_PANELS } else { 1 };
    let bytes = next.bytes * at_once / panels;
    for (index, lines) in lines.chunks_exact(at_once * length).enumerate() {
        let next = Span { start: next.start.wrapping_add(index * bytes), bytes };
        let sweep = if const { S::TILE_PANELS == 2 } && at_once == 2 { sweep::<S, 2> } else { sweep::<S, 1> };
        sweep(simd, lines, inputs, next, &mut sums[index * at_once * inputs.len()..]);
    }
}
