//! Downloads, from a stand-in for Hugging Face on a local port.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Output;
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};
use superslm_format::hex;
use superslm_tests::{Checkpoint, Peft};

use crate::Desk;

#[derive(Default)]
struct State {
    /// A name, a branch, and the folder that it has.
    branches: Vec<(&'static str, &'static str, PathBuf)>,
    token: Option<&'static str>,
    /// The bytes of weights that it sends before every download of them breaks off.
    allowance: Option<usize>,
    weights_sent: usize,
    requests: usize,
}

struct Hub {
    desk: Desk,
    state: Arc<Mutex<State>>,
}

impl Hub {
    fn new(branches: &[(&'static str, &'static str, &Path)]) -> Self {
        let branches = branches.iter().map(|&(name, branch, folder)| (name, branch, folder.to_owned())).collect();
        let (listener, state) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(State { branches, ..State::default() })));
        let (endpoint, served) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&state));
        std::thread::spawn(move || {
            listener.incoming().for_each(|stream| served.lock().unwrap().answer(stream.unwrap()))
        });
        Self { desk: Desk { endpoint, ..Desk::new() }, state }
    }

    fn convert(&self, name: &str, variables: &[(&str, &str)]) -> Output {
        let mut command = self.desk.command(&["convert", name, "-o", "out.sslm"]);
        command.env_remove("HF_HUB_DISABLE_IMPLICIT_TOKEN").env_remove("HF_TOKEN").env_remove("HF_TOKEN_PATH");
        command.env("HF_HOME", self.desk.path("home")).envs(variables.iter().copied()).output().unwrap()
    }

    #[track_caller]
    fn says(&self, name: &str, variables: &[(&str, &str)], expected: &str) {
        let output = self.convert(name, variables);
        assert!(
            String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).contains(expected),
            "{output:?}"
        );
    }
}

