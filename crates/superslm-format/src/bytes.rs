use std::fs::File;
use std::path::Path;
use std::{fmt, io};

use memmap2::Mmap;

/// The bytes of a file, mapped or owned, aligned so that 32-bit values can be read in place.
pub struct Bytes(Box<dyn AsRef<[u8]> + Send + Sync>);

impl Bytes {
    /// Maps the file at `path`.
    pub fn map(path: &Path) -> io::Result<Self> {
        // Asked first because opening a named pipe would block, and mapping a folder fails obscurely.
        if !path.metadata()?.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        // SAFETY: the map is read-only, and `Model::open` documents that the file must not change while it is open.
        // Our own writers replace a file by renaming, which leaves an existing map intact.
        let map = unsafe { Mmap::map(&File::open(path)?) }?;
        // Only a wish. Where it is granted, reading the weights misses the TLB far less often.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self(Box::new(map)))
    }

    /// Takes `owner`, and copies its bytes only if they do not start on a 4-byte boundary.
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> io::Result<Self> {
        // Boxed before the test: an array's bytes move with it.
        let boxed = Self(Box::new(owner));
        let bytes = boxed.get();
        if bytes.as_ptr().cast::<u32>().is_aligned() {
            return Ok(boxed);
        }
        Self::copy(bytes)
    }

    /// Copies `bytes`.
    pub fn copy(bytes: &[u8]) -> io::Result<Self> {
        let mut words = bytemuck::try_zeroed_vec(bytes.len().div_ceil(4)).map_err(|()| io::ErrorKind::OutOfMemory)?;
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Ok(Self(Box::new(AlignedCopy { words, length: bytes.len() })))
    }

    pub(crate) fn get(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bytes({})", self.get().len())
    }
}

struct AlignedCopy {
    words: Vec<u32>,
    length: usize,
}

impl AsRef<[u8]> for AlignedCopy {
    fn as_ref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.length]
    }
}
