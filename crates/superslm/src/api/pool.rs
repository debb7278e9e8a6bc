use std::fmt;
use std::sync::Arc;

use superslm_core::PAGE;

use super::model::Model;
use super::pool_stats::PoolStats;
use super::prefix::Prefix;
use crate::chat::Preamble;
use crate::error::Error;
use crate::scheduler::Pool;

/// The memory for the KV caches of many characters, reserved up front, and the prefixes that they share. Clones are cheap.
///
/// ```
/// use superslm::{PrefixPool, Request};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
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
    pub(super) pool: Arc<Pool>,
    pub(super) model: Model,
}

impl PrefixPool {
    /// Makes a prefix, or finds the live one that has the same tokens and adapter. It does no model work.
    ///
    /// # Errors
    ///
    /// [`Error::PoolFull`]; [`Error::TooLong`] if it fills the model's context; [`Error::NoChatTemplate`] unless it
    /// is raw or the model has one.
    pub fn prefix(&self, text: impl Into<Preamble>) -> Result<Prefix, Error> {
        Ok(Prefix { pooled: self.pool.find_or_make(vec![text.into()], || Ok(None))?, model: self.model.clone() })
    }

    /// How full the pool is.
    pub fn stats(&self) -> PoolStats {
        let pages = &self.pool.pages;
        PoolStats {
            bytes: (pages.pages * PAGE) as u64 * self.model.kv_bytes_per_token() as u64,
            tokens: pages.pages * PAGE,
            reserved_tokens: pages.reserved_pages() * PAGE,
            used_tokens: pages.used_pages() * PAGE,
            prefixes: self.pool.live_prefixes(),
        }
    }
}

impl fmt::Debug for PrefixPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PrefixPool").field(&self.stats()).finish()
    }
}
