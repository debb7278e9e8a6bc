//! Programs from four threads at once on one pool.

use std::sync::Arc;

use proptest::strategy::{Strategy, ValueTree};
use superslm::Model;
use superslm_tests::Meter;

use super::operation::{Operation, operation};
use super::world::World;
use super::{adapters, assert_is_empty, runner};
use crate::{pool, tiny};

const THREADS: usize = 4;
const ROUNDS: usize = 10;
const PROGRAM: usize = 100;

fn soak(operations: usize) {
    let helper = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap());
    let (model, oracle) = (crate::threads::borrowing(2, &helper).load(tiny()).unwrap(), Model::load(tiny()).unwrap());
    let ([adapters, _kept], pool) = ([&oracle, &model].map(adapters), pool(&model, 2000));
    let pools = [pool.clone(), pool.clone()];
    let run = |seed: usize| {
        let before = Meter::held();
        {
            let (mut runner, programs) =
                (runner(1, seed as u64), proptest::collection::vec((0..60usize, operation()), PROGRAM));
            for _ in 0..operations / (THREADS * ROUNDS * PROGRAM) {
                let program: Vec<(usize, Operation)> = programs.new_tree(&mut runner).unwrap().current();
                World::new(&oracle, &adapters, &pools).run(program);
            }
        }
        Meter::held() - before
    };
    // One thread may free what another allocated, so only the sum means anything.
    let growth: [isize; ROUNDS] = std::array::from_fn(|round| {
        let before = helper.install(Meter::held);
        let growth: isize = std::thread::scope(|scope| {
            let threads: [_; THREADS] =
                std::array::from_fn(|thread| scope.spawn(move || run(round * THREADS + thread)));
            threads.map(|thread| thread.join().unwrap()).iter().sum()
        });
        assert_is_empty(&pool);
        growth + helper.install(Meter::held) - before
    });
    println!("bytes kept by each round: {growth:?}");
    // Spare workspaces and logits grow now and then, to the most that were needed at once, and the pool remembers its
    // last few prefixes. A leak would show in every round.
    assert!(growth[1..].iter().any(|&bytes| bytes < 2048) && growth[1..].iter().sum::<isize>() < 1 << 20, "{growth:?}");
}

#[test]
fn briefly() {
    soak(8000);
}

#[test]
#[ignore = "slow: .ci/soak runs it"]
fn for_a_hundred_thousand_operations() {
    soak(100_000);
}
