//! What allocates, and what does not.

use superslm::{Adapter, Budget, Cast, Decoder, Error, Keep, Model, PrefixPool, Request, Status};
use superslm_core::synthetic::{SYNTHETIC, random_adapter, random_model};
use superslm_format::Config;
use superslm_tests::{Meter, excesses};

use crate::{Offset, pool, say, synthetic_model};

#[global_allocator]
static ALLOCATOR: Meter = Meter;

fn allocations(work: impl FnOnce()) -> usize {
    Meter::watch(work).1.calls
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
fn a_turn_allocates_no_more_after_a_long_history() {
    let mut mara = synthetic_model().sequence().build().unwrap();
    let mut turn = || allocations(|| mara.add_turn(superslm::Turn::user("Hi")).unwrap());
    let counts: Vec<_> = (0..100).map(|_| turn()).collect();
    assert!(counts[99] <= counts[2], "{counts:?}");
}

#[test]
fn a_feed_after_a_feed_allocates_nothing() {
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

#[test]
fn input_past_a_limit_is_refused_in_little_memory() {
    for excess in excesses() {
        let (message, usage) = Meter::watch(excess.attempt);
        assert!(message.as_ref().is_some_and(|message| message.contains(excess.says)), "{}: {message:?}", excess.name);
        assert!(usage.peak < 256 << 20, "{}: {usage:?}", excess.name);
    }
}

/// Refuses each large allocation of `work` in turn, and gives what it makes when none is refused.
#[track_caller]
fn outlast_failures<I, T>(input: impl Fn() -> I, mut work: impl FnMut(I) -> Result<T, Error>) -> T {
    let attempt = |grants| {
        let input = input();
        match Meter::granting(grants, || work(input)) {
            Ok(made) => Some((grants, made)),
            Err(Error::OutOfMemory { .. }) => None,
            Err(error) => panic!("{error}"),
        }
    };
    let (failures, made) = (0..).find_map(attempt).unwrap();
    assert!(failures > 0);
    made
}

#[test]
fn failing_to_allocate_is_an_error_and_the_call_can_be_repeated() {
    let bytes = random_model(&Config { vocabulary: 70_000, feed_forward: 4096, ..SYNTHETIC });
    let model = outlast_failures(|| Offset::new(&bytes, 1), Model::load);
    let adapter = random_adapter(&model, "pirate", 16);
    outlast_failures(|| Offset::new(&adapter, 1), |bytes| Adapter::load(&model, bytes));
    let pool = outlast_failures(|| (), |()| PrefixPool::builder(&model).tokens(4000).build());
    let mut alone = outlast_failures(|| (), |()| model.sequence().build());
    let mut shared = pool.sequence().build().unwrap();
    shared.ask(Request::new("Hi").max_tokens(5)).unwrap();
    assert_eq!(outlast_failures(|| (), |()| shared.finish()), say(&mut alone, "Hi"));
    drop(shared);
    assert_eq!(pool.stats().reserved_tokens(), 0);

    let Some(smol) = superslm_tests::smol() else { return };
    outlast_failures(|| Offset::new(&smol.bytes, 1), |bytes| Model::load(bytes)?.sequence().tokens(1).build());
}

#[test]
fn room_for_logits_belongs_to_the_model() {
    let model = Model::load(random_model(&Config { vocabulary: 70_000, ..SYNTHETIC })).unwrap();
    let (pool, logits) = (pool(&model, 200 * 64), 4 * model.vocabulary_size() as isize);
    let mut town: Vec<_> = (0..200).map(|_| pool.sequence().tokens(30).build().unwrap()).collect();
    let before = Meter::held();
    town.iter_mut().for_each(|member| member.ask(Request::raw("Hi").max_tokens(2)).unwrap());
    assert!(Meter::held() - before < 5 * logits);
    assert!(!Cast::new().step(&mut town, &mut Budget::unlimited()).is_working());
    // The model keeps enough for one batch.
    assert!(Meter::held() - before < 60 * logits);
}
