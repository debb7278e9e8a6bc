//! A full save is made and taken in by steps, and can leave out a prefix that others share.

use std::time::Duration;

use superslm::{Budget, Cast, Decoder, Error, Model, Prefix, PrefixPool, Request, Sequence, Status, Turn};
use superslm_tests::Meter;

use crate::programs::full_save;
use crate::{digits, pool, say, steady, tiny, units_used};

const WORLD: usize = 1000;

fn world(model: &Model) -> (PrefixPool, Prefix) {
    let pool = pool(model, 6000);
    let world = pool.prefix(digits(WORLD) + ". ").unwrap();
    (pool, world)
}

fn character(world: &Prefix, number: usize) -> Sequence {
    world.extend(format!("You are number {number}, a miner.")).unwrap().sequence().tokens(150).build().unwrap()
}

#[test]
fn a_shared_prefix_is_saved_once() {
    let model = steady(tiny());
    let (_, town) = world(&model);
    let mut cast: Vec<_> = (0..20).map(|number| character(&town, number)).collect();
    for member in &mut cast {
        say(member, "Any news?");
        member.request_full_save_without(&town).unwrap();
    }
    assert!(!Cast::new().step(&mut cast, &mut Budget::unlimited()).is_working());
    let (saved_world, saves): (_, Vec<_>) =
        (town.save().unwrap(), cast.iter_mut().map(|it| it.take_full_save().unwrap()).collect());
    // Each has the world's text and tokens, which are few bytes even beside this tiny model's KV cache.
    assert!(saves.iter().all(|save| save.len() < 100 * model.kv_bytes_per_token() + 6 * WORLD));
    let expected = say(&mut cast[7], "Why?");

    let shipped = pool(&model, 6000).restore_prefix(&saved_world).unwrap();
    let (unread, new_world) = world(&model);
    let mut loaded = character(&shipped, 7);
    loaded.load(saves[7].clone()).unwrap();
    let restored = [loaded, unread.restore(&saves[7]).build().unwrap(), model.restore(&saves[7]).build().unwrap()];
    let world_units = 2 * new_world.tokens().div_ceil(32);
    for (mut sequence, most) in restored.into_iter().zip([0, world_units, world_units]) {
        assert!((most.saturating_sub(2)..=most).contains(&units_used(&mut sequence)));
        assert_eq!(say(&mut sequence, "Why?"), expected);
    }
    let other = pool(&crate::synthetic_model(), 100).prefix("Elsewhere").unwrap();
    assert!(matches!(cast[0].request_full_save_without(&other), Err(Error::OtherModel)));
}

#[test]
fn no_call_but_a_step_handles_the_kv_cache() {
    let model = steady(tiny());
    let (pool, town) = world(&model);
    let mut mara = character(&town, 0);
    say(&mut mara, "Any news?");
    let save = full_save(&mut mara);
    let (size, expected) = (save.len(), say(&mut mara, "Why?"));
    drop((mara, town));

    let (mut mara, usage) = Meter::watch(|| pool.restore(save).build().unwrap());
    assert!(usage.peak < size / 2 && pool.stats().used_tokens() == 0, "{usage:?}");
    mara.step(&mut Budget::layers(4)).unwrap();
    assert!((1..=4 * 16).contains(&pool.stats().used_tokens()) && matches!(mara.status(), Status::Reading { .. }));
    assert_eq!((units_used(&mut mara), mara.status()), (0, Status::Idle));

    mara.request_full_save().and_then(|()| mara.flush()).unwrap();
    assert_eq!(Meter::watch(|| mara.take_full_save().unwrap()).1.calls, 0);
    assert_eq!(say(&mut mara, "Why?"), expected);
}

#[test]
fn a_fork_without_a_pool_shares_pages_and_neither_disturbs_the_other() {
    let model = steady(tiny());
    let build = || model.sequence().tokens(400).build().unwrap();
    let (mut mara, mut twin) = (build(), build());
    for sequence in [&mut mara, &mut twin] {
        sequence.add_turn(Turn::user(digits(300))).and_then(|()| sequence.flush()).unwrap();
    }
    let mut fork = mara.fork().unwrap();
    // The parent writes every page again while the fork has the old ones.
    mara.reset();
    assert_eq!(say(&mut mara, &"2".repeat(350)), say(&mut build(), &"2".repeat(350)));
    drop(mara);
    assert_eq!((units_used(&mut fork), say(&mut fork, "Why?")), (0, say(&mut twin, "Why?")));
}

