//! Pools, and the prefixes that sequences share in them.

use std::sync::Barrier;

use proptest::prelude::*;
use superslm::{Budget, Error, Keep, Model, Preamble, PrefixPool, Request, Sequence, Status, Step};
use superslm_core::synthetic::{SYNTHETIC, layers, random_model};
use superslm_format::Config;
use superslm_tests::smol;

use crate::{digits, pool, say, synthetic_model, tiny, units_to_finish};

fn prompt(mut sequence: Sequence, request: Request) -> Vec<u32> {
    sequence.ask(request.max_tokens(0)).unwrap();
    sequence.interrupt();
    sequence.take_reply().unwrap().prompt_tokens().to_vec()
}

#[test]
fn a_prefix_is_prefilled_once_in_slices_and_stored_once() {
    let (model, text) = (synthetic_model(), digits(300));
    let pool = pool(&model, 2000);
    let world = pool.prefix(&text).unwrap();
    let smith = world.extend("You are Mara.").unwrap();
    let mut progress = Vec::new();
    while let Status::Reading { done, total, .. } = smith.status() {
        progress.push(done);
        assert_eq!(total, smith.tokens() - 1);
        smith.step(&mut Budget::layers(1)).unwrap();
    }
    assert!(progress.is_sorted() && progress.len() == 3 * (10 + 1), "{progress:?}");
    assert_eq!((world.status(), smith.step(&mut Budget::layers(1)).unwrap()), (Status::Idle, Step::Done));

    let alone = say(&mut model.sequence().system(text.clone() + "You are Mara.").build().unwrap(), "Hi");
    let again = pool.prefix(text + "You are Mara.").unwrap();
    let before = pool.stats();
    let cast = [&smith, &again].map(|prefix| {
        let mut sequence = prefix.sequence().tokens(64).build().unwrap();
        sequence.ask(Request::new("Hi").max_tokens(5)).unwrap();
        assert_eq!(units_to_finish(&mut sequence), 5 * model.units_per_token());
        assert_eq!(sequence.take_reply().unwrap(), alone);
        sequence
    });
    let stats = pool.stats();
    assert_eq!((before.used_tokens(), stats.used_tokens(), stats.prefixes()), (21 * 16, 25 * 16, 2));

    drop((world, smith, again));
    assert_eq!(pool.stats(), stats);
    drop(cast);
    assert_eq!([pool.stats().reserved_tokens(), pool.stats().used_tokens(), pool.stats().prefixes()], [0; 3]);
}

#[test]
fn a_full_pool_refuses_at_build_and_never_later() {
    let pool = pool(&synthetic_model(), 224);
    let world = pool.prefix(digits(20)).unwrap();
    let mut mara = world.sequence().tokens(70).build().unwrap();
    say(&mut mara, "Hi");
    let mut fork = mara.fork().unwrap();
    let full = pool.stats();
    assert_eq!(full.reserved_tokens(), full.tokens());
    let scene = Preamble::new("Night falls.");
    for refused in [world.sequence().tokens(1).build().err(), mara.fork().err(), world.extend(scene).err()] {
        assert!(matches!(refused, Some(Error::PoolFull { needed: 16.., available: 0, .. })), "{refused:?}");
    }
    assert_eq!(pool.stats(), full);
    for _ in 0..2 {
        for sequence in [&mut mara, &mut fork] {
            sequence.feed(&digits(sequence.free_tokens()), Keep::Nothing).and_then(|()| sequence.flush()).unwrap();
            assert_eq!(sequence.free_tokens(), 0);
            sequence.reset();
            say(sequence, "Hi");
        }
        assert_eq!(pool.stats().reserved_tokens(), full.tokens());
    }
}

#[test]
fn a_pool_of_no_size_or_an_absurd_one_is_refused() {
    let builder = PrefixPool::builder(&synthetic_model());
    for builder in [builder.clone(), builder.clone().tokens(usize::MAX), builder.sequences(usize::MAX, usize::MAX)] {
        assert!(matches!(builder.build(), Err(Error::OutOfRange { .. })));
    }
}

#[test]
fn stacks_and_prefixes_have_limits() {
    let pool = pool(&synthetic_model(), 4000);
    let top = (1..16).fold(pool.prefix("0").unwrap(), |prefix, _| prefix.extend("1").unwrap());
    assert!(matches!(top.extend("2"), Err(Error::OutOfRange { value: 17, .. })));
    assert!(matches!(pool.prefix(digits(2048)), Err(Error::TooLong { .. })));
    assert_eq!(say(&mut top.sequence().tokens(64).system("2").build().unwrap(), "Hi").tokens().len(), 5);
}

