//! Small saves, full saves and saved prefixes.

use std::io::Cursor;
use std::sync::atomic::Ordering::SeqCst;

use superslm::{
    Budget, Cast, Error, FormatError, Keep, Kernel, Model, Preamble, Prefix, Priority, Request, Sequence, Status, Turn,
    WhenFull,
};
use superslm_core::synthetic::{SYNTHETIC, layers, random_model, synthetic};
use superslm_format::{Config, seal};
use superslm_gpu::Options as GpuOptions;
use superslm_tests::{gpu, smol};

use crate::accuracy::overdriven;
use crate::programs::full_save;
use crate::{digits, on_gpu, pool, say, synthetic_model, tiny, units_used};

fn smith(model: &Model) -> Prefix {
    pool(model, 1000)
        .prefix("A town. ")
        .and_then(|world| world.extend(Preamble::new("Mara.").example("?", "!")))
        .unwrap()
}

/// Has every kind of turn, and is `units` into a reply.
fn in_mid_reply(prefix: &Prefix, units: usize) -> Sequence {
    let builder = prefix.sequence().tokens(128).system(" Be rude.").priority(Priority::High);
    let mut mara = builder.when_full(WhenFull::Refuse).build().unwrap();
    mara.add_turn(Turn::assistant("Ho")).and_then(|()| mara.feed("12", Keep::Nothing)).unwrap();
    say(&mut mara, "Hi");
    mara.ask(Request::new("Go on").context("Rain.").stop("zzz").max_tokens(6)).unwrap();
    (0..units).for_each(|_| mara.step(&mut Budget::layers(1)).and_then(|_| mara.wait()).unwrap());
    mara
}

pub(crate) fn backends(bytes: &[u8]) -> Vec<Model> {
    let on_gpu = gpu().map(|device| on_gpu(&device, GpuOptions::default()));
    [Model::builder()].into_iter().chain(on_gpu).map(|builder| builder.load(bytes.to_vec()).unwrap()).collect()
}

fn resealed(bytes: Vec<u8>) -> Vec<u8> {
    let mut file = Cursor::new(bytes);
    seal(&mut file).unwrap();
    file.into_inner()
}

#[test]
fn a_reply_saved_at_any_moment_goes_on_the_same_and_streams_only_the_rest() {
    let model = synthetic_model();
    let (prefix, expected) = (smith(&model), in_mid_reply(&smith(&model), 0).finish().unwrap());
    for units in 0..45 {
        let mut mara = in_mid_reply(&prefix, units);
        let start = mara.take_text();
        let (digest, small, full) = (mara.digest(), mara.save(), full_save(&mut mara));
        for builder in [model.restore(&small), model.restore(&full), pool(&model, 300).restore(&full)] {
            let mut restored = builder.build().unwrap();
            assert_eq!((restored.digest(), restored.save()), (digest, small.clone()));
            assert_eq!(restored.finish().unwrap(), expected);
            assert_eq!(start.clone() + &restored.take_text(), expected.text());
        }
    }
}

#[test]
fn between_turns_the_bytes_are_the_same_everywhere_for_a_model_that_clamps_too() {
    for bytes in [synthetic(), overdriven(1, 256)] {
        let save = |model: &Model, units: usize| {
            let mut mara = in_mid_reply(&smith(model), units);
            mara.finish().and_then(|_| mara.add_turn(Turn::user("Bye"))).unwrap();
            mara.step(&mut Budget::layers(units)).and_then(|_| mara.ask("Never mind")).unwrap();
            mara.step(&mut Budget::layers(units)).and_then(|_| mara.wait()).unwrap();
            assert!(mara.cancel());
            mara.feed("1", Keep::Logits).and_then(|()| mara.flush()).unwrap();
            (mara.save(), full_save(&mut mara))
        };
        let expected = save(&Model::load(bytes.clone()).unwrap(), 1);
        let tiers =
            Kernel::available().map(|kernel| Model::builder().kernel(kernel).threads(3).load(bytes.clone()).unwrap());
        for (model, units) in tiers.chain(backends(&bytes)).zip([2, 4, 5, 8, 7]) {
            assert!(save(&model, units) == expected, "{model:?}");
        }
    }
}