#[test]
fn damage_to_a_given_save_is_refused_or_made_good() {
    let model = steady(tiny());
    let mut mara = model.sequence().tokens(200).build().unwrap();
    say(&mut mara, &digits(100));
    mara.ask(Request::new("Why?").max_tokens(5)).unwrap();
    let (save, mut outcomes) = (full_save(&mut mara), [0, 0]);
    let expected = mara.finish().unwrap();
    for index in (0..1400).chain((1400..save.len()).step_by(101)) {
        let mut damaged = save.clone();
        damaged[index] ^= 1 << (index % 8);
        assert!(matches!(mara.load(&damaged), Err(Error::Save(_))));
        match mara.load(damaged) {
            Err(error) => assert!(matches!(error, Error::Save(_))),
            Ok(()) => {
                assert!(units_used(&mut mara) > 6 + 5 * model.units_per_token(), "{index}");
                assert_eq!(mara.finish().unwrap(), expected, "{index}");
                outcomes[1] += 1;
            }
        }
        outcomes[0] += 1;
    }
    assert!(outcomes[1] > 300 && outcomes[0] - outcomes[1] > 300, "{outcomes:?}");
}

#[test]
fn twenty_full_saves_do_not_delay_the_character_who_is_asked() {
    let model = steady(tiny());
    let (_, town) = world(&model);
    let mut mara = character(&town, 0);
    say(&mut mara, &digits(100));
    let save = full_save(&mut mara);
    let calls = [1, 20].map(|count| {
        let (pool, mut cast) = (pool(&model, 6000), Cast::new());
        let mut members: Vec<_> = (0..count).map(|_| pool.restore(save.clone()).build().unwrap()).collect();
        members[count - 1].ask(Request::new("Why?").max_tokens(5)).unwrap();
        let calls = (1..).find(|_| {
            cast.step(&mut members, &mut Budget::layers(1));
            members[count - 1].status() == Status::Finished
        });
        assert!(!cast.step(&mut members, &mut Budget::unlimited()).is_working());
        calls.unwrap()
    });
    assert!(10 * calls[1] <= 11 * calls[0], "{calls:?}");
}

/// With no time, each call buys the same small piece of work, so calls can be counted.
#[test]
fn neither_saving_nor_loading_keeps_a_time_budget_from_the_character_who_is_asked() {
    let model = steady(tiny());
    let (_, town) = world(&model);
    let frames = |others: usize, is_saving: bool, is_one_by_one: bool| {
        let mut members: Vec<_> = (0..=others).map(|number| character(&town, number)).collect();
        members.iter_mut().for_each(|member| _ = say(member, &digits(50)));
        for member in &mut members[..others] {
            if is_saving { member.request_full_save() } else { member.load(member.save()) }.unwrap();
        }
        members[others].ask(Request::new("Why?").max_tokens(1)).unwrap();
        let mut cast = Cast::new();
        let mut frame = |members: &mut [Sequence]| {
            let mut budget = Budget::time(Duration::ZERO);
            match is_one_by_one {
                true => members.iter_mut().for_each(|member| _ = member.step(&mut budget).unwrap()),
                false => _ = cast.step(members, &mut budget),
            }
        };
        let count = (1..).find(|_| {
            frame(&mut members);
            members[others].status() == Status::Finished
        });

        // Endless chatter does not stall a save.
        let endless = Request::new("Go on.").decoder(Decoder::greedy().bias(959, f32::NEG_INFINITY));
        while members[0].status() == Status::Saving {
            // One by one, it never gets as far as a first word.
            if is_one_by_one {
                members[others].cancel();
            }
            _ = members[others].ask(endless.clone());
            frame(&mut members);
        }
        count.unwrap()
    };
    let alone = frames(0, false, false);
    for (is_saving, is_one_by_one) in [(true, false), (true, true), (false, false), (false, true)] {
        let among = frames(5, is_saving, is_one_by_one);
        assert!(10 * among <= 11 * alone, "{among} against {alone}");
    }
}
