//! An adapter's term: its first matmul is an operation of its own, and its second joins the projection.

use arrayvec::ArrayVec;
use superslm_core::fixed::{MIDDLE_BITS, bits};
use superslm_core::{BackendError, Batch};
use superslm_format::{AdapterFile, Config, Matrix, Module, PANEL, Projection};

use super::rows::each_row;
use crate::kernels::{LowRank, PanelScales, Panels};
use crate::prefetch::{self, CACHE_LINE, PANELS_AHEAD};
use crate::{Cpu, CpuPass, Row};

pub(crate) fn adapt(
    pass: &mut CpuPass<'_>,
    layer: usize,
    projection: Projection,
    batch: Batch<'_, '_, Cpu>,
) -> Result<(), BackendError> {
    let kernels = pass.kernels;
    each_row(pass, batch, |place, scratch| {
        let Row { input, middles, .. } = place.row;
        for (&module, middle) in Module::of(projection).iter().zip(middles) {
            let Some(low_rank) = place.adapter.and_then(|adapter| adapter.low_rank(layer, module)) else { continue };
            let (sums, values) = scratch[..2 * low_rank.rank()].split_at_mut(low_rank.rank());
            kernels.sums(Panels::Lone(low_rank.down), &[input.codes()], &mut [], sums.as_chunks_mut().0);
            let lift = MIDDLE_BITS - bits(kernels.peak(sums)) as i32;
            kernels.shift(sums, lift, values);
            middle.set(values, input.scale.times_power(-lift));
        }
    })
}

/// The second matrices that one adapter has for one projection.
pub(super) struct Expansions<'a>(ArrayVec<Expansion<'a>, { Module::MOST_STACKED }>);

struct Expansion<'a> {
    /// Its module's place in the projection, and first panel there.
    place: usize,
    first_panel: usize,
    up: Matrix<'a>,
}

impl<'a> Expansions<'a> {
    pub(super) fn of(adapter: &'a AdapterFile, config: &Config, layer: usize, projection: Projection) -> Self {
        let expansion = |(place, &module): (usize, &Module)| {
            let first_panel = module.outputs(config).start / PANEL;
            Some(Expansion { place, first_panel, up: adapter.low_rank(layer, module)?.up })
        };
        Self(Module::of(projection).iter().enumerate().filter_map(expansion).collect())
    }

    /// What is added to one `panel` of results, which have `point` fraction bits.
    #[inline]
    pub(super) fn term(&self, panel: usize, point: i32) -> Option<LowRank<'a>> {
        let Expansion { place, first_panel, up } = self.0.iter().rfind(|each| each.first_panel <= panel)?;
        let (index, length) = (panel - first_panel, PANEL * up.columns);
        let scales = up.scales.as_chunks().0.get(index)?;
        let scales = PanelScales { index: 0, scales, exponent: i32::from(up.exponents[index]) + point };
        let codes = &up.codes[index * length..][..length];
        prefetch::scales(up.scales, up.exponents, index);
        codes.chunks(CACHE_LINE).for_each(|line| prefetch::soon(line.as_ptr().wrapping_add(PANELS_AHEAD * length)));
        Some(LowRank { codes, scales, module: *place })
    }
}
