use std::any::Any;
use std::fmt;
use std::sync::Arc;

use superslm_format::{AdapterFile, Digest};

use crate::backend::Engine;
use crate::error::Error;

/// A LoRA fine-tune of one [`Model`](crate::Model): a voice, a dialect, a skill. Clones are cheap.
///
/// ```
/// use superslm::{Adapter, Request};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let bytes = superslm_core::synthetic::random_adapter(&model, "pirate", 16);
/// let pirate = Adapter::load(&model, bytes)?; // or `open(&model, "pirate.sslm")`
/// let mut jack = model.sequence().system("You are Jack.").adapter(&pirate).build()?;
/// jack.ask(Request::new("Where is the gold?").max_tokens(20))?;
/// println!("{}", jack.finish()?.text());
/// jack.set_adapter(None)?; // from the next turn on
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// An adapter lies beside the model's weights, which are neither copied nor changed, so every character can have a
/// different one. Make its file with `superslm convert-adapter`, and give it to a [prefix](crate::Preamble::adapter) or
/// a [sequence](crate::SequenceBuilder::adapter).
///
/// A save names the adapters that its tokens were prefilled with, and a restore finds them among the model's live ones.
#[derive(Clone)]
pub struct Adapter(pub(super) Arc<Loaded>);

pub(super) struct Loaded {
    file: Arc<AdapterFile>,
    /// The backend's own form of it.
    weights: Box<dyn Any + Send + Sync>,
    engine: Arc<dyn Engine>,
}

impl Adapter {
    /// The name that it was given when it was converted.
    pub fn name(&self) -> &str {
        self.0.file.name()
    }

    pub(super) fn upload(engine: &Arc<dyn Engine>, file: AdapterFile) -> Result<Self, Error> {
        let file = Arc::new(file);
        let weights = engine.load_adapter(Arc::clone(&file))?;
        Ok(Self(Arc::new(Loaded { file, weights, engine: Arc::clone(engine) })))
    }

    pub(super) fn is_on(&self, engine: &Arc<dyn Engine>) -> bool {
        Arc::ptr_eq(&self.0.engine, engine)
    }

    /// The hash of the model's file.
    pub(super) fn base(&self) -> &Digest {
        self.0.file.base()
    }

    pub(crate) fn identity(&self) -> &Digest {
        self.0.file.container().identity()
    }

    pub(crate) fn weights(&self) -> &dyn Any {
        &*self.0.weights
    }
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
