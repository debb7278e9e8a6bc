//! Who is stepped when, and what that costs.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use superslm::{Budget, Cast, Error, Keep, Kernel, Model, Priority, Request, Sequence, Status, Step, Turn};
use superslm_core::synthetic::synthetic;
use superslm_gpu::Options as GpuOptions;

use crate::{digits, on_gpu, pool, say, synthetic_model, tiny, units_to_finish};

fn replier(model: &Model, index: usize, priority: Priority, max_tokens: usize) -> Sequence {
    let mut sequence = model.sequence().tokens(400).priority(priority).build().unwrap();
    sequence.ask(Request::raw(char::from(b'0' + index as u8).to_string()).max_tokens(max_tokens)).unwrap();
    sequence
}

fn tokens_said(sequence: &Sequence) -> usize {
    399 - sequence.free_tokens()
}

fn units_for_all(cast: &mut [Sequence]) -> usize {
    let mut scheduler = Cast::new();
    (1..).find(|_| !scheduler.step(&mut *cast, &mut Budget::layers(1)).is_working()).unwrap()
}

#[test]
fn thirty_two_repliers_cost_the_units_of_one() {
    let model = Model::load(tiny()).unwrap();
    for (count, batches) in [(1, 4), (32, 4), (48, 6)] {
        let mut cast: Vec<_> = (0..count).map(|index| replier(&model, index, Priority::Normal, 4)).collect();
        assert_eq!(units_for_all(&mut cast), batches * model.units_per_token());
        for (index, mut member) in cast.into_iter().enumerate() {
            assert_eq!(member.take_reply().unwrap(), replier(&model, index, Priority::Normal, 4).finish().unwrap());
        }
    }
}

#[test]
fn a_batch_has_more_rows_without_layer_units_and_any_budget_can_go_on_with_it() {
    let model = Model::builder().threads(2).load(tiny()).unwrap();
    let mut crowd: Vec<_> = (0..70).map(|index| replier(&model, index, Priority::Normal, 4)).collect();
    assert!(!Cast::new().step(&mut crowd, &mut Budget::unlimited()).is_working());
    for (index, mut member) in crowd.into_iter().enumerate() {
        assert_eq!(member.take_reply().unwrap(), replier(&model, index, Priority::Normal, 4).finish().unwrap());
    }

    let [(fewer, first), (more, second)] = [Budget::time(Duration::ZERO), Budget::layers(1)].map(|mut budget| {
        let mut sequence = model.sequence().build().unwrap();
        sequence.feed_tokens(&crate::tokens(64), superslm::Keep::Logits).unwrap();
        sequence.step(&mut budget).unwrap();
        (crate::units_to_finish(&mut sequence), sequence.logits().unwrap().to_vec())
    });
    assert!(fewer < more && first == second, "{fewer} against {more}");
}

#[test]
fn priorities_share_out_the_batches_and_nobody_starves() {
    let model = synthetic_model();
    let mut cast = [Priority::Low, Priority::Normal, Priority::High].map(|priority| replier(&model, 0, priority, 99));
    Cast::new().step(&mut cast, &mut Budget::layers(32 * model.units_per_token()));
    assert_eq!(cast.each_ref().map(tokens_said), [2, 8, 32]);

    let mut crowd: Vec<_> =
        (0..41).map(|n| replier(&model, 0, if n == 0 { Priority::Low } else { Priority::High }, 99)).collect();
    Cast::new().step(&mut crowd, &mut Budget::layers(40 * model.units_per_token()));
    assert!(tokens_said(&crowd[0]) >= 1 && crowd[1..].iter().all(|member| tokens_said(member) >= 20));
}

#[test]
fn a_cast_remembers_the_waits_of_members_that_sit_out_some_calls() {
    let model = synthetic_model();
    let troupe = || [Priority::Low, Priority::Normal, Priority::High].map(|priority| replier(&model, 0, priority, 99));
    let (mut scheduler, mut troupes) = (Cast::new(), [troupe(), troupe()]);
    for _ in 0..32 * model.units_per_token() {
        for troupe in &mut troupes {
            scheduler.step(troupe, &mut Budget::layers(1));
        }
    }
    assert_eq!(troupes.map(|troupe| troupe.each_ref().map(tokens_said)), [[2, 8, 32]; 2]);
}

#[test]
fn a_member_who_keeps_starting_again_starves_nobody() {
    let model = synthetic_model();
    let mut cast = [Priority::High, Priority::Normal].map(|priority| replier(&model, 0, priority, 99));
    let mut scheduler = Cast::new();
    for _ in 0..100 {
        assert!(cast[0].cancel() && cast[0].ask("Hi").is_ok());
        scheduler.step(&mut cast, &mut Budget::layers(1));
    }
    assert!(tokens_said(&cast[1]) > 3);
}

