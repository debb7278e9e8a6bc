//! A gated short convolution. Its input is cached for each position, so a sequence can be cut back to any of them.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use superslm_core::fixed::{ACTIVATION_POINT, TAP_BITS, TAP_SHIFT, bits, product_shift, shift_for};
use superslm_core::{BackendError, Batch, PAGE, Scale};

use super::rows::each_row;
use crate::page::InputLayout;
use crate::{Cpu, CpuPass, Row};

pub(crate) fn convolve(pass: &mut CpuPass<'_>, layer: usize, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
    let (kernels, config, weights) = (pass.kernels, pass.file.config(), pass.file.taps(layer));
    let (width, layout) = (config.hidden, InputLayout::of(config, layer));
    gate_inputs(pass, batch)?;
    for segment in batch.iter_mut() {
        for (position, row) in (segment.position..).zip(&*segment.rows) {
            let page = Arc::get_mut(&mut segment.pages[position / PAGE]).expect("a page being written is not shared");
            page.store_input(layout, position % PAGE, &row.mixed);
        }
    }

    each_row(pass, batch, |place, scratch| {
        // The last tap is the token's own, and those before the first position have nothing to weigh.
        let inputs = (0..=place.position).rev().map(|seen| place.pages[seen / PAGE].input(layout, seen % PAGE));
        let taps = weights.values.rchunks_exact(width).zip(inputs);
        let top = taps.clone().map(|(_, input)| input[0]).fold(i32::MIN, i32::max);
        let sums = &mut scratch[..width];
        sums.fill(0);
        for (weights, input) in taps {
            kernels.add_tap(cast_slice(&input[1..]), weights, shift_for(input[0] - top - TAP_SHIFT as i32), sums);
        }

        let gate = &place.row.projected[width..2 * width];
        let shift = product_shift(kernels.peak(sums), kernels.peak(gate));
        kernels.multiply(sums, gate, shift);
        let unit = Scale::new(1, top + weights.exponent + (TAP_SHIFT + shift) as i32 - ACTIVATION_POINT);
        kernels.quantise_input(sums, unit, &mut place.row.input);
    })
}

/// Multiplies each row's input by the first gate, and brings that to the form in which it is cached.
fn gate_inputs(pass: &mut CpuPass<'_>, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
    let (kernels, width) = (pass.kernels, pass.file.config().hidden);
    each_row(pass, batch, |place, scratch| {
        let (Row { projected, mixed, .. }, values) = (&mut *place.row, &mut scratch[..width]);
        values.copy_from_slice(&projected[2 * width..3 * width]);
        let shift = product_shift(kernels.peak(values), kernels.peak(&projected[..width]));
        kernels.multiply(values, &projected[..width], shift);
        let lift = TAP_BITS - bits(kernels.peak(values)) as i32;
        mixed[0] = shift as i32 - 2 * ACTIVATION_POINT - lift;
        kernels.narrow_wide(values, lift, cast_slice_mut(&mut mixed[1..=width / 2]));
    })
}
