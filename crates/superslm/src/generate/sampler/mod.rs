//! Picks the next token from logits, in integers. `docs/internals/sampling.md` specifies every step.

mod candidates;
mod choose;
mod damped;
mod decoder;
mod loops;
mod sample;
#[cfg(test)]
mod tests;

pub(crate) use candidates::logit_of;
pub(crate) use choose::{Past, Sampler};
pub use decoder::Decoder;
pub(crate) use decoder::{Damping, MAX_BIASES, Sampling, Strategy};
