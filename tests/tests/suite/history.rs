//! A turn leaves a conversation only when its room is needed, and the game can have it when it does.

use superslm::{Budget, Decoder, Error, FinishReason, Model, PrefixPool, Request, Schema, Sequence, Turn, WhenFull};
use superslm_core::synthetic::{SYNTHETIC, layers, random_model};
use superslm_format::Config;
use superslm_tests::Checkpoint;

use crate::programs::full_save;
use crate::{digits, pool, say, tiny, units_used};

const END: u32 = 959;

fn model() -> Model {
    Model::load(tiny()).unwrap()
}

/// Another file with the same tokenizer.
fn patched() -> Model {
    Model::load(random_model(&Config { layers: layers(1), vocabulary: 1000, ..SYNTHETIC })).unwrap()
}

/// Says `x` for as long as it may.
fn rambler() -> Decoder {
    Decoder::greedy().bias(u32::from(b'x'), 100.0)
}

/// Adds a turn for each length, whose request has so many tokens and starts with its own number.
fn fill(sequence: &mut Sequence, lengths: &[usize]) -> Vec<Turn> {
    let turn = |(number, &length): (usize, &usize)| Turn::new(format!("{number}{}", digits(length - 1)), "No.");
    let turns: Vec<_> = lengths.iter().enumerate().map(turn).collect();
    turns.iter().for_each(|turn| sequence.add_turn(turn.clone()).unwrap());
    assert_eq!(sequence.history(), turns);
    turns
}

#[test]
fn a_reply_has_a_default_limit_and_cannot_push_everything_else_out() {
    let model = model();
    let mut mara = model.sequence().tokens(400).decoder(rambler()).build().unwrap();
    fill(&mut mara, &[2, 2, 2]);
    let story = mara.ask("Tell me a story.").and_then(|()| mara.finish()).unwrap();
    assert_eq!((story.tokens().len(), story.finish_reason()), (100, FinishReason::TokenLimit));
    mara.ask("And then?").and_then(|()| mara.finish()).unwrap();
    assert_eq!((mara.history().len(), mara.forgotten_turns()), (5, 0));

    mara.reset();
    let endless = mara.ask(Request::new("Go on.").max_tokens(usize::MAX)).and_then(|()| mara.finish()).unwrap();
    assert_eq!((endless.finish_reason(), mara.free_tokens()), (FinishReason::Full, 0));

    mara.reset();
    let long = Schema::choice(&model, [digits(150)]).unwrap();
    assert_eq!(mara.ask(Request::new("?").schema(&long)).and_then(|()| mara.finish()).unwrap().text(), digits(150));
}

#[test]
fn a_latest_turn_of_over_half_the_tokens_stays_if_it_fits() {
    let mut mara = model().sequence().tokens(400).build().unwrap();
    let turns = fill(&mut mara, &[20, 20, 280]);
    say(&mut mara, &digits(40));
    assert_eq!((&mara.take_forgotten()[..], &mara.history()[0]), (&turns[..2], &turns[2]));
}

#[test]
fn in_less_room_the_newest_turns_that_fit_are_kept() {
    let model = model();
    let mut mara = model.sequence().tokens(500).build().unwrap();
    let turns = fill(&mut mara, &[2, 9, 2, 30, 260]);
    let used = |turns: &[Turn]| {
        let mut alone = model.sequence().tokens(500).build().unwrap();
        turns.iter().for_each(|turn| alone.add_turn(turn.clone()).unwrap());
        500 - alone.free_tokens()
    };
    for first in 0..turns.len() {
        for (tokens, gone) in [(used(&turns[first..]), first), (used(&turns[first..]) - 1, first + 1)] {
            // A turn that cannot fit even alone goes by itself.
            let (gone, kept) = if gone == turns.len() { (&turns[4..], &turns[..4]) } else { turns.split_at(gone) };
            let mut loaded = model.sequence().tokens(tokens).build().unwrap();
            loaded.load(mara.save()).unwrap();
            for mut smaller in [model.restore(mara.save()).tokens(tokens).build().unwrap(), loaded] {
                assert_eq!((smaller.forgotten_turns(), &smaller.history()[..]), (gone.len(), kept), "{tokens}");
                assert_eq!(smaller.take_forgotten(), gone);
            }
        }
    }

    // This prefix leaves the model's context one token too few.
    let pool = pool(&model, 5000);
    let around = pool.prefix("1").unwrap().tokens() - 1;
    mara.rebase(&pool.prefix(digits(model.context() - around - used(&turns) + 1)).unwrap()).unwrap();
    assert_eq!((&mara.take_forgotten()[..], &mara.history()[..]), (&turns[..1], &turns[1..]));
}

