use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{iter, thread};

use sha2::{Digest as _, Sha256};

use crate::container::HASH_FIELD;

/// A SHA-256 digest.
pub type Digest = [u8; 32];

pub(crate) const CHUNK: usize = 1 << 20;

/// Spells a digest in lower-case hexadecimal.
pub fn hex(digest: &Digest) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A file's identity: the hash of its chunks' hashes. The caller's thread is one of the `threads`.
pub(crate) fn identity(file: &[u8], threads: usize) -> Digest {
    let digests: Vec<_> = file.chunks(CHUNK).map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let work = || {
        let claims = iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for (index, chunk) in claims.map_while(|index| Some((index, file.chunks(CHUNK).nth(index)?))) {
            digests[index].get_or_init(|| chunk_digest(index, chunk));
        }
    };
    thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        (1..threads.min(digests.len())).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
    join(digests.into_iter().filter_map(OnceLock::into_inner))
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
