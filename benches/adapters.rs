//! What a rank-16 adapter on every projection costs. `MODEL` may name a `.sslm` file instead of SmolLM2-135M.

use std::time::{Duration, Instant};

use superslm::plumbing::random_adapter;
use superslm::{Adapter, Keep, Model, Sequence};

fn timed<T>(times: &mut Vec<Duration>, work: impl FnOnce() -> T) -> T {
    let (start, outcome) = (Instant::now(), work());
    times.push(start.elapsed());
    outcome
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// Feeds `length` tokens to each in turn, so that the machine's moods fall on both alike.
fn compare(name: &str, sequences: &mut [Sequence; 2], length: u32, rounds: usize) {
    let (tokens, mut times): (Vec<_>, [Vec<_>; 2]) = ((0..length).collect(), Default::default());
    for _ in 0..rounds {
        for (sequence, times) in sequences.iter_mut().zip(&mut times) {
            timed(times, || sequence.feed_tokens(&tokens, Keep::Logits).and_then(|()| sequence.flush())).unwrap();
        }
    }
    let [without, with] = times.map(median);
    println!(
        "{name:<8}{without:.2?} without, {with:.2?} with: {:+.1}%",
        100.0 * (with.div_duration_f64(without) - 1.0)
    );
}

fn main() {
    let rounds = if std::env::args().any(|argument| argument == "--bench") { 16 } else { 1 };
    let model = match std::env::var_os("MODEL") {
        Some(path) => Model::builder().threads(2).open(path),
        None => Model::builder().threads(2).load(superslm_tests::smol().expect("the model downloads").bytes.clone()),
    };
    let (model, file) = (model.unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, random_adapter(&model, "pirate", 16)).unwrap();
    let (mut loads, mut switches) = Default::default();
    let adapters: Vec<_> = (0..rounds).map(|_| timed(&mut loads, || Adapter::open(&model, &file)).unwrap()).collect();

    let mut sequences = [None, Some(&adapters[0])].map(|adapter| model.sequence().adapter(adapter).build().unwrap());
    compare("decode", &mut sequences, 1, 16 * rounds);
    compare("prefill", &mut sequences, 64, rounds);
    for adapter in [None, Some(&adapters[0])].repeat(rounds) {
        let sequence = &mut sequences[1];
        timed(&mut switches, || sequence.set_adapter(adapter).and_then(|()| sequence.feed("Hi", Keep::Nothing)))
            .unwrap();
    }
    println!("load    {:.2?}\nswitch  {:.2?}, with queueing the next turn", median(loads), median(switches));
}
