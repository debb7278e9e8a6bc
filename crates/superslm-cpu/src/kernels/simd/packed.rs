//! The matmul with 4-bit weights. A few rows look them up in registers; more share one expansion to int8.

use bytemuck::cast;
use superslm_format::{Nibbles, PANEL_GROUPS, PackedPanels, Tables};

use super::Simd;
use super::matmul::{STREAM_LEAD, matmul_before};
use super::tile::{Line, for_tiles};
use crate::codes::Codes;
use crate::kernels::Lanes;
use crate::prefetch::{self, Span};

/// Lines in one turn of the loop. Every panel has a multiple.
const TURN: usize = 4;

/// The two quads of columns in one line, as [`Simd::load_quads`] would give them.
#[inline(always)]
fn look_up<S: Simd>(simd: S, tables: &Tables, nibbles: &Nibbles, choices: &[u8; PANEL_GROUPS]) -> [S::Vector; 2] {
    let [a, b, c, d] = choices;
    let chosen =
        simd.load_tables([&tables[*a as usize], &tables[*b as usize], &tables[*c as usize], &tables[*d as usize]]);
    let (both, low) = (simd.load(&cast(*nibbles)), simd.splat(0x0f0f_0f0f));
    [
        simd.shuffle_bytes(chosen, simd.and(both, low)),
        simd.shuffle_bytes(chosen, simd.and(simd.shr_unsigned(both, 4), low)),
    ]
}

/// The exact sums of each panel with `R` inputs, to the start of each of the `count` in `to`.
#[inline(never)]
fn stream<S: Simd, const R: usize>(
    simd: S,
    packed: &PackedPanels<'_>,
    inputs: &[Codes<'_>],
    to: &mut [Lanes],
    count: usize,
) {
    simd.enter(
        #[inline(always)]
        move || {
            let (length, mut rest, mut done) = (inputs[0].words.len() / 2, *packed, 0);
            while let Some(nibbles) = rest.nibbles.split_off(..length)
                && let Some(choices) = rest.choices.split_off(..length)
            {
                stream_panel::<S, R>(simd, PackedPanels { nibbles, choices, ..rest }, inputs, &mut to[done..]);
                done += count;
            }
        },
    );
}

#[inline(always)]
fn stream_panel<S: Simd, const R: usize>(simd: S, packed: PackedPanels<'_>, inputs: &[Codes<'_>], to: &mut [Lanes]) {
    let nibbles: &[[Nibbles; TURN]] = packed.nibbles.as_chunks().0;
    let choices: &[[_; TURN]] = &packed.choices.as_chunks().0[..nibbles.len()];
    let mut words: [&[[i32; 2 * TURN]]; R] = [&[]; R];
    // As in a tile, a few sums would wait for their own multiplies.
    let (mut sums, second) = ([[simd.splat(0); 2]; R], usize::from(R <= S::FEW_SUMS));
    for row in 0..R {
        words[row] = &inputs[row].words.as_chunks().0[..nibbles.len()];
        sums[row][0] = simd.splat(-S::OFFSET * inputs[row].sum);
    }
    for turn in 0..nibbles.len() {
        prefetch::soon(choices[turn].as_ptr().wrapping_add(2 * STREAM_LEAD));
        for index in 0..TURN {
            prefetch::soon(nibbles[turn].as_ptr().wrapping_add(STREAM_LEAD + index));
            let quads = look_up(simd, packed.tables, &nibbles[turn][index], &choices[turn][index]);
            for row in 0..R {
                sums[row][0] = simd.dot_quads(sums[row][0], quads[0], words[row][turn][2 * index]);
                sums[row][second] = simd.dot_quads(sums[row][second], quads[1], words[row][turn][2 * index + 1]);
            }
        }
    }
    for row in 0..R {
        let mut sum = simd.add(sums[row][0], sums[row][1]);
        for spill in if S::SPILLS { inputs[row].spills } else { &[] } {
            let index = spill.index as usize / 2;
            let [low, high] = look_up(simd, packed.tables, &packed.nibbles[index], &packed.choices[index]);
            sum = simd.dot_quads(sum, if spill.index % 2 == 0 { low } else { high }, spill.word);
        }
        to[row] = simd.lanes(sum);
    }
}

pub(super) fn packed_matmul<S: Simd>(
    simd: S,
    packed: PackedPanels<'_>,
    inputs: &[Codes<'_>],
    room: &mut [i8],
    sums: &mut [Lanes],
) {
    let count = inputs.len();
    if count > S::TILE_ROWS {
        let lines: &mut [Line] = &mut room.as_chunks_mut().0[..2 * packed.nibbles.len()];
        simd.enter(
            #[inline(always)]
            || expand(simd, packed, lines),
        );
        return matmul_before(simd, lines, inputs, Span::after(packed.nibbles), sums);
    }
    for_tiles!(count, |first, ROWS| stream::<S, ROWS>(simd, &packed, &inputs[first..], &mut sums[first..], count));
}

#[inline(always)]
fn expand<S: Simd>(simd: S, packed: PackedPanels<'_>, lines: &mut [Line]) {
    let all = packed.nibbles.iter().zip(packed.choices);
    for ((nibbles, choices), [first, second]) in all.zip(lines.as_chunks_mut().0) {
        prefetch::later(std::ptr::from_ref(choices).wrapping_add(packed.choices.len()));
        let quads = look_up(simd, packed.tables, nibbles, choices);
        // Adding the offset a second time takes it off.
        *first = cast(simd.lanes(simd.load_quads(&cast(simd.lanes(quads[0])))));
        *second = cast(simd.lanes(simd.load_quads(&cast(simd.lanes(quads[1])))));
    }
}