#[test]
fn a_long_prompt_takes_eight_rows_beside_a_replier_and_a_prefill_for_nobody_gives_way() {
    let model = crate::steady(synthetic());
    for (is_asked, expected) in [(true, 16 * 8), (false, 0)] {
        let mut prefiller = model.sequence().build().unwrap();
        if is_asked { prefiller.ask(digits(1500)) } else { prefiller.add_turn(Turn::user(digits(1500))) }.unwrap();
        let mut cast = [prefiller, replier(&model, 0, Priority::Normal, 99)];
        Cast::new().step(&mut cast, &mut Budget::layers(16 * model.units_per_token()));
        assert!(matches!(cast[0].status(), Status::Reading { done, .. } if done == expected), "{:?}", cast[0]);
        assert_eq!(tokens_said(&cast[1]), 16);
    }
}

#[test]
fn a_character_who_was_asked_does_not_wait_for_those_who_were_only_loaded() {
    let model = Model::load(tiny()).unwrap();
    let saves: Vec<_> = (0..20)
        .map(|index| {
            let persona =
                pool(&model, 900).prefix(digits(100)).and_then(|world| world.extend(format!("{index}{}", digits(40))));
            let mut character = persona.unwrap().sequence().tokens(200).build().unwrap();
            character.add_turn(Turn::new(digits(90), "No.")).map(|()| character.save()).unwrap()
        })
        .collect();
    let units_to_answer = |saves: &[Vec<u8>]| {
        let (pool, mut scheduler) = (pool(&model, 9000), Cast::new());
        let mut town: Vec<_> = saves.iter().map(|save| pool.restore(save).build().unwrap()).collect();
        let last = town.len() - 1;
        town[last].ask(Request::new("Hi").max_tokens(3)).unwrap();
        let mut units = 0;
        while town[last].status() != Status::Finished {
            scheduler.step(&mut town, &mut Budget::layers(1));
            units += 1;
        }
        assert_eq!(scheduler.step(&mut town, &mut Budget::unlimited()), Step::Done);
        assert!(town[..last].iter().all(|other| other.status() == Status::Idle));
        units
    };
    assert_eq!(units_to_answer(&saves), units_to_answer(&saves[19..]));
}

#[test]
fn lockstep_peers_agree_in_every_frame() {
    let play = |model: Model, rotation: usize, saves: bool| {
        let world = pool(&model, 9000).prefix(digits(70)).unwrap();
        let build = |index: usize| {
            let persona = world.extend(digits(1 + index % 3)).unwrap();
            persona
                .sequence()
                .tokens(120)
                .priority([Priority::Low, Priority::Normal, Priority::High][index % 7 / 3])
                .build()
        };
        let mut cast: Vec<_> = (0..40).map(|index| build(index).unwrap()).collect();
        let mut scheduler = Cast::new();
        let frame = |frame: usize| {
            _ = cast[frame * 7 % 40].ask(Request::new(digits(frame % 30)).max_tokens(frame % 5));
            if saves {
                cast[frame % 40].request_full_save().unwrap();
            }
            let (front, back) = cast.split_at_mut(frame * rotation % 40);
            scheduler.step(back.iter_mut().chain(front), &mut Budget::layers(5));
            cast.iter().map(Sequence::digest).collect::<Vec<_>>()
        };
        (0..200).flat_map(frame).collect::<Vec<_>>()
    };
    let expected = play(Model::load(tiny()).unwrap(), 0, false);
    assert!(expected.iter().collect::<std::collections::HashSet<_>>().len() > 100);
    for (index, kernel) in Kernel::available().enumerate() {
        let model = Model::builder().kernel(kernel).threads(1 + index).load(tiny()).unwrap();
        assert!(play(model, 3 + index, index == 0) == expected, "{kernel}");
    }
}

#[test]
fn a_time_budget_cuts_finer_than_a_layer_and_always_makes_progress() {
    let on_gpu = superslm_tests::gpu().map(|device| on_gpu(&device, GpuOptions::default()).load(synthetic()).unwrap());
    let expected = say(&mut synthetic_model().sequence().build().unwrap(), "Hi");
    for model in on_gpu.into_iter().chain([synthetic_model()]) {
        let [mut sequence, mut whole] = [(); 2].map(|()| model.sequence().build().unwrap());
        [&mut sequence, &mut whole]
            .into_iter()
            .for_each(|sequence| sequence.ask(Request::new("Hi").max_tokens(5)).unwrap());
        let mut calls = 0;
        while sequence.status().is_working() {
            let mut budget = Budget::time(Duration::ZERO);
            assert!(!budget.is_spent());
            sequence.step(&mut budget).and_then(|_| sequence.wait()).unwrap();
            let (digest, status) = (sequence.digest(), sequence.status());
            if budget.is_spent() {
                (0..3).for_each(|_| assert_ne!(sequence.step(&mut budget).unwrap(), Step::InFlight));
                assert_eq!((sequence.digest(), sequence.status()), (digest, status));
            }
            calls += 1;
        }
        assert_eq!(sequence.take_reply().as_ref(), Some(&expected));
        assert!(calls > 20 * units_to_finish(&mut whole), "{calls}");
    }
}