#[test]
fn a_cancelled_request_gives_back_the_turns_that_made_room_for_it() {
    let model = model();
    let mut mara = model.sequence().tokens(256).build().unwrap();
    let turns = fill(&mut mara, &[12; 7]);
    let (before, expected) = (mara.digest(), say(&mut mara.fork().unwrap(), "?"));
    for units in [0, 1, 20] {
        mara.ask(Request::new("Hi").context(digits(170)).decoder(rambler())).unwrap();
        (0..units).for_each(|_| _ = mara.step(&mut Budget::layers(1)).unwrap());
        assert_eq!((mara.take_forgotten(), mara.history().len()), (Vec::new(), 8));
        let [mut restored, mut fork] = [model.restore(mara.save()).build().unwrap(), mara.fork().unwrap()];
        for sequence in [&mut mara, &mut restored, &mut fork] {
            assert!(sequence.cancel());
            assert_eq!((sequence.history(), sequence.forgotten_turns(), sequence.digest()), (turns.clone(), 0, before));
            assert_eq!(say(&mut sequence.fork().unwrap(), "?"), expected);
        }
    }

    // So does one that is interrupted before its first token, as far as they fit beside it.
    let mut interrupted = mara.fork().unwrap();
    interrupted.ask(Request::new("Hi").context(digits(170))).unwrap();
    assert!(interrupted.interrupt() && interrupted.finish().unwrap().text().is_empty());
    assert!(interrupted.forgotten_turns() <= 1 && interrupted.history().len() + interrupted.forgotten_turns() == 8);
    assert_eq!(say(&mut model.restore(interrupted.save()).build().unwrap(), "?"), say(&mut interrupted, "?"));

    mara.ask(Request::new("Hi").context(digits(170))).and_then(|()| mara.finish()).unwrap();
    assert_eq!(mara.take_forgotten(), turns);
}

#[test]
fn a_finished_reply_is_restored_whole_and_its_context_costs_no_turn() {
    let mut mara = model().sequence().tokens(500).decoder(rambler()).build().unwrap();
    fill(&mut mara, &[10, 10, 10]);
    mara.ask(Request::new("Hi").context(digits(250)).max_tokens(40)).and_then(|()| mara.flush()).unwrap();
    let (save, whole) = (mara.save(), mara.history());
    for model in [model(), patched()] {
        let mut kept = Vec::new();
        for tokens in (60..420).step_by(7) {
            let mut smaller = model.restore(&save).tokens(tokens).build().unwrap();
            assert_eq!(smaller.take_reply().unwrap().text(), "x".repeat(40));
            assert_eq!(smaller.forgotten_turns() + smaller.history().len(), 4);
            assert_eq!([smaller.take_forgotten(), smaller.history()].concat(), whole);
            kept.push(smaller.history().len());
        }
        assert!(kept.is_sorted() && kept[0] == 1 && kept[20] == 4, "{kept:?}");
    }
    let mut tiny = patched().restore(&save).tokens(20).build().unwrap();
    assert_eq!((tiny.forgotten_turns(), tiny.take_forgotten()), (4, whole.clone()));

    // A pin does not keep a save from loading, unless the pinned turns alone are too many.
    mara.finish().and_then(|_| mara.set_pinned(0, true)).and_then(|()| mara.ask(digits(200))).unwrap();
    let mut loaded = model().sequence().tokens(60).build().unwrap();
    loaded.load(mara.save()).unwrap();
    assert_eq!((loaded.history(), loaded.forgotten_turns()), (vec![whole[0].clone().pinned(), whole[2].clone()], 3));
    assert!(matches!(loaded.ask(digits(60)), Err(Error::TooLong { .. })));
    assert!(matches!(tiny.load(mara.save()), Err(Error::Full { .. })));
}

#[test]
fn pinned_turns_stay_and_forgotten_ones_are_saved_until_they_are_taken() {
    let model = model();
    let mut mara = model.sequence().tokens(200).build().unwrap();
    let promise = Turn::new("My name is Wren.", "I will remember.").pinned();
    say(&mut mara, "0");
    mara.add_turn(promise.clone()).unwrap();
    say(&mut mara, "1");
    mara.set_pinned(2, true).unwrap();
    assert!(matches!(mara.set_pinned(3, true), Err(Error::NoSuchTurn { index: 3, turns: 3, .. })));
    for number in 2..30 {
        say(&mut mara, &number.to_string());
        mara = model.restore(mara.save()).build().unwrap();
    }
    let (history, forgotten) = (mara.history(), mara.take_forgotten());
    assert!(history[0] == promise && history[1].is_pinned() && history[1].request() == Some("1"));
    let requests = forgotten.iter().chain(&history[2..]).map(|turn| turn.request().unwrap().parse::<usize>().unwrap());
    assert!(requests.eq((0..30).filter(|&number| number != 1)) && forgotten.len() > 20);
    assert!(model.restore(mara.save()).build().unwrap().take_forgotten().is_empty());

    let before = mara.save();
    assert!(matches!(mara.ask(digits(170)), Err(Error::Full { available: 200, .. })) && mara.save() == before);
    (0..2).for_each(|index| mara.set_pinned(index, false).unwrap());
    mara.ask(digits(170)).unwrap();
    assert!(matches!(mara.set_pinned(0, true), Err(Error::Busy)));
}

