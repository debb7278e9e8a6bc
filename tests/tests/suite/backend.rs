//! What the `ComputeBackend` trait promises beyond what one sequence uses: mixed batches, ranges, listed logits and
//! top-k.

use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

use superslm::{Keep, Kernel};
use superslm_core::synthetic::synthetic;
use superslm_core::{
    BackendError, Batch, ComputeBackend, HeadRows, MAX_TOP_K, Operation, Output, OutputValues, Pass, Patience, Segment,
    TokenLogit, operations, without_waiting,
};
use superslm_cpu::{Cpu, Helpers, Threads};
use superslm_format::{BLOCK, Bytes, ModelFile, Norm, Projection};
use superslm_gpu::{Gpu, Options};

use crate::{synthetic_model, tokens};

/// Everything of one sequence.
struct Member<B: ComputeBackend> {
    tokens: Vec<u32>,
    rows: Vec<B::Row>,
    pages: Vec<Arc<B::Page>>,
    output_buffer: B::OutputBuffer,
}

impl<B: ComputeBackend> Member<B> {
    fn new(backend: &B, tokens: &[u32], pages: impl Iterator<Item = B::Page>) -> Self {
        let mut output_buffer = B::OutputBuffer::default();
        backend.reserve(&mut output_buffer, tokens.len() * backend.file().config().vocabulary).unwrap();
        let rows = tokens.iter().map(|_| backend.new_row().unwrap()).collect();
        Self { tokens: tokens.to_vec(), rows, pages: pages.map(Arc::new).collect(), output_buffer }
    }

    fn rows(&mut self, range: Range<usize>) -> Segment<'_, B> {
        let Self { tokens, rows, pages, output_buffer } = self;
        Segment {
            length: 0,
            position: range.start,
            tokens: &tokens[range.clone()],
            rows: &mut rows[range],
            pages,
            first_result: 0,
            output: Output::AllLogits,
            listed: &[],
            adapter: None,
            output_buffer,
        }
    }

    fn whole(&mut self) -> Segment<'_, B> {
        self.rows(0..self.tokens.len())
    }

    fn results(&mut self, backend: &B, count: usize) -> Vec<i32> {
        loop {
            let mut pass = backend.begin(0).unwrap();
            let results =
                pass.collect(&mut self.output_buffer).unwrap().map(|delivery| delivery.values[..count].to_vec());
            pass.end().and_then(|()| backend.wait(&mut self.output_buffer)).unwrap();
            if let Poll::Ready(results) = results {
                return results;
            }
        }
    }
}

