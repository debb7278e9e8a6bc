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

pub(crate) fn chunk_digest(index: usize, chunk: &[u8]) -> Digest {
    let mut hash = Sha256::new();
    absorb(&mut hash, chunk, index == 0);
    hash.finalize().into()
}

/// The first bytes of a file must hold the whole header, whose own hash is read as zeros.
fn absorb(hash: &mut Sha256, bytes: &[u8], are_first: bool) {
    if are_first {
        for part in [&bytes[..HASH_FIELD.start], &Digest::default(), &bytes[HASH_FIELD.end..]] {
            hash.update(part);
        }
    } else {
        hash.update(bytes);
    }
}

pub(crate) fn join(digests: impl IntoIterator<Item = Digest>) -> Digest {
    digests.into_iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

/// Works out a file's identity a piece at a time, for a caller that must not be kept long.
#[derive(Debug, Clone, Default)]
pub struct FileHasher {
    chunks: Sha256,
    chunk: Sha256,
    done: usize,
}

impl FileHasher {
    /// A fifth of a millisecond with the CPU's SHA instructions, and under one without.
    const PIECE: usize = CHUNK / 4;

    /// Hashes the next piece of `file`, which has at least a header. Gives the identity once that was the last.
    pub fn advance(&mut self, file: &[u8]) -> Option<Digest> {
        let end = file.len().min(self.done + Self::PIECE);
        absorb(&mut self.chunk, &file[self.done..end], self.done == 0);
        self.done = end;
        if end.is_multiple_of(CHUNK) || end == file.len() {
            self.chunks.update(self.chunk.finalize_reset());
        }
        (end == file.len()).then(|| self.chunks.finalize_reset().into())
    }

    /// The same, and after the last piece it stores the identity in the header. Says whether it has.
    pub fn seal(&mut self, file: &mut [u8]) -> bool {
        self.advance(file).map(|identity| file[HASH_FIELD].copy_from_slice(&identity)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_give_the_identity_of_the_whole() {
        for length in [64, FileHasher::PIECE, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK + FileHasher::PIECE] {
            let mut file: Vec<_> = (0..length).map(|index| (index % 251) as u8).collect();
            let (whole, mut hasher) = (identity(&file, 1), FileHasher::default());
            let pieces = (1..).find(|_| hasher.seal(&mut file));
            assert_eq!((pieces, &file[HASH_FIELD]), (Some(length.div_ceil(FileHasher::PIECE)), &whole[..]));
        }
    }
}
