//! What a user is told when something goes wrong.

use std::fs;
use std::io;
use std::process::Command;

use superslm_core::synthetic::synthetic;
use superslm_tests::Checkpoint;

use crate::Desk;

#[test]
fn each_failure_is_one_clear_message() {
    let desk = Desk::new();
    fs::write(desk.path("cut.sslm"), &synthetic()[..100_000]).unwrap();
    fs::write(desk.path("ids.json"), "[1]").unwrap();
    let mut gpt2 = Checkpoint::default();
    gpt2.config["model_type"] = "gpt2".into();
    let gpt2 = gpt2.folder();

    desk.fails(&["run", "assets/npc.sslm", "Hi"], "there is no file or folder assets/npc.sslm");
    desk.fails(&["run", "./nowhere", "Hi"], "there is no file or folder");
    desk.fails(&["run", "someone/something", "Hi"], "Hugging Face cannot be reached");
    desk.fails(&["run", "m.sslm", "", "--raw"], "the prompt is empty");
    desk.fails(
        &["run", "m.sslm", &"1".repeat(2048), "--raw"],
        "it needs 2049 tokens, and the sequence has room for 2048",
    );
    desk.fails(&["run", "m.sslm", "Hi", "--system", &"1".repeat(2048)], "the prompt is too long");
    desk.fails(&["run", gpt2.path().to_str().unwrap(), "Hi"], "the architecture \"gpt2\" is not supported");
    desk.fails(&["run", "cut.sslm", "Hi"], "cut.sslm: the file is truncated, at 100000 of");
    desk.fails(&["logits", "m.sslm", "--tokens", "ids.json", "-o", "./m.sslm"], "is an input of this command");
    desk.fails(&["convert", "someone/something", "-o", "no/out.sslm"], "there is no folder no");
    desk.fails(&["verify", "m.sslm"], "no golden digests");
    desk.fails(&["convert", "m.sslm", "-o", "out.sslm"], "a checkpoint is a folder");
    desk.fails(
        &["convert", Checkpoint::default().folder().path().to_str().unwrap(), "-o", "no/out.sslm"],
        "there is no folder no",
    );
    desk.fails(&["bench", "m.sslm", "--depth", "2000"], "the model's context is 2048");
    for usage in [
        &["run", "m.sslm"][..],
        &["run", "m.sslm", "Hi", "--threads", "0"],
        &["run", "m.sslm", "Hi", "--kernel", "mmx"],
        &["bench"],
        &["bench", "m.sslm", "--frame-ms", "0"],
        &["bench", "m.sslm", "--frame-ms", "NaN"],
        &["bench", "m.sslm", "--sequences", "0"],
        &["bench", "m.sslm", "--sequences", "1025"],
        &["run", "m.sslm", "Hi", "--stop", ""],
        // Before the model is looked for, which may be a long download.
        &["run", "absent.sslm", "Hi", "--decoder", "greedy", "--temperature", "1"],
        &["chat", "absent.sslm", "--decoder", "damped", "--temperature", "1"],
        &[],
    ] {
        assert_eq!(desk.run(usage, "").status.code(), Some(2));
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let desk = Desk::new();
    let closed = || io::pipe().unwrap().1;
    for arguments in [&["run", "m.sslm", "Hi"][..], &["run", "m.sslm", "Hi", "--json"], &["inspect", "m.sslm"]] {
        let output = desk.command(arguments).stdout(closed()).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
    }
    assert_eq!(desk.command(&["inspect", "nowhere"]).stderr(closed()).status().unwrap().code(), Some(1));
}

/// `script` gives the command a terminal.
#[cfg(target_os = "linux")]
#[test]
fn a_typed_line_that_is_not_text_is_refused_and_the_chat_goes_on() {
    let desk = Desk::new();
    fs::write(desk.path("typed"), b"Hi\ncaf\xe9\n\xff\xfe hi\nBye\n").unwrap();
    let chat = format!("'{}' chat m.sslm --max-tokens 1", env!("CARGO_BIN_EXE_superslm"));
    let mut terminal = Command::new("script");
    terminal
        .args(["-qec", &chat, "/dev/null"])
        .current_dir(desk.path(""))
        .stdin(fs::File::open(desk.path("typed")).unwrap());
    let output = terminal.output().unwrap();
    let shown = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && shown.contains("error: cannot read line 2"), "{shown}");
    assert_eq!(shown.matches("the reply stopped at --max-tokens").count(), 2, "{shown}");
}
