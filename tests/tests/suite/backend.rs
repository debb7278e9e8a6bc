//! What the `Backend` trait promises beyond what one sequence uses: mixed batches, ranges and listed logits.

use std::sync::Arc;
use std::task::Poll;

use superslm::plumbing::synthetic;
use superslm::{Keep, Kernel};
use superslm_core::{Backend, Cursor, Goal, Logits, Pass, Segment};
use superslm_cpu::{Cpu, Threads};
use superslm_format::{BLOCK, Bytes, ModelFile, Norm, Projection};

use crate::{synthetic_model, tokens};

/// Everything of one sequence.
struct Member<B: Backend> {
    tokens: Vec<u32>,
    rows: Vec<B::Row>,
    pages: Vec<Arc<B::Page>>,
    outbox: B::Outbox,
}

impl<B: Backend> Member<B> {
    fn new(backend: &B, tokens: &[u32]) -> Self {
        let mut outbox = B::Outbox::default();
        backend.reserve(&mut outbox, tokens.len() * backend.file().config().vocabulary).unwrap();
        let rows = tokens.iter().map(|_| backend.new_row().unwrap()).collect();
        Self {
            tokens: tokens.to_vec(),
            rows,
            pages: (0..2).map(|_| Arc::new(backend.new_page().unwrap())).collect(),
            outbox,
        }
    }

    fn rows(&mut self, range: std::ops::Range<usize>) -> Segment<'_, B> {
        let Self { tokens, rows, pages, outbox } = self;
        Segment {
            position: range.start,
            tokens: &tokens[range.clone()],
            rows: &mut rows[range],
            pages,
            first_result: 0,
            outbox,
        }
    }

    fn whole(&mut self) -> Segment<'_, B> {
        self.rows(0..self.tokens.len())
    }

    fn results(&mut self, pass: &mut B::Pass<'_>, count: usize) -> Vec<i32> {
        let Poll::Ready(delivery) = pass.collect(&mut self.outbox).unwrap() else { panic!("work is in flight") };
        delivery.values[..count].to_vec()
    }
}

fn backends() -> impl Iterator<Item = Cpu> {
    let file = Arc::new(ModelFile::new(Bytes::new(synthetic()).unwrap()).unwrap());
    Kernel::available().map(move |kernel| Cpu::new(file.clone(), kernel, Threads::Rayon(2, None)).unwrap())
}

fn alone(tokens: &[u32]) -> Vec<i32> {
    let mut sequence = synthetic_model().sequence().build().unwrap();
    sequence.feed_tokens(tokens, Keep::AllLogits).and_then(|()| sequence.flush()).unwrap();
    sequence.logits().unwrap().to_vec()
}

#[test]
fn a_row_can_change_batch_in_mid_token() {
    for backend in backends() {
        let (config, all) = (backend.file().config(), tokens(32));
        let [mut a, mut b, mut c] = [&all[..19], &all[19..20], &all[20..]].map(|tokens| Member::new(&backend, tokens));
        let mut pass = backend.begin(32).unwrap();
        let mut advance = |mut cursor: Cursor, batch: &mut [Segment<'_, Cpu>], mut units| {
            cursor.advance(config, Goal::Logits, &mut pass, batch, &mut units).unwrap();
            cursor
        };
        let one = advance(Cursor::default(), &mut [a.whole(), b.whole()], 1);
        advance(Cursor::default(), &mut [c.whole()], 1);
        let four = advance(one, &mut [c.whole(), b.whole(), a.whole()], 3);
        advance(four, &mut [b.whole()], 9);
        advance(four, &mut [a.whole(), c.whole()], 9);
        for mut member in [a, b, c] {
            let expected = alone(&member.tokens);
            assert!(member.results(&mut pass, expected.len()) == expected);
        }
    }
}

#[test]
fn operations_can_be_cut_by_rows_and_outputs_and_repeated() {
    for backend in backends() {
        let (config, mut member) = (backend.file().config(), Member::new(&backend, &tokens(21)));
        let mut pass = backend.begin(21).unwrap();
        let mut piecewise = |outputs: usize, operation: &dyn Fn(&mut _, _, &mut [Segment<'_, Cpu>])| {
            for rows in [0..2, 0..2, 2..17, 17..21] {
                for start in (0..outputs).step_by(2 * BLOCK).rev() {
                    operation(&mut pass, start..outputs.min(start + 2 * BLOCK), &mut [member.rows(rows.clone())]);
                }
            }
        };
        type Cpus<'a> = <Cpu as Backend>::Pass<'a>;
        piecewise(1, &|pass: &mut Cpus<'_>, _, batch| pass.embed(batch).unwrap());
        for layer in 0..config.layers {
            for projection in Projection::ALL {
                piecewise(1, &|pass, _, batch| {
                    match projection {
                        Projection::Qkv => pass.normalise(Norm::Attention(layer), batch),
                        Projection::Output => pass.attend(layer, batch),
                        Projection::GateUp => pass.normalise(Norm::FeedForward(layer), batch),
                        Projection::Down => pass.gate(batch),
                    }
                    .unwrap();
                });
                piecewise(config.shape(projection).0, &|pass, outputs, batch| {
                    pass.project(layer, projection, outputs, batch).unwrap()
                });
            }
        }
        piecewise(1, &|pass, _, batch| pass.normalise(Norm::Final, batch).unwrap());
        piecewise(config.table_rows(), &|pass, outputs, batch| pass.head(Logits::Range(outputs), batch).unwrap());
        let expected = alone(&member.tokens);
        assert!(member.results(&mut pass, expected.len()) == expected);

        let listed = [7000, 0, 17, 18, 17];
        pass.head(Logits::Tokens(&listed), &mut [member.whole()]).unwrap();
        let picked: Vec<_> =
            expected.chunks(config.vocabulary).flat_map(|row| listed.map(|token| row[token as usize])).collect();
        assert_eq!(member.results(&mut pass, picked.len()), picked);
    }
}