#[test]
fn saturation_counts_follow_a_sequence_and_are_not_counted_twice() {
    for model in backends(&overdriven(1, 256)) {
        let prefix = pool(&model, 1000).prefix(digits(40)).unwrap();
        let (mut mara, mut alone) =
            (prefix.sequence().tokens(99).build().unwrap(), model.sequence().system(digits(40)).build().unwrap());
        [&mut mara, &mut alone].into_iter().for_each(|sequence| _ = say(sequence, "Hi"));
        let first = mara.saturation();
        assert!(first == alone.saturation() && (1..first.total()).contains(&prefix.saturation().total()));

        let saves = [mara.save(), full_save(&mut mara)].map(|save| pool(&model, 300).restore(&save).build().unwrap());
        say(&mut alone, "Again");
        for mut other in saves.into_iter().chain([mara.fork().unwrap()]) {
            assert_eq!(other.saturation(), first);
            say(&mut other, "Again");
            assert_eq!(other.saturation(), alone.saturation());
        }
        let mut reading = prefix.sequence().tokens(99).build().unwrap();
        reading
            .ask(Request::new(digits(50)).max_tokens(1))
            .and_then(|()| reading.step(&mut Budget::layers(4)))
            .unwrap();
        let mut fork = reading.fork().unwrap();
        reading.flush().and(fork.flush()).unwrap();
        assert_eq!(fork.saturation(), reading.saturation());
        let shipped = pool(&model, 300).restore_prefix(&prefix.save().unwrap()).unwrap();
        assert_eq!(shipped.saturation(), prefix.saturation());
        alone.reset();
        say(&mut alone, "Hi");
        assert_eq!(alone.saturation(), first);
    }
}

#[test]
fn a_full_save_resumes_at_once_and_small_ones_prefill_their_prefix_once() {
    let model = synthetic_model();
    let world = pool(&model, 1000).prefix(digits(310)).and_then(|world| world.extend("Mara.")).unwrap();
    let mut mara = world.sequence().tokens(64).build().unwrap();
    mara.ask(Request::new("Hi").max_tokens(2)).unwrap();
    let small = mara.save();
    while mara.status() != Status::Replying {
        mara.step(&mut Budget::layers(1)).unwrap();
    }
    let (full, pool) = (full_save(&mut mara), pool(&model, 1000));
    let mut resumed = pool.restore(&full).build().unwrap();
    assert_eq!(units_used(&mut resumed), model.units_per_token());
    drop(resumed);

    let mut cast = [(); 3].map(|()| pool.restore(&small).build().unwrap());
    let units = (1..).find(|_| !Cast::new().step(&mut cast, &mut Budget::layers(1)).is_working()).unwrap();
    // Ten batches of the world and one of the persona, and then no more than the three would take one by one.
    assert!(units <= 3 * 11 + 3 * 2 * model.units_per_token(), "{units}");
    assert_eq!((pool.stats().prefixes(), cast[2].take_reply()), (2, mara.finish().ok()));
}

#[test]
fn a_full_save_is_of_the_moment_that_it_was_asked_for() {
    let model = synthetic_model();
    let mut mara = model.sequence().build().unwrap();
    say(&mut mara, &digits(99));
    let (small, expected) = (mara.save(), say(&mut mara.fork().unwrap(), "Again"));
    mara.request_full_save().and_then(|()| mara.step(&mut Budget::layers(2))).unwrap();
    assert_eq!((mara.status(), mara.take_full_save()), (Status::Saving, None));
    mara.reset();
    say(&mut mara, "Other");
    let mut restored = model.restore(mara.take_full_save().unwrap()).build().unwrap();
    assert_eq!((restored.save(), say(&mut restored, "Again"), mara.take_full_save()), (small, expected, None));
}

#[test]
fn results_that_were_awaited_are_computed_after_a_restore() {
    let model = synthetic_model();
    let mut sequence = model.sequence().build().unwrap();
    sequence.feed(&digits(40), Keep::AllLogits).and_then(|()| sequence.step(&mut Budget::layers(7))).unwrap();
    let others =
        [sequence.save(), full_save(&mut sequence.fork().unwrap())].map(|save| model.restore(&save).build().unwrap());
    sequence.flush().unwrap();
    for mut other in others {
        other.flush().unwrap();
        assert!(other.logits().unwrap() == sequence.logits().unwrap());
    }
}

