//! Downloads, from a stand-in for Hugging Face.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use serde_json::json;
use superslm_tests::{Checkpoint, Peft};
use tempfile::TempDir;

use crate::Desk;
use crate::mock::{self, Fault, Mock};

const NAME: &str = "someone/tiny";
const CONVERTED: &str = "tokens of context";
const ALWAYS: usize = usize::MAX;
const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "1")];

struct Hub {
    desk: Desk,
    mock: Mock,
}

impl Hub {
    fn new(branches: &[(&'static str, &'static str, &Path)]) -> Self {
        let mock = Mock::new(branches);
        Self { desk: Desk { endpoint: mock.endpoint.clone(), ..Desk::new() }, mock }
    }

    fn of(folder: &TempDir) -> Self {
        Self::new(&[(NAME, "main", folder.path())])
    }

    fn fail(&self, request: &'static str, fault: Fault, times: usize) {
        self.mock.state().faults.insert(request, (fault, times));
    }

    fn convert(&self, name: &str, variables: &[(&str, &str)]) -> Output {
        let mut command = self.desk.command(&["convert", name, "-o", "out.sslm"]);
        command.env_remove("HF_HUB_DISABLE_IMPLICIT_TOKEN").env_remove("HF_TOKEN").env_remove("HF_TOKEN_PATH");
        command.env("HF_HOME", self.desk.path("home")).envs(variables.iter().copied()).output().unwrap()
    }

    #[track_caller]
    fn says(&self, name: &str, variables: &[(&str, &str)], expected: &str) {
        let output = self.convert(name, variables);
        let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
        assert!(text.contains(expected) && output.status.success() == expected.contains(CONVERTED), "{output:?}");
    }

    /// Checks that the name converts to what `folder` does.
    #[track_caller]
    fn gives(&self, folder: &TempDir, variables: &[(&str, &str)]) {
        self.says(NAME, variables, CONVERTED);
        self.desk.stdout(&["convert", folder.path().to_str().unwrap(), "-o", "local.sslm"]);
        assert!(fs::read(self.desk.path("out.sslm")).unwrap() == fs::read(self.desk.path("local.sslm")).unwrap());
    }

    fn cached(&self, folder: &TempDir, file: &str) -> PathBuf {
        self.desk.path(&format!("hub/models--someone--tiny/snapshots/{}/{file}", mock::commit(folder.path())))
    }
}

