use std::path::Path;

use superslm_format::Kind;

use super::model::Model;
use crate::error::Error;
use crate::weights::{Adapter, read_file, take_bytes};

impl Adapter {
    /// Reads an adapter's file into memory and checks all of it. On a GPU it is also uploaded.
    ///
    /// As with [`Model::open`], the file may then be overwritten or deleted.
    ///
    /// # Errors
    ///
    /// [`Error::Open`] if the file cannot be read, [`Error::OutOfMemory`], and those of [`load`](Self::load).
    pub fn open(model: &Model, path: impl AsRef<Path>) -> Result<Self, Error> {
        model.weights().load_adapter(read_file(path.as_ref(), Kind::Adapter, 1)?)
    }

    /// As [`open`](Self::open), from the file's bytes.
    ///
    /// # Errors
    ///
    /// [`Error::Format`] unless it is a whole adapter, and [`Error::OtherBase`] unless it was converted for exactly
    /// this model file.
    pub fn load(model: &Model, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, Error> {
        model.weights().load_adapter(take_bytes(bytes)?)
    }
}
