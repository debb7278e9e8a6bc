//! Each operation of a layer and the head, on every tier, for one row and for a full batch.

use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, Throughput};
use superslm::Kernel;
use superslm_core::synthetic::{SYNTHETIC, random_model, random_packed_model};
use superslm_core::{
    BackendError, Batch, ComputeBackend, HeadRows, MAX_BATCH, Output, PAGE, Pass, Segment, operations,
};
use superslm_cpu::{Cpu, CpuPass, Threads};
use superslm_format::{Bytes, Config, LayerSpec, Layers, ModelFile, Norm, Projection};

/// One layer of SmolLM2-360M. It stays in the cache, so these figures are of arithmetic and not of memory.
const SHAPE: Config = Config {
    layers: Layers::repeat(LayerSpec::transformer(false, false), 1),
    hidden: 960,
    feed_forward: 2560,
    heads: 15,
    kv_heads: 5,
    head_dim: 64,
    vocabulary: 4096,
    ..SYNTHETIC
};
/// Tokens before the measured rows.
const DEPTH: usize = 1024;

type Operation<'a> = &'a dyn Fn(&mut CpuPass<'_>, Batch<'_, '_, Cpu>) -> Result<(), BackendError>;

/// Measures `operation`, which handles `elements` for each row, after `prepare` has made its input.
fn measure(criterion: &mut Criterion, name: &str, elements: usize, prepare: Operation<'_>, operation: Operation<'_>) {
    let bytes = if name.ends_with("int4") { random_packed_model(&SHAPE) } else { random_model(&SHAPE) };
    let file = Arc::new(ModelFile::new(Bytes::new(bytes).unwrap()).unwrap());
    let mut group = criterion.benchmark_group(name);
    for kernel in Kernel::available() {
        let cpu = Cpu::new(file.clone(), kernel, Threads::Caller).unwrap();
        let mut pages: Vec<_> = cpu.new_pool((DEPTH + MAX_BATCH) / PAGE).unwrap().into_iter().map(Arc::new).collect();
        let mut rows: Vec<_> = (0..MAX_BATCH).map(|_| cpu.new_row().unwrap()).collect();
        let (tokens, mut output_buffer) = ((0..MAX_BATCH as u32).collect::<Vec<_>>(), Default::default());
        cpu.reserve(&mut output_buffer, MAX_BATCH * SHAPE.vocabulary).unwrap();
        let mut pass = cpu.begin(DEPTH + MAX_BATCH).unwrap();
        for count in [1, MAX_BATCH] {
            let (tokens, rows, pages) = (&tokens[..count], &mut rows[..count], &mut pages[..]);
            let batch = &mut [Segment {
                length: 0,
                position: DEPTH,
                tokens,
                rows,
                pages,
                first_result: DEPTH,
                output: Output::AllLogits,
                listed: &[],
                adapter: None,
                output_buffer: &mut output_buffer,
            }];
            operations(&SHAPE, Output::None).try_for_each(|operation| operation.run(&mut pass, batch)).unwrap();
            prepare(&mut pass, batch).unwrap();
            group.throughput(Throughput::Elements((count * elements) as u64));
            group.bench_function(BenchmarkId::new(kernel.name(), count), |timer| {
                timer.iter(|| operation(&mut pass, batch))
            });
        }
    }
}

fn main() {
    let criterion = &mut Criterion::default().configure_from_args();
    let nothing: Operation<'_> = &|_, _| Ok(());
    let normalise: Operation<'_> = &|pass, batch| pass.normalise(Norm::Mixer(0), batch);
    measure(criterion, "normalise", SHAPE.hidden, nothing, normalise);
    measure(criterion, "gate", SHAPE.feed_forward, nothing, &|pass, batch| {
        pass.gate(superslm_format::Activation::Silu, batch)
    });
    measure(criterion, "attend", 2 * DEPTH * SHAPE.query_width(), nothing, &|pass, batch| pass.attend(0, batch));
    for (name, projection, prepare) in [
        ("gate_up", Projection::GateUp, normalise),
        ("gate_up_int4", Projection::GateUp, normalise),
        ("down", Projection::Down, nothing),
    ] {
        let (outputs, inputs) = SHAPE.shape(projection);
        measure(criterion, name, outputs * inputs, prepare, &|pass, batch| {
            pass.project(0, projection, 0..outputs, batch)
        });
    }
    let head: Operation<'_> = &|pass, batch| pass.head(HeadRows::Range(0..SHAPE.vocabulary), batch);
    measure(
        criterion,
        "head",
        SHAPE.vocabulary * SHAPE.hidden,
        &|pass, batch| pass.normalise(Norm::Final, batch),
        head,
    );
    criterion.final_summary();
}
