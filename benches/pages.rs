//! What decoding costs with scattered pages, with a long context, and with a shared prefix.

use superslm::{Budget, Cast, Keep, Model, PrefixPool, Sequence};
use superslm_core::PAGE;
use superslm_core::random::split_mix;
use superslm_tests::bench::{in_turn, model, prefill, report, rounds};

const ROOM: usize = 256;
const CAST: usize = 16;

fn at_depth(pool: &PrefixPool, depth: usize) -> Sequence {
    let mut sequence = pool.sequence().tokens(depth + ROOM).build().unwrap();
    prefill(&mut sequence, depth as u32);
    sequence
}

fn pool(model: &Model, tokens: usize) -> PrefixPool {
    PrefixPool::builder(model).tokens(tokens + 4 * ROOM).build().unwrap()
}

/// A pool hands out pages in the order that they came back, so this takes many and returns them shuffled.
fn scatter(pool: &PrefixPool, pages: usize) {
    let holder = |_| {
        let mut holder = pool.sequence().tokens(1).build().unwrap();
        holder.feed_tokens(&[0], Keep::Nothing).map(|()| holder).unwrap()
    };
    let mut holders: Vec<_> = (0..pages).map(holder).collect();
    Cast::new().step(&mut holders, &mut Budget::unlimited());
    (1..=pages).rev().for_each(|left| drop(holders.swap_remove(split_mix(left as u64) as usize % left)));
}

fn main() {
    let (model, rounds, hundred) = (model(), rounds(ROOM - 1), rounds(100));
    let depth = 20 * hundred;
    let pools = [(); 2].map(|()| pool(&model, 4 * depth));
    scatter(&pools[1], 2 * depth / PAGE);
    let mut sequences = pools.each_ref().map(|pool| at_depth(pool, depth));
    report("consecutive and scattered pages", in_turn(&mut sequences, rounds, |sequence| prefill(sequence, 1)));

    let depths = [4, 13, 22, 31, 40].map(|hundreds| hundreds * hundred);
    let mut sequences = depths.map(|depth| at_depth(&pool(&model, depth), depth));
    let times = in_turn(&mut sequences, rounds.min(64), |sequence| prefill(sequence, 1));
    depths.iter().zip(times).for_each(|(depth, time)| println!("a token at depth {depth}: {time:.2?}"));

    let world = "Emberfall is a mining town in the hills. ".repeat(hundred);
    let mut casts = [true, false].map(|is_shared| {
        let builder = || pool(&model, world.len() + CAST * ROOM).prefix(&world).unwrap().sequence().tokens(ROOM / 2);
        let shared = builder();
        (0..CAST).map(|_| if is_shared { shared.clone() } else { builder() }.build().unwrap()).collect::<Vec<_>>()
    });
    let speak = |cast: &mut Vec<Sequence>| {
        cast.iter_mut().for_each(|member| member.feed_tokens(&[1], Keep::Logits).unwrap());
        Cast::new().step(cast, &mut Budget::unlimited());
    };
    report("16 characters, on one prefix and on their own", in_turn(&mut casts, rounds.min(32), speak));
}
