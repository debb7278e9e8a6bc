//! The exact matmuls of every pair of elements, summed over many vectors: what calibration needs of a matmul's inputs.

use std::ops::Range;

use superslm_core::{BackendError, Scale};
use superslm_format::{BLOCK, PANEL, pack};

use crate::Kernel;
use crate::aligned::Aligned;
use crate::codes::{CodeBuffer, Codes};
use crate::kernels::{ITEM_PANELS, Kernels};

/// Vectors of codes, turned so that each element is both a row of a matrix and an input to multiply it by.
#[derive(Debug)]
pub struct Gram {
    kernels: &'static dyn Kernels,
    panels: Aligned<i8>,
    inputs: Vec<CodeBuffer>,
}

impl Gram {
    /// The most vectors in one.
    pub const VECTORS: usize = 1024;
    /// The rows in one call of [`rows`](Self::rows).
    pub const ROWS: usize = ITEM_PANELS * PANEL;

    /// The vectors are equally long, in whole blocks, and have no code of -128. The CPU must have `kernel`.
    pub fn new(kernel: Kernel, vectors: &[&[i8]]) -> Result<Self, BackendError> {
        assert!(vectors.len() <= Self::VECTORS);
        let (kernels, length) =
            (kernel.detect().expect("the CPU has this tier"), vectors.len().next_multiple_of(BLOCK));
        let (mut panels, mut inputs) = (Aligned::new(vectors[0].len() * length)?, Vec::new());
        let (mut rows, mut wide) = (vec![0; PANEL * length], vec![0; length]);
        for (index, panel) in panels.chunks_exact_mut(PANEL * length).enumerate() {
            for (column, vector) in vectors.iter().enumerate() {
                let codes = &vector[index * PANEL..][..PANEL];
                rows[column..].iter_mut().step_by(length).zip(codes).for_each(|(to, &code)| *to = code);
            }
            pack(&rows, panel);
            for row in rows.chunks_exact(length) {
                wide.iter_mut().zip(row).for_each(|(to, &code)| *to = code.into());
                let mut input = CodeBuffer::new(length / 4)?;
                input.set_input(kernels, &wide, Scale::ONE);
                inputs.push(input);
            }
        }
        Ok(Self { kernels, panels, inputs })
    }

    /// Gives `take` the sums in the rows from `first`, up to the diagonal and a little past it: a row among those, some
    /// columns, and their sums.
    pub fn rows(&self, first: usize, mut take: impl FnMut(usize, Range<usize>, &[i32; PANEL])) {
        let inputs: [Codes<'_>; Self::ROWS] = std::array::from_fn(|row| self.inputs[first + row].codes());
        let (count, length) = (ITEM_PANELS, self.panels.len() / self.inputs.len());
        let mut sums = [[0; PANEL]; ITEM_PANELS * Self::ROWS];
        for start in (0..first + Self::ROWS).step_by(count * PANEL) {
            self.kernels.matmul(&self.panels[start * length..][..count * PANEL * length], &inputs, &mut sums);
            for (index, sums) in sums.iter().enumerate() {
                let column = start + index / Self::ROWS * PANEL;
                take(index % Self::ROWS, column..column + PANEL, sums);
            }
        }
    }
}
