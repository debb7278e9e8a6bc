mod builder;
mod preamble;
mod prefix;
mod script;
mod stats;

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

pub use builder::PoolBuilder;
pub use preamble::Preamble;
pub use prefix::Prefix;
pub(crate) use script::{MAX_DEPTH, Script};
use sha2::{Digest as _, Sha256};
pub use stats::PoolStats;
use superslm_core::{PAGE, lock};
use superslm_format::Digest;

use crate::memory::Memory;
use crate::schedule::{Reader, Shared};
use crate::sequence::Home;
use crate::{Error, Model, RestoreBuilder, SequenceBuilder};

/// The K/V memory of a cast, reserved up front, and the prefixes that its characters share. Clones are cheap.
///
/// ```
/// use superslm::{PrefixPool, Request};
///
/// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
/// let pool = PrefixPool::builder(&model).tokens(4000).build()?;
/// let world = pool.prefix("Emberfall is a mining town. ")?;
/// let smith = world.extend("You are Mara, its smith.")?;
/// let mut mara = smith.sequence().tokens(512).build()?;
/// mara.ask(Request::new("Can you mend this sword?").max_tokens(20))?;
/// println!("{}", mara.finish()?.text());
///
/// let saved = mara.save();
/// drop(mara);
/// let mara = pool.restore(&saved).build()?; // shares `smith` again
/// assert_eq!((mara.history().len(), pool.stats().prefixes()), (1, 2));
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// A prefix or a sequence reserves all that it can ever need when it is made, or fails there with
/// [`Error::PoolFull`]. The memory goes back to the pool when its last user is dropped.
#[derive(Clone)]
pub struct PrefixPool {
    pub(crate) memory: Arc<Memory>,
    prefixes: Arc<Mutex<Vec<Known>>>,
}

/// A prefix that may still be alive.
struct Known {
    identity: Digest,
    shared: Weak<Shared>,
}

impl PrefixPool {
    /// Sizes a pool for `model`.
    pub fn builder(model: &Model) -> PoolBuilder {
        PoolBuilder::new(model.clone())
    }

    /// Makes a prefix, or finds the live one that has the same tokens and adapter. It does no model work.
    ///
    /// # Errors
    ///
    /// [`Error::PoolFull`]; [`Error::TooLong`] if it fills the model's context; [`Error::NoChatTemplate`] unless it
    /// is raw or the model has one.
    pub fn prefix(&self, text: impl Into<Preamble>) -> Result<Prefix, Error> {
        self.find_or_make(vec![text.into()], || Ok(None))
    }

    /// Starts a sequence in this pool that has no prefix.
    pub fn sequence(&self) -> SequenceBuilder {
        SequenceBuilder::new(Home::Pool(self.clone()))
    }

    /// Brings a sequence back from a [small save](crate::Sequence::save) or a
    /// [full one](crate::Sequence::request_full_save).
    pub fn restore(&self, save: &[u8]) -> RestoreBuilder {
        RestoreBuilder::new(Home::Pool(self.clone()), save)
    }

    /// How full the pool is.
    pub fn stats(&self) -> PoolStats {
        let Self { memory, prefixes } = self;
        PoolStats {
            bytes: (memory.pages * PAGE) as u64 * memory.model.kv_bytes_per_token() as u64,
            tokens: memory.pages * PAGE,
            reserved_tokens: memory.reserved_pages() * PAGE,
            used_tokens: memory.used_pages() * PAGE,
            prefixes: lock(prefixes).iter().filter(|known| known.shared.strong_count() > 0).count(),
        }
    }

    /// The top of this stack of prefixes, if it has any. Those that are not alive are made.
    pub(crate) fn stack(&self, layers: &[Preamble]) -> Result<Option<Prefix>, Error> {
        let below = layers.split_last().map(|(_, below)| below);
        below.map(|below| self.find_or_make(layers.to_vec(), || self.stack(below))).transpose()
    }

    fn find_or_make(
        &self,
        layers: Vec<Preamble>,
        parent: impl FnOnce() -> Result<Option<Prefix>, Error>,
    ) -> Result<Prefix, Error> {
        let script = Script::new(&self.memory.model, layers)?;
        // A pool has one model, so the tokens and their adapters decide the K/V.
        let identity: Digest = script.adapters.hash(Sha256::new(), [&script.tokens[..]]).finalize().into();
        let find = |all: &[Known]| {
            all.iter().filter(|known| known.identity == identity).find_map(|known| known.shared.upgrade())
        };
        let found = find(&lock(&self.prefixes));
        if let Some(shared) = found {
            return Ok(Prefix { pool: self.clone(), script, shared });
        }

        let base = parent()?.map(|parent| parent.base_for(&script));
        let mut all = lock(&self.prefixes);
        // Another thread may have made it meanwhile, or the parent may have the same tokens.
        let shared = match find(&all) {
            Some(shared) => shared,
            None => {
                let mut reader = Reader::new(&self.memory, base, script.tokens.len())?;
                reader.retell([&script.tokens[..]], script.adapters.clone());
                let shared = Shared::new(reader);
                all.retain(|known| known.shared.strong_count() > 0);
                all.push(Known { identity, shared: Arc::downgrade(&shared) });
                shared
            }
        };
        Ok(Prefix { pool: self.clone(), script, shared })
    }
}

impl fmt::Debug for PrefixPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PrefixPool").field(&self.stats()).finish()
    }
}