#[test]
fn loading_puts_characters_on_the_present_world_and_needs_no_more_room() {
    let model = model();
    let town = |world: &str| {
        let pool = PrefixPool::builder(&model).prefixes(1, 1000).sequences(10, 130).build().unwrap();
        let world = pool.prefix(format!("{world}{}", digits(985))).unwrap();
        let build = |index| world.sequence().system(format!(" You are {index}.")).tokens(100).build().unwrap();
        ((0..10).map(build).collect::<Vec<_>>(), world, pool)
    };
    let ((mut old, ..), (mut new, world, pool)) = (town("Embrfall "), town("Emberfall "));
    let reserved = pool.stats().reserved_tokens();
    for (index, (old, new)) in old.iter_mut().zip(&mut new).enumerate() {
        old.add_turn(Turn::new("Hi", "Ho")).unwrap();
        new.ask("This is under way, and goes.").unwrap();
        new.load(&if index == 0 { full_save(old) } else { old.save() }).unwrap();
        assert!(new.history() == old.history() && new.prefix() == Some(world.clone()) && new.prefix() != old.prefix());
    }
    assert_eq!((pool.stats().reserved_tokens(), pool.stats().prefixes()), (reserved, 1));

    let mut afresh = model.sequence().system(format!("Emberfall {} You are 0.", digits(985))).build().unwrap();
    afresh.add_turn(Turn::new("Hi", "Ho")).unwrap();
    assert_eq!((say(&mut new[0], "Why?"), afresh.prefix()), (say(&mut afresh, "Why?"), None));
}

#[test]
fn a_load_that_fails_changes_nothing_and_a_full_save_resumes_at_once() {
    let model = model();
    let builder = model.sequence().system("Mara").tokens(60).when_full(WhenFull::Refuse);
    let (mut mara, mut talkative) = (builder.clone().build().unwrap(), builder.tokens(300).build().unwrap());
    fill(&mut talkative, &[50, 50]);
    mara.ask(Request::new("Hi").decoder(rambler()).max_tokens(9)).unwrap();
    mara.step(&mut Budget::layers(12)).unwrap();
    let (before, full) = (mara.save(), full_save(&mut mara.fork().unwrap()));
    assert!(matches!(mara.load(talkative.save()), Err(Error::Full { .. })));
    assert!(matches!(mara.load(&before[1..]), Err(Error::Save(_))) && mara.save() == before);

    talkative.load(&full).unwrap();
    assert!(units_used(&mut talkative) <= units_used(&mut mara) + model.units_per_token());
    assert_eq!(talkative.finish().unwrap(), mara.finish().unwrap());
}

#[test]
fn biases_survive_a_patch_that_keeps_the_tokenizer_and_a_decoder_can_be_replaced() {
    let mut checkpoint = Checkpoint::default();
    let converted =
        |checkpoint: &Checkpoint, context| Model::load(checkpoint.converted(|it| it.context(context))).unwrap();
    let (first, second) = (converted(&checkpoint, 128), converted(&checkpoint, 256));
    checkpoint.add_token("<gold>", false, false);
    let mut mara = first.sequence().tokens(100).decoder(rambler()).build().unwrap();
    mara.ask(Request::new("Hi").max_tokens(3).decoder(Decoder::greedy().bias(u32::from(b'y'), 100.0))).unwrap();

    let mut same = second.restore(mara.save()).build().unwrap();
    assert!(same.is_restored_from_text() && *same.decoder() == rambler());
    let token = |id: u8| second.detokenize(&[id.into()]).unwrap();
    assert_eq!(
        [same.finish().unwrap().text(), say(&mut same, "?").text()],
        [token(b'y').repeat(3), token(b'x').repeat(5)]
    );

    let mut other = converted(&checkpoint, 256).restore(mara.save()).build().unwrap();
    assert!(*other.decoder() == Decoder::greedy() && other.cancel());
    assert!(matches!(other.set_decoder(Decoder::greedy().bias(END, 1.0)), Err(Error::OutOfRange { .. })));
    other.set_decoder(rambler()).unwrap();
    assert_eq!(say(&mut other, "?").text(), token(b'x').repeat(5));
}

#[test]
fn a_turn_that_cannot_fit_beside_the_pinned_ones_goes_alone() {
    let mut mara = model().sequence().tokens(600).build().unwrap();
    let turns = fill(&mut mara, &[180, 5, 110]);
    mara.set_pinned(0, true).unwrap();
    let mut smaller = mara.model().restore(mara.save()).tokens(300).build().unwrap();
    assert_eq!((smaller.history().len(), &smaller.take_forgotten()[..]), (2, &turns[2..]));
}
