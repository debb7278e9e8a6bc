//! Idle steps do the work that the next request will need, and never change a reply or delay one.

use std::time::Duration;

use superslm::{Budget, Cast, Decoder, Model, PrefixPool, Reply, Request, Sequence, Status, Step, Turn};
use superslm_core::synthetic::{SYNTHETIC, layers, random_model};
use superslm_format::Config;
use superslm_gpu::Options as GpuOptions;

use crate::{digits, on_gpu, pool, steady, tiny};

const SIZE: usize = 1000;

/// Every request has a context, and every reply has 40 tokens.
fn request(turn: usize) -> Request {
    let decoder = Decoder::sample(turn as u64).bias(959, f32::NEG_INFINITY);
    Request::new(format!("{turn:02}")).context(digits(20)).decoder(decoder).max_tokens(40)
}

fn idle(sequence: &mut Sequence, units: usize) {
    for _ in 0..units {
        sequence.wait().and_then(|()| sequence.step(&mut Budget::layers(1))).unwrap();
        assert_eq!(sequence.status(), Status::Idle);
    }
}

/// The reply, and the calls of one layer unit that came before its first token.
fn turn(sequence: &mut Sequence, request: Request) -> (Reply, usize) {
    sequence.ask(request).unwrap();
    let mut is_reading = || {
        sequence.wait().and_then(|()| sequence.step(&mut Budget::layers(1))).unwrap();
        matches!(sequence.status(), Status::Reading { .. })
    };
    let units = (1..).find(|_| !is_reading()).unwrap();
    (sequence.finish().unwrap(), units)
}

/// So many turns, with so many `idle_units` before each. The first has all that it can use.
fn talk(sequence: &mut Sequence, turns: usize, idle_units: usize) -> (Vec<Reply>, Vec<usize>) {
    sequence.flush().unwrap();
    let turns = (0..turns).map(|number| {
        idle(sequence, idle_units);
        turn(sequence, request(number))
    });
    turns.unzip()
}

fn alone(model: &Model) -> Sequence {
    model.sequence().system(digits(100)).tokens(SIZE).build().unwrap()
}

#[track_caller]
fn assert_no_pause(units: &[usize]) {
    let mut sorted = units.to_vec();
    sorted.sort_unstable();
    assert!(sorted[units.len() / 2] <= units[0] && 2 * sorted[units.len() - 1] <= 3 * units[0], "{units:?}");
}

#[test]
fn a_hundred_turns_that_forget_start_as_soon_as_the_first() {
    let model = steady(tiny());
    let planned = PrefixPool::builder(&model).prefixes(1, 100).sequences(1, SIZE).build().unwrap();
    let roomy = pool(&model, 3 * SIZE);
    let on = |pool: &PrefixPool| pool.prefix(digits(100)).unwrap().sequence().tokens(SIZE).build().unwrap();
    let mut never_idle = alone(&model);
    let (expected, slow) = talk(&mut never_idle, 100, 0);
    assert!(never_idle.forgotten_turns() > 70 && slow[1..].iter().all(|&units| units > slow[0]), "{slow:?}");

    // Twelve units prefill 192 tokens, which is what three seconds of 2 ms frames give a real model on one slow core.
    for mut mara in [alone(&model), on(&planned), on(&roomy)] {
        let (replies, units) = talk(&mut mara, 100, 12);
        assert!(replies == expected && mara.history() == never_idle.history());
        assert_no_pause(&units);
    }
    assert_eq!([&planned, &roomy].map(|pool| pool.stats().used_tokens()), [0, 0]);
}

#[test]
fn so_do_those_on_a_gpu() {
    let Some(device) = superslm_tests::gpu() else { return };
    let mut mara = alone(&on_gpu(&device, GpuOptions::default()).load(tiny()).unwrap());
    let (replies, units) = talk(&mut mara, 24, 30);
    assert!(mara.forgotten_turns() > 0 && replies == talk(&mut alone(&steady(tiny())), 24, 0).0);
    assert_no_pause(&units);
}

#[test]
fn with_no_idle_steps_the_rows_beside_replies_do_most_of_it() {
    let mut mara = alone(&steady(tiny()));
    let (_, units) = talk(&mut mara, 40, 0);
    // Prefilling the kept turns would take some forty.
    assert!(mara.forgotten_turns() > 20 && units.iter().all(|&units| units <= 14), "{units:?}");
}

