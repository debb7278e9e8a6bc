//! Runs the real background worker under shuttle, which picks a new order of the threads' locks and messages in each
//! run.
//!
//! A run fails if it deadlocks, as after a lost wake-up, or if the worker is still asleep once everything is dropped.

use std::sync::{Arc, LazyLock};

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config as Settings, Runner, thread};
use superslm_core::synthetic::{SYNTHETIC, layers, random_model};
use superslm_format::Config;

use super::model::Model;
use super::pool::PrefixPool;
use super::prefix::Prefix;
use super::request::Request;
use super::sequence::Sequence;
use crate::generate::Reply;
use crate::scheduler::Budget;

static FILE: LazyLock<Arc<[u8]>> = LazyLock::new(|| {
    let shape = Config { hidden: 64, feed_forward: 64, heads: 1, kv_heads: 1, head_dim: 64, context: 256, ..SYNTHETIC };
    random_model(&Config { layers: layers(1), vocabulary: 1000, ..shape }).into()
});

/// A world in a pool with room for two characters, and no more.
fn world(is_background: bool) -> Prefix {
    let builder = if is_background { Model::builder().background(1) } else { Model::builder() };
    let model = builder.load(Arc::clone(&FILE)).unwrap();
    let pool = PrefixPool::builder(&model).prefixes(1, 10).tokens(2 * 80).build().unwrap();
    pool.prefix("A mining town.").unwrap()
}

fn character(world: &Prefix) -> Sequence {
    world.sequence().tokens(64).build().unwrap()
}

fn ask(sequence: &mut Sequence, line: &str) {
    sequence.ask(Request::new(line).context("Rain.").max_tokens(4)).unwrap();
}

fn frames(sequence: &mut Sequence, count: usize) {
    for _ in 0..count {
        sequence.step(&mut Budget::layers(1)).unwrap();
        thread::yield_now();
    }
}

/// `game` must give the same replies in every order of events as it does with no background thread.
fn check(game: fn(Prefix) -> Vec<Reply>) {
    let expected = Arc::new(std::sync::OnceLock::new());
    let run = move || assert_eq!(game(world(true)), *expected.get_or_init(|| game(world(false))));
    let mut settings = Settings::new();
    settings.stack_size = 1 << 20;
    Runner::new(RandomScheduler::new_from_seed(1, 150), settings.clone()).run(run.clone());
    Runner::new(PctScheduler::new_from_seed(2, 4, 150), settings).run(run);
}

#[test]
fn a_cancelled_request_leaves_nothing_behind() {
    check(|world| {
        let (mut mara, mut replies) = (character(&world), Vec::new());
        for count in 0..4 {
            ask(&mut mara, "Go away.");
            frames(&mut mara, count);
            mara.undo().unwrap();
            frames(&mut mara, count % 2);
            ask(&mut mara, "Hi");
            replies.push(mara.finish().unwrap());
        }
        replies
    });
}

#[test]
fn a_dropped_sequence_gives_up_its_room_at_once() {
    check(|world| {
        let (mut mara, mut tobin) = (character(&world), character(&world));
        ask(&mut tobin, "Why?");
        frames(&mut tobin, 3);
        drop(tobin);
        ask(&mut mara, "Hi");
        frames(&mut mara, 3);
        let mut fork = mara.fork().unwrap();
        let other = thread::spawn(move || fork.finish().unwrap());
        let (own, forked) = (mara.finish().unwrap(), other.join().unwrap());
        let mut new = character(&world);
        ask(&mut new, "Who are you, then?");
        vec![own, forked, new.finish().unwrap()]
    });
}

#[test]
fn a_save_is_whole_whatever_follows_it() {
    check(|world| {
        let (mut mara, mut replies) = (character(&world), Vec::new());
        for count in 0..3 {
            ask(&mut mara, "Hi");
            frames(&mut mara, 3);
            mara.request_full_save().unwrap();
            frames(&mut mara, count);
            if count == 1 {
                mara.rebase(&world).unwrap();
            }
            mara.undo().unwrap();
            mara.flush().unwrap();
            let save = mara.take_full_save().unwrap();
            mara.load(save).unwrap();
            replies.push(mara.finish().unwrap());
        }
        replies
    });
}

#[test]
fn a_pause_holds_up_no_call_that_blocks() {
    check(|world| {
        let (mut mara, model) = (character(&world), world.model.clone());
        let scenes = thread::spawn(move || {
            for share in [0, 100, 0] {
                model.set_background_share(share);
                thread::yield_now();
            }
        });
        world.step(&mut Budget::layers(1)).unwrap();
        ask(&mut mara, "Hi");
        let reply = mara.finish().unwrap();
        scenes.join().unwrap();
        ask(&mut mara, "Bye");
        vec![reply, mara.finish().unwrap()]
    });
}
