//! The command, as a user runs it.

mod conversion;
mod draft;
mod failures;
mod gpu;
mod guards;
mod hub;
mod mock;
mod paths;
mod replies;
mod reports;
mod search;

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use superslm_core::synthetic::synthetic;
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
