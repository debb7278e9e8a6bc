//! What the benchmarks of whole models share. `MODEL` may name a `.sslm` file instead of SmolLM2-135M.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use superslm::{Model, ModelBuilder};

/// The model's file.
pub fn path() -> &'static PathBuf {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| {
        std::env::var_os("MODEL").map(PathBuf::from).unwrap_or_else(|| {
            let path = std::env::current_exe().unwrap().with_extension("sslm");
            std::fs::write(&path, &crate::smol().expect("the model downloads").bytes).unwrap();
            path
        })
    })
}

/// Two threads, on the tier that `KERNEL` names or else the fastest.
pub fn builder() -> ModelBuilder {
    let named = |name: String| superslm::Kernel::available().find(|kernel| kernel.name() == name).expect("a tier");
    std::env::var("KERNEL").map(named).into_iter().fold(Model::builder().threads(2), ModelBuilder::kernel)
}

/// The model, opened with that.
pub fn model() -> Model {
    builder().open(path()).unwrap()
}

/// `count` under `cargo bench`, and 1 under `cargo test`, which only checks that a benchmark runs.
pub fn rounds(count: usize) -> usize {
    if std::env::args().any(|argument| argument == "--bench") { count } else { 1 }
}

/// How long something took, each time.
#[derive(Debug, Default)]
pub struct Times(Vec<Duration>);

impl Times {
    /// Does it once more.
    pub fn of<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (start, outcome) = (Instant::now(), std::hint::black_box(work()));
        self.0.push(start.elapsed());
        outcome
    }

    /// The usual time.
    pub fn median(mut self) -> Duration {
        self.0.sort();
        self.0[self.0.len() / 2]
    }
}

/// The median time of `work` on each of `subjects`. They take turns, so that the machine's moods fall on all alike.
pub fn in_turn<T, const N: usize>(subjects: &mut [T; N], rounds: usize, mut work: impl FnMut(&mut T)) -> [Duration; N] {
    let mut times = std::array::from_fn(|_| Times::default());
    for _ in 0..rounds {
        subjects.iter_mut().zip(&mut times).for_each(|(subject, times)| times.of(|| work(subject)));
    }
    times.map(Times::median)
}

/// Prefills `count` arbitrary tokens, with the logits of the last.
pub fn prefill(sequence: &mut superslm::Sequence, count: u32) {
    let tokens: Vec<_> = (0..count).map(|index| index * 7919 % 953).collect();
    sequence.feed_tokens(&tokens, superslm::Keep::Logits).and_then(|()| sequence.flush()).unwrap();
}

/// English text of about so many tokens.
pub fn prose(model: &Model, tokens: usize) -> String {
    const TEXT: &str = "Emberfall is a mining town in the northern mountains. Its smith keeps a forge beside the river, where \
        travellers mend their swords before the long road. Wolves came down last winter, and the old tunnels have been shut since. ";
    let all = model.tokenize(&TEXT.repeat(tokens.div_ceil(20))).unwrap();
    model.detokenize(&all[..tokens]).unwrap()
}

/// Prints two times, and how much longer the second is.
pub fn report(name: &str, [first, second]: [Duration; 2]) {
    println!("{name}: {first:.2?}, {second:.2?}: {:+.1}%", 100.0 * (second.div_duration_f64(first) - 1.0));
}
