//! SmolLM2's tokenizer on one long word. Time is linear if the throughput is the same at each length.

use criterion::{BenchmarkId, Criterion, Throughput};

fn main() {
    let model = &superslm_tests::smol().expect("the benchmark needs SmolLM2").model;
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut state = 1u32;
    let mut letter = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        char::from(b'a' + ((state >> 16) % 26) as u8)
    };
    let random: String = (0..1 << 20).map(|_| letter()).collect();
    let prose = "Mara mended 12 swords before noon, and didn't stop.\n".repeat(1 << 15);
    for (name, text) in [("one_letter", "a".repeat(1 << 20)), ("random_letters", random), ("prose", prose)] {
        let mut group = criterion.benchmark_group(name);
        for length in [1 << 16, 1 << 18, 1 << 20] {
            group.throughput(Throughput::Bytes(length as u64));
            group.bench_function(BenchmarkId::from_parameter(length), |timer| {
                timer.iter(|| model.tokenize(&text[..length]))
            });
        }
    }
    criterion.final_summary();
}