#[test]
fn a_saved_prefix_comes_back_prefilled_on_any_backend() {
    let models = backends(&synthetic());
    let saves: Vec<_> = models.iter().map(|model| smith(model).save().unwrap()).collect();
    let expected = in_mid_reply(&smith(&models[0]), 0).finish().unwrap();
    for (model, save) in models.iter().zip(saves.iter().rev()) {
        let pool = pool(model, 1000);
        let [prefix, _same] = [(); 2].map(|()| pool.restore_prefix(save).unwrap());
        assert_eq!((save, prefix.status(), pool.stats().prefixes()), (&saves[0], Status::Idle, 2));
        assert_eq!(in_mid_reply(&prefix, 0).finish().unwrap(), expected);
        // The world beneath was given all but the tokens that only it has.
        let guard = pool.prefix("A town. ").unwrap().sequence().tokens(64).build();
        assert_eq!(
            say(&mut guard.unwrap(), "Hi"),
            say(&mut models[0].sequence().system("A town. ").build().unwrap(), "Hi")
        );
    }
}

#[test]
fn a_prefix_with_no_tokens_yet_or_one_under_a_new_sequence_comes_back_prefilled() {
    let model = synthetic_model();
    let short = pool(&model, 99).prefix(Preamble::raw("Dear diary")).unwrap().save().unwrap();
    assert_eq!(pool(&model, 99).restore_prefix(&short).unwrap().status(), Status::Idle);
    let prefix = smith(&model);
    let mut new = prefix.flush().and_then(|()| prefix.sequence().tokens(9).build()).unwrap();
    assert_eq!(units_used(&mut pool(&model, 200).restore(full_save(&mut new)).build().unwrap()), 0);
}

#[test]
fn a_restore_takes_another_prefix_or_size() {
    let model = synthetic_model();
    let (mut mara, night) = (in_mid_reply(&smith(&model), 20), pool(&model, 1000).prefix("Night.").unwrap());
    let (small, full) = (mara.save(), full_save(&mut mara));
    let mut moved = model.restore(&small).build().unwrap();
    let expected = moved.rebase(&night).and_then(|()| moved.finish()).unwrap();
    for save in [&small, &full] {
        assert_eq!(model.restore(save).prefix(&night).tokens(300).build().unwrap().finish().unwrap(), expected);
        assert!(matches!(model.restore(save).tokens(60).build(), Err(Error::Full { .. })));
        assert!(matches!(model.restore(save).tokens(9).build(), Err(Error::TooLong { .. })));
        assert!(matches!(pool(&model, 64).restore(save).build(), Err(Error::PoolFull { .. })));
    }
}

#[test]
fn under_another_model_a_save_restores_from_its_text_and_says_so() {
    let Some(smol) = smol() else { return };
    let mut mara =
        pool(&smol.model, 999).prefix("You are Mara, a smith.").unwrap().sequence().tokens(200).build().unwrap();
    say(&mut mara, "What do you sell?");
    mara.ask(Request::new("Tell me a long story.").max_tokens(40))
        .and_then(|()| mara.step(&mut Budget::layers(200)))
        .unwrap();
    let (start, history) = (mara.take_text(), mara.history());
    assert!(
        mara.status() == Status::Replying && !smol.model.restore(mara.save()).build().unwrap().is_restored_from_text()
    );

    let pool = pool(&synthetic_model(), 1000);
    for save in [mara.save(), full_save(&mut mara)] {
        let mut patched = pool.restore(&save).build().unwrap();
        assert!(patched.is_restored_from_text() && patched.history() == history);
        let reply = patched.finish().unwrap();
        assert_eq!((start.clone() + &patched.take_text(), reply.tokens().len()), (reply.text().to_owned(), 40));
    }
    let too_long_now = pool.restore(mara.save()).tokens(12).build().unwrap();
    assert_eq!((too_long_now.forgotten_turns(), too_long_now.status().is_working()), (2, true));
    let prefix = pool.restore_prefix(&smith(&smol.model).save().unwrap()).unwrap();
    assert!(prefix.status().is_working() && prefix.save().unwrap() == smith(&synthetic_model()).save().unwrap());
}