#[test]
fn a_prefix_extended_in_mid_word_is_tokenised_as_the_whole() {
    let Some(smol) = smol() else { return };
    let pool = pool(&smol.model, 1000);
    let mara = pool.prefix("You are ").and_then(|start| start.extend("Mara")).unwrap();
    assert_eq!(prompt(mara.sequence().tokens(64).build().unwrap(), Request::new("Hi"))[3..8], [2683, 359, 2828, 81, 2]);
    let raw = pool.prefix(Preamble::raw("You are ")).unwrap();
    assert_eq!(prompt(raw.sequence().tokens(64).build().unwrap(), Request::raw("Mara")), [2683, 359, 2828, 81]);
}

#[test]
fn any_cut_of_a_text_gives_the_tokens_of_the_whole() {
    let Some(smol) = smol() else { return };
    let pool = pool(&smol.model, 1000);
    let part = || "( |  |\n|'|l|ll|re|Mar|a|é|1|<\\||im_end|\\|>|!){0,6}";
    proptest!(ProptestConfig::with_cases(2000), |(parts in [part(), part(), part()])| {
        let stack = pool.prefix(Preamble::raw(&parts[0])).and_then(|prefix| prefix.extend(&parts[1])).unwrap();
        let found = prompt(stack.sequence().tokens(64).build().unwrap(), Request::raw(parts[2].clone() + "."));
        prop_assert_eq!(found, smol.model.tokenize(&(parts.concat() + ".")).unwrap());
    });
}

#[test]
fn examples_follow_the_whole_system_turn() {
    let model = synthetic_model();
    let world = pool(&model, 1000).prefix(Preamble::new("A town. ").example("1", "2")).unwrap();
    let smith = world.extend(Preamble::new("A smith.").example("3", "4")).unwrap();
    let turn = |request, reply| format!("<|start|>user\n{request}<|end|>\n<|start|>assistant\n{reply}");
    let whole = ["<|start|>system\nA town. A smith. Mara.".to_owned(), turn(1, "2"), turn(3, "4"), turn(5, "")];
    let whole = model.tokenize_trusted(&whole.join("<|end|>\n")).unwrap();
    let mut mara = smith.sequence().system(" Mara.").tokens(64).build().unwrap();
    let reply = say(&mut mara, "5");
    assert_eq!((reply.prompt_tokens(), mara.history().len()), (&*whole, 1));

    let mut afresh = model.sequence().build().unwrap();
    afresh.feed_tokens(&[&whole, reply.tokens()].concat(), Keep::Nothing).unwrap();
    for sequence in [&mut mara, &mut afresh] {
        sequence.feed_tokens(&[7], Keep::Logits).and_then(|()| sequence.flush()).unwrap();
    }
    assert!(mara.logits() == afresh.logits());
}

#[test]
fn a_rebase_keeps_the_turns_and_the_sequences_own_text_or_else_changes_nothing() {
    let model = synthetic_model();
    let (pool, tight) = (pool(&model, 1000), pool(&model, 32));
    let mut mara = model.sequence().system(" You are Mara.").tokens(100).build().unwrap();
    say(&mut mara, "Hi");
    let (before, history) = (mara.save(), mara.history());
    assert!(matches!(mara.rebase(&tight.prefix("Day.").unwrap()), Err(Error::PoolFull { .. })));
    let foreign = crate::pool(&Model::load(tiny()).unwrap(), 1000).prefix("Day.").unwrap();
    assert!(matches!(mara.rebase(&foreign), Err(Error::OtherModel)));
    assert_eq!(mara.save(), before);

    for text in ["Day.", "Night."] {
        mara.rebase(&pool.prefix(text).unwrap()).unwrap();
        assert_eq!((mara.history(), pool.stats().prefixes()), (history.clone(), 1));
    }
    let start = model.tokenize_trusted("<|start|>system\nNight. You are Mara.<|end|>\n<|start|>user\nHi").unwrap();
    assert!(say(&mut mara, "Again").prompt_tokens().starts_with(&start));
}

#[test]
fn threads_share_the_reading_of_one_prefix() {
    let (model, start) = (synthetic_model(), Barrier::new(4));
    let (pool, alone) = (pool(&model, 1500), say(&mut model.sequence().system(digits(400)).build().unwrap(), "Hi"));
    std::thread::scope(|scope| {
        for units in [1, 2, 5, usize::MAX] {
            let (pool, alone, start) = (&pool, &alone, &start);
            scope.spawn(move || {
                let stack = pool.prefix(digits(300)).and_then(|world| world.extend(digits(100))).unwrap();
                let mut sequence = stack.sequence().tokens(64).build().unwrap();
                sequence.ask(Request::new("Hi").max_tokens(5)).unwrap();
                start.wait();
                while sequence.step(&mut Budget::layers(units)).unwrap().is_working() {
                    sequence.wait().unwrap();
                }
                assert_eq!(sequence.take_reply().as_ref(), Some(alone));
            });
        }
    });
    assert_eq!([pool.stats().reserved_tokens(), pool.stats().used_tokens()], [0, 0]);
}

