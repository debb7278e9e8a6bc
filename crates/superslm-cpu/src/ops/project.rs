//! The operations that multiply by weights.

use std::ops::Range;

use arrayvec::ArrayVec;
use superslm_core::fixed::{ACTIVATION_POINT, PLANE_BITS};
use superslm_core::{BackendError, Batch, HeadRows, MAX_BATCH, Residual, Route, Site};
use superslm_format::{ModelFile, PackedMatrix, Projection};

use super::adapt::Expansions;
use super::matmul::Matmul;
use crate::kernels::Rescale;
use crate::parallel::Disjoint;
use crate::prefetch::Span;
use crate::{Cpu, CpuPass, Row};

pub(crate) fn project(
    pass: &mut CpuPass<'_>,
    layer: usize,
    projection: Projection,
    outputs: Range<usize>,
    batch: Batch<'_, '_, Cpu>,
) -> Result<(), BackendError> {
    let (matrix, bias) = (pass.file.projection(layer, projection), pass.file.bias(layer, projection));
    let config = pass.file.config();
    let Route { addend, site, point } = Route::of_projection(config, layer, projection);
    let mut adapted = ArrayVec::<_, MAX_BATCH>::new();
    let mut matmul = Matmul::new(pass.kernels, matrix);
    for (index, segment) in batch.iter_mut().enumerate() {
        let rows = matmul.rows.len()..matmul.rows.len() + segment.rows.len();
        adapted
            .extend(segment.adapter.map(|adapter| (index, rows, Expansions::of(adapter, config, layer, projection))));
        for Row { residual, attended, projected, input, middles, .. } in segment.rows.iter_mut() {
            let (addend, output): (Option<&[i32]>, &mut [i32]) = match addend {
                None => (bias, projected),
                Some(Residual::BetweenLayers) => (Some(residual), attended),
                Some(Residual::AfterMixer) => (Some(attended), residual),
            };
            matmul.inputs.push(input.codes());
            matmul.rows.push(Rescale { scale: input.scale.times_power(point), addend });
            matmul.outputs.push((Disjoint::new(output), index));
            matmul.middles.push(middles);
        }
    }
    (matmul.adapted, matmul.point, matmul.adds_residual) = (&adapted, point, addend.is_some());
    if outputs.end == config.shape(projection).0 {
        pass.crew.expect(|| weights_after(pass.file, layer, projection));
    }
    matmul.run(pass, outputs)?;
    matmul.into_tally().commit(site, batch);
    Ok(())
}

/// Where the next matmul's weights start, and how long they would be if all were stored as the first are.
fn weights_after(file: &ModelFile, layer: usize, projection: Projection) -> Span {
    let layers = &file.config().layers;
    let next = match layers[layer].projections().iter().skip_while(|&&each| each != projection).nth(1) {
        Some(&next) => Some((layer, next)),
        None => layers.get(layer + 1).map(|spec| (layer + 1, spec.projections()[0])),
    };
    match next.map(|(layer, projection)| file.projection(layer, projection)) {
        Some((None, matrix)) => Span { start: matrix.codes.as_ptr(), bytes: matrix.codes.len() },
        Some((Some(PackedMatrix { panels, .. }), rest)) => {
            Span { start: panels.nibbles.as_ptr().cast(), bytes: size_of_val(panels.nibbles) + rest.codes.len() / 2 }
        }
        None => Span { start: std::ptr::null(), bytes: 0 },
    }
}

pub(crate) fn head(
    pass: &mut CpuPass<'_>,
    logits: HeadRows<'_>,
    batch: Batch<'_, '_, Cpu>,
) -> Result<(), BackendError> {
    let matrix = (None, pass.file.head());
    let width = match logits {
        HeadRows::Range(_) => pass.file.config().vocabulary,
        HeadRows::Tokens([]) => return Ok(()),
        HeadRows::Tokens(tokens) => tokens.len(),
    };
    let mut matmul = Matmul::new(pass.kernels, matrix);
    let mut low_planes = ArrayVec::<_, MAX_BATCH>::new();
    for (index, segment) in batch.iter_mut().enumerate() {
        let (first_slot, rows) = (segment.result_slots().start, &segment.rows[segment.rows_without_results()..]);
        let mut slots = segment.output_buffer.values.chunks_exact_mut(width).skip(first_slot);
        for Row { input, low_plane, .. } in rows {
            matmul.inputs.push(input.codes());
            low_planes.push(low_plane.codes());
            matmul.rows.push(Rescale { scale: input.scale.times_power(ACTIVATION_POINT + PLANE_BITS), addend: None });
            matmul
                .outputs
                .push((Disjoint::new(slots.next().expect("the output buffer has room for every result")), index));
        }
    }
    matmul.inputs.extend(low_planes);
    match logits {
        HeadRows::Range(range) => matmul.run(pass, range),
        HeadRows::Tokens(tokens) => matmul.run_listed(pass, tokens),
    }?;
    matmul.into_tally().commit(Site::Logit, batch);
    Ok(())
}
