//! The command, as a user runs it.

mod draft;
mod gpu;
mod guards;
mod hub;
mod mock;
mod paths;
mod search;

use std::fs;
use std::io::{self, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use superslm::{Keep, Model, Request};
use superslm_core::synthetic::synthetic;
use superslm_tests::{Checkpoint, Peft};
use tempfile::TempDir;

/// A working folder with the synthetic model in it, caches of its own, and no network.
struct Desk {
    folder: TempDir,
    endpoint: String,
}

impl Desk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("m.sslm"), synthetic()).unwrap();
        // A port that is closed again at once.
        let endpoint = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        Self { folder, endpoint }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_superslm"));
        command.args(arguments).current_dir(self.folder.path()).env("SUPERSLM_CACHE", self.path("cache"));
        command.env("HF_HUB_CACHE", self.path("hub")).env("HF_ENDPOINT", &self.endpoint).env("NO_PROXY", "*");
        command.env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").env_remove("HF_HUB_OFFLINE");
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command.env_remove("no_proxy");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &[&str], input: &str) -> Output {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    fn stdout(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments, "");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.stdout(arguments)).unwrap()
    }

    #[track_caller]
    fn fails(&self, arguments: &[&str], expected: &str) {
        let output = self.run(arguments, "");
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(
            (output.status.code(), &*output.stdout, message.lines().count()),
            (Some(1), &b""[..], 1),
            "{message}"
        );
        assert!(message.starts_with("error: ") && message.contains(expected), "{message}");
    }
}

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
fn a_folder_is_converted_once_and_again_when_it_or_the_cache_changes() {
    let (desk, checkpoint) = (Desk::new(), Checkpoint::default().folder());
    let source = checkpoint.path().to_str().unwrap();
    let converts = || {
        let output = desk.run(&["verify", source], "");
        assert!(output.stdout.starts_with(b"ok"), "{output:?}");
        String::from_utf8_lossy(&output.stderr).contains("converting")
    };
    assert_eq!([converts(), converts()], [true, false]);
    let cached = fs::read_dir(desk.path("cache")).unwrap().next().unwrap().unwrap().path();
    assert!(desk.stdout(&["convert", source, "-o", "out.sslm"]).contains("256 tokens of context"));
    assert!(fs::read(desk.path("out.sslm")).unwrap() == fs::read(&cached).unwrap());
    fs::write(cached, "damaged").unwrap();
    assert_eq!([converts(), converts()], [true, false]);
    fs::write(checkpoint.path().join("generation_config.json"), "{\"eos_token_id\": [258]}").unwrap();
    assert_eq!([converts(), converts()], [true, false]);
    assert_eq!(desk.json(&["inspect", source, "--json"])["text"]["end_tokens"], json!([258, 259]));
}

