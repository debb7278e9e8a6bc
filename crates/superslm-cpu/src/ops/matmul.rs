//! Multiplies a matrix by the rows of a batch, an item of its outputs at a time.

use std::ops::Range;

use arrayvec::ArrayVec;
use superslm_core::fixed::{PLANE_BITS, shift};
use superslm_core::{BackendError, MAX_BATCH};
use superslm_format::{BLOCK, Matrix, PANEL, PackedMatrix, QUAD};

use super::adapt::Expansions;
use super::tally::Tally;
use crate::codes::Codes;
use crate::kernels::{
    BLOCK_PANELS, BlockKernels, ITEM_PANELS, Item, Kernels, Lanes, LowRank, PanelScales, Panels, Rescale, Taker,
};
use crate::parallel::Disjoint;
use crate::prefetch::{self, Scattered};
use crate::row::Middle;
use crate::workspace::Scratch;
use crate::{CpuPass, Kernel};

/// The most inputs that are read where they lie.
const MOST_SCATTERED: usize = 3;

type Inputs<'a> = ArrayVec<Codes<'a>, { 2 * MAX_BATCH }>;

/// A matrix, and the rows to multiply by it.
pub(super) struct Matmul<'a> {
    kernels: &'a dyn Kernels,
    /// The first rows, and the rest.
    packed: Option<PackedMatrix<'a>>,
    matrix: Matrix<'a>,
    /// One for each row; for the head, every row's high plane and then every row's low one.
    pub(super) inputs: Inputs<'a>,
    pub(super) rows: ArrayVec<Rescale<'a>, MAX_BATCH>,
    /// Each row's results, and its segment.
    pub(super) outputs: ArrayVec<(Disjoint<'a>, usize), MAX_BATCH>,
    /// Each segment that has an adapter, with its rows.
    pub(super) adapted: &'a [(usize, Range<usize>, Expansions<'a>)],
    pub(super) middles: ArrayVec<&'a [Middle], MAX_BATCH>,
    /// The results' binary point, if any row has an adapter.
    pub(super) point: i32,
    pub(super) adds_residual: bool,
    tally: Tally,
}

