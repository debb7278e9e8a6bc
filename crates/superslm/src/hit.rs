use std::fmt;
use std::sync::Arc;

use crate::probability;

/// A passage that a search has found, or that a character has recalled.
///
/// ```
/// # let embedder = superslm::Embedder::load(superslm_core::synthetic::embedder())?;
/// # let lore = superslm::Index::new(&embedder);
/// for hit in lore.search("Who rules Emberfall?")?.finish()? {
///     println!("{:.2} {}", hit.score(), hit.text());
/// }
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Hit {
    pub(crate) id: u32,
    pub(crate) is_memory: bool,
    pub(crate) score: i32,
    pub(crate) text: Arc<str>,
}

impl Hit {
    /// The id that [`Index::add`](crate::Index::add) gave the passage. One of a character's own
    /// [memories](crate::SequenceBuilder::remembers) has none.
    pub fn id(&self) -> Option<u32> {
        (!self.is_memory).then_some(self.id)
    }

    /// The passage's text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// How well it matches, by meaning and by words. It is about 0 for a passage on another subject, and about 1 for
    /// one that says the same as the query. It is the same on every machine.
    pub fn score(&self) -> f64 {
        probability::real(self.score.into())
    }
}

impl fmt::Debug for Hit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hit").field("id", &self.id()).field("score", &self.score()).field("text", &self.text).finish()
    }
}
