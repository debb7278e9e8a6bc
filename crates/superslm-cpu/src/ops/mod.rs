//! The operations of the forward pass, over a batch, in terms of the kernels.

mod adapt;
mod attend;
mod convolve;
mod matmul;
mod narrow_heads;
mod project;
mod rows;
mod softmax;
mod tally;

pub(crate) use adapt::adapt;
pub(crate) use attend::{attend, store};
pub(crate) use convolve::convolve;
pub(crate) use project::{head, project};
pub(crate) use rows::{add_normalised, embed, gate, hidden, normalise};
use superslm_core::Scale;
use superslm_core::fixed::ACTIVATION_POINT;

const ACTIVATION_UNIT: Scale = Scale::new(1, -ACTIVATION_POINT);