#[test]
fn idle_steps_change_no_reply_no_save_and_no_count() {
    let model = steady(tiny());
    let tight = pool(&model, SIZE + 128);
    let outcomes = [(0, None), (1, None), (7, None), (500, None), (500, Some(&tight))].map(|(idle_units, pool)| {
        let builder = pool.map_or(model.sequence(), PrefixPool::sequence);
        let mut mara = builder.system(digits(100)).tokens(SIZE).build().unwrap();
        let mut outcome = Vec::new();
        for number in 0..30 {
            let reply = turn(&mut mara, request(number)).0;
            if number == 12 {
                mara.set_pinned(3, true).unwrap();
            }
            idle(&mut mara, idle_units);
            outcome.push((reply, mara.save(), mara.digest()));
        }
        outcome
    });
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]));
}

#[test]
fn a_context_is_taken_out_whether_or_not_the_reply_is_taken() {
    let mut mara = alone(&steady(tiny()));
    let first = talk(&mut mara, 1, 0).1[0];
    mara.ask(request(1)).and_then(|()| mara.flush()).unwrap();
    while mara.step(&mut Budget::layers(1)).unwrap().is_working() {
        assert_eq!(mara.status(), Status::Finished);
    }
    assert_eq!(turn(&mut mara, request(2)).1, first);
}

#[test]
fn asking_again_after_a_cancel_does_not_forget_from_scratch() {
    let mut mara = alone(&steady(tiny()));
    let first = talk(&mut mara, 1, 0).1[0];
    let forgets = |mara: &Sequence, number| {
        let mut fork = mara.fork().unwrap();
        turn(&mut fork, request(number));
        fork.forgotten_turns() > 0
    };
    let number = (1..).find(|&number| forgets(&mara, number) || turn(&mut mara, request(number)).1 == 0).unwrap();
    let expected = turn(&mut mara.fork().unwrap(), request(number)).0;
    mara.flush().unwrap();
    for idle_units in [0, 3, 500] {
        mara.ask(request(99)).and_then(|()| mara.step(&mut Budget::layers(9))).unwrap();
        assert!(mara.cancel());
        idle(&mut mara, idle_units);
    }
    assert_eq!(turn(&mut mara, request(number)), (expected, first));
}

#[test]
fn spare_room_goes_to_whoever_was_asked_last_and_never_keeps_a_sequence_out() {
    let model = steady(tiny());
    let pool = PrefixPool::builder(&model).sequences(3, SIZE).build().unwrap();
    let build = || pool.sequence().system("Mara").tokens(SIZE - 30).build().unwrap();
    let [mut first, mut second] = [build(), build()];
    let expected = talk(&mut first, 11, 40).0;
    assert_no_pause(&talk(&mut second, 30, 40).1);
    // The second has pages beyond those of its conversation.
    assert!(pool.stats().used_tokens() > 2 * SIZE - first.free_tokens() - second.free_tokens() + 100);

    let mut third = build();
    let (replies, units) = talk(&mut third, 30, 40);
    assert!(replies[..11] == expected && third.history() == second.history());
    assert_no_pause(&units);
}

#[test]
fn idle_work_waits_for_whoever_was_asked() {
    let model = steady(tiny());
    let mut cast = [(); 2].map(|()| alone(&model));
    for day in 0..30 {
        cast[0].add_turn(Turn::user(format!("It is day {day}."))).unwrap();
    }
    cast[0].ask(Request::new(digits(600))).unwrap();
    assert!(cast[0].cancel() && cast[0].status() == Status::Idle);
    let mut lone = alone(&model);
    let calls = [&mut cast[..], std::slice::from_mut(&mut lone)].map(|members| {
        members.last_mut().unwrap().ask(request(0)).unwrap();
        let mut cast = Cast::new();
        (1..).find(|_| !cast.step(&mut *members, &mut Budget::layers(1)).is_working())
    });
    assert_eq!(calls[0], calls[1]);

    // One time budget, passed from sequence to sequence.
    let [waiting, asked] = &mut cast;
    asked.ask(request(1)).unwrap();
    for _ in 0..20 {
        let mut budget = Budget::time(Duration::ZERO);
        assert!(waiting.step(&mut budget).unwrap() == Step::OutOfBudget && !budget.is_spent());
        asked.step(&mut budget).unwrap();
    }
    asked.finish().unwrap();
    assert!((0..1_000_000).any(|_| waiting.step(&mut Budget::time(Duration::ZERO)).unwrap() == Step::Done));
}

#[test]
fn the_manuals_town_has_its_spare_room_within_189_mib() {
    // The KV cache of Qwen2.5-0.5B.
    let shape =
        Config { layers: layers(24), hidden: 64, feed_forward: 64, heads: 2, kv_heads: 2, head_dim: 64, ..SYNTHETIC };
    let model = Model::load(random_model(&shape)).unwrap();
    let bytes = PrefixPool::builder(&model).prefixes(1, 1000).prefixes(10, 200).sequences(50, 512).bytes();
    assert!(model.kv_bytes_per_token() == 6528 && (187 << 20..=189 << 20).contains(&bytes), "{bytes}");
    println!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
}
