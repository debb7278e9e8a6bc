//! Converting checkpoints and adapters.

use std::fs;
use std::io;
use std::process::{Command, Stdio};

use serde_json::json;
use superslm::{Keep, Model};
use superslm_tests::{Checkpoint, Peft};

use crate::Desk;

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
fn a_checkpoint_in_the_hugging_face_cache_needs_no_network() {
    let (desk, commit) = (Desk::new(), "0123456789".repeat(4));
    let repository = desk.path("hub/models--someone--tiny");
    ["refs", "snapshots"].iter().for_each(|folder| fs::create_dir_all(repository.join(folder)).unwrap());
    fs::write(repository.join("refs/main"), &commit).unwrap();
    fs::rename(Checkpoint::default().folder().path(), repository.join("snapshots").join(commit)).unwrap();
    assert!(desk.stdout(&["verify", "someone/tiny"]).starts_with("ok"));
}
