//! The probabilities of rankings, choices and replies.

use std::time::Duration;

use superslm::{
    Budget, Cast, Decoder, Error, FinishReason, Keep, Kernel, Model, Reply, Request, Schema, Sequence, Turn,
};
use superslm_core::synthetic::synthetic;
use superslm_tests::smol;

use crate::saves::backends;
use crate::{digits, pool, reply, say, synthetic_model, tiny, tiny_hybrid, units_used};

const END: u32 = 959;
const OPTIONS: [&str; 6] = ["yes", "no", "", "yes", "a much longer answer, of 31 tokens or so: 1234", "y"];

pub(crate) fn log_softmax(logits: &[i32], token: u32) -> f64 {
    let real = |logit: i32| f64::from(logit) / 65536.0;
    real(logits[token as usize]) - logits.iter().map(|&logit| real(logit).exp()).sum::<f64>().ln()
}

/// From the logits of a plain prefill, in floats.
fn expected(model: &Model, prompt: &[u32], tokens: &[u32]) -> f64 {
    let (mut sequence, (last, before)) = (model.sequence().build().unwrap(), prompt.split_last().unwrap());
    sequence.feed_tokens(before, Keep::Nothing).unwrap();
    sequence.feed_tokens(&[&[*last], tokens].concat(), Keep::AllLogits).and_then(|()| sequence.flush()).unwrap();
    let rows = sequence.logits().unwrap().chunks(model.vocabulary_size());
    rows.zip(tokens).map(|(logits, &token)| log_softmax(&logits[..960], token)).sum()
}

fn rank(sequence: &mut Sequence) -> Reply {
    reply(sequence, Request::new("Well?").context("Rain.").rank(OPTIONS))
}

#[test]
fn a_ranking_has_the_probability_of_each_whole_reply() {
    for model in [synthetic_model(), Model::load(tiny_hybrid()).unwrap()] {
        let reply = rank(&mut model.sequence().build().unwrap());
        let (logs, shares) = (reply.log_probabilities(), reply.probabilities());
        let total: f64 = logs.iter().map(|log| log.exp()).sum();
        for ((option, log), share) in OPTIONS.iter().zip(&logs).zip(&shares) {
            let tokens = [model.tokenize(option).unwrap(), vec![END]].concat();
            assert!((log - expected(&model, reply.prompt_tokens(), &tokens)).abs() < 0.02, "{option}");
            assert!((share - log.exp() / total).abs() < 0.001);
        }
        let best = OPTIONS.iter().position(|&option| option == reply.text()).unwrap();
        assert!(logs.len() == OPTIONS.len() && logs.iter().all(|&log| log <= logs[best]));
        assert_eq!(reply.probability(), Some(shares[best]));
    }
}

/// The numbers are from `scripts/rank.py`.
#[test]
fn a_real_model_ranks_as_transformers_does() {
    let Some(smol) = smol() else { return };
    let mut odo = smol.model.sequence().system("You are Odo, a merchant.").build().unwrap();
    let logs = reply(&mut odo, Request::new("Will you haggle?").rank(["Yes.", "No.", "Only on market days."]))
        .log_probabilities();
    assert!(logs.iter().zip([-12.412, -11.784, -27.867]).all(|(ours, theirs)| (ours - theirs).abs() < 0.4), "{logs:?}");
}

#[test]
fn a_ranking_is_the_same_on_every_backend_and_in_any_room() {
    let mut models = backends(&synthetic());
    models.extend(
        Kernel::available().map(|kernel| Model::builder().kernel(kernel).threads(2).load(synthetic()).unwrap()),
    );
    models.push(Model::builder().background(1).load(synthetic()).unwrap());
    let expected = rank(&mut models[0].sequence().system("A town.").build().unwrap());
    for model in &models {
        assert_eq!(rank(&mut model.sequence().system("A town.").build().unwrap()), expected);
        // The pool has no page to spare, and the smaller sequence has room for one option at a time.
        for tokens in [80, 130] {
            let pool = pool(model, 160);
            let mut mara = pool.prefix("A town.").unwrap().sequence().tokens(tokens).chunk(5).build().unwrap();
            assert_eq!(rank(&mut mara), expected);
            drop(mara);
            assert!(pool.stats().used_tokens() == 0 || model.background_share().is_some());
        }
    }
}

