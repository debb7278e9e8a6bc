//! The vectors of passages, in 8 bits, and their cosines with a query.

use superslm_core::fixed::ACTIVATION_POINT;
use superslm_cpu::Scan;
use superslm_format::{PANEL, offset_in_panel};

use crate::embed::{Embedding, Encoder};
use crate::error::{Error, reserve};

/// The fraction bits of the inverse of a vector's length.
const INVERSE_POINT: i32 = 28;
/// The rows for which room is made at once.
const GROWTH: usize = 4 * PANEL;

/// Vectors of codes, laid out as the rows of a matrix are, so that a matmul's kernels can multiply them.
#[derive(Debug)]
pub(super) struct Rows {
    width: usize,
    panels: Vec<i8>,
    inverses: Vec<i32>,
}

/// A vector that is compared with rows.
#[derive(Debug)]
pub(super) struct QueryVector {
    scan: Scan,
    inverse: i32,
}

fn inverse_length(codes: &[i8]) -> i32 {
    let squares: u64 = codes.iter().map(|&code| u64::from(code.unsigned_abs()).pow(2)).sum();
    (1u64 << (INVERSE_POINT + 8)).checked_div((squares << 16).isqrt()).unwrap_or(0) as i32
}

impl QueryVector {
    pub(super) fn new(encoder: &Encoder, embedding: &Embedding) -> Result<Self, Error> {
        let codes = embedding.codes();
        Ok(Self { scan: Scan::new(&encoder.weights().cpu, &codes)?, inverse: inverse_length(&codes) })
    }
}

impl Rows {
    pub(super) fn new(width: usize) -> Self {
        Self { width, panels: Vec::new(), inverses: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.inverses.len()
    }

    pub(super) fn push(&mut self, codes: &[i8]) -> Result<(), Error> {
        let (row, length) = (self.len(), PANEL * self.width);
        reserve(&mut self.panels, (row + 1).next_multiple_of(GROWTH) * self.width)?;
        self.panels.resize((row / PANEL + 1) * length, 0);
        let panel = &mut self.panels[row / PANEL * length..];
        codes.iter().enumerate().for_each(|(column, &code)| panel[offset_in_panel(row % PANEL, column)] = code);
        self.inverses.push(inverse_length(codes));
        Ok(())
    }

    pub(super) fn read(&self, row: usize, codes: &mut [i8]) {
        let panel = &self.panels[row / PANEL * PANEL * self.width..];
        codes.iter_mut().enumerate().for_each(|(column, code)| *code = panel[offset_in_panel(row % PANEL, column)]);
    }

    /// Adds a row to `sums`, at a length of 1 with 16 fraction bits.
    pub(super) fn add_to(&self, row: usize, sums: &mut [i64]) {
        let (mut codes, inverse) = (vec![0; self.width], i64::from(self.inverses[row]));
        self.read(row, &mut codes);
        for (sum, code) in sums.iter_mut().zip(codes) {
            *sum += (i64::from(code) * inverse) >> (INVERSE_POINT - ACTIVATION_POINT);
        }
    }

    /// The cosine of `query` with each of the first `count` rows, with 16 fraction bits.
    pub(super) fn cosines(&self, query: &QueryVector, count: usize) -> Vec<i32> {
        let mut cosines = vec![0; count.next_multiple_of(PANEL)];
        query.scan.run(&self.panels[..cosines.len() * self.width], cosines.as_chunks_mut().0);
        cosines.truncate(count);
        for (dot, &inverse) in cosines.iter_mut().zip(&self.inverses) {
            let product = i64::from(*dot) * i64::from(inverse) * i64::from(query.inverse);
            *dot = (product >> (2 * INVERSE_POINT - ACTIVATION_POINT)) as i32;
        }
        cosines
    }
}
