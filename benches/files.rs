//! Opening a model from a warm cache, and a full save beside a hash and a copy of its bytes.

use sha2::{Digest as _, Sha256};
use superslm::Model;
use superslm_tests::bench::{Times, builder, in_turn, model, path, prefill, report, rounds};

fn main() {
    let (model, tokens, rounds) = (model(), rounds(4000), rounds(9));
    let open = |builder: &mut superslm::ModelBuilder| drop(builder.clone().open(path()).unwrap());
    report("opening, on two threads and on one", in_turn(&mut [builder(), Model::builder()], rounds, open));

    // SAFETY: nothing writes to the benchmark's model while it runs.
    let map = |builder: &mut superslm::ModelBuilder| drop(unsafe { builder.clone().open_mapped(path()) }.unwrap());
    report("mapping, on two threads and on one", in_turn(&mut [builder(), Model::builder()], rounds, map));

    let mut sequence = model.sequence().tokens(tokens).build().unwrap();
    prefill(&mut sequence, tokens as u32);
    let (mut plain, mut saves) = (Times::default(), Times::default());
    for _ in 0..rounds {
        let saved = saves.of(|| {
            sequence.request_full_save().and_then(|()| sequence.flush()).unwrap();
            sequence.take_full_save().unwrap()
        });
        plain.of(|| (Sha256::digest(&saved), saved.clone()));
    }
    report("a hash and a copy, and a full save", [plain, saves].map(Times::median));
}
