//! Asking, stepping, streaming, and the raw level.

use superslm::{Budget, Error, FinishReason, Keep, Model, Request, Sequence, Status, Step};
use superslm_tests::smol;

use crate::{synthetic_model, tokens};

fn calls_until(sequence: &mut Sequence, units: usize, done: impl Fn(Status) -> bool) -> usize {
    (1..).find(|_| done(sequence.step(&mut Budget::layers(units)).map(|_| sequence.status()).unwrap())).unwrap()
}

#[test]
fn a_budget_is_charged_for_each_layer_and_each_slice_of_the_head() {
    let model = synthetic_model();
    assert_eq!(model.units_per_token(), 3 + 3);
    for (count, keep, units) in [
        (1, Keep::Logits, 6),
        (32, Keep::Nothing, 3),
        (33, Keep::Logits, 9),
        (33, Keep::AllLogits, 12),
        (2, Keep::Hidden, 4),
    ] {
        for slice in [1, 2, 5] {
            let mut sequence = model.sequence().build().unwrap();
            sequence.feed_tokens(&tokens(count), keep).unwrap();
            assert_eq!(
                calls_until(&mut sequence, slice, |status| status == Status::Idle),
                usize::div_ceil(units, slice)
            );
        }
    }
}

#[test]
fn a_budget_is_drawn_down_across_calls_and_a_spent_one_does_nothing() {
    let model = synthetic_model();
    let [mut first, mut second] = [(); 2].map(|()| model.sequence().build().unwrap());
    first.feed_tokens(&tokens(3), Keep::Nothing).unwrap();
    second.feed_tokens(&tokens(40), Keep::Nothing).unwrap();
    let mut budget = Budget::layers(6);
    assert_eq!(first.step(&mut budget).unwrap(), Step::Done);
    for _ in 0..9 {
        assert_eq!(second.step(&mut budget).unwrap(), Step::OutOfBudget);
        assert!(matches!(second.status(), Status::Reading { done: 32, total: 40, .. }));
        assert!(budget.is_spent());
    }
    assert_eq!(calls_until(&mut second, 0, |status| status == Status::Idle), 3);
}

#[test]
fn a_turn_goes_through_its_statuses_and_streams_its_whole_text() {
    let mut sequence = synthetic_model().sequence().build().unwrap();
    assert_eq!(sequence.status(), Status::Idle);
    assert!(matches!(sequence.finish(), Err(Error::NothingAsked)));
    sequence.ask(Request::new("Hello").max_tokens(20)).unwrap();
    assert!(matches!(sequence.status(), Status::Reading { done: 0, .. }));
    calls_until(&mut sequence, 1, |status| status == Status::Replying);
    assert!(matches!(sequence.ask("Again"), Err(Error::Busy)));
    assert!(matches!(sequence.feed("Again", Keep::Nothing), Err(Error::Busy)));
    let mut streamed = String::new();
    while sequence.status() == Status::Replying {
        assert_eq!(sequence.take_reply(), None);
        sequence.step(&mut Budget::layers(4)).unwrap();
        streamed += &sequence.take_text();
    }
    assert_eq!(sequence.status(), Status::Finished);
    let reply = sequence.take_reply().unwrap();
    assert_eq!((reply.text(), reply.tokens().len(), reply.finish_reason()), (&*streamed, 20, FinishReason::TokenLimit));
    assert_eq!((sequence.take_reply(), sequence.status(), &*sequence.take_text()), (None, Status::Idle, ""));
}

#[test]
fn a_sequence_holds_exactly_its_tokens_after_the_system_turn() {
    let model = synthetic_model();
    let turn = model.tokenize_trusted("<|start|>user\nHi<|end|>\n<|start|>assistant\n").unwrap().len();
    for builder in [model.sequence(), model.sequence().system("You are Mara, who mends swords.")] {
        let mut sequence = builder.clone().tokens(turn).build().unwrap();
        assert!(matches!(sequence.ask("Hi"), Err(Error::TooLong { needed, available, .. }) if needed == available + 1));

        let mut sequence = builder.tokens(turn + 3).build().unwrap();
        assert!(matches!(sequence.ask("x y ".repeat(9)), Err(Error::TooLong { .. })));
        sequence.feed("", Keep::Nothing).unwrap();
        let reply = sequence.ask("Hi").and_then(|()| sequence.finish()).unwrap();
        assert_eq!((reply.tokens().len(), reply.finish_reason()), (3, FinishReason::Full));
        assert!(matches!(sequence.feed("1", Keep::Nothing), Err(Error::TooLong { available: 0, .. })));
    }
    let mut raw = model.sequence().tokens(10).build().unwrap();
    assert!(matches!(
        raw.feed_tokens(&tokens(11), Keep::Nothing),
        Err(Error::TooLong { needed: 11, available: 10, .. })
    ));
    raw.feed_tokens(&tokens(10), Keep::Nothing).unwrap();
}

