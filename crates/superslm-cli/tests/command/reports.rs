//! The commands that report on a model or a machine.

use std::fs;
use std::io::Write;

use serde_json::json;
use superslm::{Keep, Model};
use superslm_core::synthetic::synthetic;

use crate::Desk;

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
