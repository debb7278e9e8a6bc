//! Replies, from `run`, `chat` and `rank`.

use std::fs;

use serde_json::{Value, json};
use superslm::{Model, Request};
use superslm_core::synthetic::synthetic;
use superslm_tests::Checkpoint;

use crate::Desk;

#[test]
fn run_gives_the_librarys_reply_under_any_engine_options() {
    let desk = Desk::new();
    let mut sequence = Model::load(synthetic()).unwrap().sequence().system("You are Mara.").build().unwrap();
    let reply =
        sequence.ask(Request::new("Hi").max_tokens(9).with_probability()).and_then(|()| sequence.finish()).unwrap();
    let run = ["run", "m.sslm", "Hi", "--system", "You are Mara.", "--max-tokens", "9"];
    for options in
        [&[][..], &["--threads", "3"], &["--kernel", "scalar", "--layers-per-step", "1"], &["--layers-per-step", "999"]]
    {
        assert_eq!(desk.stdout(&[&run, options].concat()), format!("{}\n", reply.text()));
    }
    let expected = json!({
        "text": reply.text(), "tokens": reply.tokens(), "prompt_tokens": reply.prompt_tokens(), "finish": "token_limit",
        "tool_calls": [], "log_probability": reply.log_probability(),
    });
    assert_eq!(desk.json(&[&run[..], &["--json"]].concat()), expected);
    assert_eq!(
        desk.json(&["run", "m.sslm", "A", "--raw", "--max-tokens", "0", "--json"])["prompt_tokens"],
        json!([65])
    );
    assert_eq!(desk.json(&["run", "m.sslm", "", "--max-tokens", "1", "--json"])["finish"], "token_limit");
    assert_eq!(desk.json(&["run", "m.sslm", &"1".repeat(2046), "--raw", "--json"])["finish"], "full");
}

#[test]
fn run_calls_tools_from_a_file_however_it_was_saved() {
    let desk = Desk::new();
    let tools = r#"[{"type": "function", "function": {"name": "sell", "description": "Sell é.",
        "parameters": {"type": "object", "properties": {"count": {"enum": [2]}}, "required": ["count"]}}}]"#;
    let run = ["run", "m.sslm", "Hi", "--tools", "tools.json", "--max-tokens", "60"];
    let utf16 = "\u{feff}"
        .encode_utf16()
        .chain(tools.replace('\n', "\r\n").encode_utf16())
        .flat_map(u16::to_le_bytes)
        .collect();
    let replies = [tools.as_bytes().to_vec(), utf16].map(|bytes| {
        fs::write(desk.path("tools.json"), bytes).unwrap();
        desk.json(&[&run[..], &["--tool-choice", "required", "--json"]].concat())
    });
    let call = &replies[0]["tool_calls"][0];
    assert_eq!(
        (&call["name"], &call["arguments"], &replies[0]["text"]),
        (&json!("sell"), &json!({"count": 2}), &json!(""))
    );
    assert!(replies[0] == replies[1] && call["probability"].is_f64());
    assert_eq!(desk.json(&[&run[..], &["--tool-choice", "required"]].concat()), *call);
    assert_eq!(desk.json(&[&run[..], &["--tool-choice", "none", "--json"]].concat())["tool_calls"], json!([]));
    fs::write(desk.path("tools.json"), "{}").unwrap();
    desk.fails(&run, "tools.json: the tools cannot be used: they are not in a list");
}

#[test]
fn rank_gives_the_librarys_probabilities() {
    let mut sequence = Model::load(synthetic()).unwrap().sequence().system("S").build().unwrap();
    let reply = sequence.ask(Request::new("Hi").rank(["a", "b"])).and_then(|()| sequence.finish()).unwrap();
    let (desk, rank) = (Desk::new(), ["rank", "m.sslm", "Hi", "a", "b", "--system", "S"]);
    let expected = json!({"log_probabilities": reply.log_probabilities(), "probabilities": reply.probabilities()});
    assert_eq!(desk.stdout(&[&rank[..], &["--json"]].concat()), format!("{expected}\n"));
    assert!(desk.stdout(&rank).ends_with(&format!("{:.3}  \"b\"\n", reply.log_probabilities()[1])));
}

