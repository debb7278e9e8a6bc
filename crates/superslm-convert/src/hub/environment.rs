//! The variables that Hugging Face's own tools obey.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use ureq::Proxy;

pub(super) const HUB: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: u64 = 10;
const LONGEST_TIMEOUT: u64 = 24 * 60 * 60;

/// The first of these variables that is set to something.
fn first(names: &[&str]) -> Option<String> {
    names
        .iter()
        .filter_map(|name| env::var(name).ok())
        .map(|value| value.trim().to_owned())
        .find(|value| !value.is_empty())
}

fn is_on(names: &[&str]) -> bool {
    first(names).is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&value.to_ascii_uppercase().as_str()))
}

fn path(names: &[&str]) -> Option<PathBuf> {
    let path = PathBuf::from(names.iter().filter_map(env::var_os).find(|value| !value.is_empty())?);
    Some(path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest))).unwrap_or(path))
}

fn home() -> Option<PathBuf> {
    let caches = || path(&["XDG_CACHE_HOME"]).or_else(|| Some(env::home_dir()?.join(".cache")));
    path(&["HF_HOME"]).or_else(|| Some(caches()?.join("huggingface")))
}

pub(super) fn cache() -> Option<PathBuf> {
    path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| Some(home()?.join("hub")))
}

pub(super) fn endpoint() -> String {
    first(&["HF_ENDPOINT"]).as_deref().unwrap_or(HUB).trim_end_matches('/').to_owned()
}

/// Whether the user has asked for the cache alone to be used.
pub fn is_offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

pub(super) fn token() -> Option<String> {
    let stored = || {
        let path = path(&["HF_TOKEN_PATH"]).or_else(|| Some(home()?.join("token")))?;
        Some(crate::file::read_text(&path, 1 << 16).ok()?.trim().to_owned())
    };
    let token = first(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(stored);
    token.filter(|token| !token.is_empty() && !is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]))
}

pub(super) fn timeout(name: &str) -> Duration {
    let seconds = first(&[name]).and_then(|value| value.parse().ok()).filter(|&seconds| seconds > 0);
    Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT))
}

/// The proxy for a URL of this scheme. ureq alone would take the first variable that is set, whichever it is for.
pub(super) fn proxy(is_secure: bool) -> Result<Option<Proxy>, ureq::Error> {
    let [own, other] = if is_secure { ["HTTPS_PROXY", "HTTP_PROXY"] } else { ["HTTP_PROXY", "HTTPS_PROXY"] };
    let Some(url) = first(&[own, &own.to_lowercase(), "ALL_PROXY", "all_proxy"]) else {
        // With no variable at all, Windows may still have a proxy of its own.
        return Ok(Proxy::try_from_env().filter(|_| first(&[other, &other.to_lowercase()]).is_none()));
    };
    let given = Proxy::new(&url)?;
    let mut builder = Proxy::builder(given.protocol()).host(given.host()).port(given.port());
    if let Some(username) = given.username() {
        builder = builder.username(username).password(given.password().unwrap_or_default());
    }
    for host in first(&["NO_PROXY", "no_proxy"]).unwrap_or_default().split(',').map(str::trim) {
        // For Hugging Face's tools, a name covers its subdomains.
        builder = builder.no_proxy(host).no_proxy(&format!(".{host}"));
    }
    builder.build().map(Some)
}