#[test]
fn a_ranking_that_moves_to_another_prefix_starts_again() {
    let pool = pool(&synthetic_model(), 1000);
    let [old, new] = ["A town.", "A mine."].map(|text| pool.prefix(text).unwrap());
    let on = |prefix: &superslm::Prefix| prefix.sequence().tokens(80).build().unwrap();
    let (expected, mut mara) = (rank(&mut on(&new)), on(&old));
    mara.ask(Request::new("Well?").context("Rain.").rank(OPTIONS)).unwrap();
    while mara.status().is_working() {
        let (mut rebased, mut loaded) = (mara.fork().unwrap(), on(&new));
        rebased.rebase(&new).and_then(|()| loaded.load(mara.save())).unwrap();
        assert!(rebased.finish().unwrap() == expected && loaded.finish().unwrap() == expected);
        mara.step(&mut Budget::layers(4)).unwrap();
    }
}

#[test]
fn the_options_share_one_batch() {
    let model = synthetic_model();
    let [one, eight] = [1, 8].map(|count| {
        let mut mara = model.sequence().build().unwrap();
        mara.ask(Request::new("Well?").rank((0..count).map(|index| format!("no {index}")))).unwrap();
        units_used(&mut mara)
    });
    assert_eq!(one, eight);
}

#[test]
fn a_ranking_leaves_the_conversation_as_it_was() {
    let model = Model::load(tiny()).unwrap();
    let mut mara = model.sequence().tokens(130).build().unwrap();
    for _ in 0..4 {
        mara.add_turn(Turn::new(digits(5), "ok")).unwrap();
    }
    let (mut untouched, history) = (mara.fork().unwrap(), mara.history());
    let expected = rank(&mut mara);
    assert_eq!((mara.history(), mara.digest(), mara.forgotten_turns()), (history.clone(), untouched.digest(), 0));

    mara.ask(Request::new("Well?").context("Rain.").rank(OPTIONS)).unwrap();
    loop {
        assert_eq!(mara.history(), history);
        for mut copy in [mara.fork().unwrap(), model.restore(mara.save()).build().unwrap()] {
            assert_eq!((copy.finish().unwrap(), copy.history()), (expected.clone(), history.clone()));
        }
        let mut stopped = mara.fork().unwrap();
        if stopped.interrupt() {
            let reply = stopped.finish().unwrap();
            assert!(reply.finish_reason() == FinishReason::Interrupted && stopped.history() == history);
        }
        if !mara.step(&mut Budget::layers(2)).unwrap().is_working() {
            break;
        }
    }
    // Its result was never taken.
    assert_eq!(say(&mut mara, "Hi"), say(&mut untouched, "Hi"));
    assert!(matches!(mara.ask(Request::new("Hi").rank([""; 0])), Err(Error::OutOfRange { .. })));
    assert!(matches!(mara.ask(Request::new("Hi").rank([digits(200)])), Err(Error::TooLong { .. })));
    assert_eq!(mara.history(), untouched.history());
}

#[test]
fn rankings_go_on_beside_replies_under_any_budget() {
    let model = Model::load(tiny()).unwrap();
    let new = || model.sequence().build().unwrap();
    let expected = [rank(&mut new()), say(&mut new(), "Hi")];
    for budget in [|| Budget::layers(1), || Budget::time(Duration::from_nanos(1))] {
        let (mut town, mut cast) = ([new(), new(), new()], Cast::new());
        town[1].ask(Request::new("Hi").max_tokens(5)).unwrap();
        [0, 2]
            .into_iter()
            .for_each(|index| town[index].ask(Request::new("Well?").context("Rain.").rank(OPTIONS)).unwrap());
        while cast.step(&mut town, &mut budget()).is_working() {}
        assert_eq!(town.map(|mut member| member.take_reply().unwrap()), [0, 1, 0].map(|index| expected[index].clone()));
    }
}

#[test]
fn a_reply_and_a_choice_report_their_probability() {
    let model = Model::load(tiny()).unwrap();
    let mut mara = model.sequence().build().unwrap();
    let request = Request::new("Hi").max_tokens(12);
    let plain = reply(&mut mara.fork().unwrap(), request.clone());
    let scored = reply(&mut mara, request.with_probability());
    assert_eq!((plain.probability(), plain.tokens()), (None, scored.tokens()));
    assert!(
        (scored.log_probability().unwrap() - expected(&model, scored.prompt_tokens(), scored.tokens())).abs() < 0.02
    );

    let schema = Schema::choice(&model, ["1 gold", "2 gold", "3 gold"]).unwrap();
    let shares = b"123".map(|digit| {
        let decoder = Decoder::greedy().bias(digit.into(), 100.0);
        reply(&mut mara.fork().unwrap(), Request::new("How much?").schema(&schema).decoder(decoder))
            .probability()
            .unwrap()
    });
    assert!((shares.iter().sum::<f64>() - 1.0).abs() < 0.005 && shares[0] != shares[1], "{shares:?}");
}
