use superslm_core::PAGE;
use superslm_format::chat::Piece;

use super::model::Model;
use super::pool::PrefixPool;
use crate::error::{Error, in_range};
use crate::scheduler::{Pool, shadow_pages};
use crate::tokenizer;

/// The most tokens in a pool.
const MAX_TOKENS: usize = 1 << 24;
/// Tokens at the end of a prefix's text that may be split otherwise when more is stacked on it.
const SEAM_TOKENS: usize = 8;

/// Sizes a [`PrefixPool`]. Say how many tokens it holds, or what it is to hold, or both: they add up.
///
/// ```
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// // A world, ten personas on it, and fifty characters.
/// let plan = superslm::PrefixPool::builder(&model).prefixes(1, 1000).prefixes(10, 200).sequences(50, 512);
/// println!("the town needs {} MiB", plan.bytes() >> 20);
/// let pool = plan.build()?;
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct PoolBuilder {
    model: Model,
    pages: usize,
    /// The smallest size that was given to `sequences`.
    sequence_tokens: Option<usize>,
    /// For the largest of them to forget in.
    spare_pages: usize,
}

impl PrefixPool {
    /// Sizes a pool for `model`.
    pub fn builder(model: &Model) -> PoolBuilder {
        PoolBuilder { model: model.clone(), pages: 0, sequence_tokens: None, spare_pages: 0 }
    }
}

impl PoolBuilder {
    /// Adds room for `count` tokens. Each prefix and sequence takes up to two pages of 16 beyond its own.
    pub fn tokens(self, count: usize) -> Self {
        self.add(1, count)
    }

    /// Adds room for `count` prefixes, each of which adds `tokens` to the one beneath it.
    ///
    /// Count a text with [`Model::tokenize`]. The chat template's text around the system prompt is allowed for, but
    /// not its text around examples.
    pub fn prefixes(self, count: usize, tokens: usize) -> Self {
        let (weights, mut around) = (self.model.weights(), 0);
        if let Ok(format) = weights.chat_format() {
            for text in [&format.layout.system.open, &format.layout.system.close] {
                around +=
                    tokenizer::encode(weights.vocabulary(), &[Piece::Trusted(text)]).map_or(0, |tokens| tokens.len());
            }
        }
        self.add(count, tokens.saturating_add(around + SEAM_TOKENS + PAGE))
    }

    /// Adds room for `count` sequences of [`tokens`](crate::SequenceBuilder::tokens) each, wherever their prefixes end.
    ///
    /// Add to `tokens` a sequence's own [system prompt](crate::SequenceBuilder::system), the template's if it has no
    /// prefix, and the last two words of a raw prefix.
    ///
    /// A sequence in this pool that is given no size has this one, or the smallest if there are several.
    ///
    /// The pool also gets spare room for two thirds of the largest size, once. In that room, idle steps prefill the
    /// turns that a sequence will keep when it next [forgets](crate::WhenFull::Forget). Any other room that is not
    /// reserved serves too.
    pub fn sequences(mut self, count: usize, tokens: usize) -> Self {
        if count > 0 {
            self.sequence_tokens = Some(self.sequence_tokens.map_or(tokens, |other| other.min(tokens)));
            self.spare_pages = self.spare_pages.max(shadow_pages(tokens));
        }
        self.add(count, tokens.saturating_add(PAGE))
    }

    fn all_pages(&self) -> usize {
        self.pages.saturating_add(self.spare_pages)
    }

    fn add(self, count: usize, tokens: usize) -> Self {
        Self { pages: self.pages.saturating_add(count.saturating_mul(tokens.div_ceil(PAGE))), ..self }
    }

    /// The memory that [`build`](Self::build) would take. On a GPU that is video memory.
    pub fn bytes(&self) -> u64 {
        (self.all_pages() as u64).saturating_mul((PAGE * self.model.kv_bytes_per_token()) as u64)
    }

    /// Allocates the pool, of at most 16 million tokens. It blocks while it writes to all of it, so do this on a
    /// loading screen.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] for no tokens or too many, [`Error::PoolTooLarge`] past what a GPU takes, and
    /// [`Error::OutOfMemory`] or [`Error::OutOfVideoMemory`].
    pub fn build(self) -> Result<PrefixPool, Error> {
        let tokens = in_range("a pool's size in tokens", self.all_pages().saturating_mul(PAGE), 1, MAX_TOKENS)?;
        let plan = self.sequence_tokens.map(|tokens| (tokens, tokens.div_ceil(PAGE) + 1));
        Ok(PrefixPool { pool: Pool::new(&self.model.executor, tokens, plan)?, model: self.model })
    }
}