#[test]
fn an_adapter_is_converted_attached_and_merged() {
    let (desk, base, peft) =
        (Desk::new(), Checkpoint::qwen3().folder(), Peft::new(&Checkpoint::qwen3(), |_| 4).folder());
    fs::rename(peft.path(), desk.path("vieux pirate"))
        .and_then(|()| fs::rename(base.path(), desk.path("base")))
        .unwrap();
    let made = desk.stdout(&["convert", "base", "-o", "b.sslm"]);
    let stored = desk.json(&["inspect", "b.sslm", "--json"])["checkpoint"].take();
    let [kl, top1] = ["kl", "top1"].map(|name| stored[name].as_f64().unwrap());
    let report = format!("against the checkpoint: KL {kl:.4} nats, same top token {:.1}%\n", 100.0 * top1);
    assert!(made.ends_with(&format!("no saturation on the probe text\n{report}")), "{made}");
    assert!(0.0 < kl && kl < 0.001 && top1 > 0.9 && stored["model_type"] == "qwen3", "{stored}");
    let made = desk.stdout(&["convert-adapter", "vieux pirate", "--base", "b.sslm", "-o", "a.sslm"]);
    assert!(made.contains("named \"a\", rank up to 4 on 14 modules"), "{made}");
    desk.stdout(&["convert", "base", "--merge", "vieux pirate", "-o", "merged.sslm"]);
    let facts = ["a.sslm", "b.sslm"].map(|file| desk.json(&["inspect", file, "--json"]));
    assert_eq!(facts[0]["adapter"]["base"], facts[1]["file"]["identity"]);

    let run = |options: &[&str]| desk.json(&[&["run"], options, &["Hi", "--max-tokens", "9", "--json"]].concat());
    let (plain, adapted) = (run(&["b.sslm"]), run(&["b.sslm", "--adapter", "a.sslm"]));
    assert!(adapted != plain && run(&["merged.sslm"]) != plain && run(&["base", "--adapter", "a.sslm"]) == adapted);
    desk.fails(&["run", "merged.sslm", "Hi", "--adapter", "a.sslm"], "\"a\" is for another model file");
    desk.fails(&["run", "b.sslm", "Hi", "--adapter", "vieux pirate"], "with `convert-adapter`");
    desk.fails(&["run", "a.sslm", "Hi"], "this is an adapter, not a model");
    desk.fails(&["convert-adapter", "base", "--base", "b.sslm", "-o", "a.sslm"], "this is a whole model");
    desk.fails(&["convert-adapter", "vieux pirate", "--base", "b.sslm", "-o", "b.sslm"], "is an input");
}

#[test]
fn calibrated_models_are_made_and_compared() {
    let (desk, checkpoint) = (Desk::new(), Checkpoint::default().folder());
    let convert = |options: &[&str]| {
        desk.stdout(&[&["convert", checkpoint.path().to_str().unwrap(), "--context", "64"], options].concat())
    };
    let lines = "Halt! Who goes there?\nA friend of the smith.\n".repeat(20);
    fs::write(desk.path("unix.txt"), &lines).unwrap();
    fs::write(desk.path("windows.txt"), format!("\u{feff}{}", lines.replace('\n', "\r\n"))).unwrap();
    convert(&["-o", "plain.sslm"]);
    convert(&["--calibrate", "unix.txt", "-o", "a.sslm", "--weights", "int4"]);
    convert(&["--calibrate", "windows.txt", "-o", "b.sslm", "--weights", "int4", "--threads", "1"]);
    assert!(fs::read(desk.path("a.sslm")).unwrap() == fs::read(desk.path("b.sslm")).unwrap());
    assert!(desk.json(&["inspect", "a.sslm", "--json"])["shape"]["weights_in_4_bits"].as_u64() > Some(200_000));

    let same = desk.json(&["compare", "a.sslm", "b.sslm", "--chunks", "2", "--json"]);
    assert!(same["kl"] == 0.0 && same["top1"] == 1.0 && same["perplexity"][0] == same["perplexity"][1], "{same}");
    let apart = desk.json(&["compare", "plain.sslm", "a.sslm", "unix.txt", "--chunks", "1", "--json"]);
    let [from, to] = ["plain.sslm", "a.sslm"].map(|file| {
        let model = Model::open(desk.path(file)).unwrap();
        let (mut sequence, tokens) = (model.sequence().build().unwrap(), model.tokenize(&lines).unwrap());
        sequence.feed_tokens(&tokens[..63], Keep::AllLogits).and_then(|()| sequence.flush()).unwrap();
        let scored = sequence.logits().unwrap().chunks(300).zip(tokens[1..].to_vec()).skip(31).map(|(logits, next)| {
            let weights: Vec<_> = logits[..260].iter().map(|&logit| (f64::from(logit) / 65536.0).exp()).collect();
            (weights.iter().map(|weight| weight / weights.iter().sum::<f64>()).collect::<Vec<_>>(), next as usize)
        });
        scored.collect::<Vec<_>>()
    });
    let divergence: f64 =
        from.iter().zip(&to).flat_map(|(p, q)| p.0.iter().zip(&q.0)).map(|(p, q)| p * (p / q).ln()).sum();
    let surprise: f64 = to.iter().map(|(all, next)| -all[*next].ln()).sum();
    for (found, expected) in [(&apart["kl"], divergence / 32.0), (&apart["perplexity"][1], (surprise / 32.0).exp())] {
        assert!((found.as_f64().unwrap() / expected - 1.0).abs() < 1e-3, "{apart}: {expected}");
    }
    assert_eq!(apart["bytes"][1], fs::metadata(desk.path("a.sslm")).unwrap().len());

    fs::write(desk.path("blank.txt"), " \n").unwrap();
    desk.fails(&["compare", "a.sslm", "m.sslm"], "different tokenizers");
    desk.fails(&["compare", "a.sslm", "b.sslm", "a.sslm"], "it is not UTF-8");
    desk.fails(&["convert", "nowhere", "-o", "c.sslm", "--calibrate", "blank.txt"], "blank.txt has no text");
    desk.fails(&["convert", "nowhere", "-o", "unix.txt", "--calibrate", "unix.txt"], "is an input");
}

