//! Drafting a reply's next tokens saves batches, and changes nothing else.

use std::time::Duration;

use superslm::{Adapter, Budget, Cast, Decoder, Model, Reply, Request, Schema, Sequence};
use superslm_core::synthetic::random_adapter;
use superslm_tests::smol;

use crate::accuracy::overdriven;
use crate::programs::full_save;
use crate::{pool, say, tiny, tiny_hybrid, units_to_finish};

/// One that speculates, and one that does not.
fn both(bytes: &[u8]) -> [Model; 2] {
    [true, false].map(|speculate| Model::builder().speculate(speculate).load(bytes.to_vec()).unwrap())
}

/// It mostly picks one token, so drafts are often right, and often wrong at each of their places.
fn stammer(seed: u64) -> Decoder {
    Decoder::sample(seed).temperature(100.0).top_k(2).top_p(1.0).bias(u32::from(b'a'), 400.0).bias(b'b'.into(), 230.0)
}

pub(crate) fn asked(model: &Model, request: Request) -> Sequence {
    let mut sequence = model.sequence().tokens(150).build().unwrap();
    sequence.ask(request).map(|()| sequence).unwrap()
}

/// The reply, the next one, and all the KV cache after that.
pub(crate) fn outcome(mut sequence: Sequence) -> (Reply, Reply, Vec<u8>) {
    (sequence.finish().unwrap(), say(&mut sequence, "Hi"), full_save(&mut sequence))
}

#[test]
fn every_kind_of_reply_is_the_same_in_fewer_batches() {
    let requests: [fn(&Model) -> Request; 6] = [
        |_| Request::new("Hi").max_tokens(60),
        |_| Request::new("Until it is full"),
        |_| Request::new("Hi").stop("aaaaaaaaaaaab"),
        |_| Request::new("Hi").think(30).max_tokens(30),
        |model| Request::new("Hi").schema(&Schema::json(model, r#"{"type": "string"}"#).unwrap()).max_tokens(50),
        |_| Request::raw("aaaaaaaa").max_tokens(41),
    ];
    let pairs = [both(&tiny()), both(&tiny_hybrid())];
    for ((index, request), models) in
        requests.into_iter().enumerate().flat_map(|each| pairs.iter().map(move |pair| (each, pair)))
    {
        let mut units = [0, 0];
        for seed in 0..6 {
            let mut sequences = models.each_ref().map(|model| asked(model, request(model).decoder(stammer(seed))));
            units.iter_mut().zip(&mut sequences).for_each(|(units, sequence)| *units += units_to_finish(sequence));
            let [with, without] = sequences.map(outcome);
            assert!(with == without, "request {index}: {:?} against {:?}", with.0, without.0);
        }
        assert!(units[0] < units[1], "request {index}: {units:?}");
    }
}

#[test]
fn anything_may_happen_while_drafts_are_under_way() {
    assert_survives_anything(both(&tiny()), &stammer(1));
}

/// The first of the models drafts, and the second is the same without that.
pub(crate) fn assert_survives_anything([model, plain]: [Model; 2], decoder: &Decoder) {
    let request = || Request::new("Hi").decoder(decoder.clone()).max_tokens(40);
    let [(world, mut mara), (_, mut other)] = [&model, &plain].map(|model| {
        let adapter = Adapter::load(model, random_adapter(model, "pirate", 16)).unwrap();
        let world = pool(model, 999).prefix("A town.").unwrap();
        let mut sequence = world.sequence().tokens(150).adapter(&adapter).build().unwrap();
        sequence.ask(request()).map(|()| (world, sequence)).unwrap()
    });
    let (expected, mut free, mut bursts) = (other.finish().unwrap(), mara.free_tokens(), 0);
    // A budget of no time does the smallest piece there is, so this stops at every kind of place.
    while (0..7).all(|_| mara.step(&mut Budget::time(Duration::ZERO)).unwrap().is_working()) {
        bursts += usize::from(std::mem::replace(&mut free, mara.free_tokens()) > free + 1);
        mara.request_full_save().unwrap();
        let saved = loop {
            match mara.take_full_save() {
                Some(saved) => break saved,
                None => mara.step(&mut Budget::time(Duration::ZERO)).unwrap(),
            };
        };
        let mut copies = [mara.fork(), mara.fork(), model.restore(&saved).build()].map(Result::unwrap);
        copies[1].rebase(&world).unwrap();
        copies.into_iter().for_each(|mut copy| assert_eq!(copy.finish().unwrap(), expected));
    }
    assert!(mara.finish().unwrap() == expected && bursts > 2, "{bursts}");

    for pieces in (300..1500).step_by(13) {
        let mut mara = asked(&model, request());
        (0..pieces).for_each(|_| _ = mara.step(&mut Budget::time(Duration::ZERO)).unwrap());
        let mut afresh = plain.restore(mara.save()).build().unwrap();
        for sequence in [&mut mara, &mut afresh] {
            _ = if pieces % 2 == 0 { sequence.interrupt() } else { sequence.cancel() };
        }
        assert_eq!(say(&mut mara, "And?"), say(&mut afresh, "And?"));
    }
}

#[test]
fn two_may_draft_together_and_a_crowd_does_not() {
    let models = both(&tiny());
    for count in 2..4 {
        let [with, without] = models.each_ref().map(|model| {
            let world = pool(model, 999).prefix("A town.").unwrap();
            let mut cast: Vec<_> = (0..count).map(|_| world.sequence().tokens(99).build().unwrap()).collect();
            cast.iter_mut()
                .for_each(|member| member.ask(Request::raw("a").decoder(stammer(2)).max_tokens(60)).unwrap());
            let calls = (1..).find(|_| !Cast::new().step(&mut cast, &mut Budget::layers(1)).is_working());
            (calls, cast.into_iter().map(outcome).collect::<Vec<_>>())
        });
        assert!(with.1 == without.1 && (with.0 < without.0) == (count == 2), "{:?}, {:?}", with.0, without.0);
    }
}

#[test]
fn the_clamps_of_wrong_drafts_are_not_counted() {
    let [with, without] = both(&overdriven(1, 256)).map(|model| {
        let mut sequence = asked(&model, Request::new("Hi").decoder(stammer(3).bias(b'a'.into(), 3e4)).max_tokens(40));
        (sequence.finish().unwrap(), sequence.saturation())
    });
    assert!(with == without && with.1.total() > 0, "{with:?} against {without:?}");
}

#[test]
fn a_real_model_quotes_in_half_the_batches() {
    let Some(smol) = smol() else { return };
    let notice =
        "By order of the mayor, the north gate closes at dusk, and no cart may cross the old bridge until spring.";
    let [with, without] = both(&smol.bytes).map(|model| {
        let mut sequence = asked(&model, Request::raw(format!("{notice}\n{notice}\nBy")).max_tokens(22));
        (units_to_finish(&mut sequence), sequence.take_reply().unwrap())
    });
    assert!(with.1 == without.1 && 2 * with.0 < without.0, "{with:?} against {without:?}");
}
