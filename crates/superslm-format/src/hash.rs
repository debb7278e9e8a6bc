use sha2::{Digest as _, Sha256};

use crate::container::HASH_FIELD;
use crate::threads::share;

/// A SHA-256 digest.
pub type Digest = [u8; 32];

pub(crate) const CHUNK: usize = 1 << 20;

/// Spells a digest in lower-case hexadecimal.
pub fn hex(digest: &impl AsRef<[u8]>) -> String {
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A file's identity: the hash of its chunks' hashes. The caller's thread is one of the `threads`.
pub(crate) fn identity(file: &[u8], threads: usize) -> Digest {
    let mut digests = vec![Digest::default(); file.len().div_ceil(CHUNK)];
    let chunks = file.chunks(CHUNK).enumerate().zip(&mut digests);
    share(chunks, threads, |((index, chunk), digest)| *digest = chunk_digest(index, chunk));
    join(digests)
}

/// The first chunk must hold the whole header, whose own hash is read as zeros.
pub(crate) fn chunk_digest(index: usize, chunk: &[u8]) -> Digest {
    if index > 0 {
        return Sha256::digest(chunk).into();
    }
    let (before, after) = (&chunk[..HASH_FIELD.start], &chunk[HASH_FIELD.end..]);
    Sha256::new().chain_update(before).chain_update(Digest::default()).chain_update(after).finalize().into()
}

pub(crate) fn join(digests: impl IntoIterator<Item = Digest>) -> Digest {
    digests.into_iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}
