//! What a character remembers, and how it recalls: the part of that which a save holds.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::error::{Error, in_range};
use crate::probability;
use crate::search::Tags;

pub(crate) const MAX_RECALLED: usize = 64;
pub(crate) const MAX_MEMORIES: usize = 1 << 14;

/// How a character recalls what it [knows](crate::SequenceBuilder::knows) and
/// [remembers](crate::SequenceBuilder::remembers).
///
/// ```
/// use superslm::Recall;
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let lore = superslm::Index::new(&superslm::Embedder::load(superslm_core::synthetic::embedder())?);
/// let thief = model.sequence().knows(&lore).recall(Recall::new().tags(["thieves"]).passages(2)).build()?;
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Recall {
    pub(crate) tags: Vec<String>,
    pub(crate) passages: usize,
    pub(crate) tokens: usize,
    pub(crate) threshold: i32,
    pub(crate) memories: usize,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Mind {
    pub(crate) recall: Recall,
    /// What its builder was told. A save that says nothing of recall brings back the first.
    pub(crate) built: Recall,
    pub(crate) knows: bool,
    pub(crate) remembers: bool,
    /// Oldest first. A sequence that does not remember still keeps those of a save that it has loaded.
    pub(crate) memories: VecDeque<Arc<str>>,
}

impl Default for Recall {
    fn default() -> Self {
        Self { tags: Vec::new(), passages: 3, tokens: 256, threshold: probability::fixed(0.2), memories: 256 }
    }
}

impl Recall {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets it know the passages that have one of these [tags](crate::Passage::tags). By default it knows only those
    /// that have no tags.
    pub fn tags<S: Into<String>>(mut self, tags: impl IntoIterator<Item = S>) -> Self {
        self.tags = tags.into_iter().map(Into::into).collect();
        self
    }

    /// The most passages and memories that one request recalls, from 1 to 64. The default is 3.
    pub fn passages(mut self, count: usize) -> Self {
        self.passages = count;
        self
    }

    /// The most tokens that those take together. The default is 256, and it is never more than a third of the
    /// sequence's [tokens](crate::SequenceBuilder::tokens).
    ///
    /// Each request keeps this much room, as it does for its reply. A passage that does not fit is left out, unless it
    /// is the best one: that is cut short.
    pub fn tokens(mut self, count: usize) -> Self {
        self.tokens = count;
        self
    }

    /// The least [score](crate::Hit::score) that is recalled. The default is 0.2, with which small talk seldom recalls
    /// anything. A passage also needs three quarters of the best passage's score.
    pub fn threshold(mut self, score: f64) -> Self {
        self.threshold = probability::fixed(score);
        self
    }

    /// The most memories that it keeps, which are about one for each turn, from 1 to 16,384. The default is 256. Past
    /// that, the oldest goes.
    pub fn memories(mut self, count: usize) -> Self {
        self.memories = count;
        self
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        in_range("the number of passages to recall", self.passages, 1, MAX_RECALLED)?;
        in_range("the number of tokens to recall", self.tokens, 1, superslm_format::limits::CONTEXT)?;
        in_range("the number of memories", self.memories, 1, MAX_MEMORIES)?;
        Tags::new(&self.tags).map(drop)
    }
}

impl Mind {
    pub(crate) fn recalls(&self) -> bool {
        self.knows || self.remembers
    }
}
