//! What keeps the command from destroying an input, and an input from destroying the command.

use std::fs;

use superslm_tests::{Checkpoint, Peft};

use crate::Desk;

#[test]
fn no_command_overwrites_an_input() {
    let desk = Desk::new();
    fs::rename(Checkpoint::default().folder().path(), desk.path("base")).unwrap();
    fs::rename(Peft::new(&Checkpoint::default(), |_| 4).folder().path(), desk.path("peft")).unwrap();
    fs::write(desk.path("ids.json"), "[1]").and_then(|()| fs::write(desk.path("schema.json"), "{}")).unwrap();
    desk.stdout(&["convert", "base", "-o", "b.sslm"]);
    desk.stdout(&["convert-adapter", "peft", "--base", "b.sslm", "-o", "a.sslm"]);
    let logits = "logits --tokens ids.json";
    for (command, outputs) in [
        (
            "convert base --merge peft --schema s=schema.json",
            "base/model.safetensors peft/adapter_config.json schema.json",
        ),
        ("convert b.sslm", "b.sslm"),
        ("convert-adapter peft --base base", "./peft/adapter_model.safetensors base/../base/tokenizer.json"),
        (&format!("{logits} base"), "base/config.json ids.json"),
        (&format!("{logits} b.sslm --adapter a.sslm"), "b.sslm a.sslm"),
    ] {
        for output in outputs.split(' ') {
            let before = fs::read(desk.path(output)).unwrap();
            desk.fails(&command.split(' ').chain(["-o", output]).collect::<Vec<_>>(), "is an input of this command");
            assert!(fs::read(desk.path(output)).unwrap() == before);
        }
    }
}

#[test]
fn a_template_that_would_crash_or_hang_the_command_gives_one_message() {
    let (desk, base, peft) =
        (Desk::new(), Checkpoint::default().folder(), Peft::new(&Checkpoint::default(), |_| 4).folder());
    let [base_path, peft_path] = [&base, &peft].map(|folder| folder.path().to_str().unwrap());
    desk.stdout(&["convert", base_path, "-o", "b.sslm"]);
    let looped = "{% set n = namespace() %}{% set n.v = n %}{{ n }}";
    // Wine grows a stack so slowly that the time may run out first.
    let overflow = if cfg!(windows) { "a chat template that" } else { "exhausts the stack or the memory" };
    // Two lists of 2^99 items each, which take little memory because their halves are shared.
    let compared = "{% set n = namespace(a=1, b=1) %}{% for _ in range(99) %}\
                    {% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %}{{ n.a == n.b }}";
    for (template, expected) in [
        (&*format!("{{{{ 1{} }}}}", "+1".repeat(30_000)), "a chat template"),
        (&format!("{{{{ x{} }}}}", "|e".repeat(32_000)), "a chat template"),
        (looped, overflow),
        ("{{ '{:9999999999}'.format(1) }}", "exhausts the stack or the memory"),
        (compared, "runs for over 10s"),
    ] {
        fs::write(base.path().join("chat_template.jinja"), template).unwrap();
        desk.fails(&["convert", base_path, "-o", "out.sslm"], expected);
    }
    fs::write(peft.path().join("chat_template.jinja"), looped).unwrap();
    desk.fails(&["convert-adapter", peft_path, "--base", "b.sslm", "-o", "a.sslm"], overflow);
}

#[test]
fn an_adapter_beside_its_base_is_not_applied_twice() {
    let desk = Desk::new();
    fs::rename(Checkpoint::default().folder().path(), desk.path("both")).unwrap();
    Peft::new(&Checkpoint::default(), |_| 4).write(&desk.path("both"));
    desk.fails(&["convert-adapter", "both", "--base", "./both/", "-o", "a.sslm"], "with this adapter merged in");
    assert!(String::from_utf8_lossy(&desk.run(&["verify", "both"], "").stderr).contains("merged the adapter in both"));
}
