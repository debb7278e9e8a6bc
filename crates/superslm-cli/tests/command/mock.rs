//! A stand-in for Hugging Face on a local port, which can be told to misbehave.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use sha1::Sha1;
use sha2::{Digest, Sha256};
use superslm_format::hex;

/// What it does in the place of a good answer.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Fault {
    /// With an error in the body.
    Status(u16),
    /// Other bytes, of the right length.
    Damage,
    /// Fewer bytes, and a length that agrees with them.
    Short,
    /// Hangs up after this many bytes.
    Break(usize),
    /// Sends this many bytes, and then nothing.
    Stall(usize),
    /// Hangs up without a word.
    Drop,
    /// Answers from another commit.
    OtherCommit,
    /// Sends the whole file, whatever range was asked for.
    NoRanges,
}

#[derive(Default)]
pub(crate) struct State {
    /// A name, a branch, and the folder that it has.
    pub(crate) branches: Vec<(&'static str, &'static str, PathBuf)>,
    pub(crate) token: Option<&'static str>,
    /// By method and file, as in `GET config.json`: the fault, and how many more times it happens.
    pub(crate) faults: BTreeMap<&'static str, (Fault, usize)>,
    /// If set, weights are redirected to it, and other files to a path of the hub's own.
    pub(crate) storage: Option<String>,
    pub(crate) weights_sent: usize,
    /// The head of each request.
    pub(crate) requests: Vec<String>,
}

pub(crate) struct Mock {
    pub(crate) endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    pub(crate) fn new(branches: &[(&'static str, &'static str, &Path)]) -> Self {
        let branches = branches.iter().map(|&(name, branch, folder)| (name, branch, folder.to_owned())).collect();
        let (listener, state) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(State { branches, ..State::default() })));
        let (endpoint, served) = (format!("http://{}", listener.local_addr().unwrap()), Arc::clone(&state));
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let state = Arc::clone(&served);
                std::thread::spawn(move || serve(stream.unwrap(), &state));
            }
        });
        Self { endpoint, state }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// A folder's commit changes when any of its files does.
pub(crate) fn commit(folder: &Path) -> String {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    hex(&Sha1::digest(files.iter().flat_map(|file| fs::read(file).unwrap_or_default()).collect::<Vec<_>>()))
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let request = lines.collect::<Vec<_>>().join("\n");
    let (head, body, stalls) = state.lock().unwrap().answer(&request);
    if head.is_empty() {
        return;
    }
    _ = write!(stream, "HTTP/1.1 {}\r\nconnection: close\r\n\r\n", head.join("\r\n"));
    _ = stream.write_all(if request.starts_with("GET") { &body } else { &[] });
    if stalls {
        _ = stream.read(&mut [0]);
    }
}

impl State {
    fn answer(&mut self, request: &str) -> (Vec<String>, Vec<u8>, bool) {
        self.requests.push(request.to_owned());
        let header = |start: &str| request.lines().find_map(|line| line.strip_prefix(start));
        let error = |status: u16| {
            (vec![format!("{status} No"), "content-length: 16".into()], b"{\"error\": \"no\"}\n".to_vec(), false)
        };
        let mut words = request.split(' ');
        let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let is_stored = target.starts_with("/stored/");
        let found = self.branches.iter().find_map(|(name, branch, folder)| {
            let (revision, file) = target.split_once(&format!("/{name}/resolve/"))?.1.split_once('/')?;
            let is_its = revision == branch.replace('/', "%2F") || revision == commit(folder);
            Some((commit(folder), file, fs::read(folder.join(file)).ok().filter(|_| is_its)?))
        });
        if self.token.is_some_and(|token| header("authorization: Bearer ") != Some(token)) {
            return error(401);
        }
        let Some((mut commit, file, mut bytes)) = found else { return error(404) };
        let is_weights = file.ends_with(".safetensors");
        let etag = match is_weights {
            true => hex(&Sha256::digest(&bytes)),
            false => hex(&Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), &bytes].concat())),
        };
        if let Some(storage) = self.storage.as_deref().filter(|_| !is_stored) {
            let mut head = vec!["302 Found".into(), format!("x-repo-commit: {commit}"), "content-length: 0".into()];
            head.push(format!("location: {}/stored{target}", if is_weights { storage } else { "" }));
            head.push(format!("x-linked-etag: \"{etag}\""));
            head.extend(is_weights.then(|| format!("x-linked-size: {}", bytes.len())));
            return (head, Vec::new(), false);
        }

        let due = self.faults.get_mut(&*format!("{method} {file}")).filter(|(_, times)| *times > 0);
        let fault = due.map(|(fault, times)| (*times -= 1, *fault).1);
        let mut from = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
        let mut most = usize::MAX;
        match fault {
            Some(Fault::Status(status)) => return error(status),
            Some(Fault::Drop) => return (Vec::new(), Vec::new(), false),
            Some(Fault::Damage) => *bytes.last_mut().unwrap() ^= 1,
            Some(Fault::Short) => _ = bytes.pop(),
            Some(Fault::Break(count) | Fault::Stall(count)) => most = count,
            Some(Fault::OtherCommit) => commit = "0".repeat(40),
            Some(Fault::NoRanges) => from = 0,
            None => {}
        }
        // Storage has tags of its own, which look like a SHA-256 and are not.
        let etag = if is_stored { "f".repeat(64) } else { etag };
        let mut head = vec![if from > 0 { "206 Part" } else { "200 OK" }.to_owned(), format!("etag: \"{etag}\"")];
        head.extend([format!("x-repo-commit: {commit}"), format!("content-length: {}", bytes.len() - from)]);
        head.extend((from > 0).then(|| format!("content-range: bytes {from}-{}/{}", bytes.len() - 1, bytes.len())));
        let body: Vec<_> = bytes.into_iter().skip(from).take(most).collect();
        self.weights_sent += if is_weights && method == "GET" { body.len() } else { 0 };
        (head, body, matches!(fault, Some(Fault::Stall(_))))
    }
}
