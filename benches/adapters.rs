//! What a rank-16 adapter on every projection costs.

use superslm::{Adapter, Keep};
use superslm_core::synthetic::random_adapter;
use superslm_tests::bench::{Times, in_turn, model, prefill, report, rounds};

fn main() {
    let (model, rounds, file) = (model(), rounds(16), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, random_adapter(&model, "pirate", 16)).unwrap();
    let (mut loads, mut switches) = (Times::default(), Times::default());
    let adapters: Vec<_> = (0..rounds).map(|_| loads.of(|| Adapter::open(&model, &file)).unwrap()).collect();

    let mut sequences = [None, Some(&adapters[0])].map(|adapter| model.sequence().adapter(adapter).build().unwrap());
    report("decode, without and with", in_turn(&mut sequences, 16 * rounds, |sequence| prefill(sequence, 1)));
    report("prefill, without and with", in_turn(&mut sequences, rounds, |sequence| prefill(sequence, 64)));
    for adapter in [None, Some(&adapters[0])].repeat(rounds) {
        let sequence = &mut sequences[1];
        switches.of(|| sequence.set_adapter(adapter).and_then(|()| sequence.feed("Hi", Keep::Nothing))).unwrap();
    }
    println!("load: {:.2?}\nswitch, with queueing the next turn: {:.2?}", loads.median(), switches.median());
}
