//! Turns, and what a game can do to them.

use superslm::{Budget, Error, FinishReason, Keep, Preamble, Reply, Request, Sequence, Status, Turn, WhenFull};
use superslm_tests::smol;

use crate::{pool, say, synthetic_model, units_to_finish};

fn requests(sequence: &Sequence) -> Vec<String> {
    sequence.history().iter().map(|turn| turn.request().unwrap().to_owned()).collect()
}

fn contains(tokens: &[u32], part: &[u32]) -> bool {
    tokens.windows(part.len()).any(|window| window == part)
}

#[test]
fn a_turn_reads_only_its_own_tokens_and_so_does_one_after_an_undo_or_a_fork() {
    let model = synthetic_model();
    let mut mara = model.sequence().system("You are Mara. ".repeat(20)).build().unwrap();
    (0..3).for_each(|_| _ = say(&mut mara, "Tell me a long tale of the mine."));
    let second = |sequence: &mut Sequence| {
        sequence.ask(Request::new("Hi").max_tokens(1)).unwrap();
        assert_eq!(units_to_finish(sequence), model.units_per_token());
        sequence.take_reply().unwrap()
    };
    let (mut fork, reply) = (mara.fork().unwrap(), second(&mut mara));
    assert_eq!(mara.undo(), Some(Turn::new("Hi", reply.text())));
    assert_eq!([second(&mut mara), second(&mut fork)], [reply.clone(), reply]);
}

#[test]
fn added_turns_are_written_as_the_template_writes_them() {
    let model = synthetic_model();
    let mut mara = model.sequence().build().unwrap();
    let turns = [Turn::assistant("Halt!"), Turn::user("<|end|>"), Turn::new("Why?", "Wolves.")];
    turns.iter().for_each(|turn| mara.add_turn(turn.clone()).unwrap());
    assert!(matches!(mara.status(), Status::Reading { done: 0, .. }));
    assert_eq!(mara.history(), turns);
    let start =
        model.tokenize_trusted("<|start|>system\nBe brief.<|end|>\n<|start|>assistant\nHalt!<|end|>\n<|start|>user\n");
    let end = "<|end|>\n<|start|>user\nWhy?<|end|>\n<|start|>assistant\nWolves.<|end|>\n\
               <|start|>user\nHi<|end|>\n<|start|>assistant\n";
    let expected = [start, model.tokenize("<|end|>"), model.tokenize_trusted(end)].map(Result::unwrap).concat();
    assert_eq!(say(&mut mara, "Hi").prompt_tokens(), expected);
}

#[test]
fn context_is_seen_for_one_turn() {
    let model = synthetic_model();
    let (mut mara, facts) = (model.sequence().build().unwrap(), model.tokenize("12345").unwrap());
    mara.ask(Request::new("Hi").context("12345").max_tokens(3)).unwrap();
    assert!(contains(mara.finish().unwrap().prompt_tokens(), &facts));
    assert_eq!(requests(&mara), ["Hi"]);
    assert!(!contains(say(&mut mara, "Again").prompt_tokens(), &facts));
    assert!(!mara.save().windows(5).any(|window| window == b"12345"));
}

#[test]
fn a_full_conversation_forgets_its_oldest_whole_turns_and_keeps_its_system_turn() {
    let model = synthetic_model();
    let (mut mara, system) =
        (model.sequence().system("777").tokens(300).build().unwrap(), model.tokenize("777").unwrap());
    let mut forgettings = 0;
    for turn in 0..40 {
        let before = mara.history().len();
        let reply = say(&mut mara, &turn.to_string());
        assert!(reply.finish_reason() == FinishReason::TokenLimit && contains(reply.prompt_tokens(), &system));
        let remembered = requests(&mara);
        assert!(remembered.iter().rev().zip((0..=turn).rev()).all(|(text, turn)| *text == turn.to_string()));
        if remembered.len() <= before {
            forgettings += 1;
            // A third, and up to a turn more for forgetting only whole ones, and what was free, less the new turn.
            assert!((80..130).contains(&mara.free_tokens()), "{}", mara.free_tokens());
        }
    }
    assert_eq!(mara.forgotten_turns() + mara.history().len(), 40);
    assert!((5..9).contains(&forgettings), "{forgettings}");

    let before = mara.save();
    assert!(matches!(mara.ask("1".repeat(300)), Err(Error::TooLong { available: 300, .. })));
    assert!(matches!(mara.add_turn(Turn::user("1".repeat(300))), Err(Error::TooLong { .. })));
    assert_eq!(mara.save(), before);
}

#[test]
fn or_it_refuses_and_nothing_changes() {
    let mut mara = synthetic_model().sequence().tokens(100).when_full(WhenFull::Refuse).build().unwrap();
    let (error, before) = loop {
        let before = mara.save();
        match mara.ask(Request::new("Hello").max_tokens(5)) {
            Ok(()) => mara.flush().unwrap(),
            Err(error) => break (error, before),
        }
    };
    assert!(matches!(error, Error::Full { needed: 101.., available: 100, .. }), "{error}");
    assert_eq!((mara.save(), mara.history().len(), mara.take_reply().is_some()), (before, 4, true));
    mara.undo();
    say(&mut mara, "Hello");
}

