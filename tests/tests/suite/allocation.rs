//! What allocates, and what does not.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use superslm::{Budget, Cast, Decoder, Keep, Model, Request, Status};

use crate::{pool, say, synthetic_model};

struct Counting;

thread_local! {
    static CALLS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call goes to the system's allocator unchanged, and the counter allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.set(CALLS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(work: impl FnOnce()) -> usize {
    let before = CALLS.get();
    work();
    CALLS.get() - before
}

fn reply_without_allocating(model: &Model, decoder: Decoder, units: usize) {
    let mut sequence = model.sequence().decoder(decoder).build().unwrap();
    assert!(allocations(|| sequence.ask(Request::raw("Once upon a time").max_tokens(70)).unwrap()) > 0);
    while sequence.status() != Status::Replying {
        sequence.step(&mut Budget::layers(1)).unwrap();
    }
    assert_eq!(allocations(|| while sequence.step(&mut Budget::layers(units)).unwrap().is_working() {}), 0);
    // Long enough to have crossed several pages.
    assert_eq!(sequence.take_reply().unwrap().tokens().len(), 70);
}

#[test]
fn a_reply_allocates_nothing_from_its_first_token_to_its_end() {
    let sample = Decoder::sample(1).top_k(0).repetition_penalty(1.2).bias(959, f32::NEG_INFINITY);
    for (decoder, units) in [(Decoder::greedy(), 1), (Decoder::damped(), 4), (sample, usize::MAX)] {
        reply_without_allocating(&synthetic_model(), decoder, units);
    }
    let Some(smol) = superslm_tests::smol() else { return };
    reply_without_allocating(&Model::load(smol.bytes.clone()).unwrap(), Decoder::greedy(), 5);
}

#[test]
fn nor_does_the_raw_level() {
    let mut sequence = synthetic_model().sequence().build().unwrap();
    let mut read = |token| sequence.feed_tokens(&[token], Keep::Logits).and_then(|()| sequence.flush()).unwrap();
    read(0);
    assert_eq!(allocations(|| (1..50).for_each(read)), 0);
}

#[test]
fn building_allocates_as_often_for_any_size_and_resetting_or_idling_not_at_all() {
    let world = pool(&synthetic_model(), 4000).prefix("A town.").unwrap();
    let [few, many] = [64, 2000].map(|tokens| allocations(|| drop(world.sequence().tokens(tokens).build().unwrap())));
    assert_eq!(few, many);
    let mut cast = [world.sequence().build().unwrap()];
    say(&mut cast[0], "Hi");
    assert_eq!(allocations(|| _ = Cast::new().step(&mut cast, &mut Budget::unlimited())), 0);
    assert_eq!(allocations(|| cast[0].reset()), 0);
}
