//! A draft model saves layer units, and changes nothing else.

use superslm::{Budget, Cast, Decoder, Error, Keep, Model, ModelBuilder, Request, Schema, Sequence};
use superslm_core::synthetic::{SYNTHETIC, layers, random_model};
use superslm_format::Config;
use superslm_tests::smol;

use crate::accuracy::overdriven;
use crate::speculation::{asked, assert_survives_anything, outcome};
use crate::{digits, pool, reply, steady, tiny, units_to_finish};

const SMALL: Config = Config {
    layers: layers(1),
    hidden: 64,
    feed_forward: 64,
    heads: 1,
    kv_heads: 1,
    head_dim: 64,
    vocabulary: 1000,
    context: 400,
    ..SYNTHETIC
};
/// Its head has more rows than the draft model's, and its context is longer.
const LARGE: Config = Config { layers: layers(4), feed_forward: 4096, vocabulary: 1200, context: 600, ..SMALL };

fn drafted(builder: ModelBuilder) -> Model {
    builder.draft_model(&Model::load(random_model(&SMALL)).unwrap()).load(random_model(&LARGE)).unwrap()
}

/// One with a draft model, and one that does not speculate.
fn both() -> [Model; 2] {
    [drafted(Model::builder()), steady(random_model(&LARGE))]
}

/// It picks among twenty letters, mostly by its random numbers. So earlier text is of no use, and the two models agree
/// only if they are given the same numbers.
fn babble(seed: u64) -> Decoder {
    let decoder = Decoder::sample(seed).temperature(100.0).top_k(20).top_p(1.0).min_p(0.0);
    (0..20u8).fold(decoder, |decoder, index| decoder.bias((b'A' + index).into(), 900.0 - 10.0 * f32::from(index)))
}

