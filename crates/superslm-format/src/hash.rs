use sha2::{Digest as _, Sha256};

use crate::container::HASH_FIELD;

/// A SHA-256 digest.
pub type Digest = [u8; 32];

pub(crate) const CHUNK: usize = 1 << 20;

/// Spells a digest in lower-case hexadecimal.
pub fn hex(digest: &Digest) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Computes a file's identity: the hash of its chunks' hashes, with the header's own hash read as zeros.
#[derive(Default)]
pub(crate) struct FileHasher {
    outer: Sha256,
    past_header: bool,
}

impl FileHasher {
    /// Takes the next chunk. The first must hold the whole header.
    pub(crate) fn chunk(&mut self, chunk: &[u8]) {
        let hash = if std::mem::replace(&mut self.past_header, true) {
            Sha256::digest(chunk)
        } else {
            let (before, after) = (&chunk[..HASH_FIELD.start], &chunk[HASH_FIELD.end..]);
            Sha256::new().chain_update(before).chain_update(Digest::default()).chain_update(after).finalize()
        };
        self.outer.update(hash);
    }

    pub(crate) fn finish(self) -> Digest {
        self.outer.finalize().into()
    }
}