impl State {
    fn answer(&mut self, mut stream: TcpStream) {
        let lines: Vec<_> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |start: &str| lines.iter().find_map(|line| line.strip_prefix(start));
        let Some((method, path)) = lines.first().and_then(|line| line.strip_suffix(" HTTP/1.1")?.split_once(" /"))
        else {
            return;
        };
        self.requests += 1;
        let commit = |branch: &str| hex(&Sha256::digest(branch).into())[..40].to_owned();
        let found = self.branches.iter().find_map(|(name, branch, folder)| {
            let (revision, file) = path.strip_prefix(name)?.strip_prefix("/resolve/")?.split_once('/')?;
            let bytes =
                fs::read(folder.join(file)).ok().filter(|_| revision == *branch || revision == commit(branch))?;
            Some((commit(branch), bytes))
        });
        let is_allowed = self.token.is_none_or(|token| header("authorization: Bearer ") == Some(token));
        let Some((commit, bytes)) = found.filter(|_| is_allowed) else {
            let status = if is_allowed { 404 } else { 401 };
            _ = write!(stream, "HTTP/1.1 {status} No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            return;
        };
        let range = header("range: bytes=").and_then(|range| range.split_once('-'));
        let mut body = range.map_or(&bytes[..], |(first, last)| &bytes[first.parse().unwrap()..=last.parse().unwrap()]);
        let (status, tag, length) =
            (if range.is_some() { 206 } else { 200 }, hex(&Sha256::digest(&bytes).into()), body.len());
        _ = write!(stream, "HTTP/1.1 {status} OK\r\nconnection: close\r\netag: \"{tag}\"\r\n");
        _ = write!(stream, "x-repo-commit: {commit}\r\ncontent-length: {length}\r\n\r\n");
        if method == "GET" && path.ends_with(".safetensors") {
            body = &body[..length.min(self.allowance.map_or(length, |most| most - self.weights_sent))];
            self.weights_sent += body.len();
        }
        _ = stream.write_all(if method == "GET" { body } else { &[] });
    }
}

const CONVERTED: &str = "tokens of context";

#[test]
fn a_revision_is_fetched_once_and_then_works_offline() {
    let mut short = Checkpoint::default();
    short.config["max_position_embeddings"] = 99.into();
    let (main, short) = (Checkpoint::default().folder(), short.folder());
    let hub = Hub::new(&[("someone/tiny", "main", main.path()), ("someone/tiny", "v1.0", short.path())]);
    let offline = [("HF_HUB_OFFLINE", "1")];
    hub.says("someone/tiny", &offline, "config.json is not in the cache");
    hub.says("someone/tiny@v1.0", &[], "99 tokens of context");
    hub.says("someone/tiny", &[], "256 tokens of context");
    hub.says("someone/tiny@v2", &[], "no config.json under that name and revision");
    hub.says("someone/tiny@../v1.0", &[], "a name is owner/name");

    let before = hub.state.lock().map(|state| (state.requests, state.weights_sent)).unwrap();
    hub.says("someone/tiny@v1.0", &offline, "99 tokens of context");
    assert_eq!(hub.state.lock().unwrap().requests, before.0);
    assert_eq!(before.1 as u64, fs::metadata(main.path().join("model.safetensors")).unwrap().len());
}

#[test]
fn a_gated_model_needs_a_token() {
    let folder = Checkpoint::llama3().folder();
    let hub = Hub::new(&[("someone/tiny", "main", folder.path())]);
    hub.state.lock().unwrap().token = Some("secret");
    hub.says("someone/tiny", &[], "set HF_TOKEN");
    hub.says("someone/tiny", &[("HF_TOKEN", "wrong")], "it is gated");
    hub.says("someone/tiny", &[("HF_TOKEN", "secret")], CONVERTED);
}

#[test]
fn an_interrupted_download_goes_on_unless_what_came_is_damaged() {
    let folder = Checkpoint::default().folder();
    let size = fs::metadata(folder.path().join("model.safetensors")).unwrap().len() as usize;
    for is_damaged in [false, true] {
        let hub = Hub::new(&[("someone/tiny", "main", folder.path())]);
        hub.state.lock().unwrap().allowance = Some(size / 2);
        hub.says("someone/tiny", &[], "try again");
        assert!(!hub.desk.path("out.sslm").exists());
        let blobs =
            fs::read_dir(hub.desk.path("hub/models--someone--tiny/blobs")).unwrap().map(|blob| blob.unwrap().path());
        let partial = blobs.into_iter().find(|blob| blob.extension().is_some()).unwrap();
        let kept = fs::metadata(&partial).unwrap().len() as usize;
        if is_damaged {
            fs::write(&partial, vec![0; kept]).unwrap();
        }

        *hub.state.lock().unwrap() =
            State { branches: vec![("someone/tiny", "main", folder.path().to_owned())], ..State::default() };
        hub.says("someone/tiny", &[], CONVERTED);
        assert!(kept > 0 && !partial.exists());
        assert_eq!(hub.state.lock().unwrap().weights_sent, size - kept + if is_damaged { size } else { 0 });
        hub.desk.stdout(&["convert", folder.path().to_str().unwrap(), "-o", "local.sslm"]);
        assert!(fs::read(hub.desk.path("out.sslm")).unwrap() == fs::read(hub.desk.path("local.sslm")).unwrap());
    }
}

#[test]
fn an_adapter_is_fetched_by_name_and_is_not_taken_for_a_model() {
    let (base, peft) = (Checkpoint::default().folder(), Peft::new(&Checkpoint::default(), |_| 4).folder());
    let hub = Hub::new(&[("someone/other", "main", base.path()), ("someone/pirate", "main", peft.path())]);
    hub.says("someone/pirate", &[], "this is an adapter");
    hub.says("someone/tiny-GGUF", &[], "a GGUF file is not supported");
    let output = hub.desk.run(&["convert-adapter", "someone/pirate", "--base", "someone/other", "-o", "a.sslm"], "");
    assert!(String::from_utf8_lossy(&output.stdout).contains("on 14 modules"), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("warning: the adapter was trained on someone/tiny"));
}