#[test]
#[cfg(unix)]
fn stopping_a_calibration_leaves_no_partial_file() {
    use std::io::BufRead;

    let (desk, checkpoint) = (Desk::new(), Checkpoint::default().folder());
    let convert = desk.command(&["convert", "--calibrate", checkpoint.path().to_str().unwrap(), "-o", "out.sslm"]);
    // As a long job is usually run.
    let mut nohup = Command::new("nohup");
    nohup.arg(convert.get_program()).args(convert.get_args()).current_dir(desk.folder.path());
    let mut child = nohup.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = io::BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "calibrating, 1 of 2..."));
    let files = || fs::read_dir(desk.folder.path()).unwrap().count();
    assert_eq!(files(), 3);
    assert!(Command::new("sh").args(["-c", &format!("kill {}", child.id())]).status().unwrap().success());
    assert_eq!((child.wait().unwrap().code(), files()), (Some(130), 1));
}

#[test]
fn a_thought_goes_to_stderr_or_a_field_of_its_own() {
    let (desk, run) = (Desk::new(), ["run", "m.sslm", "Hi", "--think", "--thought-tokens", "7", "--max-tokens", "5"]);
    let (fields, output) = (desk.json(&[&run[..], &["--json"]].concat()), desk.run(&run, ""));
    let [text, thought] = ["text", "thought"].map(|field| format!("{}\n", fields[field].as_str().unwrap()));
    assert!(thought.len() > 7 && output.stdout == text.as_bytes() && output.stderr.starts_with(thought.as_bytes()));
}

#[test]
fn a_checkpoint_in_the_hugging_face_cache_needs_no_network() {
    let (desk, commit) = (Desk::new(), "0123456789".repeat(4));
    let repository = desk.path("hub/models--someone--tiny");
    ["refs", "snapshots"].iter().for_each(|folder| fs::create_dir_all(repository.join(folder)).unwrap());
    fs::write(repository.join("refs/main"), &commit).unwrap();
    fs::rename(Checkpoint::default().folder().path(), repository.join("snapshots").join(commit)).unwrap();
    assert!(desk.stdout(&["verify", "someone/tiny"]).starts_with("ok"));
}

#[test]
fn tokenize_reads_and_writes_a_line_at_a_time() {
    let desk = Desk::new();
    let input = "\u{feff}\"A<|end|>\"\r\n\"\"\n\n\"\\n\"";
    assert_eq!(desk.run(&["tokenize", "m.sslm", "--special"], input).stdout, b"[65,959]\n[]\n[10]\n");
    assert!(desk.run(&["tokenize", "m.sslm"], input).stdout.starts_with(b"[65,60,124,"));
    let output = desk.run(&["tokenize", "m.sslm"], "\"A\"\nB\n");
    assert_eq!((output.status.code(), &*output.stdout), (Some(1), &b"[65]\n"[..]));
    assert!(output.stderr.starts_with(b"error: line 2 must be a JSON string"));
}

