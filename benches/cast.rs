//! What a cast costs apart from the model's work.

use criterion::{BenchmarkId, Criterion};
use superslm::{Budget, Cast, Model, PrefixPool};
use superslm_core::synthetic::{SYNTHETIC, layers, random_model};
use superslm_format::Config;

const CONTEXT: usize = 1 << 16;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let model = Model::load(random_model(&Config { layers: layers(1), context: CONTEXT, ..SYNTHETIC })).unwrap();
    let pool = PrefixPool::builder(&model).tokens(2 * CONTEXT).build().unwrap();
    let world = pool.prefix("Emberfall is a mining town.").unwrap();

    let mut town: Vec<_> = (0..500).map(|_| world.sequence().tokens(64).build().unwrap()).collect();
    let mut cast = Cast::new();
    // Their first idle steps prefill the world.
    while cast.step(&mut town, &mut Budget::unlimited()).is_working() {}
    criterion.bench_function("step/500 idle", |timer| timer.iter(|| cast.step(&mut town, &mut Budget::layers(8))));

    for tokens in [512, CONTEXT] {
        let builder = world.sequence().tokens(tokens);
        criterion.bench_with_input(BenchmarkId::new("build", tokens), &builder, |timer, builder| {
            timer.iter(|| builder.clone().build().unwrap());
        });
        let mut sequence = builder.build().unwrap();
        criterion.bench_function(&format!("reset/{tokens}"), |timer| timer.iter(|| sequence.reset()));
    }
    criterion.final_summary();
}
