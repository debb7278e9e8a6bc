//! The operations that multiply by weights.

use std::ops::Range;

use arrayvec::ArrayVec;
use superslm_core::fixed::{ACTIVATION_POINT, PLANE_BITS, shift};
use superslm_core::{BackendError, Batch, HeadRows, MAX_BATCH, Residual, Route, Site};
use superslm_format::{Matrix, ModelFile, PANEL, PackedMatrix, Projection};

use super::adapt::Expansions;
use super::tally::Tally;
use crate::codes::Codes;
use crate::kernels::{ITEM_PANELS, Item, Kernels, Lanes, PanelScales, Rescale};
use crate::parallel::Disjoint;
use crate::prefetch::{self, Span};
use crate::row::Middle;
use crate::workspace::Scratch;
use crate::{Cpu, CpuPass, Row};

/// A matrix, and the rows to multiply by it.
struct Matmul<'a> {
    kernels: &'a dyn Kernels,
    /// The first rows, and the rest.
    packed: Option<PackedMatrix<'a>>,
    matrix: Matrix<'a>,
    /// One for each row; for the head, every row's high plane and then every row's low one.
    inputs: ArrayVec<Codes<'a>, { 2 * MAX_BATCH }>,
    rows: ArrayVec<Rescale<'a>, MAX_BATCH>,
    /// Each row's results, and its segment.
    outputs: ArrayVec<(Disjoint<'a>, usize), MAX_BATCH>,
    /// Each segment that has an adapter, with its rows.
    adapted: &'a [(usize, Range<usize>, Expansions<'a>)],
    middles: ArrayVec<&'a [Middle], MAX_BATCH>,
    /// The results' binary point, if any row has an adapter.
    point: i32,
    tally: Tally,
}

impl<'a> Matmul<'a> {
    fn new(kernels: &'a dyn Kernels, (packed, matrix): (Option<PackedMatrix<'a>>, Matrix<'a>)) -> Self {
        let (inputs, rows, outputs, middles) = (ArrayVec::new(), ArrayVec::new(), ArrayVec::new(), ArrayVec::new());
        Self {
            kernels,
            packed,
            matrix,
            inputs,
            rows,
            outputs,
            adapted: &[],
            middles,
            point: 0,
            tally: Tally::default(),
        }
    }

