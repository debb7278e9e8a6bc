//! Labelling a player's line.

use superslm::{Error, Intents};
use superslm_tests::minilm;

use crate::{digits, sliced, tiny_embedder};

#[test]
fn a_line_gets_the_label_that_it_means_or_none() {
    let Some(minilm) = minilm() else { return };
    let examples = [
        ("attack", ["kill it", "draw my sword", "hit him with the axe"]),
        ("trade", ["show me your wares", "what do you sell?", "I want to buy something"]),
    ];
    let commands = Intents::new(&minilm.embedder, examples).unwrap();
    let lines =
        [("stab him with my sword", Some("attack")), ("what is for sale?", Some("trade")), ("nice weather", None)];
    for (line, label) in lines {
        assert_eq!(commands.classify(line).unwrap().finish().unwrap().label(), label, "{line}");
    }
    assert!(commands.classify("kill it").unwrap().finish().unwrap().confidence() > 0.99);
    assert!(commands.threshold(0.0).classify("nice weather").unwrap().finish().unwrap().label().is_some());
}

#[test]
fn a_tie_goes_to_the_first_label_whichever_job_embeds_the_examples() {
    let examples = Vec::from_iter((1..40).map(digits));
    let new = || Intents::new(&tiny_embedder(), [("b", &examples), ("a", &examples)]).unwrap();
    let (expected, shared) = (new().classify("31").unwrap().finish().unwrap(), new());
    let mut dropped = shared.classify("7").unwrap();
    assert!(dropped.step(&mut superslm::Budget::layers(3)).unwrap().is_working());
    drop(dropped);
    assert_eq!((expected.label(), &sliced(shared.classify("31").unwrap(), 1)), (Some("b"), &expected));
}

#[test]
fn labels_must_differ_and_have_examples() {
    let new = |labels: &[(&str, usize)]| {
        Intents::new(&tiny_embedder(), labels.iter().map(|&(it, count)| (it, vec!["x"; count])))
    };
    assert!(
        [&[("a", 1), ("a", 1)], &[("a", 1), ("b", 0)]].iter().all(|it| matches!(new(*it), Err(Error::Label { .. })))
    );
    assert!([&[][..], &[("a", 4097)]].iter().all(|labels| matches!(new(labels), Err(Error::OutOfRange { .. }))));
}