/// Runs `work` as a step of its own, and waits for it.
fn step<B: ComputeBackend, T>(
    backend: &B,
    batch: Batch<'_, '_, B>,
    work: impl FnOnce(&mut B::Pass<'_>, Batch<'_, '_, B>) -> Result<T, BackendError>,
) -> T {
    let mut pass = backend.begin(32).unwrap();
    let outcome = work(&mut pass, batch).unwrap();
    pass.end().unwrap();
    batch.iter_mut().for_each(|segment| backend.wait(segment.output_buffer).unwrap());
    outcome
}

fn alone(tokens: &[u32]) -> Vec<i32> {
    let mut sequence = synthetic_model().sequence().build().unwrap();
    sequence.feed_tokens(tokens, Keep::AllLogits).and_then(|()| sequence.flush()).unwrap();
    sequence.logits().unwrap().to_vec()
}

fn rows_change_batch_in_mid_token<B: ComputeBackend>(backend: &B) {
    let (config, all) = (backend.file().config(), tokens(32));
    // Two members share a pool, with their pages out of order, and one has a pool of its own.
    let mut pool = backend.new_pool(3).unwrap().into_iter().rev();
    let [mut a, mut b] = [(&all[..19], 2), (&all[19..20], 1)]
        .map(|(tokens, pages)| Member::new(backend, tokens, pool.by_ref().take(pages)));
    let mut c = Member::new(backend, &all[20..], backend.new_pool(1).unwrap().into_iter());
    let advance = |done: Range<usize>, batch: Batch<'_, '_, B>| {
        for operation in operations(config, Output::AllLogits).take(done.end).skip(done.start) {
            step(backend, batch, |pass, batch| operation.run(pass, batch));
        }
    };
    advance(0..11, &mut [a.whole(), b.whole()]);
    advance(0..11, &mut [c.whole()]);
    // Taking many rows makes a GPU move the half-done ones.
    let _crowd: Vec<_> = (0..150).map(|_| backend.new_row().unwrap()).collect();
    advance(11..27, &mut [c.whole(), b.whole(), a.whole()]);
    advance(27..usize::MAX, &mut [b.whole()]);
    advance(27..usize::MAX, &mut [a.whole(), c.whole()]);
    for mut member in [a, b, c] {
        let expected = alone(&member.tokens);
        assert!(member.results(backend, expected.len()) == expected);
    }
}

fn operations_are_cut_by_rows_and_outputs_and_repeated<B: ComputeBackend>(backend: &B) {
    type Piece<'a, B> =
        &'a dyn Fn(&mut <B as ComputeBackend>::Pass<'_>, Range<usize>, Batch<'_, '_, B>) -> Result<(), BackendError>;
    let config = backend.file().config();
    let mut member = Member::new(backend, &tokens(21), backend.new_pool(2).unwrap().into_iter());
    let mut piecewise = |outputs: usize, operation: Piece<'_, B>| {
        for rows in [0..2, 0..2, 2..17, 17..21] {
            step(backend, &mut [member.rows(rows)], |pass, batch| {
                let mut starts = (0..outputs).step_by(3 * BLOCK).rev();
                starts.try_for_each(|start| operation(pass, start..outputs.min(start + 3 * BLOCK), batch))
            });
        }
    };
    piecewise(1, &|pass, _, batch| pass.embed(batch));
    for layer in 0..config.layers.len() {
        for &projection in config.layers[layer].projections() {
            piecewise(1, &|pass, _, batch| match projection {
                Projection::Qkv => pass.normalise(Norm::Mixer(layer), batch),
                Projection::Output => pass.attend(layer, batch),
                Projection::GateUp => pass.normalise(Norm::FeedForward(layer), batch),
                _ => pass.gate(config.layers[layer].activation, batch),
            });
            piecewise(config.shape(projection).0, &|pass, outputs, batch| {
                pass.project(layer, projection, outputs, batch)
            });
        }
    }
    piecewise(1, &|pass, _, batch| pass.normalise(Norm::Final, batch));
    piecewise(config.table_rows(), &|pass, outputs, batch| pass.head(HeadRows::Range(outputs), batch));
    let expected = alone(&member.tokens);
    assert!(member.results(backend, expected.len()) == expected);

    let listed = [7000, 0, 17, 18, 17];
    step(backend, &mut [member.whole()], |pass, batch| pass.head(HeadRows::Tokens(&listed), batch));
    let picked: Vec<_> =
        expected.chunks(config.vocabulary).flat_map(|row| listed.map(|token| row[token as usize])).collect();
    assert_eq!(member.results(backend, picked.len()), picked);
}

fn cpu(kernel: Kernel) -> Cpu {
    let file = Arc::new(ModelFile::new(Bytes::new(synthetic()).unwrap()).unwrap());
    Cpu::new(file, kernel, Threads::Pool(2, Arc::new(Helpers::borrowed(rayon::spawn)))).unwrap()
}

#[test]
fn on_every_tier() {
    for backend in Kernel::available().map(cpu) {
        rows_change_batch_in_mid_token(&backend);
        operations_are_cut_by_rows_and_outputs_and_repeated(&backend);
    }
}

#[test]
fn on_the_gpu() {
    let Some(device) = superslm_tests::gpu() else { return };
    for head_on_host in [false, true] {
        let options = Options { head_on_host, binding_limit: 500_000, ..Options::default() };
        let backend = without_waiting(Gpu::open(&device, cpu(Kernel::fastest()).into(), options, Patience::Block))
            .unwrap()
            .unwrap();
        rows_change_batch_in_mid_token(&backend);
        operations_are_cut_by_rows_and_outputs_and_repeated(&backend);
        one_pass_at_a_time_is_timed(&backend);
    }
}