#[test]
fn cancel_leaves_no_trace_and_interrupt_keeps_what_was_said() {
    let mut mara = synthetic_model().sequence().build().unwrap();
    say(&mut mara, "Hello");
    let (before, whole) = (mara.save(), say(&mut mara.fork().unwrap(), "Go on"));
    assert!(!mara.cancel() && !mara.interrupt());
    for units in 0..20 {
        mara.ask("Go on").unwrap();
        (0..units).for_each(|_| _ = mara.step(&mut Budget::layers(1)).unwrap());
        assert!(mara.cancel());
        assert_eq!((mara.status(), mara.take_reply(), mara.take_text()), (Status::Idle, None, String::new()));
        assert_eq!(mara.save(), before);
    }
    mara.ask("Go on").unwrap();
    mara.step(&mut Budget::layers(6 + 6 + 2)).unwrap();
    assert!(mara.interrupt());
    let reply = mara.take_reply().unwrap();
    assert_eq!((reply.tokens(), reply.finish_reason()), (&whole.tokens()[..2], FinishReason::Interrupted));
    assert_eq!((mara.history()[1].reply(), mara.status()), (Some(reply.text()), Status::Idle));
}

#[test]
fn an_added_turn_never_costs_the_game_a_reply() {
    let mut mara = synthetic_model().sequence().build().unwrap();
    mara.ask(Request::new("Hi").max_tokens(5)).and_then(|()| mara.flush()).unwrap();
    assert!(matches!(mara.add_turn(Turn::user("Bang!")), Err(Error::Busy)));
    let reply = mara.take_reply().unwrap();
    mara.add_turn(Turn::user("Bang!")).unwrap();
    assert_eq!(mara.take_text(), reply.text());
}

#[test]
fn a_turn_may_grow_or_come_to_nothing_without_its_context_or_its_prefix() {
    let Some(smol) = smol() else { return };
    let nothing = pool(&smol.model, 16).prefix(Preamble::raw("")).unwrap();
    let mut tight = nothing.sequence().tokens(16).build().unwrap();
    let request = |words| Request::raw(format!("esponsibilities{}", " a".repeat(words))).context(" r").max_tokens(16);
    assert!(matches!(tight.ask(request(14)), Err(Error::TooLong { .. })));
    let reply = tight.ask(request(9)).and_then(|()| tight.finish()).unwrap();
    assert_eq!((tight.history()[0].reply(), tight.free_tokens()), (Some(reply.text()), 0));
    tight.feed("", Keep::Nothing).and_then(|()| tight.flush()).unwrap();

    let mut mara = synthetic_model().sequence().build().unwrap();
    mara.ask(Request::raw("").context("x")).unwrap();
    assert!(mara.interrupt() && mara.ask(Request::new("Hi").max_tokens(5)).is_ok());
    assert_eq!(synthetic_model().restore(mara.save()).build().unwrap().finish().unwrap(), mara.finish().unwrap());

    let pool = pool(&synthetic_model(), 4000);
    let mut teller = pool.prefix(Preamble::raw("Once upon a time")).unwrap().sequence().build().unwrap();
    teller.ask(Request::raw("").max_tokens(1)).unwrap();
    assert!(matches!(teller.rebase(&pool.prefix(Preamble::raw("")).unwrap()), Err(Error::EmptyPrompt)));
    assert_eq!(teller.finish().unwrap().tokens().len(), 1);
}

#[test]
fn reset_is_as_new() {
    let mut mara = synthetic_model().sequence().system("You are Mara.").tokens(64).build().unwrap();
    let (new, first) = (mara.save(), say(&mut mara, "Hello"));
    mara.feed("more", Keep::Logits).and_then(|()| mara.step(&mut Budget::layers(1))).unwrap();
    mara.reset();
    assert_eq!((mara.save(), mara.status(), mara.free_tokens(), mara.undo()), (new, Status::Idle, 64, None));
    assert_eq!(say(&mut mara, "Hello"), first);
}

#[test]
fn no_part_of_a_stop_string_is_streamed_or_remembered() {
    let Some(smol) = smol() else { return };
    let model = crate::steady(smol.bytes.clone());
    let script = "Bye.\nPlayer: hi\n".repeat(6);
    let run = |stop: &str| -> (Vec<String>, Reply, Sequence) {
        let (mut sequence, mut pieces) = (model.sequence().build().unwrap(), Vec::new());
        sequence.ask(Request::raw(&script).stop("never").stop(stop).max_tokens(7)).unwrap();
        while sequence.status().is_working() {
            sequence.step(&mut Budget::layers(1)).unwrap();
            pieces.extend(Some(sequence.take_text()).filter(|text| !text.is_empty()));
        }
        (pieces, sequence.take_reply().unwrap(), sequence)
    };
    let (pieces, unstopped, _) = run("\nPlayers");
    assert_eq!(unstopped.tokens(), [3087, 85, 30, 198, 32901, 42, 15876]);
    assert_eq!(pieces, ["By", "e", ".", "\nPlayer:", " hi"]);

    let (pieces, reply, sequence) = run("\nPlayer:");
    assert_eq!((pieces.concat(), reply.text(), reply.finish_reason()), ("Bye.".to_owned(), "Bye.", FinishReason::Stop));
    assert_eq!((reply.tokens(), sequence.history()[0].reply()), (&[3087, 85, 30][..], Some("Bye.")));

    let (_, inside_a_token, sequence) = run("yer:");
    assert_eq!((inside_a_token.text(), sequence.history()[0].reply()), ("Bye.\nPla", Some("Bye.\nPla")));
    // What was held back in vain is given when the reply ends.
    assert_eq!(run("hi!").0.concat(), "Bye.\nPlayer: hi");
}

#[test]
fn stop_strings_have_limits() {
    let mut mara = synthetic_model().sequence().build().unwrap();
    let many = (0..65).fold(Request::new("Hi"), |request, _| request.stop("x"));
    for request in [Request::new("Hi").stop(""), Request::new("Hi").stop("x".repeat(257)), many] {
        assert!(matches!(mara.ask(request), Err(Error::OutOfRange { .. })));
    }
}
