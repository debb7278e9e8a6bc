//! The commands that take an embedder.

use std::fs;

use serde_json::{Value, json};
use superslm::{Embedder, Index};
use superslm_tests::Checkpoint;

use crate::Desk;

/// With a converted embedder in `e.sslm`, and these files.
fn desk(files: &[(&str, &str)]) -> (Desk, Embedder) {
    let (desk, checkpoint) = (Desk::new(), Checkpoint::bert().folder());
    assert!(desk.stdout(&["convert", checkpoint.path().to_str().unwrap(), "-o", "e.sslm"]).contains("an embedder"));
    files.iter().for_each(|(name, text)| fs::write(desk.path(name), text).unwrap());
    let embedder = Embedder::open(desk.path("e.sslm")).unwrap();
    (desk, embedder)
}

fn answer(desk: &Desk, arguments: &[&str], line: &str) -> Value {
    let output = desk.run(arguments, &format!("{}\n", json!(line)));
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn an_embedder_embeds_and_tokenizes_as_in_the_library() {
    let (desk, embedder) = desk(&[]);
    let expected = embedder.embed(["the end"]).unwrap().finish().unwrap().remove(0);
    let values = Value::from_iter(expected.values().iter().map(|&value| f64::from(value) / 65536.0));
    assert_eq!(answer(&desk, &["embed", "e.sslm", "--threads", "2", "--layers-per-step", "1"], "the end"), values);
    assert_eq!(answer(&desk, &["tokenize", "e.sslm"], "the end"), json!(embedder.tokenize("the end").unwrap()));
    for command in ["verify", "inspect"] {
        assert!(!desk.stdout(&[command, "e.sslm"]).is_empty());
    }
    desk.fails(&["run", "e.sslm", "Hi"], "an embedder");
    desk.fails(&["embed", "m.sslm"], "an embedder");
}

#[test]
fn passages_are_searched_from_their_file_or_from_an_index() {
    let passages = "\u{feff}\"one\"\r\n\r\n{\"text\": \"two\", \"tags\": [\"a\"]}\r\n";
    let (desk, embedder) = desk(&[("p.jsonl", passages), ("d.md", "Three.\n\nFour."), ("bad.jsonl", "\"one\"\ntwo")]);
    desk.stdout(&["index", "e.sslm", "--passages", "p.jsonl", "--document", "d.md", "-o", "lore.index"]);
    assert_eq!(Index::open(&embedder, desk.path("lore.index")).unwrap().get(3).unwrap(), "Four.");
    assert_eq!(answer(&desk, &["search", "e.sslm", "--index", "lore.index", "--top", "1"], "two"), json!([1]));
    assert_eq!(answer(&desk, &["search", "e.sslm", "--passages", "p.jsonl", "--tag", "b"], "two"), json!([0]));
    desk.fails(&["search", "e.sslm", "--passages", "bad.jsonl"], "line 2 of bad.jsonl");
    desk.fails(&["search", "e.sslm", "--index", "d.md"], "superslm index");
    desk.fails(&["index", "e.sslm", "--document", "p.jsonl", "-o", "lore.index"], "give it as --passages");
    desk.fails(&["index", "e.sslm", "--passages", "p.jsonl", "-o", "p.jsonl"], "p.jsonl");
    assert_eq!(fs::read_to_string(desk.path("p.jsonl")).unwrap(), passages);
}

#[test]
fn a_line_is_classified_and_a_label_that_comes_twice_is_named() {
    let (desk, _) =
        desk(&[("good.json", r#"{"a": ["one"], "b": ["two"]}"#), ("bad.json", r#"{"a": ["1"], "a": ["2"]}"#)]);
    assert_eq!(answer(&desk, &["classify", "e.sslm", "--examples", "good.json"], "two")["label"], "b");
    desk.fails(&["classify", "e.sslm", "--examples", "bad.json"], "comes twice");
}
