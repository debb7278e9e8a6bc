use superslm_core::{BackendError, Scale};
use superslm_format::{BLOCK, Config, Module, Projection, QUAD, limits};

use crate::aligned::Aligned;
use crate::codes::{CodeBuffer, NarrowHead};

/// The activations of one token.
#[derive(Debug)]
pub struct Row {
    /// The residual stream between layers.
    pub(crate) residual: Aligned<i32>,
    /// The residual stream after the mixer. Kept apart, so that no operation overwrites its input.
    pub(crate) attended: Aligned<i32>,
    /// The result of a matmul that is not added to the residual stream.
    pub(crate) projected: Aligned<i32>,
    /// Each head of Q, K and V.
    pub(crate) heads: Vec<CodeBuffer>,
    /// The same, if they are too narrow for those.
    pub(crate) narrow_heads: Vec<NarrowHead>,
    /// Attention's weighted sums, or a convolution's input as the KV cache keeps it.
    pub(crate) mixed: Aligned<i32>,
    /// The input of the next matmul; for the head, its high plane.
    pub(crate) input: CodeBuffer,
    /// The low plane of the head's input.
    pub(crate) low_plane: CodeBuffer,
    /// For each module of the next matmul.
    pub(crate) middles: Vec<Middle>,
}

/// The values between an adapter's two matrices.
#[derive(Debug)]
pub(crate) struct Middle {
    /// Of each four, the first and the third, and then the other two. None is past 2^14 in size.
    pub(crate) pairs: Aligned<[[i16; 2]; 2]>,
    /// Their sum, for instructions that need their other factor unsigned.
    pub(crate) sum: i32,
    pub(crate) scale: Scale,
}

impl Middle {
    pub(crate) fn new() -> Result<Self, BackendError> {
        Ok(Self { pairs: Aligned::new(limits::RANK / QUAD)?, sum: 0, scale: Scale::ONE })
    }

    /// Takes as many values as the module's rank.
    pub(crate) fn set(&mut self, values: &[i32], scale: Scale) {
        for (pairs, &[a, b, c, d]) in self.pairs.iter_mut().zip(values.as_chunks().0) {
            *pairs = [[a as i16, c as i16], [b as i16, d as i16]];
        }
        (self.sum, self.scale) = (values.iter().sum(), scale);
    }
}

impl Row {
    pub(crate) fn new(config: &Config) -> Result<Self, BackendError> {
        let qkv = config.shape(Projection::Qkv).0;
        let (wide, narrow) =
            if config.head_dim < BLOCK { (0, qkv / config.head_dim) } else { (qkv / config.head_dim, 0) };
        let heads = (0..wide).map(|_| CodeBuffer::new(config.head_dim / 2));
        Ok(Self {
            residual: Aligned::new(config.hidden)?,
            attended: Aligned::new(config.hidden)?,
            projected: Aligned::new(config.widest_output())?,
            heads: heads.collect::<Result<_, _>>()?,
            narrow_heads: vec![NarrowHead::new(); narrow],
            mixed: Aligned::new(config.query_width().max(1 + config.hidden / 2))?,
            input: CodeBuffer::new(config.widest_input() / 4)?,
            low_plane: CodeBuffer::new(config.hidden / 4)?,
            middles: (0..Module::MOST_STACKED).map(|_| Middle::new()).collect::<Result<_, _>>()?,
        })
    }

    /// The residual stream between layers.
    pub fn residual(&self) -> &[i32] {
        &self.residual
    }

    /// Adds the codes of the next matmul's input to `codes`, and gives their scale. Of the head's, the high plane.
    pub fn append_input(&self, codes: &mut Vec<i8>) -> Scale {
        self.input.append_narrow(codes);
        self.input.scale
    }

    /// Takes up a row that has come through some layers elsewhere.
    pub fn set_residual(&mut self, values: &[i32]) {
        self.residual.copy_from_slice(values);
    }
}