#[test]
fn the_plan_holds_wherever_prefixes_end() {
    let model = Model::load(tiny()).unwrap();
    for (world, persona, tokens) in (0..40).map(|n| (n, n * 7 % 33, 1 + n * 5 % 48)) {
        let pool =
            PrefixPool::builder(&model).prefixes(1, world).prefixes(1, persona).sequences(9, tokens).build().unwrap();
        let stack = pool.prefix(digits(world)).and_then(|world| world.extend(digits(persona))).unwrap();
        (0..9).map(|_| stack.sequence().tokens(tokens).build()).collect::<Result<Vec<_>, _>>().unwrap();
    }
}

/// Qwen2.5-0.5B's KV cache, which only the layers and the key/value heads decide, around small weights.
#[test]
fn fifty_characters_fit_189_mib_and_their_saves_fit_one() {
    let small = Config { hidden: 64, feed_forward: 64, heads: 2, vocabulary: 1000, ..SYNTHETIC };
    let model =
        Model::load(random_model(&Config { layers: layers(24).with_wide_keys(0), kv_heads: 2, head_dim: 64, ..small }))
            .unwrap();
    let plan = PrefixPool::builder(&model).prefixes(1, 1000).prefixes(10, 200).sequences(50, 512);
    assert_eq!(model.kv_bytes_per_token(), 6528);
    assert!(plan.bytes() <= 189 << 20, "{}", plan.bytes());

    let pool = plan.clone().build().unwrap();
    assert_eq!(pool.stats().bytes(), plan.bytes());
    let world = pool.prefix(digits(1000)).unwrap();
    let mut town = Vec::new();
    for persona in 0..10 {
        let persona = world.extend(persona.to_string().repeat(200)).unwrap();
        for _ in 0..5 {
            let mut sequence = persona.sequence().tokens(512).build().unwrap();
            // Fed tokens are saved as a reply's are, which is the largest way.
            sequence.feed(&" ab".repeat(256), Keep::Nothing).unwrap();
            assert_eq!(sequence.free_tokens(), 0);
            town.push(sequence);
        }
    }
    let (saves, stats): (Vec<_>, _) = (town.iter().map(Sequence::save).collect(), pool.stats());
    assert!(saves.iter().map(Vec::len).sum::<usize>() < 1 << 20);
    drop((town, world, pool));
    let pool = plan.build().unwrap();
    let _town: Vec<_> = saves.iter().map(|save| pool.restore(save).build().unwrap()).collect();
    assert_eq!((pool.stats(), stats.prefixes()), (stats, 11));
}

#[test]
fn a_prefix_shows_its_progress_while_a_step_has_it() {
    let model = synthetic_model();
    // This thread may not get to look before the other has finished, so it has many tries.
    let sees_progress = |_| {
        let prefix = pool(&model, 1200).prefix(digits(1100)).unwrap();
        std::thread::scope(|scope| {
            let (flush, mut seen) = (scope.spawn(|| prefix.flush().unwrap()), Vec::new());
            while !flush.is_finished() {
                if let Status::Reading { done, .. } = prefix.status() {
                    seen.push(done);
                    seen.dedup();
                }
            }
            assert!(seen.is_sorted(), "{seen:?}");
            seen.len() > 3
        })
    };
    assert!((0..100).any(sees_progress));
}

#[test]
fn a_sequence_has_the_size_that_its_pool_was_planned_for() {
    let model = synthetic_model();
    let plan = || PrefixPool::builder(&model).sequences(2, 512);
    let (bare, with_world) = (plan().build().unwrap(), plan().prefixes(1, 100).build().unwrap());
    let world = with_world.prefix(digits(100)).unwrap();
    let sizes = |builder: superslm::SequenceBuilder| {
        [0; 2].map(|_| builder.clone().build().unwrap()).map(|it| it.free_tokens())
    };
    assert_eq!([sizes(bare.sequence().system("")), sizes(world.sequence())], [[512; 2]; 2]);
    for builder in [bare.sequence(), bare.sequence().system(digits(50)), world.sequence().system(digits(50))] {
        assert!(sizes(builder).iter().all(|size| (462..=512).contains(size)));
    }
    assert_eq!(
        sizes(pool(&model, 5000).sequence().system("")),
        [model.context() - bare.prefix("").unwrap().tokens(); 2]
    );
}
