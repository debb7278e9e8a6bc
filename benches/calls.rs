//! How long each call keeps a frame. `MODEL` may name a `.sslm` file instead of SmolLM2-135M.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use superslm::{Budget, Cast, Decoder, Model, PrefixPool, Request, Schema, Sequence, SequenceBuilder, Turn};
use superslm_tests::bench::{path, prose, rounds};

const BUDGET: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Times(BTreeMap<&'static str, Vec<Duration>>);

impl Times {
    fn of<T>(&mut self, name: &'static str, work: impl FnOnce() -> T) -> T {
        let (start, outcome) = (Instant::now(), work());
        self.0.entry(name).or_default().push(start.elapsed());
        outcome
    }

    /// Steps until the work that was asked for is done, and for as long as it then takes to free a full save.
    fn steps(&mut self, name: &'static str, sequence: &mut Sequence) {
        let mut more = 8;
        while more > 0 && self.of(name, || sequence.step(&mut Budget::time(BUDGET))).unwrap().is_working() {
            if sequence.status().is_working() { sequence.wait().unwrap() } else { more -= 1 }
        }
    }

    fn print(self, title: &str) {
        println!("{title}: median, 99th percentile and most, in milliseconds");
        for (name, mut times) in self.0 {
            times.sort();
            let [median, p99, most] =
                [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3);
            println!("  {name:<34}{median:>7.3}{p99:>8.3}{most:>8.3}");
        }
    }
}

/// Every call, on a conversation that fills the default size.
fn calls(title: &str, builder: &SequenceBuilder, pool: Option<&PrefixPool>) {
    let mut times = Times::default();
    let builder = builder.clone().tokens(256 * rounds(8));
    let mut mara = times.of("build", || builder.clone().build()).unwrap();
    let (model, turn) = (mara.model().clone(), Turn::new(prose(mara.model(), 20), prose(mara.model(), 30)));
    while mara.free_tokens() > 70 {
        times.of("add_turn", || mara.add_turn(turn.clone())).unwrap();
    }
    mara.flush().unwrap();
    for _ in 0..rounds(9) {
        let small = times.of("save", || mara.save());
        times.of("history and digest", || (mara.history(), mara.digest()));
        times.of("request_full_save", || mara.request_full_save()).unwrap();
        times.steps("step, making a full save", &mut mara);
        let full = times.of("take_full_save", || mara.take_full_save()).unwrap();

        let mut other = times.of("fork", || mara.fork()).unwrap();
        times.of("ask, which forgets", || other.ask("Can you mend this sword?")).unwrap();
        times.of("cancel", || other.cancel());
        if let Some(prefix) = other.prefix() {
            times.of("rebase", || other.rebase(&prefix)).unwrap();
            times.of("extend", || prefix.extend(" You are Mara.")).unwrap();
        }
        times.of("load, small", || other.load(&small)).unwrap();
        times.of("load, full and lent", || other.load(&full)).unwrap();
        Times::default().steps("", &mut other);
        let copy = full.clone();
        times.of("load, full and given", || other.load(copy)).unwrap();
        times.steps("step, taking in a full save", &mut other);
        times.of("drop", || drop(other));
        let restore = || pool.map_or_else(|| model.restore(&small), |pool| pool.restore(&small)).build();
        times.of("restore, small", restore).unwrap();
        let other = times.of("restore, full and given", || {
            if let Some(pool) = pool { pool.restore(full) } else { model.restore(full) }.build()
        });
        Times::default().steps("", &mut other.unwrap());
        times.of("build", || builder.clone().build()).unwrap();
    }
    times.print(title);
}

fn first_asks(model: &Model) {
    let mut times = Times::default();
    let pool = PrefixPool::builder(model).sequences(500, 64).build().unwrap();
    for _ in 0..rounds(3) {
        let mut town: Vec<_> = (0..500).map(|_| pool.sequence().build().unwrap()).collect();
        times.of("500 first asks together", || {
            town.iter_mut().for_each(|member| member.ask(Request::raw("Hi").max_tokens(1)).unwrap())
        });
        Cast::new().step(&mut town, &mut Budget::unlimited());
    }
    times.print("a crowd");
}

/// Replies whose every token takes long on the host.
fn long_chores(model: &Model) {
    let pattern = r#"{"type": "string", "pattern": "^[A-Za-z ,.!?]+$", "minLength": 60, "maxLength": 200}"#;
    let request = Request::new("Tell me about your forge.").max_tokens(60);
    let mut times = Times::default();
    for seed in 0..rounds(8) as u64 {
        let sampler = Decoder::sample(seed);
        let requests = [
            ("step, plain", request.clone().decoder(sampler.clone())),
            (
                "step, top_k(0)",
                request.clone().decoder(sampler.clone().temperature(1.0).top_k(0).min_p(0.0).top_p(1.0)),
            ),
            (
                "step, a regex",
                request.clone().decoder(sampler.clone()).schema(&Schema::regex(model, r"[^\n]{20,200}").unwrap()),
            ),
            (
                "step, a pattern with maxLength",
                request.clone().decoder(sampler).schema(&Schema::json(model, pattern).unwrap()),
            ),
        ];
        for (name, request) in requests {
            let mut mara = model.sequence().tokens(200).build().unwrap();
            mara.ask(request).unwrap();
            times.steps(name, &mut mara);
        }
    }
    times.print("replies");
}

fn main() {
    for (mode, builder) in [("", Model::builder()), (", in the background", Model::builder().background(1))] {
        let model = builder.open(path()).unwrap();
        let pool = PrefixPool::builder(&model).prefixes(2, 1000).sequences(2, 2048).build().unwrap();
        let world = pool.prefix(prose(&model, 10 * rounds(100))).unwrap();
        calls(&format!("on a world of 1,000 tokens{mode}"), &world.sequence(), Some(&pool));
        if mode.is_empty() {
            calls("with no pool", &model.sequence(), None);
            first_asks(&model);
            long_chores(&model);
        }
    }
}