#[test]
fn every_kind_of_reply_is_the_same_in_fewer_units() {
    let requests: [fn(&Model) -> Request; 6] = [
        |_| Request::new("Hi").max_tokens(60),
        |_| Request::new("Until it is full").max_tokens(usize::MAX),
        |_| Request::new("Hi").stop("ABC").max_tokens(50),
        |_| Request::new("Hi").think(30).max_tokens(30),
        |model| Request::new("Hi").schema(&Schema::json(model, r#"{"type": "string"}"#).unwrap()).max_tokens(50),
        |_| Request::new("Hi").with_probability().max_tokens(41),
    ];
    let models = both();
    for (index, request) in requests.into_iter().enumerate() {
        let mut units = [0, 0];
        for seed in 0..4 {
            let mut sequences = models.each_ref().map(|model| asked(model, request(model).decoder(babble(seed))));
            units.iter_mut().zip(&mut sequences).for_each(|(units, sequence)| *units += units_to_finish(sequence));
            let [with, without] = sequences.map(outcome);
            assert!(with == without, "request {index}: {:?} against {:?}", with.0, without.0);
        }
        assert!(10 * units[0] < 9 * units[1], "request {index}: {units:?}");
    }
}

#[test]
fn anything_may_happen_while_it_drafts() {
    assert_survives_anything(both(), &babble(1));
}

#[test]
fn one_that_is_wrong_is_soon_left_out() {
    let decoder = Decoder::sample(5).temperature(3.0).top_k(0).top_p(1.0).min_p(0.0).bias(959, f32::NEG_INFINITY);
    let [with, without] = both().map(|model| {
        let mut sequence = model.sequence().tokens(390).decoder(decoder.clone()).build().unwrap();
        sequence.ask(Request::new("Hi").max_tokens(300)).unwrap();
        (units_to_finish(&mut sequence), sequence.take_reply().unwrap())
    });
    assert!(with.1 == without.1 && with.1.tokens().len() == 300);
    assert!(with.0 > without.0 && 100 * with.0 < 103 * without.0, "{} against {}", with.0, without.0);
}

#[test]
fn the_first_word_does_not_wait_for_it_and_no_later_one_for_long() {
    let [with, without] = both().map(|model| {
        let mut mara = model.sequence().tokens(390).build().unwrap();
        mara.ask(Request::new(digits(300)).decoder(babble(2)).max_tokens(40)).unwrap();
        let mut wait =
            || (1..).find(|_| !mara.step(&mut Budget::layers(1)).unwrap().is_working() || !mara.take_text().is_empty());
        [(); 12].map(|()| wait().unwrap())
    });
    assert!(with[0] == without[0] && with[1..].iter().all(|&wait| wait <= 2 * without[1]), "{with:?}, {without:?}");
}

#[test]
fn it_goes_on_drafting_after_any_prompt_and_through_forgetting() {
    let [with, without] = both().map(|model| {
        let world = pool(&model, 2000).prefix(digits(200)).unwrap();
        let mut mara = world.sequence().tokens(380).chunk(9).decoder(babble(3)).build().unwrap();
        [250, 1, 1, 220, 1, 1].map(|length| {
            mara.ask(Request::new(digits(length)).max_tokens(90)).unwrap();
            while mara.take_text().is_empty() {
                mara.step(&mut Budget::layers(1)).unwrap();
            }
            (units_to_finish(&mut mara), mara.take_reply().unwrap())
        })
    });
    for (with, without) in with.iter().zip(&without) {
        assert!(with.1 == without.1 && with.0 < without.0, "{} against {}", with.0, without.0);
    }
}

#[test]
fn a_reply_costs_the_same_units_whatever_the_model_has_done_before() {
    let units = [false, true].map(|has_spoken| {
        let world = pool(&drafted(Model::builder()), 2000).prefix(digits(200)).unwrap();
        world.flush().unwrap();
        let mut mara = world.sequence().tokens(200).decoder(babble(3)).build().unwrap();
        let saved = mara.save();
        if has_spoken {
            reply(&mut mara, Request::new("Hi").max_tokens(30));
        }
        mara.load(saved).and_then(|()| mara.ask(Request::new("Hi").max_tokens(30))).unwrap();
        units_to_finish(&mut mara)
    });
    assert_eq!(units[0], units[1]);
}

#[test]
fn casts_threads_and_the_background_give_the_same_replies() {
    let replies = |model: &Model, count: u64| {
        let world = pool(model, 999).prefix("A town.").unwrap();
        let mut members: Vec<Sequence> = (0..count).map(|_| world.sequence().tokens(99).build().unwrap()).collect();
        for (seed, member) in (0..).zip(&mut members) {
            member.ask(Request::new("Hi").decoder(babble(seed)).max_tokens(20 + 15 * seed as usize)).unwrap();
        }
        let mut cast = Cast::new();
        let calls = (1..).find(|_| !cast.step(&mut members, &mut Budget::layers(2)).is_working());
        (calls, members.into_iter().map(outcome).collect::<Vec<_>>())
    };
    let [model, plain] = both();
    for count in 1..4 {
        let (expected, alone) = (replies(&plain, count), replies(&model, count));
        assert!(alone.1 == expected.1 && alone.0 < expected.0, "{:?} against {:?}", alone.0, expected.0);
        assert!(replies(&drafted(Model::builder().threads(3)), count) == alone);
        assert!(replies(&drafted(Model::builder().background(2)), count).1 == expected.1);
    }
}

#[test]
fn a_text_that_the_draft_model_cannot_hold_is_no_fault() {
    for fed in [vec![7; 390], vec![7, 1100]] {
        let [with, without] = both().map(|model| {
            let mut sequence = model.sequence().tokens(500).build().unwrap();
            sequence.feed_tokens(&fed, Keep::Nothing).unwrap();
            reply(&mut sequence, Request::raw("A").decoder(babble(4)).max_tokens(60))
        });
        assert_eq!(with, without);
    }
}

#[test]
fn the_clamps_of_neither_model_change_the_counts() {
    for (draft, bytes) in [(overdriven(1, 256), random_model(&SYNTHETIC)), (random_model(&SMALL), overdriven(1, 256))] {
        let model = Model::builder().draft_model(&Model::load(draft).unwrap()).load(bytes.clone()).unwrap();
        let [with, without] = [model, steady(bytes)].map(|model| {
            let mut sequence = asked(&model, Request::new("Hi").decoder(babble(3)).max_tokens(40));
            (sequence.finish().unwrap(), sequence.saturation())
        });
        assert_eq!(with, without);
    }
}

#[test]
fn it_is_not_used_if_speculation_is_off_or_it_is_too_large() {
    let plain = steady(random_model(&LARGE));
    let twice = Model::builder().draft_model(&plain).load(plain.clone()).unwrap();
    let [off, twice, plain] = [drafted(Model::builder().speculate(false)), twice, plain]
        .map(|model| units_to_finish(&mut asked(&model, Request::new("Hi").decoder(babble(0)).max_tokens(30))));
    assert_eq!([off, twice], [plain; 2]);
}

#[test]
fn another_tokenizer_is_refused() {
    let Some(smol) = smol() else { return };
    let builder = Model::builder().draft_model(&Model::load(smol.bytes.to_vec()).unwrap());
    assert!(matches!(builder.load(tiny()), Err(Error::OtherTokenizer)));
}