#[test]
fn the_context_is_a_hard_limit() {
    let model = synthetic_model();
    for count in [0, model.context() + 1, usize::MAX] {
        assert!(matches!(model.sequence().tokens(count).build(), Err(Error::OutOfRange { .. })));
    }
    assert!(matches!(model.sequence().system("1".repeat(3000)).build(), Err(Error::TooLong { .. })));
    let mut sequence = model.sequence().system("1".repeat(2000)).build().unwrap();
    let reply = sequence.ask(Request::new("Hi").max_tokens(usize::MAX)).and_then(|()| sequence.finish()).unwrap();
    assert_eq!(reply.prompt_tokens().len() + reply.tokens().len(), model.context());
    assert!(matches!(model.tokenize(&"a".repeat((16 << 20) + 1)), Err(Error::OutOfRange { .. })));
}

#[test]
fn empty_requests_get_an_answer_or_a_reason() {
    let mut sequence = synthetic_model().sequence().build().unwrap();
    assert!(matches!(sequence.ask(Request::raw("")), Err(Error::EmptyPrompt)));
    assert!(matches!(sequence.feed("", Keep::Logits), Err(Error::EmptyPrompt)));
    assert!(matches!(sequence.feed_tokens(&[7001], Keep::Nothing), Err(Error::OutOfRange { most: 7000, .. })));
    let reply = sequence.ask(Request::new("").max_tokens(0)).and_then(|()| sequence.finish()).unwrap();
    assert_eq!((reply.text(), reply.tokens(), reply.finish_reason()), ("", &[][..], FinishReason::TokenLimit));
}

#[test]
fn raw_results_come_when_prefilled_and_do_not_depend_on_how_tokens_were_fed() {
    let (model, tokens) = (synthetic_model(), tokens(40));
    let [mut whole, mut pieces] = [(); 2].map(|()| model.sequence().build().unwrap());
    whole.feed_tokens(&tokens, Keep::AllLogits).unwrap();
    assert_eq!(whole.logits(), None);
    whole.flush().unwrap();
    assert_eq!(whole.hidden(), None);

    pieces.feed_tokens(&tokens[..7], Keep::Nothing).unwrap();
    pieces.step(&mut Budget::layers(1)).unwrap();
    pieces.feed_tokens(&tokens[7..37], Keep::Nothing).unwrap();
    pieces.feed_tokens(&tokens[37..], Keep::AllLogits).unwrap();
    pieces.flush().unwrap();
    assert!(pieces.logits().unwrap() == &whole.logits().unwrap()[37 * model.vocabulary_size()..]);
}

#[test]
fn a_sequence_outlives_its_model_and_can_be_dropped_in_mid_token() {
    let model = Model::builder().threads(2).load(superslm_core::synthetic::synthetic()).unwrap();
    let [mut dropped, mut kept] = [(); 2].map(|()| model.sequence().build().unwrap());
    drop(model);
    for sequence in [&mut dropped, &mut kept] {
        sequence.ask(Request::new("Hello").max_tokens(4)).unwrap();
        sequence.step(&mut Budget::layers(1)).unwrap();
    }
    drop(dropped);
    assert_eq!(kept.finish().unwrap().tokens().len(), 4);
}

#[test]
fn smollm2_answers_and_stops() {
    let Some(smol) = smol() else { return };
    let mut sequence = smol.model.sequence().build().unwrap();
    let reply = sequence
        .ask("What is the capital of France? Answer in one sentence.")
        .and_then(|()| sequence.finish())
        .unwrap();
    assert!(reply.text().contains("Paris"), "{reply:?}");
    assert_eq!((reply.finish_reason(), sequence.saturation().total()), (FinishReason::End, 0));
}

#[test]
fn a_reply_holds_back_part_of_a_character_and_drops_it_at_the_limit() {
    let Some(smol) = smol() else { return };
    let arrivals = [2231, 15107, 116, 243];
    let texts = [1, 2, 3, 4].map(|count| smol.model.detokenize(&arrivals[..count]).unwrap());
    assert_eq!(texts, ["ok", "ok ", "ok ", "ok \u{1F999}"]);

    let model = crate::steady(smol.bytes.clone());
    for (limit, expected) in [(2, vec!["ok", " "]), (3, vec!["ok", " ", ""]), (4, vec!["ok", " ", "", "\u{1F999}"])] {
        let mut sequence = model.sequence().build().unwrap();
        sequence.ask(Request::raw("ok \u{1F999}\n".repeat(7)).max_tokens(limit)).unwrap();
        calls_until(&mut sequence, 1, |status| status == Status::Replying);
        let mut pieces = vec![sequence.take_text()];
        while sequence.status().is_working() {
            sequence.step(&mut Budget::layers(model.units_per_token())).unwrap();
            pieces.push(sequence.take_text());
        }
        let reply = sequence.take_reply().unwrap();
        assert_eq!((reply.tokens(), reply.text()), (&arrivals[..limit], &*expected.concat()));
        assert_eq!(pieces, expected);
    }
}
