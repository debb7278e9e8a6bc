//! What must come out the same on every target. `.ci/platforms` runs these under emulators and node.

#![forbid(unsafe_code)]

#[cfg(not(target_arch = "wasm32"))]
mod conversion;
mod runtime;

use sha2::{Digest, Sha256};

/// Enough of a hash to pin some bytes by.
fn fingerprint(bytes: &[u8]) -> String {
    superslm_format::hex(&Sha256::digest(bytes))[..16].to_owned()
}
