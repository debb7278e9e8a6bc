//! The matmul of many rows on AVX-512, a block of four panels at a time.
//!
//! Loads and flips of sign hold the multipliers up. A tile of four panels and six rows has the fewest loads that the
//! registers allow. And here the inputs are made unsigned, once, so the weights are used as they are. That adds 128
//! times the sum of an output's weights, which is what a first row of zeros comes to.

use bytemuck::{cast, cast_slice};
use superslm_format::PANEL;

use super::avx512::Avx512;
use super::matmul::{LookAhead, Shares};
use super::tile::{Line, TURN};
use super::{SIGNS, Simd, packed, vectors, vectors_mut};
use crate::codes::Codes;
use crate::kernels::{BLOCK_PANELS, BLOCK_ROWS, BlockKernels, Flipped, Lanes, Panels, Taker};
use crate::prefetch::{self, Scattered, Span};

/// A block does not fit the first cache, so each tile reads it from the second.
const LINES_AHEAD: usize = 8;

impl BlockKernels for Avx512 {
    fn flip<'a>(&self, inputs: &[Codes<'_>], room: &'a mut [i32]) -> Flipped<'a> {
        let (simd, lines) = (*self, inputs[0].words.len() / PANEL);
        let tiles: &mut [[Lanes; BLOCK_ROWS]] = vectors_mut(room).as_chunks_mut().0;
        simd.enter(
            #[inline(always)]
            || {
                for to in &mut tiles[..lines] {
                    to[0] = [SIGNS; PANEL];
                }
                for (row, input) in (1..).zip(inputs) {
                    let tile = &mut tiles[row / BLOCK_ROWS * lines..][..lines];
                    for (to, from) in tile.iter_mut().zip(vectors(input.words)) {
                        to[row % BLOCK_ROWS] = simd.lanes(simd.xor(simd.load(from), simd.splat(SIGNS)));
                    }
                }
            },
        );
        Flipped { tiles, lines, count: inputs.len() }
    }

    fn block_sums(
        &self,
        block: Panels<'_>,
        inputs: Flipped<'_>,
        room: &mut [i8],
        sums: &mut [Lanes],
        taker: Taker<'_>,
    ) {
        let (lines, next) = match block {
            Panels::Int8(codes) | Panels::Lone(codes) => (codes.as_chunks().0, Span::after(codes)),
            Panels::Packed(packed) => (packed::expand(*self, packed, room), Span::after(packed.nibbles)),
        };
        // Rows are counted with the zeros. The last tile may have some more, of whatever is there.
        let (rows, lines_a_row) = (1 + inputs.count, taker.lines.addresses.len() / inputs.count);
        let (mut shares, mut excess) =
            (Shares::new(next, inputs.lines * PANEL, rows), [Lanes::default(); BLOCK_PANELS]);
        for first in (0..rows).step_by(BLOCK_ROWS) {
            let count = BLOCK_ROWS.min(rows - first);
            let real = first.saturating_sub(1)..first + count - 1;
            let addresses = &taker.lines.addresses[real.start * lines_a_row..real.end * lines_a_row];
            let tile = match count {
                ..=3 => tile::<3>,
                4 | 5 => tile::<5>,
                _ => tile::<BLOCK_ROWS>,
            };
            let ahead = (shares.take(count), Scattered { addresses, ..taker.lines });
            tile(*self, lines, (inputs, first), ahead, &mut excess, sums);
            (taker.summed)(real, sums);
        }
    }
}

/// The sums of `R` rows from the `first`, less the `excess`, which the row of zeros gives.
#[inline(never)]
fn tile<const R: usize>(
    simd: Avx512,
    lines: &[Line],
    (inputs, first): (Flipped<'_>, usize),
    ahead: (impl LookAhead, Scattered<'_>),
    excess: &mut [Lanes; BLOCK_PANELS],
    to: &mut [Lanes],
) {
    simd.enter(
        #[inline(always)]
        move || {
            const TURNS: usize = PANEL / TURN;
            let ((mut weights, mut results), mut sums) = (ahead, [[simd.splat(0); BLOCK_PANELS]; R]);
            let words: &[[[[i32; TURN]; TURNS]; BLOCK_ROWS]] =
                cast_slice(&inputs.tiles[first / BLOCK_ROWS * inputs.lines..][..inputs.lines]);
            let mut panels: [&[[[Line; TURN]; TURNS]]; BLOCK_PANELS] = [&[]; BLOCK_PANELS];
            for panel in 0..BLOCK_PANELS {
                panels[panel] = &lines.as_chunks().0.as_chunks().0[panel * words.len()..][..words.len()];
            }
            for (line, words) in words.iter().enumerate() {
                for turn in 0..TURNS {
                    weights.turn();
                    results.turn();
                    for index in 0..TURN {
                        let mut quads = [simd.splat(0); BLOCK_PANELS];
                        for panel in 0..BLOCK_PANELS {
                            quads[panel] = simd.load(&cast(panels[panel][line][turn][index]));
                            prefetch::soon(panels[panel][line][turn].as_ptr().wrapping_add(index + LINES_AHEAD));
                        }
                        for row in 0..R {
                            for panel in 0..BLOCK_PANELS {
                                sums[row][panel] =
                                    simd.dot_flipped(sums[row][panel], quads[panel], words[row][turn][index]);
                            }
                        }
                    }
                }
            }
            for panel in 0..BLOCK_PANELS {
                if first == 0 {
                    excess[panel] = simd.lanes(sums[0][panel]);
                }
                let (to, excess) = (&mut to[panel * inputs.count..][..inputs.count], simd.load(&excess[panel]));
                for row in 0..R {
                    if let Some(to) = to.get_mut((first + row).wrapping_sub(1)) {
                        *to = simd.lanes(simd.sub(sums[row][panel], excess));
                    }
                }
            }
        },
    );
}
