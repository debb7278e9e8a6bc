//! Requests to the hub, and what their statuses mean.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::environment;
use super::name::is_commit;

const MOST_REDIRECTS: usize = 10;

pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("Hugging Face cannot be reached ({0}): check the network and try again, which keeps what has come")]
    Unreachable(String),
    /// With how long it asks to be left alone.
    #[error("Hugging Face answers with status {0}: try again later, or set HF_HUB_OFFLINE=1 to use only the cache")]
    Busy(u16, Option<Duration>),
    #[error(
        "it is gated or private, or does not exist: check the name, accept its terms on its page, and set HF_TOKEN"
    )]
    Denied,
    #[error("Hugging Face has no such name or revision: check them")]
    NoRepository,
    #[error("Hugging Face does not have the file")]
    NoFile,
    #[error("{0}")]
    Other(String),
}

/// What the hub says of a file.
pub(super) struct About {
    pub(super) commit: String,
    pub(super) etag: String,
    pub(super) size: Option<u64>,
}

impl Client {
    pub(super) fn new() -> Self {
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but compiles in a fifth of the time")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("superslm/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // The hub describes a file in the redirect that points to it.
            .max_redirects(0);
        Self { agent: config.build().new_agent(), endpoint: environment::endpoint(), token: environment::token() }
    }

    /// Asks about the file at `path` on the hub.
    pub(super) fn about(&self, path: &str) -> Result<About, Failure> {
        let (response, commit) = self.send(Method::HEAD, path, 0)?;
        let etag = header(&response, "x-linked-etag").or(header(&response, "etag"));
        let length = header(&response, "content-length").filter(|_| response.status().is_success());
        match (commit.filter(|commit| is_commit(commit)), etag) {
            (Some(commit), Some(etag)) => Ok(About {
                commit,
                etag: etag.trim_start_matches("W/").trim_matches('"').to_owned(),
                size: header(&response, "x-linked-size").or(length).and_then(|size| size.parse().ok()),
            }),
            _ => Err(Failure::Other(
                "the answer names no commit or no ETag, so it is not a hub's: check HF_ENDPOINT".into(),
            )),
        }
    }

    /// Asks for a file from byte `from`. Gives where the answer starts, since a mirror may send it all, and its size.
    pub(super) fn get(&self, path: &str, from: u64) -> Result<(u64, Option<u64>, impl Read + use<>), Failure> {
        let (response, _) = match self.send(Method::GET, path, from)? {
            (response, _) if response.status() == 416 => self.send(Method::GET, path, 0)?,
            answer => answer,
        };
        let range_start =
            || header(&response, "content-range")?.strip_prefix("bytes ")?.split_once('-')?.0.parse().ok();
        let start = match response.status().as_u16() {
            200 => 0,
            206 if range_start() == Some(from) => from,
            status => {
                return Err(Failure::Other(format!("Hugging Face answers with status {status}, and not the file")));
            }
        };
        let body = response.into_body();
        Ok((start, body.content_length().map(|length| start.saturating_add(length)), body.into_reader()))
    }

    /// Follows redirects to the last answer, and gives the commit that the first to name one named.
    fn send(&self, method: Method, path: &str, from: u64) -> Result<(Response<Body>, Option<String>), Failure> {
        let (mut url, mut commit) = (format!("{}/{path}", self.endpoint), None);
        for _ in 0..MOST_REDIRECTS {
            let response = self.exchange(&method, &url, from)?;
            commit = commit.or(header(&response, "x-repo-commit").map(str::to_owned));
            let is_described = method == Method::HEAD && header(&response, "x-linked-etag").is_some();
            match header(&response, "location").filter(|_| response.status().is_redirection()) {
                Some(_) if is_described => return Ok((response, commit)),
                Some(location) => url = join(&url, location),
                None => return check_status(&response, from).map(|()| (response, commit)),
            }
        }
        Err(Failure::Other(format!("Hugging Face redirects over {MOST_REDIRECTS} times")))
    }

    fn exchange(&self, method: &Method, url: &str, from: u64) -> Result<Response<Body>, Failure> {
        let mut request = Request::builder().method(method).uri(url).header("accept-encoding", "identity");
        // The token is for the hub, and not for the storage that it redirects to.
        let is_hub =
            origin(url).is_some() && [&self.endpoint, environment::HUB].iter().any(|hub| origin(hub) == origin(url));
        if let Some(token) = self.token.as_ref().filter(|_| is_hub) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if from > 0 {
            request = request.header("range", format!("bytes={from}-"));
        }
        let unusable =
            |error: ureq::Error| Failure::Other(format!("{error}: check HF_ENDPOINT, HF_TOKEN and the proxy"));
        let request = request.body(()).map_err(|error| unusable(error.into()))?;
        let variable = if method == Method::HEAD { "HF_HUB_ETAG_TIMEOUT" } else { "HF_HUB_DOWNLOAD_TIMEOUT" };
        let timeout = Some(environment::timeout(variable));
        let config = self
            .agent
            .configure_request(request)
            .proxy(environment::proxy(url.starts_with("https:")).map_err(unusable)?);
        let config = config.timeout_resolve(timeout).timeout_connect(timeout).timeout_recv_response(timeout);
        self.agent.run(config.timeout_per_read(timeout).timeout_per_write(timeout).build()).map_err(|error| match error
        {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => unusable(error),
            _ => Failure::Unreachable(error.to_string()),
        })
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn check_status(response: &Response<Body>, from: u64) -> Result<(), Failure> {
    match response.status().as_u16() {
        200 | 206 => Ok(()),
        416 if from > 0 => Ok(()),
        401 | 403 => Err(Failure::Denied),
        404 if header(response, "x-error-code").is_some_and(|code| code != "EntryNotFound") => {
            Err(Failure::NoRepository)
        }
        404 => Err(Failure::NoFile),
        status @ (408 | 429 | 500..) => {
            let seconds = header(response, "retry-after").and_then(|seconds| seconds.parse().ok());
            Err(Failure::Busy(status, seconds.map(Duration::from_secs)))
        }
        status => Err(Failure::Other(format!("Hugging Face answers with status {status}"))),
    }
}

fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

/// Where a redirect from `url` goes.
fn join(url: &str, location: &str) -> String {
    let before = |end: char| url.split(end).next().unwrap_or_default();
    match location.strip_prefix('/') {
        Some(rest) if rest.starts_with('/') => format!("{}:{location}", before(':')),
        Some(_) => origin(url).unwrap_or_default() + location,
        None if origin(location).is_some() => location.to_owned(),
        None => format!("{}/{location}", before('?').rsplit_once('/').unwrap_or_default().0),
    }
}
