//! The tests that span the crates, in one binary because linking is slow.

mod accuracy;
mod allocation;
mod backend;
mod convert;
mod determinism;
mod float;
mod loader;
mod sequence;
mod threads;
mod tokenizer;

use superslm::Model;
use superslm::plumbing::synthetic;

fn synthetic_model() -> Model {
    Model::load(synthetic()).unwrap()
}

/// Arbitrary tokens of the synthetic model.
fn tokens(count: usize) -> Vec<u32> {
    (0..count as u32).map(|index| (index * index + 7 * index) % 953).collect()
}