#[test]
fn logits_writes_a_numpy_file() {
    let (desk, tokens) = (Desk::new(), (0..35).collect::<Vec<u32>>());
    fs::write(desk.path("ids.json"), json!(tokens).to_string()).unwrap();
    let command = ["logits", "m.sslm", "--tokens", "ids.json", "-o", "out.npy"];
    assert_eq!(desk.stdout(&command), "");
    let mut sequence = Model::load(synthetic()).unwrap().sequence().build().unwrap();
    sequence.feed_tokens(&tokens, Keep::AllLogits).and_then(|()| sequence.flush()).unwrap();
    let mut expected = b"\x93NUMPY\x01\x00\x76\x00".to_vec();
    writeln!(expected, "{:117}", "{'descr': '<f4', 'fortran_order': False, 'shape': (35, 7001), }").unwrap();
    expected.extend(sequence.logits().unwrap().iter().flat_map(|&logit| (logit as f32 / 65536.0).to_le_bytes()));

    fs::write(desk.path("ids.json"), "[1, 7001]").unwrap();
    desk.fails(&command, "a token id is 7001");
    fs::write(desk.path("ids.json"), "1 2 3").unwrap();
    desk.fails(&command, "a JSON list of token ids");
    assert!(fs::read(desk.path("out.npy")).unwrap() == expected);
}

#[test]
fn selfcheck_reports_every_tier_and_gpu() {
    let desk = Desk::new();
    let (tiers, gpus) = (superslm::Kernel::available().count(), superslm::GpuDevice::list());
    assert_eq!(desk.stdout(&["selfcheck"]).matches("ok\n").count(), 2 * tiers + 3 * gpus.len());

    let report = desk.json(&["selfcheck", "--json"]);
    assert!(report["passed"] == true && report["cpu"].is_string());
    assert_eq!(report["tiers"][tiers - 1]["name"], superslm::Kernel::fastest().name());
    for (index, gpu) in gpus.iter().enumerate() {
        assert_eq!([&report["gpus"][index]["adapter"], &report["gpus"][index]["driver"]], [gpu.name(), &gpu.driver()]);
    }
    let places = ["tiers", "gpus"].iter().flat_map(|kind| report[kind].as_array().unwrap());
    let digests: Vec<_> =
        places.flat_map(|place| place["checks"].as_array().unwrap()).map(|check| &check["digests"]).collect();
    assert_eq!(digests[0].as_array().unwrap().len(), 17);
    assert_eq!(digests, vec![digests[0]; 2 * tiers + 3 * gpus.len()]);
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

#[test]
fn inspect_and_bench_report() {
    let desk = Desk::new();
    let facts = desk.json(&["inspect", "m.sslm", "--json"]);
    assert_eq!((&facts["shape"]["wide_key_layers"], &facts["sections"][0]["name"]), (&json!([1]), &json!("CONF.0")));
    assert_eq!(facts["memory"]["kv_bytes_per_token"], 2 * (264 + 392 + 264));
    assert!(desk.stdout(&["inspect", "m.sslm"]).contains("WQKV x3"));
    let figures = desk.json(&[
        "bench",
        "m.sslm",
        "--prefill",
        "0",
        "--decode",
        "3",
        "--depth",
        "20",
        "--sequences",
        "2",
        "--json",
    ]);
    assert!(figures["prefill_tps"].is_null() && figures["decode_tps"].as_f64().unwrap() > 0.0);
    let figures = desk.json(&["bench", "m.sslm", "--prefill", "40", "--decode", "2", "--frame-ms", "0.5", "--json"]);
    let [p99, longest] = ["call_p99_ms", "call_max_ms"].map(|name| figures[name].as_f64().unwrap());
    assert!(0.0 < p99 && p99 <= longest);
}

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