    /// The packed matrix if it has this panel, and otherwise the panel's index in the rest.
    fn find(&self, panel: usize) -> Result<&PackedMatrix<'a>, usize> {
        match &self.packed {
            Some(packed) => panel.checked_sub(packed.exponents.len()).map_or(Ok(packed), Err),
            None => Err(panel),
        }
    }

    /// The sums of `panels`, which lie within one block, to `sums[panel * inputs + row]`.
    fn sums(&self, panels: Range<usize>, room: &mut [i8], sums: &mut [Lanes]) {
        let length = PANEL * self.matrix.columns;
        match self.find(panels.start) {
            Ok(packed) => self.kernels.packed_matmul(packed.some(panels), &self.inputs, room, sums),
            Err(first) => {
                self.kernels.matmul(&self.matrix.codes[first * length..][..panels.len() * length], &self.inputs, sums);
            }
        }
        if self.inputs.len() > self.rows.len() {
            for sums in sums.chunks_exact_mut(self.inputs.len()) {
                let (high, low) = sums.split_at_mut(self.rows.len());
                for (high, low) in high.as_flattened_mut().iter_mut().zip(low.as_flattened()) {
                    *high += shift(*low, -PLANE_BITS);
                }
            }
        }
    }

    /// The lines that an item's results need may lie with another core, and can come while the sums are made.
    fn prefetch_results(&self, first: usize) {
        for (row, (output, _)) in self.rows.iter().zip(&self.outputs) {
            for panel in 0..ITEM_PANELS {
                output.prefetch((first + panel) * PANEL);
                row.addend.inspect(|addend| prefetch::soon(addend.as_ptr().wrapping_add((first + panel) * PANEL)));
            }
        }
    }

    #[inline]
    fn scales(&self, index: usize) -> PanelScales<'a> {
        let (scales, exponents, own) = match self.find(index) {
            Ok(packed) => (packed.scales, packed.exponents, index),
            Err(own) => (self.matrix.scales, self.matrix.exponents, own),
        };
        prefetch::scales(scales, exponents, own);
        PanelScales { index, scales: &scales.as_chunks().0[own], exponent: exponents[own].into() }
    }

    fn rescale(&self, index: usize, sums: &mut [Lanes]) {
        self.kernels.rescale(self.scales(index), &self.rows, sums, &mut |row, clamps| {
            self.tally.add(self.outputs[row].1, clamps)
        });
        for (segment, rows, expansions) in self.adapted {
            let (middles, results) = (&self.middles[rows.clone()], &mut sums[rows.clone()]);
            self.tally.add(*segment, expansions.add(self.kernels, index, self.point, middles, results));
        }
    }

    fn run(self, pass: &mut CpuPass<'_>, outputs: Range<usize>) -> Result<Tally, BackendError> {
        if self.rows.is_empty() {
            return Ok(self.tally);
        }
        let (kernel, workspace) = (pass.kernel, &pass.workspace);
        pass.crew.run(workspace, outputs.len() / (ITEM_PANELS * PANEL), &|scratch, item| {
            let first = outputs.start / PANEL + item * ITEM_PANELS;
            let Scratch { sums, expanded, .. } = scratch;
            let sums = &mut sums.as_chunks_mut().0[..ITEM_PANELS * self.inputs.len()];
            self.prefetch_results(first);
            self.sums(first..first + ITEM_PANELS, expanded, sums);
            if self.adapted.is_empty() && self.inputs.len() == self.rows.len() {
                let (panels, columns) = (std::array::from_fn(|index| self.scales(first + index)), self.matrix.columns);
                // SAFETY: each item runs once, and no other item has these panels.
                if unsafe {
                    self.kernels.try_rescale(&Item { panels, columns, rows: &self.rows, outputs: &self.outputs }, sums)
                } {
                    return;
                }
            }
            for (panel, sums) in (first..).zip(sums.chunks_exact_mut(self.inputs.len())) {
                self.rescale(panel, sums);
                kernel.widen(
                    #[inline(always)]
                    || {
                        for ((output, _), lanes) in self.outputs.iter().zip(sums) {
                            // SAFETY: each item runs once, and no other item has this panel.
                            unsafe { output.write(panel * PANEL, lanes) };
                        }
                    },
                );
            }
        })?;
        Ok(self.tally)
    }

    fn run_listed(self, pass: &mut CpuPass<'_>, tokens: &[u32]) -> Result<Tally, BackendError> {
        if self.rows.is_empty() {
            return Ok(self.tally);
        }
        pass.crew.run(&pass.workspace, tokens.len(), &|scratch, item| {
            let (panel, lane) = (tokens[item] as usize / PANEL, tokens[item] as usize % PANEL);
            let Scratch { sums, expanded, .. } = scratch;
            let sums = &mut sums.as_chunks_mut().0[..self.inputs.len()];
            self.sums(panel..panel + 1, expanded, sums);
            // The panel's other rows are not asked for, so they must not count as clamped.
            for lanes in sums.iter_mut() {
                *lanes = std::array::from_fn(|index| if index == lane { lanes[lane] } else { 0 });
            }
            self.rescale(panel, sums);
            for ((output, _), lanes) in self.outputs.iter().zip(sums) {
                // SAFETY: each item runs once, and writes only the place of its own index.
                unsafe { output.write(item, &[lanes[lane]]) };
            }
        })?;
        Ok(self.tally)
    }
}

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
    (matmul.adapted, matmul.point) = (&adapted, point);
    if outputs.end == config.shape(projection).0 {
        pass.crew.expect(|| weights_after(pass.file, layer, projection));
    }
    matmul.run(pass, outputs)?.commit(site, batch);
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
    let tally = match logits {
        HeadRows::Range(range) => matmul.run(pass, range),
        HeadRows::Tokens(tokens) => matmul.run_listed(pass, tokens),
    }?;
    tally.commit(Site::Logit, batch);
    Ok(())
}
