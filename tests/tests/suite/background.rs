//! A model on threads of its own. `programs` tries all calls in that mode, and `superslm` tests the hand-off under
//! shuttle.

use std::thread::sleep;
use std::time::Duration;

use superslm::{Budget, Cast, Decoder, Error, Keep, Model, Priority, Request, Schema, Sequence, Status, Step, Turn};
use superslm_core::synthetic::synthetic;
use superslm_gpu::Options as GpuOptions;

use crate::{digits, on_gpu, pool, say, tiny};

fn background(threads: usize) -> Model {
    Model::builder().background(threads).load(tiny()).unwrap()
}

/// Steps as a game would, which never waits, until `is_done`.
fn frames(mut is_done: impl FnMut() -> bool) {
    assert!((0..600_000).any(|_| {
        sleep(Duration::from_micros(100));
        is_done()
    }));
}

fn endless(line: &str, tokens: usize) -> Request {
    Request::new(line).decoder(Decoder::sample(3).top_k(0).bias(959, f32::NEG_INFINITY)).max_tokens(tokens)
}

/// The text as it came, the logits of a feed, and the small save after each turn.
fn converse(model: &Model) -> (String, Vec<i32>, Vec<Vec<u8>>) {
    let mut mara = model.sequence().system("You are Mara.").tokens(200).build().unwrap();
    let (form, mut text, mut saves) = (Schema::regex(model, "[a-z ]{5,20}").unwrap(), String::new(), Vec::new());
    for turn in 0..8 {
        let request = endless("Well?", 30).context(digits(turn));
        mara.ask(if turn % 2 == 0 { request.schema(&form) } else { request.stop("e") }).unwrap();
        frames(|| {
            mara.step(&mut Budget::unlimited()).unwrap();
            text += &mara.take_text();
            mara.status() == Status::Finished
        });
        assert_eq!(mara.is_complete(), turn % 2 == 0);
        saves.push(mara.save());
        mara.take_reply().unwrap();
        saves.push(mara.save());
    }
    assert!(mara.forgotten_turns() > 0);
    mara.feed("1 2", Keep::AllLogits).and_then(|()| mara.flush()).unwrap();
    (text, mara.logits().unwrap().to_vec(), saves)
}

#[test]
fn it_says_and_saves_the_same() {
    let expected = converse(&Model::load(tiny()).unwrap());
    assert!(converse(&background(1)) == expected && converse(&background(2)) == expected);
    let Some(device) = superslm_tests::gpu() else { return };
    assert!(converse(&on_gpu(&device, GpuOptions::default()).background(1).load(tiny()).unwrap()) == expected);
}

#[test]
fn a_reply_goes_on_between_steps_and_a_sequence_changes_only_in_them() {
    let mut mara = background(1).sequence().build().unwrap();
    mara.ask(endless("Hi", 300)).unwrap();
    let (before, mut budget) = (mara.digest(), Budget::layers(1));
    assert_eq!((mara.step(&mut budget).unwrap(), &budget), (Step::InFlight, &Budget::layers(1)));
    // A second sequence that was asked later for more is the clock.
    let mut clock = mara.model().sequence().build().unwrap();
    clock.ask(endless("Hi", 400).seed(3)).and_then(|()| clock.finish()).unwrap();
    clock.ask(endless("Hi", 400)).and_then(|()| clock.finish()).unwrap();
    assert!(mara.digest() == before && mara.take_text().is_empty());
    assert_eq!((mara.step(&mut budget).unwrap(), mara.take_reply().unwrap().tokens().len()), (Step::Done, 300));
}

#[test]
fn a_pause_stops_all_work_but_that_which_a_call_blocks_for() {
    let model = background(1);
    model.set_background_share(0);
    let world = pool(&model, 1000).prefix(digits(50)).unwrap();
    let mut cast = [world.sequence().tokens(100).build().unwrap(), model.sequence().build().unwrap()];
    cast[0].ask(endless("Hi", 5)).unwrap();
    assert_eq!(world.step(&mut Budget::unlimited()).unwrap(), Step::InFlight);
    for _ in 0..3 {
        assert_eq!(Cast::new().step(&mut cast, &mut Budget::unlimited()), Step::InFlight);
        say(&mut cast[1], "Hi");
    }
    assert!([cast[0].status(), world.status()].iter().all(|status| matches!(status, Status::Reading { done: 0, .. })));

    model.set_background_share(30);
    frames(|| !world.step(&mut Budget::unlimited()).unwrap().is_working());
    frames(|| !Cast::new().step(&mut cast, &mut Budget::unlimited()).is_working());
    model.set_background_share(700);
    assert_eq!((cast[0].status(), model.background_share()), (Status::Finished, Some(100)));
    assert_eq!(Model::load(tiny()).unwrap().background_share(), None);
}

#[test]
fn a_cast_may_mix_both_modes() {
    let mut cast = [background(1), Model::load(tiny()).unwrap()].map(|model| model.sequence().build().unwrap());
    cast.iter_mut().for_each(|member| member.ask(endless("Hi", 20)).unwrap());
    frames(|| !Cast::new().step(&mut cast, &mut Budget::layers(3)).is_working());
    let [first, second] = cast.each_mut().map(Sequence::take_reply);
    assert!(first.is_some() && first == second);
    assert!(matches!(Model::builder().background(0).load(tiny()), Err(Error::OutOfRange { .. })));
}