impl<'a> Matmul<'a> {
    pub(super) fn new(kernels: &'a dyn Kernels, (packed, matrix): (Option<PackedMatrix<'a>>, Matrix<'a>)) -> Self {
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
            adds_residual: false,
            tally: Tally::default(),
        }
    }

    pub(super) fn into_tally(self) -> Tally {
        self.tally
    }

    /// The packed matrix if it has this panel, and otherwise the panel's index in the rest.
    fn find(&self, panel: usize) -> Result<&PackedMatrix<'a>, usize> {
        match &self.packed {
            Some(packed) => panel.checked_sub(packed.exponents.len()).map_or(Ok(packed), Err),
            None => Err(panel),
        }
    }

    /// Its inputs, from copies in `room` if they are many.
    ///
    /// Rows are allocated one after another, so at some sizes all their inputs compete for one set of the TLB. A tile
    /// then runs at two thirds of its speed.
    fn gather<'b>(&'b self, room: &'b mut [i32]) -> Inputs<'b> {
        let (mut inputs, length) = (self.inputs.clone(), self.matrix.columns / QUAD);
        if inputs.len() > MOST_SCATTERED {
            for (input, room) in inputs.iter_mut().zip(room.chunks_exact_mut(Codes::stride(length))) {
                room[..length].copy_from_slice(input.words);
                input.words = &room[..length];
            }
        }
        inputs
    }

    /// Some panels, which lie within one block.
    fn panels(&self, panels: Range<usize>) -> Panels<'a> {
        let length = PANEL * self.matrix.columns;
        match self.find(panels.start) {
            Ok(packed) => Panels::Packed(packed.some(panels)),
            Err(first) => Panels::Int8(&self.matrix.codes[first * length..][..panels.len() * length]),
        }
    }

    /// Adds the sums of the head's low planes to those of its high ones.
    #[inline(always)]
    fn join_planes(&self, sums: &mut [Lanes]) {
        if self.inputs.len() > self.rows.len() {
            for sums in sums.chunks_exact_mut(self.inputs.len()) {
                let (high, low) = sums.split_at_mut(self.rows.len());
                for (high, low) in high.as_flattened_mut().iter_mut().zip(low.as_flattened()) {
                    *high += shift(*low, -PLANE_BITS);
                }
            }
        }
    }

    /// The addresses of each row's first `panels` of results, and of what is added to them. An item's lines may lie
    /// with another core, and can come while its sums are made.
    fn lines(&self, panels: usize) -> ArrayVec<usize, { 2 * BLOCK_PANELS * MAX_BATCH }> {
        let mut lines = ArrayVec::new();
        for (row, (output, _)) in self.rows.iter().zip(&self.outputs) {
            let residual = row.addend.filter(|_| self.adds_residual).map(|addend| addend.as_ptr().addr());
            for start in [output.address()].into_iter().chain(residual) {
                lines.extend((0..panels).map(|panel| start + panel * size_of::<Lanes>()));
            }
        }
        lines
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

    fn rescale(&self, panel: PanelScales<'_>, sums: &mut [Lanes]) {
        self.kernels.rescale(panel, &self.rows, sums, &mut |row, clamps| self.tally.add(self.outputs[row].1, clamps));
        for (segment, rows, expansions) in self.adapted {
            if let Some(term) = expansions.term(panel.index, self.point) {
                let (middles, results) = (&self.middles[rows.clone()], &mut sums[rows.clone()]);
                self.tally.add(*segment, self.kernels.add_low_rank(&term, middles, results));
            }
        }
    }

    /// The scales of the panels from the `first`, and what the first adapter adds to them.
    #[inline(always)]
    fn parts<const N: usize>(&self, first: usize) -> ([PanelScales<'a>; N], [Option<LowRank<'a>>; N]) {
        let term = |index| self.adapted.first().and_then(|(.., expansions)| expansions.term(first + index, self.point));
        (std::array::from_fn(|index| self.scales(first + index)), std::array::from_fn(term))
    }

    /// An item, if the rows have one plane, and any with an adapter are alone in the batch.
    fn plain<'b>(&'b self, panels: &'b [PanelScales<'b>], terms: &'b [Option<LowRank<'b>>]) -> Option<Item<'b>> {
        let Self { rows, outputs, middles, adapted, .. } = self;
        let is_plain = self.inputs.len() == rows.len() && adapted.iter().all(|(_, own, _)| own.len() == rows.len());
        is_plain.then_some(Item { panels, terms, middles, columns: self.matrix.columns, rows, outputs })
    }

    /// Turns an item's sums into results, whatever they need.
    ///
    /// # Safety
    ///
    /// No other thread may have any of these panels.
    unsafe fn finish(&self, kernel: Kernel, panels: &[PanelScales<'_>], sums: &mut [Lanes]) {
        kernel.widen(
            #[inline(always)]
            || {
                self.join_planes(sums);
                for (&panel, sums) in panels.iter().zip(sums.chunks_exact_mut(self.inputs.len())) {
                    self.rescale(panel, sums);
                    for ((output, _), lanes) in self.outputs.iter().zip(sums) {
                        // SAFETY: the caller has this panel to itself.
                        unsafe { output.write(panel.index * PANEL, lanes) };
                    }
                }
            },
        );
    }

    pub(super) fn run(&self, pass: &mut CpuPass<'_>, outputs: Range<usize>) -> Result<(), BackendError> {
        match self.kernels.for_blocks(self.inputs.len()) {
            _ if self.rows.is_empty() => Ok(()),
            Some(kernels) => self.run_in_blocks(pass, kernels, outputs),
            None => self.run_in_items(pass, outputs),
        }
    }

    fn run_in_items(&self, pass: &mut CpuPass<'_>, outputs: Range<usize>) -> Result<(), BackendError> {
        let kernel = pass.kernel;
        pass.crew.share(&pass.workspace, outputs.len() / (ITEM_PANELS * PANEL), &|scratch, items| {
            let Scratch { sums, inputs, expanded, .. } = scratch;
            let (inputs, addresses) = (self.gather(inputs), &self.lines(ITEM_PANELS));
            let sums = &mut sums.as_chunks_mut().0[..ITEM_PANELS * inputs.len()];
            for first in items.map(|item| outputs.start / PANEL + item * ITEM_PANELS) {
                let mut lines = Scattered { addresses, offset: first * size_of::<Lanes>() };
                while lines.turn() {}
                let (panels, terms) = self.parts::<ITEM_PANELS>(first);
                self.kernels.sums(self.panels(first..first + ITEM_PANELS), &inputs, expanded, sums);
                // SAFETY: each item is claimed once, and no other has these panels.
                unsafe {
                    if !self
                        .plain(&panels, &terms)
                        .is_some_and(|item| self.kernels.try_rescale(&item, 0..self.rows.len(), sums))
                    {
                        self.finish(kernel, &panels, sums);
                    }
                }
            }
        })
    }

    fn run_in_blocks(
        &self,
        pass: &mut CpuPass<'_>,
        kernels: &dyn BlockKernels,
        outputs: Range<usize>,
    ) -> Result<(), BackendError> {
        let kernel = pass.kernel;
        pass.crew.share(&pass.workspace, outputs.len() / BLOCK, &|scratch, blocks| {
            let Scratch { sums, inputs, expanded, .. } = scratch;
            let (inputs, addresses) = (kernels.flip(&self.inputs, inputs), &self.lines(BLOCK_PANELS));
            let sums = &mut sums.as_chunks_mut().0[..BLOCK_PANELS * self.inputs.len()];
            for first in blocks.map(|block| outputs.start / PANEL + block * BLOCK_PANELS) {
                let (panels, terms) = self.parts::<BLOCK_PANELS>(first);
                let mut item = self.plain(&panels, &terms);
                // Each tile's results are written as soon as it is done, so that the stores go on beside the next one.
                let summed = &mut |rows, sums: &[Lanes]| {
                    // SAFETY: each block is claimed once.
                    item.take_if(|item| unsafe { !self.kernels.try_rescale(item, rows, sums) });
                };
                let taker = Taker { summed, lines: Scattered { addresses, offset: first * size_of::<Lanes>() } };
                kernels.block_sums(self.panels(first..first + BLOCK_PANELS), inputs, expanded, sums, taker);
                if item.is_none() {
                    // SAFETY: each block is claimed once.
                    unsafe { self.finish(kernel, &panels, sums) };
                }
            }
        })
    }

    pub(super) fn run_listed(&self, pass: &mut CpuPass<'_>, tokens: &[u32]) -> Result<(), BackendError> {
        if self.rows.is_empty() {
            return Ok(());
        }
        pass.crew.run(&pass.workspace, tokens.len(), &|scratch, item| {
            let (panel, lane) = (tokens[item] as usize / PANEL, tokens[item] as usize % PANEL);
            let Scratch { sums, expanded, .. } = scratch;
            let sums = &mut sums.as_chunks_mut().0[..self.inputs.len()];
            let codes = self
                .matrix
                .codes
                .chunks_exact(PANEL * self.matrix.columns)
                .nth(panel)
                .expect("the head has every token");
            self.kernels.sums(Panels::Lone(codes), &self.inputs, expanded, sums);
            self.join_planes(sums);
            // The panel's other rows are not asked for, so they must not count as clamped.
            for lanes in sums.iter_mut() {
                *lanes = std::array::from_fn(|index| if index == lane { lanes[lane] } else { 0 });
            }
            self.rescale(self.scales(panel), sums);
            for ((output, _), lanes) in self.outputs.iter().zip(sums) {
                // SAFETY: each item runs once, and writes only the place of its own index.
                unsafe { output.write(item, &[lanes[lane]]) };
            }
        })
    }
}
