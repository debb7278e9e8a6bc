use bytemuck::cast_slice_mut;
use superslm_core::{BackendError, Levels, Scale};
use superslm_format::{Config, Projection};

use crate::aligned::Aligned;
use crate::kernels::{Codes, Kernels};

/// The activations of one token.
#[derive(Debug)]
pub struct Row {
    /// The residual stream between layers.
    pub(crate) residual: Aligned<i32>,
    /// The residual stream after attention. Kept apart, so that no operation overwrites its input.
    pub(crate) attended: Aligned<i32>,
    /// Q, K and V, or the gate's two factors.
    pub(crate) projected: Aligned<i32>,
    /// Q, K and V as codes, each head in room enough for wide ones.
    pub(crate) head_codes: Aligned<i32>,
    /// The step and the sum of each head's codes.
    pub(crate) head_steps: Vec<(Scale, i32)>,
    /// Attention's weighted sums.
    pub(crate) mixed: Aligned<i32>,
    /// The input of the next product.
    pub(crate) input: Input,
}

impl Row {
    pub(crate) fn new(config: &Config) -> Result<Self, BackendError> {
        let qkv = config.shape(Projection::Qkv).0;
        let widest_input = (2 * config.hidden).max(config.query_width()).max(config.feed_forward);
        Ok(Self {
            residual: Aligned::new(config.hidden)?,
            attended: Aligned::new(config.hidden)?,
            projected: Aligned::new(qkv.max(2 * config.feed_forward))?,
            head_codes: Aligned::new(qkv / 2)?,
            head_steps: vec![(Scale::ONE, 0); qkv / config.head_dim],
            mixed: Aligned::new(config.query_width())?,
            input: Input { words: Aligned::new(widest_input / 4)?, sums: [0; 2], step: Scale::ONE },
        })
    }
}

/// Narrow codes in one plane, or for the head in two.
#[derive(Debug)]
pub(crate) struct Input {
    words: Aligned<i32>,
    sums: [i32; 2],
    pub(crate) step: Scale,
}

impl Input {
    /// Stores `codes`, which it may change.
    pub(crate) fn set(&mut self, kernels: &dyn Kernels, codes: &mut [i32], levels: Levels, step: Scale) {
        let (high, low) = cast_slice_mut::<i32, i8>(&mut self.words).split_at_mut(codes.len());
        if levels == Levels::Head {
            self.sums[1] = 0;
            for (code, low) in codes.iter_mut().zip(low) {
                let high = (*code + 64) >> 7;
                *low = (*code - (high << 7)) as i8;
                self.sums[1] += i32::from(*low);
                *code = high;
            }
        }
        self.sums[0] = kernels.narrow(codes, high);
        self.step = step;
    }

    pub(crate) fn plane(&self, plane: usize, columns: usize) -> Codes<'_> {
        Codes { words: &self.words[plane * columns / 4..][..columns / 4], sum: self.sums[plane] }
    }
}