/// One that would convert to another model without its generation config.
fn checkpoint() -> TempDir {
    let folder = Checkpoint::default().folder();
    fs::write(folder.path().join("generation_config.json"), r#"{"eos_token_id": [258, 259]}"#).unwrap();
    folder
}

fn weights_size(folder: &TempDir) -> usize {
    fs::metadata(folder.path().join("model.safetensors")).unwrap().len() as usize
}

#[test]
fn a_revision_is_fetched_once_and_then_works_offline() {
    let mut short = Checkpoint::default();
    short.config["max_position_embeddings"] = 99.into();
    let (main, short) = (Checkpoint::default().folder(), short.folder());
    let hub = Hub::new(&[(NAME, "main", main.path()), (NAME, "refs/pr/1", short.path())]);
    hub.says(NAME, OFFLINE, "config.json is not in the cache");
    hub.says("someone/tiny@refs/pr/1", &[], "99 tokens of context");
    hub.says(&format!("someone/tiny@{}", mock::commit(short.path())), &[], "99 tokens of context");
    hub.says(NAME, &[], "256 tokens of context");
    hub.says("someone/tiny@v2", &[], "no config.json under that name and revision");
    hub.says("someone/tiny@../v1.0", &[], "a name is owner/name");

    let requests = hub.mock.state().requests.len();
    hub.says("someone/tiny@refs/pr/1", OFFLINE, "99 tokens of context");
    hub.says(NAME, &[("HF_ENDPOINT", &Desk::new().endpoint)], "256 tokens of context");
    let state = hub.mock.state();
    assert_eq!((state.requests.len(), state.weights_sent), (requests, weights_size(&main)));
}

#[test]
fn a_gated_model_needs_a_token_which_its_storage_never_sees() {
    let folder = Checkpoint::llama3().folder();
    let (hub, storage) = (Hub::of(&folder), Mock::new(&[(NAME, "main", folder.path())]));
    hub.mock.state().token = Some("secret");
    hub.mock.state().storage = Some(storage.endpoint.clone());
    hub.says(NAME, &[], "set HF_TOKEN");
    hub.says(NAME, &[("HF_TOKEN", "wrong")], "it is gated");
    hub.gives(&folder, &[("HF_TOKEN", "secret")]);
    fs::create_dir(hub.desk.path("home")).and_then(|()| fs::write(hub.desk.path("home/token"), "secret\r\n")).unwrap();
    hub.says(NAME, &[], CONVERTED);
    let state = storage.state();
    assert!(state.weights_sent == weights_size(&folder) && !state.requests.concat().contains("secret"));
}

#[test]
fn an_error_is_never_taken_for_a_file_or_for_its_absence_and_the_next_try_works() {
    let folder = checkpoint();
    let cases = [
        (
            "GET generation_config.json",
            Fault::Status(503),
            "generation_config.json: Hugging Face answers with status 503",
        ),
        ("HEAD generation_config.json", Fault::Status(429), "status 429"),
        ("HEAD generation_config.json", Fault::Status(403), "it is gated"),
        ("GET generation_config.json", Fault::Status(404), "does not have the file"),
        ("GET generation_config.json", Fault::Status(204), "status 204"),
        ("GET generation_config.json", Fault::Status(200), "the size and the hash"),
        ("HEAD config.json", Fault::Status(200), "it is not a hub's"),
        ("GET tokenizer_config.json", Fault::Damage, "the size and the hash"),
        ("GET model.safetensors", Fault::Damage, "the size and the hash"),
        ("GET model.safetensors", Fault::Short, "the size and the hash"),
        ("HEAD model.safetensors", Fault::OtherCommit, "another commit"),
    ];
    // Side by side, since most of the time goes in pauses.
    std::thread::scope(|scope| {
        for (request, fault, expected) in cases {
            let folder = &folder;
            scope.spawn(move || {
                let hub = Hub::of(folder);
                hub.fail(request, fault, ALWAYS);
                hub.says(NAME, &[], expected);
                hub.says(NAME, OFFLINE, "is not in the cache");
                assert!(!hub.desk.path("out.sslm").exists());
                hub.mock.state().faults.clear();
                hub.gives(folder, &[]);
            });
        }
    });
}

#[test]
fn a_passing_fault_is_outlasted_and_nothing_comes_twice() {
    let folder = checkpoint();
    let size = weights_size(&folder);
    for (request, fault, times, sent) in [
        ("HEAD config.json", Fault::Status(502), 2, size),
        ("GET tokenizer.json", Fault::Status(500), 2, size),
        // More often than it would try without getting further.
        ("GET model.safetensors", Fault::Break(size / 6), ALWAYS, size),
        ("GET model.safetensors", Fault::Stall(size / 2), 1, size),
        ("GET model.safetensors", Fault::Damage, 1, 2 * size),
    ] {
        let hub = Hub::of(&folder);
        hub.fail(request, fault, times);
        hub.gives(&folder, if matches!(fault, Fault::Stall(_)) { &[("HF_HUB_DOWNLOAD_TIMEOUT", "2")] } else { &[] });
        assert_eq!(hub.mock.state().weights_sent, sent, "{fault:?}");
    }
}

#[test]
fn a_download_that_stays_stalled_fails() {
    let folder = checkpoint();
    let hub = Hub::of(&folder);
    hub.fail("GET config.json", Fault::Stall(0), ALWAYS);
    hub.says(NAME, &[("HF_HUB_DOWNLOAD_TIMEOUT", "1")], "timeout");
}

#[test]
fn what_an_earlier_run_left_is_continued_unless_it_is_damaged() {
    let folder = checkpoint();
    let (size, weights) = (weights_size(&folder), fs::read(folder.path().join("model.safetensors")).unwrap());
    let name = format!("{}.incomplete", superslm_format::hex(&<sha2::Sha256 as sha2::Digest>::digest(&weights)));
    for (left, has_ranges, sent) in [
        (weights[..1000].to_vec(), true, size - 1000),
        (weights[..1000].to_vec(), false, size),
        (vec![0; 1000], true, 2 * size - 1000),
        (vec![0; size + 1], true, size),
    ] {
        let hub = Hub::of(&folder);
        let partial = hub.desk.path("hub/models--someone--tiny/blobs").join(&name);
        fs::create_dir_all(partial.parent().unwrap()).and_then(|()| fs::write(&partial, left)).unwrap();
        hub.fail("GET model.safetensors", Fault::NoRanges, usize::from(!has_ranges));
        hub.gives(&folder, &[]);
        assert_eq!((hub.mock.state().weights_sent, partial.exists()), (sent, false));
    }
}

#[test]
fn an_error_that_is_in_the_cache_already_is_replaced() {
    let folder = checkpoint();
    let hub = Hub::of(&folder);
    hub.says(NAME, &[], CONVERTED);
    fs::write(hub.cached(&folder, "generation_config.json"), r#"{"error": "busy"}"#).unwrap();
    if cfg!(unix) {
        hub.says(NAME, OFFLINE, "generation_config.json: the copy in the cache does not match its hash");
    }
    hub.gives(&folder, &[]);
    hub.gives(&folder, OFFLINE);
}

#[test]
fn a_new_commit_is_noticed_and_the_old_one_serves_until_all_of_it_has_come() {
    let (folder, old) = (checkpoint(), checkpoint());
    let hub = Hub::of(&folder);
    let identity = |endpoint: &str| {
        let output = hub.desk.command(&["inspect", NAME, "--json"]).env("HF_ENDPOINT", endpoint).output().unwrap();
        let facts: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        (facts["file"]["identity"].to_string(), String::from_utf8_lossy(&output.stderr).contains("converting"))
    };
    let (first, _) = identity(&hub.mock.endpoint);
    assert_eq!(identity(&hub.mock.endpoint), (first.clone(), false));

    let mut tuned = Checkpoint::default();
    tuned.tensors.get_mut("model.norm.weight").unwrap().1[0] = 2.0;
    tuned.write_tensors(&folder.path().join("model.safetensors"), |_| true);
    hub.fail("GET model.safetensors", Fault::Status(400), 1);
    hub.says(NAME, &[], "status 400");
    hub.gives(&old, OFFLINE);
    hub.fail("HEAD config.json", Fault::Drop, ALWAYS);
    let output = hub.convert(NAME, &[]);
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("the copy in the cache is used")
    );
    hub.fail("HEAD config.json", Fault::Drop, 1);
    hub.gives(&folder, &[]);
    let (second, is_new) = identity(&hub.mock.endpoint);
    assert!(second != first && is_new);

    fs::remove_dir_all(hub.desk.path("hub")).unwrap();
    assert_eq!(identity(&Desk::new().endpoint), (second, false));
}

#[test]
fn what_was_converted_without_the_hubs_word_is_converted_again_with_it() {
    let folder = checkpoint();
    let hub = Hub::of(&folder);
    hub.says(NAME, &[], CONVERTED);
    // As a download by another tool may leave it.
    fs::remove_file(hub.cached(&folder, "generation_config.json")).unwrap();
    let offline = hub.desk.command(&["verify", NAME]).envs(OFFLINE.iter().copied()).output().unwrap();
    assert!(offline.status.success(), "{offline:?}");
    assert_eq!(hub.desk.json(&["inspect", NAME, "--json"])["text"]["end_tokens"], json!([258, 259]));
}

#[test]
fn only_the_weights_that_count_are_fetched_and_only_if_the_rest_converts() {
    let folder = checkpoint();
    let index = json!({"weight_map": {"model.norm.weight": "old/shard.safetensors"}}).to_string();
    fs::write(folder.path().join("model.safetensors.index.json"), index).unwrap();
    fs::create_dir(folder.path().join("old")).unwrap();
    let mut old = Checkpoint::default();
    old.tensors.get_mut("model.norm.weight").unwrap().1[0] = 2.0;
    old.write_tensors(&folder.path().join("old/shard.safetensors"), |_| true);
    let hub = Hub::of(&folder);
    hub.gives(&folder, &[]);
    let size = weights_size(&folder);
    fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    hub.gives(&folder, &[]);
    assert_eq!(hub.mock.state().weights_sent, 2 * size);

    Checkpoint::qwen2().write_tensors(&folder.path().join("model.safetensors"), |_| true);
    fs::write(folder.path().join("generation_config.json"), r#"{"stop_strings": ["."]}"#).unwrap();
    hub.says(NAME, &[], "stop_strings");
    assert_eq!(hub.mock.state().weights_sent, 2 * size);
}

#[test]
fn the_proxy_is_the_one_for_the_scheme_unless_the_host_is_excepted() {
    let folder = checkpoint();
    let (hub, closed) = (Hub::of(&folder), Desk::new().endpoint);
    let (proxy, none) = (&*hub.mock.endpoint, ("NO_PROXY", ""));
    hub.gives(&folder, &[("HF_ENDPOINT", &closed), ("HTTP_PROXY", proxy), ("HTTPS_PROXY", &closed), none]);
    assert!(hub.mock.state().requests[0].starts_with(&format!("HEAD {closed}/someone/tiny/")));
    for variables in
        [[("HTTPS_PROXY", &*closed), none], [("HTTP_PROXY", &closed), ("NO_PROXY", "localhost, 127.0.0.1")]]
    {
        fs::remove_dir_all(hub.desk.path("hub")).unwrap();
        hub.says(NAME, &variables, CONVERTED);
    }
}

#[test]
fn an_adapter_is_fetched_with_its_tokenizer_and_is_not_taken_for_a_model() {
    let (base, adapter) = (Checkpoint::default().folder(), Peft::new(&Checkpoint::default(), |_| 4));
    let (peft, both) = (adapter.folder(), Checkpoint::default().folder());
    adapter.write(both.path());
    let hub = Hub::new(&[
        ("someone/other", "main", base.path()),
        ("someone/pirate", "main", peft.path()),
        (NAME, "main", both.path()),
    ]);
    hub.says("someone/pirate", &[], "this is an adapter");
    hub.says(NAME, &[], "this is an adapter");
    hub.says("someone/tiny-GGUF", &[], "a GGUF file is not supported");
    let attach = ["convert-adapter", "someone/pirate", "--base", "someone/other", "-o", "a.sslm"];
    let output = hub.desk.run(&attach, "");
    assert!(String::from_utf8_lossy(&output.stdout).contains("on 14 modules"), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("warning: the adapter was trained on someone/tiny"));
    fs::write(peft.path().join("added_tokens.json"), r#"{"<gold>": 260}"#).unwrap();
    hub.desk.fails(&attach, "a token of its own, \"<gold>\"");
}

#[test]
fn an_adapter_is_checked_against_the_weights_that_it_was_trained_on() {
    let mut tuned = Checkpoint::default();
    tuned.tensors.get_mut("model.layers.1.input_layernorm.weight").unwrap().1[0] = 2.0;
    let (base, tuned, peft) = (Checkpoint::default().folder(), tuned.folder(), Peft::new(&tuned, |_| 4).folder());
    let (hub, [tuned, peft]) = (
        Hub::new(&[("mirror/Tiny", "main", base.path())]),
        [&tuned, &peft].map(|folder| folder.path().to_str().unwrap()),
    );
    let warning = |arguments: &[&str]| {
        let output = hub.desk.run(&[arguments, &["-o", "a.sslm"]].concat(), "");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stderr)
            .lines()
            .find(|line| line.starts_with("warning"))
            .unwrap_or_default()
            .to_owned()
    };
    hub.desk.stdout(&["convert", tuned, "-o", "tuned.sslm"]);
    assert!(
        warning(&["convert-adapter", peft, "--base", "tuned.sslm"]).ends_with("check that the two are the same model")
    );
    hub.says("mirror/Tiny", &[], CONVERTED);
    assert_eq!(warning(&["convert-adapter", peft, "--base", "out.sslm"]), "");
    assert_eq!(warning(&["convert", base.path().to_str().unwrap(), "--merge", peft]), "");
    assert!(
        warning(&["convert-adapter", peft, "--base", "tuned.sslm"]).ends_with("is tuned.sslm, whose weights differ")
    );
    assert!(warning(&["convert", tuned, "--merge", peft]).ends_with("whose weights differ"));
}

#[test]
fn chat_without_a_model_fetches_and_converts_the_default_once() {
    let (folder, name) = (checkpoint(), "HuggingFaceTB/SmolLM2-360M-Instruct");
    let hub = Hub::new(&[(name, "main", folder.path())]);
    let chat = |model: &[&str]| hub.desk.run(&[&["chat", "--max-tokens", "5"], model].concat(), "Hi\n");
    let (first, second) = (chat(&[]), chat(&[]));
    assert!(first.status.success() && first.stdout == second.stdout && first.stdout == chat(&[name]).stdout);
    assert!(
        first.stderr.starts_with(b"downloading...\nrunning the checkpoint...\nconverting...")
            && !second.stderr.starts_with(b"d"),
        "{first:?}"
    );
}

#[test]
fn no_output_replaces_a_file_in_either_cache() {
    let folder = checkpoint();
    let hub = Hub::of(&folder);
    hub.desk.stdout(&["verify", NAME]);
    fs::write(hub.desk.path("ids.json"), "[1]").unwrap();
    let converted = fs::read_dir(hub.desk.path("cache")).unwrap().next().unwrap().unwrap().path();
    let blob = hub.cached(&folder, "model.safetensors").canonicalize().unwrap();
    hub.desk.fails(&["logits", NAME, "--tokens", "ids.json", "-o", converted.to_str().unwrap()], "is an input");
    hub.desk.fails(&["convert", NAME, "-o", blob.to_str().unwrap()], "is an input");
}

#[test]
fn an_embedder_is_not_converted_offline_while_its_pooling_may_be_missing() {
    let folder = Checkpoint::bert().folder();
    let hub = Hub::of(&folder);
    assert!(hub.convert(NAME, &[]).status.success() && hub.convert(NAME, OFFLINE).status.success());
    // As transformers leaves it, which never asks for the files of sentence-transformers.
    fs::remove_dir_all(hub.desk.path("hub/models--someone--tiny/.no_exist")).unwrap();
    hub.says(NAME, OFFLINE, "modules.json");
}
