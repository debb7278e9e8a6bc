use std::any::Any;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::OnceLock;
use std::{fmt, io};

use memmap2::{Mmap, MmapMut};

use crate::container::{Header, read_header};
use crate::threads::share;
use crate::{FormatError, Kind};

/// The bytes of a file, mapped or owned, aligned so that 32-bit values can be read in place.
pub struct Bytes(Box<dyn Owner>);

trait Owner: AsRef<[u8]> + Any + Send + Sync {}

impl<T: AsRef<[u8]> + Any + Send + Sync> Owner for T {}

/// Why a file was not read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// Its header is not that of the kind of file that was asked for.
    #[error(transparent)]
    Format(#[from] FormatError),
    /// There is no room for this many bytes.
    #[error("could not allocate {0} bytes")]
    OutOfMemory(usize),
}

impl Bytes {
    /// Reads the file at `path` into memory of its own, if its header says that it is a whole file of this kind.
    pub fn read(path: &Path, kind: Kind, threads: usize) -> Result<Self, ReadError> {
        let file = open_regular(path)?;
        let (length, mut start) = (file.metadata()?.len(), Vec::new());
        file.take(size_of::<Header>() as u64).read_to_end(&mut start)?;
        read_header(&start, length, kind)?;

        // Pages straight from the system are aligned for any vector, and can be huge ones.
        let length = usize::try_from(length).unwrap_or(usize::MAX);
        let mut memory = MmapMut::map_anon(length).map_err(|_| ReadError::OutOfMemory(length))?;
        // Only a wish. Where it is granted, reading the weights misses the TLB far less often.
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        // Each part has a handle of its own. If the file is replaced meanwhile, its hash will not match.
        let (part, failure) = (length.div_ceil(threads.max(1)), OnceLock::new());
        share(memory.chunks_mut(part).enumerate(), threads, |(index, bytes)| {
            let read = File::open(path).and_then(|mut file| {
                file.seek(SeekFrom::Start((index * part) as u64))?;
                file.read_exact(bytes)
            });
            if let Err(error) = read {
                _ = failure.set(error);
            }
        });
        match failure.into_inner() {
            Some(error) => Err(error.into()),
            None => Ok(Self(Box::new(memory))),
        }
    }

    /// Maps the file at `path`.
    ///
    /// # Safety
    ///
    /// Nothing may write to the file or truncate it until the bytes are dropped.
    pub unsafe fn map(path: &Path) -> io::Result<Self> {
        // SAFETY: the map is read-only, and the caller promises that the file does not change.
        let map = unsafe { Mmap::map(&open_regular(path)?) }?;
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

    /// Frees up to `most` bytes from the end, and gives what is left. Freeing tens of megabytes at once takes
    /// milliseconds.
    pub fn shed(mut self, most: usize) -> Option<Self> {
        let owner: &mut dyn Any = &mut *self.0;
        let goes_on = match owner.downcast_mut::<AlignedCopy>() {
            Some(copy) => {
                copy.length = 0;
                shed(&mut copy.words, most)
            }
            None => owner.downcast_mut::<Vec<u8>>().is_some_and(|bytes| shed(bytes, most)),
        };
        goes_on.then_some(self)
    }

    pub(crate) fn get(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

/// Says whether it is worth going on. It is not if the allocator has copied what was left.
fn shed<T>(values: &mut Vec<T>, most: usize) -> bool {
    let start = values.as_ptr();
    values.truncate(values.len().saturating_sub(most / size_of::<T>()));
    values.shrink_to_fit();
    !values.is_empty() && values.as_ptr() == start
}

/// Opens a regular file. A named pipe would block, and a folder would fail obscurely later.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    File::open(path)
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
