use std::path::Path;

use superslm_format::{Bytes, Kind, ReadError};

use crate::error::Error;

pub(crate) fn read_file(path: &Path, kind: Kind, threads: usize) -> Result<Bytes, Error> {
    Bytes::read(path, kind, threads).map_err(|error| match error {
        ReadError::Io(cause) => Error::Open { path: path.to_owned(), cause },
        ReadError::Format(error) => Error::Format(error),
        ReadError::OutOfMemory(bytes) => Error::OutOfMemory { bytes },
    })
}

pub(crate) fn take_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Bytes, Error> {
    let length = bytes.as_ref().len();
    Bytes::new(bytes).map_err(|_| Error::OutOfMemory { bytes: length })
}