#[test]
fn time_and_layers_combine() {
    let model = synthetic_model();
    let mut sequence = replier(&model, 0, Priority::Normal, 99);
    let mut budget = Budget::time(Duration::MAX).and_layers(2 * model.units_per_token());
    assert_eq!((sequence.step(&mut budget).unwrap(), tokens_said(&sequence)), (Step::OutOfBudget, 2));
    assert!(budget.is_spent());
}

#[test]
fn one_members_failure_leaves_the_others_alone() {
    let is_broken = Arc::new(AtomicBool::new(true));
    let switch = Arc::clone(&is_broken);
    let skips = move |tasks: usize, task: &(dyn Fn(usize) + Sync)| (switch.load(SeqCst).into()..tasks).for_each(task);
    let (faulty, sound) = (Model::builder().parallel_for(2, skips).load(synthetic()).unwrap(), synthetic_model());
    // The first fails through its prefix, and the second by itself.
    let mut cast = [pool(&faulty, 3000).prefix("Mara").unwrap().sequence(), faulty.sequence(), sound.sequence()]
        .map(|builder| builder.build().unwrap());
    cast.iter_mut().for_each(|member| member.ask(Request::new("Hi").max_tokens(5)).unwrap());
    assert_eq!(Cast::new().step(&mut cast, &mut Budget::unlimited()), Step::Done);
    assert_eq!(cast.each_ref().map(Sequence::status), [Status::Failed, Status::Failed, Status::Finished]);

    is_broken.store(false, SeqCst);
    assert!(cast[..2].iter_mut().all(|member| matches!(member.take_error(), Some(Error::ParallelFor))));
    units_for_all(&mut cast);
    let [first, second, third] = cast.map(|mut member| member.take_reply().unwrap());
    assert_eq!((first, second), (say(&mut sound.sequence().system("Mara").build().unwrap(), "Hi"), third));
}

#[test]
fn members_who_leave_in_mid_token_give_their_pages_back_at_once() {
    let model = synthetic_model();
    let (pool, expected) = (pool(&model, 1000), say(&mut model.sequence().build().unwrap(), "Hi"));
    for units in 1..14 {
        let mut cast = [(); 3].map(|()| pool.sequence().tokens(200).build().unwrap());
        cast[0].ask("Hi").and(cast[1].feed(&digits(90), Keep::Logits)).unwrap();
        cast[2].ask(Request::new("Hi").max_tokens(5)).unwrap();
        Cast::new().step(&mut cast, &mut Budget::layers(units));
        let [mut cancelled, dropped, mut stayed] = cast;
        drop(dropped);
        assert!(cancelled.cancel());
        assert_eq!(stayed.finish().unwrap(), expected);
        drop(stayed);
        assert_eq!(pool.stats().used_tokens(), 0);
    }
}

/// An engine that tracks changes takes a mutable borrow for one.
#[test]
fn an_idle_member_is_never_borrowed_mutably() {
    struct Tracked<'a>(Sequence, &'a Cell<usize>);
    impl Deref for Tracked<'_> {
        type Target = Sequence;
        fn deref(&self) -> &Sequence {
            &self.0
        }
    }
    impl DerefMut for Tracked<'_> {
        fn deref_mut(&mut self) -> &mut Sequence {
            self.1.set(self.1.get() + 1);
            &mut self.0
        }
    }
    let (model, borrows) = (synthetic_model(), [Cell::new(0), Cell::new(0)]);
    let cast = [model.sequence().build().unwrap(), replier(&model, 0, Priority::Normal, 1)];
    Cast::new()
        .step(cast.into_iter().zip(&borrows).map(|(member, count)| Tracked(member, count)), &mut Budget::layers(1));
    assert_eq!(borrows.map(Cell::into_inner), [0, 1]);
}

#[test]
fn with_no_time_a_member_who_is_asked_in_every_frame_starves_nobody() {
    let [model, other] = [(); 2].map(|()| Model::load(tiny()).unwrap());
    for (low_model, is_first) in [(&model, false), (&model, true), (&other, false)] {
        let (mut high, mut low) = (replier(&model, 0, Priority::High, 3), replier(low_model, 1, Priority::Low, 3));
        let mut cast = Cast::new();
        let frames = (0..100_000).position(|_| {
            high.undo();
            high.ask(Request::raw("0").max_tokens(3)).unwrap();
            cast.step(
                if is_first { [&mut low, &mut high] } else { [&mut high, &mut low] },
                &mut Budget::time(Duration::ZERO),
            );
            low.status() == Status::Finished
        });
        assert!(frames.is_some());
        assert_eq!(low.take_reply().unwrap(), replier(&model, 1, Priority::Low, 3).finish().unwrap());
    }
}
