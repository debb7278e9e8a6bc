//! The product with 4-bit weights. A few rows look them up in registers; more share one expansion to int8.

use bytemuck::cast;
use superslm_format::{Nibbles, PANEL_GROUPS, PackedPanels, Tables};

use super::Simd;
use super::product::{Line, Prefetch, product_ahead_of};
use crate::codes::Codes;
use crate::kernels::Lanes;

/// How many lines ahead a streaming product asks for nibbles.
const STREAM_LEAD: usize = 12;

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

/// The exact sums of `P` panels with `R` inputs.
#[inline(never)]
fn stream<S: Simd, const P: usize, const R: usize>(
    simd: S,
    packed: PackedPanels<'_>,
    inputs: &[Codes<'_>],
    to: &mut [Lanes],
) {
    simd.enter(
        #[inline(always)]
        move || {
            let length = inputs[0].words.len() / 2;
            let mut sums = [[simd.splat(0); R]; P];
            let (mut nibbles, mut choices) = ([&packed.nibbles[..length]; P], [&packed.choices[..length]; P]);
            let mut words = [inputs[0].words.as_chunks::<2>().0; R];
            for row in 0..R {
                words[row] = &inputs[row].words.as_chunks().0[..length];
                for panel in 0..P {
                    nibbles[panel] = &packed.nibbles[panel * length..][..length];
                    choices[panel] = &packed.choices[panel * length..][..length];
                    sums[panel][row] = simd.splat(-128 * inputs[row].sum);
                }
            }
            for index in 0..length {
                simd.prefetch(packed.choices.as_ptr().wrapping_add(P * (length + index)).cast());
                // Near its end a stream turns to the panel that will take its place in the next call.
                let lead = index + STREAM_LEAD + if index + STREAM_LEAD < length { 0 } else { (P - 1) * length };
                for panel in 0..P {
                    simd.prefetch(nibbles[panel].as_ptr().wrapping_add(lead).cast());
                    let quads = look_up(simd, packed.tables, &nibbles[panel][index], &choices[panel][index]);
                    for row in 0..R {
                        let sum = simd.dot_quads(sums[panel][row], quads[0], words[row][index][0]);
                        sums[panel][row] = simd.dot_quads(sum, quads[1], words[row][index][1]);
                    }
                }
            }
            for row in 0..R {
                for spill in inputs[row].spills {
                    let index = spill.index as usize / 2;
                    for panel in 0..P {
                        let quads = look_up(simd, packed.tables, &nibbles[panel][index], &choices[panel][index]);
                        sums[panel][row] =
                            simd.dot_quads(sums[panel][row], quads[spill.index as usize % 2], spill.word);
                    }
                }
                for panel in 0..P {
                    to[panel * R + row] = simd.lanes(sums[panel][row]);
                }
            }
        },
    );
}

fn stream_rows<S: Simd, const P: usize>(simd: S, packed: PackedPanels<'_>, inputs: &[Codes<'_>], sums: &mut [Lanes]) {
    match inputs.len() {
        1 => stream::<S, P, 1>(simd, packed, inputs, sums),
        2 => stream::<S, P, 2>(simd, packed, inputs, sums),
        3 => stream::<S, P, 3>(simd, packed, inputs, sums),
        _ => stream::<S, P, 4>(simd, packed, inputs, sums),
    }
}

pub(super) fn packed_product<S: Simd>(
    simd: S,
    packed: PackedPanels<'_>,
    inputs: &[Codes<'_>],
    room: &mut [i8],
    sums: &mut [Lanes],
) {
    let length = inputs[0].words.len() / 2;
    match (inputs.len(), packed.nibbles.len() / length) {
        (..=4, 1) => stream_rows::<S, 1>(simd, packed, inputs, sums),
        (..=4, 2) => stream_rows::<S, 2>(simd, packed, inputs, sums),
        (..=4, _) => stream_rows::<S, 4>(simd, packed, inputs, sums),
        _ => {
            let lines: &mut [Line] = &mut room.as_chunks_mut().0[..2 * packed.nibbles.len()];
            simd.enter(
                #[inline(always)]
                || expand(simd, packed, lines),
            );
            let next = packed.nibbles.as_ptr_range().end.cast();
            let ahead = Prefetch { address: next, stride: size_of::<Line>() / 2, panel: length * size_of::<Nibbles>() };
            product_ahead_of(simd, lines, inputs, ahead, sums);
        }
    }
}

#[inline(always)]
fn expand<S: Simd>(simd: S, packed: PackedPanels<'_>, lines: &mut [Line]) {
    let all = packed.nibbles.iter().zip(packed.choices);
    for ((nibbles, choices), [first, second]) in all.zip(lines.as_chunks_mut().0) {
        simd.prefetch(std::ptr::from_ref(choices).wrapping_add(packed.choices.len()).cast());
        let quads = look_up(simd, packed.tables, nibbles, choices);
        // Adding 128 a second time takes it off.
        *first = cast(simd.lanes(simd.load_quads(&cast(simd.lanes(quads[0])))));
        *second = cast(simd.lanes(simd.load_quads(&cast(simd.lanes(quads[1])))));
    }
}
