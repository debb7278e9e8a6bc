//! The matmul with 4-bit weights. A few rows look them up in registers; more share one expansion to int8.

use bytemuck::cast;
use superslm_format::{Nibbles, PANEL_GROUPS, PackedPanels, Tables};

use super::Simd;
use super::tile::{Line, TURN, for_tiles};
use crate::codes::Codes;
use crate::kernels::Lanes;
use crate::prefetch::{self, CACHE_LINE, Stream};

/// How many lines of nibbles ahead their choices are asked for.
const CHOICES_LEAD: usize = 192;

/// The tables of one line, with codes as [`Simd::load_quads`] would give them.
#[inline(always)]
fn chosen<S: Simd>(simd: S, tables: &Tables, &[a, b, c, d]: &[u8; PANEL_GROUPS]) -> S::Vector {
    simd.load_tables([&tables[a as usize], &tables[b as usize], &tables[c as usize], &tables[d as usize]])
}

/// The two quads of columns in one line.
#[inline(always)]
fn look_up<S: Simd>(simd: S, chosen: S::Vector, nibbles: &Nibbles) -> [S::Vector; 2] {
    let (both, low) = (simd.load(&cast(*nibbles)), simd.splat(0x0f0f_0f0f));
    [
        simd.shuffle_bytes(chosen, simd.and(both, low)),
        simd.shuffle_bytes(chosen, simd.and(simd.shr_unsigned(both, 4), low)),
    ]
}

/// The exact sums of each panel with `R` inputs, to the start of each of the `count` in `to`. `P` panels share each
/// load of an input.
#[inline(never)]
fn stream<S: Simd, const P: usize, const R: usize>(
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
            debug_assert!(packed.nibbles.len().is_multiple_of(P * length));
            while let Some(nibbles) = rest.nibbles.split_off(..P * length)
                && let Some(choices) = rest.choices.split_off(..P * length)
            {
                let sums = tile::<S, P, R>(simd, PackedPanels { nibbles, choices, ..rest }, inputs);
                for panel in 0..P {
                    for row in 0..R {
                        to[done + row] = simd.lanes(sums[panel][row]);
                    }
                    done += count;
                }
            }
        },
    );
}

#[inline(always)]
fn tile<S: Simd, const P: usize, const R: usize>(
    simd: S,
    packed: PackedPanels<'_>,
    inputs: &[Codes<'_>],
) -> [[S::Vector; R]; P] {
    let (turns, first) = (packed.nibbles.len() / P / TURN, Stream::before(packed.nibbles.as_ptr()));
    let (mut nibbles, mut choices): ([&[[_; TURN]]; P], [&[[_; TURN]]; P]) = ([&[]; P], [&[]; P]);
    let (mut words, mut ahead): ([&[[i32; 2 * TURN]]; R], _) = ([&[]; R], [first; P]);
    // As with int8, a few sums would wait for their own multiplies.
    let (mut sets, second) = ([[[simd.splat(0); R]; P]; 2], usize::from(P * R <= S::FEW_SUMS));
    for panel in 0..P {
        nibbles[panel] = &packed.nibbles.as_chunks().0[panel * turns..][..turns];
        choices[panel] = &packed.choices.as_chunks().0[panel * turns..][..turns];
        ahead[panel] = first.after(panel * turns * TURN);
        for row in 0..R {
            words[row] = &inputs[row].words.as_chunks().0[..turns];
            sets[0][panel][row] = simd.splat(-S::OFFSET * inputs[row].sum);
        }
    }
    for turn in 0..turns {
        for panel in 0..P {
            prefetch::soon(choices[panel][turn].as_ptr().wrapping_add(P * CHOICES_LEAD));
            ahead[panel].turn();
        }
        for index in 0..TURN {
            let mut quads = [[simd.splat(0); 2]; P];
            for panel in 0..P {
                let chosen = chosen(simd, packed.tables, &choices[panel][turn][index]);
                quads[panel] = look_up(simd, chosen, &nibbles[panel][turn][index]);
            }
            for row in 0..R {
                for (half, set) in [(0, 0), (1, second)] {
                    for panel in 0..P {
                        let sums = &mut sets[set][panel][row];
                        *sums = simd.dot_quads(*sums, quads[panel][half], words[row][turn][2 * index + half]);
                    }
                }
            }
        }
    }
    let [mut sums, others] = sets;
    for panel in 0..P {
        for row in 0..R {
            let sum = &mut sums[panel][row];
            *sum = simd.add(*sum, others[panel][row]);
            for spill in if S::SPILLS { inputs[row].spills } else { &[] } {
                let index = panel * turns * TURN + spill.index as usize / 2;
                let [low, high] =
                    look_up(simd, chosen(simd, packed.tables, &packed.choices[index]), &packed.nibbles[index]);
                *sum = simd.dot_quads(*sum, if spill.index % 2 == 0 { low } else { high }, spill.word);
            }
        }
    }
    sums
}

pub(super) fn in_one_tile<S: Simd>(simd: S, packed: PackedPanels<'_>, inputs: &[Codes<'_>], sums: &mut [Lanes]) {
    let count = inputs.len();
    for_tiles!(count, |first, ROWS| {
        let stream =
            if const { S::TILE_PANELS == 2 && ROWS == 8 } { stream::<S, 2, ROWS> } else { stream::<S, 1, ROWS> };
        stream(simd, &packed, &inputs[first..], &mut sums[first..], count);
    });
}

/// The same panels in int8.
pub(super) fn expand<'a, S: Simd>(simd: S, packed: PackedPanels<'_>, room: &'a mut [i8]) -> &'a [Line] {
    let lines: &mut [Line] = &mut room.as_chunks_mut().0[..2 * packed.nibbles.len()];
    simd.enter(
        #[inline(always)]
        || expand_into(simd, packed, lines),
    );
    lines
}

#[inline(always)]
fn expand_into<S: Simd>(simd: S, packed: PackedPanels<'_>, lines: &mut [Line]) {
    let all = packed.nibbles.iter().zip(packed.choices);
    for ((nibbles, choices), [first, second]) in all.zip(lines.as_chunks_mut().0) {
        if std::ptr::from_ref(choices).addr() % CACHE_LINE < PANEL_GROUPS {
            prefetch::later(std::ptr::from_ref(choices).wrapping_add(packed.choices.len()));
        }
        // Adding the offset a second time takes it off.
        let signed = simd.load_quads(&cast(simd.lanes(chosen(simd, packed.tables, choices))));
        let quads = look_up(simd, signed, nibbles);
        (*first, *second) = (cast(simd.lanes(quads[0])), cast(simd.lanes(quads[1])));
    }
}