fn one_pass_at_a_time_is_timed(backend: &Gpu) {
    let mut member = Member::new(backend, &tokens(9), backend.new_pool(1).unwrap().into_iter());
    let mut timed = || {
        step(backend, &mut [member.whole()], |pass, batch| {
            operations(backend.file().config(), Output::None).try_for_each(|operation| operation.run(pass, batch))?;
            Ok(pass.start_stopwatch())
        })
    };
    for _ in 0..2 {
        assert_eq!([timed(), timed()], [true, false], "the device must have timestamps");
        assert!(backend.read_stopwatch().is_some_and(|time| !time.is_zero()) && backend.read_stopwatch().is_none());
    }
}

#[test]
fn every_backend_gives_the_likeliest_tokens_in_order() {
    // Most of its logits tie at zero. The rest fall to few of a GPU's threads, which must then narrow them down twice.
    let mut lopsided = superslm_tests::Checkpoint::with_vocabulary(6000);
    let (shape, table) = lopsided.tensors.get_mut("model.embed_tokens.weight").unwrap();
    for (_, row) in table.chunks_mut(shape[1]).enumerate().filter(|(token, _)| token % 256 >= 100) {
        row.fill(0.0);
    }
    for bytes in [synthetic(), crate::convert::bytes(&lopsided)] {
        let file = Arc::new(ModelFile::new(Bytes::new(bytes).unwrap()).unwrap());
        let cpu = Arc::new(Cpu::new(file, Kernel::fastest(), Threads::Caller).unwrap());
        top_k_is_the_start_of_the_sorted_logits(&*cpu);
        let Some(device) = superslm_tests::gpu() else { continue };
        for head_on_host in [false, true] {
            let options = Options { head_on_host, binding_limit: 500_000, ..Options::default() };
            let gpu = without_waiting(Gpu::open(&device, Arc::clone(&cpu), options, Patience::Block)).unwrap();
            top_k_is_the_start_of_the_sorted_logits(&gpu.unwrap());
        }
    }
}

fn top_k_is_the_start_of_the_sorted_logits<B: ComputeBackend>(backend: &B) {
    let (config, count) = (backend.file().config(), backend.file().token_count());
    let outputs = [Output::AllLogits, Output::TopK(1), Output::TopK(40), Output::TopK(MAX_TOP_K)];
    let mut members = outputs.map(|_| Member::new(backend, &[5, 77, 20], backend.new_pool(1).unwrap().into_iter()));
    let mut batch: Vec<_> =
        members.iter_mut().zip(outputs).map(|(member, output)| Segment { output, ..member.whole() }).collect();
    for operation in operations(config, Output::None).chain([Operation::Normalise(Norm::Final)]) {
        step(backend, &mut batch, |pass, batch| operation.run(pass, batch));
    }
    for operation in [Operation::Head(0..BLOCK), Operation::Head(BLOCK..config.table_rows()), Operation::TopK] {
        step(backend, &mut batch, |pass, batch| operation.run(pass, batch));
    }
    drop(batch);

    let all = members[0].results(backend, 3 * config.vocabulary);
    for (member, output) in members.iter_mut().zip(outputs) {
        let Output::TopK(k) = output else { continue };
        let values = member.results(backend, 3 * 2 * k);
        for (slot, logits) in all.chunks(config.vocabulary).enumerate() {
            let mut sorted: Vec<_> =
                (0..).zip(&logits[..count]).map(|(token, &logit)| TokenLogit { token, logit }).collect();
            sorted.sort_by_key(|entry| std::cmp::Reverse(entry.logit));
            assert_eq!(output.read(config, &[], &values, slot..slot + 1), OutputValues::TopK(&sorted[..k]));
        }
    }
}
