//! The option `--draft`.

use std::fs;

use superslm_core::synthetic::{HYBRID, embedder, random_model};

use crate::Desk;

#[test]
fn run_and_chat_say_the_same_with_a_draft_model() {
    let desk = Desk::new();
    fs::write(desk.path("d.sslm"), random_model(&HYBRID)).unwrap();
    for (command, input) in [(&["run", "m.sslm", "Hi"][..], ""), (&["chat", "m.sslm"], "Hi\nAnd?\n")] {
        let [with, without] = [&["--draft", "d.sslm"][..], &[]]
            .map(|draft| desk.run(&[command, &["--max-tokens", "20", "--seed", "3"], draft].concat(), input));
        assert!(with.status.success() && !with.stdout.is_empty(), "{with:?}");
        assert_eq!(with.stdout, without.stdout);
    }
}

#[test]
fn a_draft_model_that_cannot_be_used_is_named() {
    let desk = Desk::new();
    fs::write(desk.path("e.sslm"), embedder()).unwrap();
    for (file, cause) in [("absent.sslm", "absent.sslm"), ("e.sslm", "embedder")] {
        let output = desk.run(&["run", "m.sslm", "Hi", "--draft", file], "");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains("draft model") && message.contains(cause), "{message}");
    }
}