#[test]
fn after_a_lost_device_the_reply_goes_on_on_the_cpu() {
    let Some(device) = gpu() else { return };
    let (cpu, options) = (synthetic_model(), GpuOptions::default());
    let (instruments, model) = (options.instruments.clone(), on_gpu(&device, options).load(synthetic()).unwrap());
    let mut cast = [in_mid_reply(&smith(&model), 20), in_mid_reply(&smith(&cpu), 0)];
    instruments.destroy_after_submission.store(instruments.submissions.load(SeqCst) + 2, SeqCst);
    while Cast::new().step(&mut cast, &mut Budget::layers(1)).is_working() {}
    let [mut lost, mut bystander] = cast;
    assert!(matches!(lost.take_error(), Some(Error::DeviceLost(_))));
    let (start, expected) = (lost.take_text(), bystander.take_reply().unwrap());
    let mut restored = cpu.restore(lost.save()).build().unwrap();
    assert_eq!(
        (restored.finish().unwrap(), start + &restored.take_text()),
        (expected.clone(), expected.text().to_owned())
    );
    assert_eq!(lost.rebase(&smith(&cpu)).and_then(|()| lost.finish()).unwrap(), expected);
}

#[test]
fn a_damaged_save_is_refused_and_a_forged_one_is_refused_or_runs() {
    let model = Model::load(tiny()).unwrap();
    let (prefix, pool) = (smith(&model), pool(&model, 600));
    let mut mara = in_mid_reply(&prefix, 12);
    let (small, full) = (mara.save(), full_save(&mut mara));
    let refusal = |bytes: &[u8]| match pool.restore(bytes).build() {
        Err(Error::Save(error)) => error,
        other => panic!("{other:?}"),
    };
    assert!(matches!(refusal(&tiny()), FormatError::Kind { found: "a model", .. }));
    assert!(matches!(refusal(&prefix.save().unwrap()), FormatError::Kind { found: "a saved prefix", .. }));
    assert!(matches!(pool.restore_prefix(&small), Err(Error::Save(FormatError::Kind { .. }))));
    assert!(Model::load(small.clone()).unwrap_err().to_string().contains("a saved sequence, not a model"));
    assert!(pool.restore(b"{}").build().unwrap_err().to_string().ends_with("it is not a SuperSLM save"));

    let (mut ran, mut refused) = (0, 0);
    let offsets = (0..small.len()).map(|offset| (&small, offset));
    for (save, offset) in offsets.chain((0..full.len()).step_by(97).map(|offset| (&full, offset))) {
        refusal(&save[..offset]);
        for value in [save[offset] ^ 1, 0x80, 0, 0xff].into_iter().filter(|&value| value != save[offset]) {
            let mut damaged = save.clone();
            damaged[offset] = value;
            refusal(&damaged);
            match pool.restore(resealed(damaged)).build() {
                Ok(mut sequence) => ran += sequence.step(&mut Budget::layers(40)).map(|_| 1).unwrap(),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(ran > 100 && refused > 100 && pool.stats().reserved_tokens() == 0, "{ran} {refused}");
}

#[test]
fn a_full_saves_kv_must_suit_the_arithmetic() {
    let model =
        Model::load(random_model(&Config { layers: layers(1).with_wide_keys(1), vocabulary: 1000, ..SYNTHETIC }))
            .unwrap();
    let mut sequence = model.sequence().build().unwrap();
    sequence.feed("12", Keep::Nothing).and_then(|()| sequence.flush()).unwrap();
    let save = full_save(&mut sequence);
    // In the last entry: the top bytes of the two steps and of a wide key's code, and a value's code.
    for (back, value) in [(389, 0x40), (385, 0x80), (129, 0x10), (1, 0x80)] {
        let mut forged = save.clone();
        forged[save.len() - back] = value;
        let forged = resealed(forged);
        assert!(model.restore(&forged).build().unwrap_err().to_string().ends_with("has a value out of range"));
        // One that is given is checked by steps, which prefill its tokens instead.
        let [mut given, mut sound] = [forged, save.clone()].map(|save| model.restore(save).build().unwrap());
        assert!(units_used(&mut given) > 0 && full_save(&mut given) == full_save(&mut sound));
    }
}
