//! Idle steps do the work that the next request will need, and never change a reply or delay one.

use std::time::Duration;

use superslm::{Budget, Cast, Decoder, Model, PrefixPool, Reply, Request, Sequence, Status, Step, Turn};
use superslm_core::random::split_mix;
use superslm_gpu::Options as GpuOptions;

use crate::accuracy::overdriven;
use crate::programs::full_save;
use crate::{digits, on_gpu, pool, steady, tiny, units_used};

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
#[ignore = "a software driver is slow over it; .ci/gpu runs it"]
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

/// Random calls whose outcome no budget decides, with so many `idle_units` after each. Gives the save after each, which
/// has the turns and the saturation counts.
fn script(model: &Model, seed: u64, idle_units: usize) -> Vec<Vec<u8>> {
    let world = pool(model, 1000).prefix(digits(20)).unwrap();
    let builder = if seed.is_multiple_of(2) { world.sequence() } else { model.sequence().system(digits(20)) };
    let mut mara = builder.tokens(170).build().unwrap();
    let call = |number: u64| {
        let random = split_mix(seed << 16 | number) as usize;
        let request = Request::new(digits(random / 16 % 9)).context(digits(random / 256 % 3 * 9)).max_tokens(4);
        match random % 16 {
            0..8 => mara.ask(request).and_then(|()| mara.finish()).map(drop).unwrap(),
            8..10 => {
                mara.ask(request).and_then(|()| mara.step(&mut Budget::layers(1))).unwrap();
                if idle_units > 1 {
                    mara.flush().unwrap();
                    mara = mara.fork().unwrap();
                }
                mara.finish().unwrap();
            }
            10 => assert!(mara.ask(request).and_then(|()| mara.step(&mut Budget::layers(1))).is_ok() && mara.cancel()),
            11 | 12 => mara.add_turn(Turn::user(digits(random / 16 % 20))).unwrap(),
            13 => _ = mara.undo(),
            14 => {
                let save = full_save(&mut mara);
                mara.load(save).unwrap();
            }
            _ => {
                _ = mara.set_pinned(
                    1,
                    (random / 16).is_multiple_of(2) && mara.history().iter().all(|turn| !turn.is_pinned()),
                )
            }
        }
        for _ in 0..idle_units {
            mara.wait().and_then(|()| mara.step(&mut Budget::layers(1))).unwrap();
        }
        mara.save()
    };
    (0..50).map(call).collect()
}

#[test]
fn a_model_that_clamps_counts_the_same_with_any_idle_steps_and_in_the_background() {
    let bytes = overdriven(1, 256);
    let [plain, background] =
        [Model::builder(), Model::builder().background(1)].map(|builder| builder.load(bytes.clone()).unwrap());
    for seed in 0..4 {
        let expected = script(&plain, seed, 0);
        assert!(
            plain
                .restore(&expected[49])
                .build()
                .is_ok_and(|last| last.saturation().total() > 0 && last.forgotten_turns() > 0)
        );
        for (model, idle_units) in [(&plain, 4), (&plain, 100), (&background, 0), (&background, 4)] {
            let first_difference = script(model, seed, idle_units).iter().zip(&expected).position(|(a, b)| a != b);
            assert_eq!(first_difference, None, "seed {seed}, {idle_units} units, {:?}", model.background_share());
        }
    }
}

#[test]
fn idle_steps_keep_lockstep_peers_together_though_one_saves() {
    let play = |saves: bool| {
        let pool =
            PrefixPool::builder(&Model::load(tiny()).unwrap()).prefixes(1, 70).sequences(3, 300).build().unwrap();
        let mut members = [(); 3].map(|()| pool.prefix(digits(70)).unwrap().sequence().build().unwrap());
        let mut cast = Cast::new();
        let frame = |frame: usize| {
            if frame % 17 == 16 {
                _ = members[frame / 60 % 3].ask(request(frame % 100).max_tokens(9));
            }
            if saves && frame.is_multiple_of(5) {
                members[frame % 3].request_full_save().unwrap();
            }
            cast.step(&mut members, &mut Budget::layers(3));
            members.each_ref().map(Sequence::digest)
        };
        let digests: Vec<_> = (0..1500).map(frame).collect();
        assert!(members.iter().all(|member| member.forgotten_turns() > 0));
        digests
    };
    assert!(play(true) == play(false));
}

#[test]
fn a_save_does_not_decide_whose_tail_goes_first() {
    let [saver, other] = [true, false].map(|saves| {
        let model = steady(tiny());
        let (mut members, mut cast) = ([(); 3].map(|()| alone(&model)), Cast::new());
        for member in &mut members[..2] {
            member
                .ask(Request::new(digits(100)).context("Rain.").max_tokens(1))
                .and_then(|()| member.finish())
                .unwrap();
        }
        members[2].ask(request(0).max_tokens(1)).unwrap();
        while members[2].status().is_working() {
            if saves {
                members[1].request_full_save().unwrap();
            }
            cast.step(&mut members, &mut Budget::layers(1));
        }
        (0..2).for_each(|_| _ = cast.step(&mut members, &mut Budget::layers(1)));
        turn(&mut members[0], request(1)).1
    });
    assert_eq!(saver, other);
}

#[test]
fn a_bystander_who_overhears_does_not_take_the_speakers_spare_room() {
    let pool = PrefixPool::builder(&steady(tiny())).sequences(2, SIZE).build().unwrap();
    let mut members = [(); 2].map(|()| pool.sequence().system("A guest.").build().unwrap());
    let mut cast = Cast::new();
    let mut talk = |number| {
        while cast.step(&mut members, &mut Budget::unlimited()).is_working() {}
        cast.step(&mut members, &mut Budget::unlimited());
        let (reply, units) = turn(&mut members[0], request(number));
        members[1].add_turn(Turn::user(digits(reply.tokens().len()))).unwrap();
        units
    };
    assert_no_pause(&(0..50).map(&mut talk).collect::<Vec<_>>());
}

#[test]
fn a_loop_that_waits_for_a_reply_or_a_save_does_not_wait_for_idle_work() {
    let model = steady(tiny());
    let (mut members, mut cast) = ([(); 2].map(|()| alone(&model)), Cast::new());
    (0..8).for_each(|_| members[0].add_turn(Turn::user(digits(90))).unwrap());
    members[1].ask(request(0)).unwrap();
    while cast.step(&mut members, &mut Budget::layers(1)).is_working() {}
    members[0].request_full_save().and_then(|()| members[0].flush()).unwrap();
    assert!(members[0].take_full_save().is_some() && units_used(&mut members[0]) > 20);
}

#[test]
fn with_time_for_only_one_cache_it_prepares_the_one_that_the_next_request_needs() {
    // Six units prefill a turn again, or add it to the second cache, but not both.
    let mut mara = alone(&steady(tiny()));
    let units = talk(&mut mara, 60, 6).1;
    assert!(mara.forgotten_turns() > 40);
    assert_no_pause(&units);
}