/// The kernel counts how often each thread has run. Only this test's model has five.
#[cfg(target_os = "linux")]
#[test]
fn the_threads_have_low_priority_sleep_when_idle_and_end_with_the_model() {
    let read = |task: &std::path::Path, file: &str| std::fs::read_to_string(task.join(file)).unwrap_or_default();
    let tasks = || std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let model = background(5);
    let mut mara = model.sequence().build().unwrap();
    say(&mut mara, "Hi");
    let mut helper = None;
    frames(|| {
        helper = tasks().find(|task| read(task, "comm").trim() == "superslm-3");
        let nice = |task| read(task, "stat").split(' ').nth(18).unwrap().parse::<i32>().unwrap();
        helper.as_deref().is_some_and(|task| nice(task) > 0)
    });
    let helper = helper.unwrap();
    frames(|| {
        let before = read(&helper, "schedstat");
        for _ in 0..20 {
            mara.step(&mut Budget::unlimited()).unwrap();
            sleep(Duration::from_millis(1));
        }
        read(&helper, "schedstat") == before
    });
    mara.ask(endless("Hi", 400)).and_then(|()| mara.step(&mut Budget::unlimited())).unwrap();
    drop((model, mara));
    // The helpers end only when the worker has dropped the model's last sequence.
    frames(|| !helper.exists());
}

#[test]
fn a_saved_prefix_is_taken_in_though_the_worker_has_begun_to_prefill_it() {
    let (model, text) = (background(1), digits(1900));
    let saved =
        pool(&model, 2000).prefix(&*text).and_then(|world| world.extend(" Mara, the smith.")).unwrap().save().unwrap();
    for _ in 0..10 {
        let pool = pool(&model, 2100);
        let persona = pool.prefix(&*text).and_then(|world| world.extend(" Mara, the smith.")).unwrap();
        let mut mara = persona.sequence().tokens(50).build().unwrap();
        mara.step(&mut Budget::unlimited()).unwrap();
        frames(|| !matches!(persona.status(), Status::Reading { done: 0, .. }));
        assert_eq!(pool.restore_prefix(&saved).unwrap().status(), Status::Idle);
    }
}

#[test]
fn a_member_who_is_asked_again_in_every_frame_starves_nobody() {
    for priority in [Priority::Low, Priority::High] {
        let model = Model::builder().background(1).load(synthetic()).unwrap();
        let mut members =
            [Priority::High, priority].map(|priority| model.sequence().priority(priority).build().unwrap());
        members[1].ask(endless(&digits(100), 2)).unwrap();
        frames(|| {
            members[0].undo();
            members[0].ask(endless(&digits(5), 2)).unwrap();
            Cast::new().step(&mut members, &mut Budget::unlimited());
            members[1].status() == Status::Finished
        });
    }
}

#[test]
fn a_reply_that_is_stopped_does_not_go_on_though_no_step_follows() {
    let stops: [fn(&mut Sequence); 3] = [|it| _ = it.cancel(), |it| _ = it.interrupt(), Sequence::reset];
    for stop in stops {
        let model = background(1);
        let pool = pool(&model, 2000);
        let mut mara = pool.sequence().tokens(1900).build().unwrap();
        model.set_background_share(0);
        mara.ask(endless("Hi", 900)).and_then(|()| mara.step(&mut Budget::unlimited())).unwrap();
        stop(&mut mara);
        model.set_background_share(100);
        let mut clock = model.sequence().build().unwrap();
        clock.ask(endless("Hi", 200)).and_then(|()| clock.finish()).unwrap();
        assert!(pool.stats().used_tokens() < 100);
    }
}

#[test]
fn a_flush_prepares_for_the_next_request_in_both_modes_whoever_is_talking() {
    for model in [Model::load(tiny()).unwrap(), background(1)] {
        let pool = pool(&model, 2000);
        let (mut mara, mut chatter) = (pool.sequence().tokens(900).build().unwrap(), model.sequence().build().unwrap());
        chatter.ask(endless("Hi", 1000)).and_then(|()| chatter.step(&mut Budget::layers(1))).unwrap();
        (0..8).for_each(|_| mara.add_turn(Turn::user(digits(90))).unwrap());
        mara.flush().unwrap();
        // The turns that will outlast forgetting are there twice.
        assert!(pool.stats().used_tokens() > 900 - mara.free_tokens() + 400);
    }
}

#[test]
fn a_call_that_blocked_leaves_no_work_that_outlasts_a_pause() {
    let model = background(1);
    let pool = pool(&model, 4000);
    for _ in 0..10 {
        let mut mara = pool.sequence().tokens(1900).build().unwrap();
        (0..12).for_each(|_| mara.add_turn(Turn::user(digits(90))).unwrap());
        model.set_background_share(0);
        mara.ask(endless("Hi", 3)).and_then(|()| mara.step(&mut Budget::unlimited())).unwrap();
        while mara.status().is_working() {
            // The second finds its report waiting.
            mara.wait().and_then(|()| mara.wait()).and_then(|()| mara.step(&mut Budget::unlimited())).unwrap();
        }
        say(&mut model.sequence().build().unwrap(), &digits(500));
        assert!(pool.stats().used_tokens() < 1900 - mara.free_tokens() + 100);
    }
}