#[test]
fn run_keeps_to_bans_and_to_a_number_of_sentences() {
    let (desk, run) =
        (Desk::new(), ["run", "m.sslm", "Hi", "--max-tokens", "400", "--seed", "6", "--temperature", "5", "--json"]);
    let text = |options: &[&str]| desk.json(&[&run[..], options].concat())["text"].as_str().unwrap().to_owned();
    let whole = text(&[]);
    let word =
        whole.split(' ').find(|word| word.len() > 2 && word.bytes().all(|byte| byte.is_ascii_alphabetic())).unwrap();
    assert_ne!(text(&["--ban", &word.to_uppercase()]), whole, "{word}");
    assert_eq!(text(&["--ban", "never said"]), whole);
    let first = text(&["--max-sentences", "1"]);
    assert!(first.len() < whole.len() && whole.starts_with(&first));
}

#[test]
fn run_stops_at_a_stop_string() {
    let (desk, run) = (Desk::new(), ["run", "m.sslm", "Hi", "--max-tokens", "30", "--json"]);
    let whole = desk.json(&run)["text"].as_str().unwrap().to_owned();
    let stop = whole.matches(|letter: char| letter.is_ascii_lowercase()).next_back().unwrap();
    let stopped = desk.json(&[&run[..], &["--stop", "never said", "--stop", stop]].concat());
    assert_eq!((&stopped["text"], &stopped["finish"]), (&json!(whole.split(stop).next()), &json!("stop")));
}

#[test]
fn chat_takes_a_turn_a_line_and_goes_on_when_it_is_full() {
    let (desk, lines) = (Desk::new(), ["Hi", "Who are you?", "Why?", "Bye"]);
    let mut sequence = Model::load(synthetic()).unwrap().sequence().system("Mara").tokens(70).build().unwrap();
    let replies =
        lines.map(|line| sequence.ask(Request::new(line).max_tokens(4)).and_then(|()| sequence.finish()).unwrap());
    assert!(sequence.history().len() < lines.len());
    let chat = ["chat", "m.sslm", "--system", "Mara", "--tokens", "70", "--max-tokens", "4"];
    let output = desk.run(&chat, &format!("\u{feff}{}", lines.join("\r\n\r\n")));
    let said = replies.map(|reply| format!("{}\n", reply.text())).concat();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), said.replace('\u{14}', "\\u0014"));
    let output = desk.run(&chat, &"1".repeat(99));
    assert!(output.status.code() == Some(1) && output.stderr.starts_with(b"error: line 1: the prompt is too long"));
}

