//! A thought comes before a reply, and is kept apart from it.

use superslm::{Budget, Decoder, Error, FinishReason, Keep, Model, Request, Schema, Status};
use superslm_core::argmax;
use superslm_core::synthetic::{SYNTHETIC, random_model};
use superslm_format::Config;

use crate::programs::full_save;
use crate::{reply, say, synthetic_model, tiny};

const END: u32 = 959;

/// Prefills `tokens`, and then adds `count` more greedily.
fn continued(model: &Model, mut tokens: Vec<u32>, count: usize) -> Vec<u32> {
    for _ in 0..count {
        let mut sequence = model.sequence().build().unwrap();
        sequence.feed_tokens(&tokens, Keep::Logits).and_then(|()| sequence.flush()).unwrap();
        tokens.push(argmax(&sequence.logits().unwrap()[..960]));
    }
    tokens
}

#[test]
fn the_reply_follows_the_thought_and_the_history_has_only_the_reply() {
    let model = synthetic_model();
    let mut mara = model.sequence().system("Mara").build().unwrap();
    mara.ask(Request::new("Hi").think(6).max_tokens(4)).unwrap();
    let (mut statuses, mut streamed) = (Vec::new(), String::new());
    while mara.step(&mut Budget::layers(1)).unwrap().is_working() {
        streamed += &mara.take_text();
        assert!(streamed.is_empty() || mara.status() == Status::Replying);
        statuses.extend(Some(mara.status()).filter(|status| !matches!(status, Status::Reading { .. })));
    }
    statuses.dedup();
    assert_eq!(statuses, [Status::Thinking, Status::Replying]);
    let (so_far, first) = (mara.thought(), mara.take_reply().unwrap());

    let text = |text: &str| model.tokenize_trusted(text).unwrap();
    let opening = "<|start|>system\nMara<|end|>\n<|start|>user\nHi<|end|>\n<|start|>";
    let thought = continued(&model, text(&format!("{opening}thinker\n(")), 6);
    let whole = continued(&model, [&thought[..], &text("\n)\n")].concat(), 4);
    assert_eq!((first.prompt_tokens(), first.tokens()), (&thought[..thought.len() - 7], &whole[whole.len() - 4..]));
    assert_eq!([first.thought(), &so_far], [&model.detokenize(&thought[thought.len() - 6..]).unwrap(); 2]);
    assert_eq!(
        (streamed + &mara.take_text(), mara.history()[0].reply()),
        (first.text().to_owned(), Some(first.text()))
    );

    let second = say(&mut mara, "Why?");
    let history = [text(&format!("{opening}assistant\n")), first.tokens().to_vec()].concat();
    assert!(second.prompt_tokens().starts_with(&history) && second.thought().is_empty());
    assert!(continued(&model, second.prompt_tokens().to_vec(), 5).ends_with(second.tokens()));
}

#[test]
fn the_model_can_end_its_thought_with_the_mark_or_an_end_token() {
    let model = Model::load(tiny()).unwrap();
    for (token, text) in [(u32::from(b')'), "))"), (END, "")] {
        let request = Request::new("Hi").think(50).max_tokens(2).decoder(Decoder::greedy().bias(token, 100.0));
        let reply = reply(&mut model.sequence().build().unwrap(), request);
        assert_eq!((reply.thought(), reply.text()), ("", text));
    }
}

#[test]
fn a_thought_leaves_room_for_the_reply_and_its_schema() {
    let model = Model::load(tiny()).unwrap();
    let schema = Schema::json(&model, r#"{"properties": {"a": {"type": "string"}}, "required": ["a"]}"#).unwrap();
    let rambling = Decoder::greedy().bias(u32::from(b'x'), 100.0);
    let mut answered = 0;
    for tokens in 10..90 {
        let mut sequence = model.sequence().tokens(tokens).decoder(rambling.clone()).build().unwrap();
        for _ in 0..2 {
            match sequence.ask(Request::new("Hi").think(usize::MAX).schema(&schema).stop("x")) {
                Err(Error::TooLong { .. }) => continue,
                asked => asked.unwrap(),
            }
            let reply = sequence.finish().unwrap();
            assert!(reply.parse::<serde_json::Value>().unwrap()["a"].is_string());
            assert!(tokens < 60 || reply.thought().starts_with("xxx") && reply.text().contains("xxx"), "{reply:?}");
            answered += 1;
        }
    }
    assert!(answered > 80);
}

#[test]
fn a_save_or_a_fork_at_any_moment_goes_on_the_same() {
    let (model, patched) =
        (Model::load(tiny()).unwrap(), Model::load(random_model(&Config { vocabulary: 1000, ..SYNTHETIC })).unwrap());
    let request = Request::new("Hi").think(5).max_tokens(4).decoder(Decoder::sample(3).bias(END, -100.0));
    let expected = reply(&mut model.sequence().build().unwrap(), request.clone());
    let mut mara = model.sequence().build().unwrap();
    mara.ask(request).unwrap();
    loop {
        let mut fork = mara.fork().unwrap();
        let saves = [mara.save(), full_save(&mut fork)];
        for mut copy in saves.iter().map(|save| model.restore(save).build().unwrap()).chain([fork]) {
            assert_eq!(copy.finish().unwrap(), expected);
        }
        let mut moved = patched.restore(&saves[0]).build().unwrap();
        assert!(moved.thought() == mara.thought() && moved.finish().unwrap().thought().starts_with(&mara.thought()));
        if !mara.step(&mut Budget::layers(2)).unwrap().is_working() {
            break;
        }
    }
}

#[test]
fn a_thought_can_be_interrupted_and_is_refused_where_there_is_none() {
    let mut mara = synthetic_model().sequence().build().unwrap();
    assert!(matches!(mara.ask(Request::raw("Hi").think(9)), Err(Error::CannotThink)));
    mara.ask(Request::new("Hi").think(99)).unwrap();
    while mara.thought().is_empty() {
        mara.step(&mut Budget::layers(1)).unwrap();
    }
    assert!(mara.interrupt());
    let reply = mara.take_reply().unwrap();
    assert!(
        !reply.thought().is_empty() && reply.text().is_empty() && reply.finish_reason() == FinishReason::Interrupted
    );

    let mut plain = crate::convert::model(&superslm_tests::Checkpoint::default()).sequence().build().unwrap();
    assert!(matches!(plain.ask(Request::new("Hi").think(9)), Err(Error::CannotThink)) && plain.history().is_empty());
}
