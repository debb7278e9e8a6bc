//! The operations in which each row is on its own.

use std::sync::{Arc, Mutex};

use arrayvec::ArrayVec;
use superslm_core::fixed::{self, ACTIVATION_POINT, PLANE_BITS, TRANSFORM_GAIN_BITS, product_shift, shift_for};
use superslm_core::{BackendError, Batch, Levels, MAX_BATCH, Residual, Route, Site, lock};
use superslm_format::{Activation, AdapterFile, Norm, PANEL, Projection};

use super::ACTIVATION_UNIT;
use super::tally::Tally;
use crate::quantise::{self, quantise};
use crate::{Cpu, CpuPass, Page, Row, prefetch};

/// A row, and where it stands.
pub(super) struct Place<'a> {
    pub(super) row: &'a mut Row,
    pub(super) segment: usize,
    pub(super) position: usize,
    pub(super) pages: &'a [Arc<Page>],
    pub(super) adapter: Option<&'a AdapterFile>,
    token: u32,
    has_result: bool,
}

/// Runs `work` on every row, in parallel, with a scratch vector.
pub(super) fn each_row(
    pass: &mut CpuPass<'_>,
    batch: Batch<'_, '_, Cpu>,
    work: impl Fn(&mut Place<'_>, &mut [i32]) + Sync,
) -> Result<(), BackendError> {
    let mut places = ArrayVec::<_, MAX_BATCH>::new();
    for (index, segment) in batch.iter_mut().enumerate() {
        for (position, (row, &token)) in (segment.position..).zip(segment.rows.iter_mut().zip(segment.tokens)) {
            let (adapter, has_result) = (segment.adapter.map(|adapter| &**adapter), position >= segment.first_result);
            let pages = &*segment.pages;
            places.push(Mutex::new(Place { row, segment: index, position, pages, adapter, token, has_result }));
        }
    }
    pass.crew.run(&pass.workspace, places.len(), &|scratch, item| {
        work(&mut lock(&places[item]), &mut scratch.vector);
    })
}

pub(crate) fn embed(pass: &mut CpuPass<'_>, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
    let (kernels, table, config) = (pass.kernels, pass.file.embedding(), pass.file.config());
    let (point, (mantissa, exponent)) = (config.residual_point as i32, config.embedding_scale);
    let (tally, positions) = (Tally::default(), config.is_encoder().then(|| pass.file.positions()));
    each_row(pass, batch, |place, _| {
        let (token, residual) = (place.token as usize, &mut place.row.residual);
        residual.iter_mut().enumerate().for_each(|(column, value)| *value = table.code(token, column).into());
        // The transform is its own inverse.
        kernels.transform(residual, 0);
        let shift = shift_for(i32::from(table.exponents[token / PANEL]) - TRANSFORM_GAIN_BITS + point + exponent);
        tally.add(
            place.segment,
            kernels.scale_clamped(residual, i32::from(table.scales[token]) * mantissa as i32, shift),
        );
        if let Some(positions) = positions {
            tally.add(place.segment, kernels.add_clamped(residual, &positions[place.position * config.hidden..]));
        }
    })?;
    tally.commit(Site::Embedding, batch);
    Ok(())
}

pub(crate) fn normalise(pass: &mut CpuPass<'_>, norm: Norm, batch: Batch<'_, '_, Cpu>) -> Result<(), BackendError> {
    let (kernels, config, gains) = (pass.kernels, pass.file.config(), pass.file.gains(norm));
    if let Some(next) = norm.followed_by().filter(|_| config.is_encoder()) {
        return normalise_in_encoder(pass, norm, next, batch);
    }
    // Each token reads them from memory, and needs them only after two passes over its row.
    gains.values.chunks(PANEL).for_each(|line| prefetch::soon(line.as_ptr()));
    each_row(pass, batch, |place, scratch| {
        let (from, levels) = match norm {
            Norm::Final if !place.has_result => return,
            Norm::Final => (&place.row.residual, Levels::Head),
            Norm::FeedForward(_) => (&place.row.attended, Levels::Narrow),
            _ => (&place.row.residual, Levels::Narrow),
        };
        let (values, rest) = scratch.split_at_mut(config.hidden);
        let unit = quantise::normalise(kernels, config, gains, (from, config.residual_point as i32), values);
        if levels == Levels::Narrow {
            return kernels.quantise_input(values, unit, &mut place.row.input);
        }
        let (scale, low) = (quantise(kernels, values, unit, levels), &mut rest[..config.hidden]);
        for (code, low) in values.iter_mut().zip(&mut *low) {
            let high = fixed::shift(*code, -PLANE_BITS);
            (*code, *low) = (high, *code - (high << PLANE_BITS));
        }
        place.row.low_plane.set_input(kernels, low, scale);
        place.row.input.set_input(kernels, values, scale);
    })
}

/// The norm's result is the next matmul's input. It is also what the `next` matrix that leads back to the residual
/// stream is added to, so it takes that one's bias here.
fn normalise_in_encoder(
    pass: &mut CpuPass<'_>,
    norm: Norm,
    (layer, next): (usize, Projection),
    batch: Batch<'_, '_, Cpu>,
) -> Result<(), BackendError> {
    let (kernels, file, config, tally) = (pass.kernels, pass.file, pass.file.config(), Tally::default());
    let (weights, bias) = ((file.gains(norm), file.offsets(norm)), file.bias(layer, next).unwrap_or_default());
    each_row(pass, batch, |place, scratch| {
        let (Row { residual, attended, input, .. }, values) = (&mut *place.row, &mut scratch[..config.hidden]);
        let clamps = quantise::layer_norm(kernels, config, weights, residual, [attended, values]);
        attended.copy_from_slice(values);
        tally.add(place.segment, clamps + kernels.add_clamped(attended, bias));
        kernels.quantise_input(values, ACTIVATION_UNIT, input);
    })?;
    tally.commit(Route::of_projection(config, layer, next).site, batch);
    Ok(())
}

pub(crate) fn add_normalised(
    pass: &mut CpuPass<'_>,
    norm: Norm,
    batch: Batch<'_, '_, Cpu>,
) -> Result<(), BackendError> {
    let (kernels, config, gains) = (pass.kernels, pass.file.config(), pass.file.gains(norm));
    let (route, tally) = (Route::of_norm(config, norm), Tally::default());
    gains.values.chunks(PANEL).for_each(|line| prefetch::soon(line.as_ptr()));
    each_row(pass, batch, |place, _| {
        let Row { residual, attended, projected, .. } = place.row;
        let (addend, to) =
            if route.addend == Some(Residual::AfterMixer) { (attended, residual) } else { (residual, attended) };
        let unit = quantise::normalise(kernels, config, gains, (&projected[..config.hidden], ACTIVATION_POINT), to);
        let clamps = kernels.scale_clamped(to, unit.mantissa(), shift_for(unit.exponent() + route.point));
        tally.add(place.segment, clamps + kernels.add_clamped(to, addend));
    })?;
    tally.commit(route.site, batch);
    Ok(())
}

pub(crate) fn gate(
    pass: &mut CpuPass<'_>,
    activation: Activation,
    batch: Batch<'_, '_, Cpu>,
) -> Result<(), BackendError> {
    let (kernels, width) = (pass.kernels, pass.file.config().feed_forward);
    let has_gate = !pass.file.config().is_encoder();
    each_row(pass, batch, |place, scratch| {
        let (gate, up) = place.row.projected.split_at(width);
        let values = &mut scratch[..width];
        match activation {
            Activation::Silu => kernels.silu(gate, values),
            Activation::Gelu => kernels.gelu(gate, values),
            Activation::GeluErf => kernels.gelu_erf(gate, values),
        }
        let mut unit = ACTIVATION_UNIT;
        if has_gate {
            let shift = product_shift(kernels.peak(values), kernels.peak(&up[..width]));
            kernels.multiply(values, &up[..width], shift);
            unit = unit.times_power(shift as i32 - ACTIVATION_POINT);
        }
        kernels.quantise_input(values, unit, &mut place.row.input);
    })
}

pub(crate) fn hidden(pass: &mut CpuPass<'_>, batch: Batch<'_, '_, Cpu>) {
    let (kernels, config, gains) = (pass.kernels, pass.file.config(), pass.file.gains(Norm::Final));
    let scratch = &mut *pass.workspace.scratch(0);
    for segment in batch {
        for (slot, row) in segment.result_slots().zip(&segment.rows[segment.rows_without_results()..]) {
            let to = &mut segment.output_buffer.values[slot * config.hidden..][..config.hidden];
            let clamps = if config.is_encoder() {
                let (weights, centred) =
                    ((gains, pass.file.offsets(Norm::Final)), &mut scratch.vector[..config.hidden]);
                quantise::layer_norm(kernels, config, weights, &row.residual, [centred, to])
            } else {
                let from = (&row.residual[..], config.residual_point as i32);
                let unit = quantise::normalise(kernels, config, gains, from, to);
                kernels.scale_clamped(to, unit.mantissa(), shift_for(unit.exponent() + ACTIVATION_POINT))
            };
            segment.output_buffer.saturation.record(Site::Hidden, clamps.into());
        }
    }
}
