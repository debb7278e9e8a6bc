//! The products of one vector with very many, for a search.

use superslm_core::{BackendError, Scale};
use superslm_format::PANEL;

use crate::Cpu;
use crate::codes::CodeBuffer;
use crate::kernels::Kernels;

/// A vector of 8-bit codes, ready to be multiplied by others on the caller's thread.
#[derive(Debug)]
pub struct Scan {
    kernels: &'static dyn Kernels,
    input: CodeBuffer,
}

impl Scan {
    /// For whole blocks of `codes`, of which none is -128.
    pub fn new(cpu: &Cpu, codes: &[i8]) -> Result<Self, BackendError> {
        let mut input = CodeBuffer::new(codes.len() / 4)?;
        input.set_input(cpu.kernels, &Vec::from_iter(codes.iter().map(|&code| code.into())), Scale::ONE);
        Ok(Self { kernels: cpu.kernels, input })
    }

    /// The exact product with each row of `panels`, which are laid out as a matrix's are.
    pub fn run(&self, panels: &[i8], sums: &mut [[i32; PANEL]]) {
        self.kernels.matmul(panels, &[self.input.codes()], sums);
    }
}
