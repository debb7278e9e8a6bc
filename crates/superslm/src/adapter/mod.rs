mod attribution;
mod registry;

use std::any::Any;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub(crate) use attribution::{Attribution, Mark};
pub(crate) use registry::{Reference, Registry};
use superslm_format::{AdapterFile, Bytes, Digest, Kind, hex};

use crate::model::{read, take};
use crate::{Error, Model};

/// A LoRA fine-tune of one [`Model`]: a voice, a dialect, a skill. Clones are cheap.
///
/// It lies beside the model's weights, which are neither copied nor changed, so every character can have another. Make
/// its file with `superslm convert-adapter`, and give it to a [prefix](crate::Preamble::adapter) or a
/// [sequence](crate::SequenceBuilder::adapter).
///
/// ```
/// use superslm::{Adapter, Request};
///
/// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
/// # let bytes = superslm::plumbing::random_adapter(&model, "pirate", 16);
/// let pirate = Adapter::load(&model, bytes)?; // or `open(&model, "pirate.sslm")`
/// let mut jack = model.sequence().system("You are Jack.").adapter(&pirate).build()?;
/// jack.ask(Request::new("Where is the gold?").max_tokens(20))?;
/// println!("{}", jack.finish()?.text());
/// jack.set_adapter(None)?; // from the next turn on
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// A save names the adapters that its tokens were read with, and a restore finds them among the model's live ones.
#[derive(Clone)]
pub struct Adapter(Arc<Loaded>);

struct Loaded {
    file: Arc<AdapterFile>,
    /// The backend's own form of it.
    weights: Box<dyn Any + Send + Sync>,
    model: Model,
}

impl Adapter {
    /// Reads an adapter's file into memory and checks all of it. On a GPU it is also uploaded.
    ///
    /// As with [`Model::open`], the file may then be overwritten or deleted.
    ///
    /// # Errors
    ///
    /// [`Error::Open`] if the file cannot be read, [`Error::OutOfMemory`], and those of [`load`](Self::load).
    pub fn open(model: &Model, path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(model, read(path.as_ref(), Kind::Adapter, 1)?)
    }

    /// As [`open`](Self::open), from the file's bytes.
    ///
    /// # Errors
    ///
    /// [`Error::Format`] unless it is a whole adapter, and [`Error::OtherBase`] unless it was converted for exactly
    /// this model file.
    pub fn load(model: &Model, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self, Error> {
        Self::new(model, take(bytes)?)
    }

    fn new(model: &Model, bytes: Bytes) -> Result<Self, Error> {
        let file = Arc::new(AdapterFile::new(bytes)?);
        if file.base() != model.identity() || file.config() != model.config() {
            return Err(Error::OtherBase { adapter: file.name().to_owned(), base: hex(file.base()) });
        }
        let weights = model.engine.load_adapter(Arc::clone(&file))?;
        let adapter = Self(Arc::new(Loaded { file, weights, model: model.clone() }));
        model.adapters.add(&adapter);
        Ok(adapter)
    }

    /// The name that it was given when it was converted.
    pub fn name(&self) -> &str {
        self.0.file.name()
    }

    pub(crate) fn identity(&self) -> &Digest {
        self.0.file.container().identity()
    }

    pub(crate) fn weights(&self) -> &dyn Any {
        &*self.0.weights
    }

    /// This adapter as `model` has it: itself, or the same file loaded for that.
    pub(crate) fn on(&self, model: &Model) -> Result<Self, Error> {
        match &self.0.model {
            own if own.is(model) => Ok(self.clone()),
            own if own.identity() != model.identity() => Err(Error::OtherModel),
            _ => model.adapters.exactly(&Reference::to(self)),
        }
    }
}

/// `adapter`, if there is one, [as `model` has it](Adapter::on).
pub(crate) fn on(adapter: Option<&Adapter>, model: &Model) -> Result<Option<Adapter>, Error> {
    adapter.map(|adapter| adapter.on(model)).transpose()
}

/// Adapters are equal if their files are.
impl PartialEq for Adapter {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Adapter {}

impl fmt::Debug for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Adapter").field(&self.name()).finish()
    }
}