#[test]
fn run_takes_a_decoder_and_a_schema_from_a_file_or_the_model() {
    let (desk, checkpoint) = (Desk::new(), Checkpoint::default().folder());
    let source = "\u{feff}{\"properties\": {\"n\": {\"type\": \"integer\"}},\r\n\"required\": [\"n\"]}";
    fs::write(desk.path("my schéma.json"), source).unwrap();
    desk.stdout(&["convert", checkpoint.path().to_str().unwrap(), "-o", "s.sslm", "--schema", "count=my schéma.json"]);
    assert_eq!(desk.json(&["inspect", "s.sslm", "--json"])["text"]["schemas"], json!(["count"]));
    let run = |options: &[&str]| desk.stdout(&[&["run", "s.sslm", "Hi", "--max-tokens", "12"], options].concat());
    let replies =
        [&[][..], &["--seed", "1"], &["--decoder", "sample", "--seed", "2"], &["--decoder", "damped"]].map(run);
    assert!(
        replies[0] != replies[1]
            && replies[1] != replies[2]
            && run(&["--decoder", "sample", "--seed", "1"]) == replies[1]
    );
    let document = run(&["--schema", "count"]);
    assert!(document.parse::<Value>().unwrap()["n"].is_i64() && run(&["--schema", "my schéma.json"]) == document);

    assert!(desk.stdout(&["schema", "s.sslm", "count"]).starts_with("ok"));
    let output = desk.run(&["schema", "m.sslm", "my schéma.json", "--check"], "{\"n\": -3}\r\n{\"n\": 1.5}\nno\n");
    assert_eq!(output.stdout, b"accept\nreject\nreject\n");
    fs::write(desk.path("not.json"), r#"{"items": {"if": {}}}"#).unwrap();
    fs::write(desk.path("wide.json"), "{}".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    desk.fails(&["schema", "m.sslm", "not.json"], "not.json: `if` at #/items is not supported");
    desk.fails(&["schema", "m.sslm", "wide.json"], "it is not UTF-8");
    desk.fails(&["run", "s.sslm", "Hi", "--schema", "order"], "there is no file order, and the model has no schema");
    desk.fails(&["run", "s.sslm", "Hi", "--schema", "count", "--max-tokens", "2"], "shortest document or call takes");
    desk.fails(&["run", "s.sslm", "Hi", "--temperature", "101"], "temperature must be from 0 to 100");
}

#[test]
#[ignore = "a software driver is slow over it; .ci/gpu runs it"]
fn run_and_logits_give_the_same_bytes_on_the_gpu() {
    let (Some(device), Some(smol)) = (superslm_tests::gpu(), superslm_tests::smol()) else { return };
    let desk = Desk::new();
    fs::write(desk.path("smol.sslm"), &smol.bytes).unwrap();
    fs::write(desk.path("ids.json"), "[1, 9690, 198, 2683, 359]").unwrap();
    let [cpu, gpu] = ["cpu", "gpu"].map(|backend| {
        desk.stdout(&["logits", "smol.sslm", "--tokens", "ids.json", "-o", "out.npy", "--backend", backend]);
        let reply = desk.stdout(&[
            "run",
            "smol.sslm",
            "The capital of France",
            "--raw",
            "--max-tokens",
            "4",
            "--backend",
            backend,
        ]);
        (reply, fs::read(desk.path("out.npy")).unwrap())
    });
    assert!(cpu.0.contains("Paris") && gpu == cpu);

    assert!(desk.stdout(&["devices"]).starts_with(&format!("0  {device}")));
    let figures = desk.json(&["bench", "m.sslm", "--prefill", "0", "--decode", "2", "--device", "0", "--json"]);
    assert_eq!(figures["engine"], device.to_string());
    let bytes = figures["weight_bytes_per_s"].as_f64().unwrap() / figures["decode_tps"].as_f64().unwrap();
    assert_eq!(bytes.round(), f64::from(3 * 192 * (1280 + 768 + 640 + 320) + 7040 * 192));
}

#[test]
fn a_thought_goes_to_stderr_or_a_field_of_its_own() {
    let (desk, run) = (Desk::new(), ["run", "m.sslm", "Hi", "--think", "--thought-tokens", "7", "--max-tokens", "5"]);
    let (fields, output) = (desk.json(&[&run[..], &["--json"]].concat()), desk.run(&run, ""));
    let [text, thought] = ["text", "thought"].map(|field| format!("{}\n", fields[field].as_str().unwrap()));
    assert!(thought.len() > 7 && output.stdout == text.as_bytes() && output.stderr.starts_with(thought.as_bytes()));
}

#[test]
fn a_reply_cannot_command_the_terminal() {
    let (desk, hostile) = (Desk::new(), "\x1b]0;title\x07\u{9b}2J");
    fs::write(desk.path("hostile.json"), json!({"const": hostile}).to_string()).unwrap();
    let shown = desk.stdout(&["run", "m.sslm", "Hi", "--schema", "hostile.json"]);
    assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), hostile);

    // Random weights say any byte.
    let ramble = ["run", "m.sslm", "Hi", "--decoder", "sample", "--max-tokens", "400"];
    let is_command = |character: char| character.is_control() && !"\n\t".contains(character);
    assert!(desk.json(&[&ramble[..], &["--json"]].concat())["text"].as_str().unwrap().contains(is_command));
    assert!(!(shown + &desk.stdout(&ramble)).contains(is_command));
}
