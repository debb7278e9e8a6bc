use std::sync::Arc;

use superslm_schema::ToolList;

use super::turn::Turn;
use crate::weights::Adapter;

/// What one [`Prefix`](crate::Prefix) says. A string converts into one.
///
/// ```
/// use superslm::{Preamble, PrefixPool};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let pool = PrefixPool::builder(&model).tokens(1000).build()?;
/// let world = pool.prefix("Emberfall is a mining town. ")?;
/// let smith = world.extend(Preamble::new("You are Mara, its smith.").example("Good day!", "Is it?"))?;
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// The texts of a stack of prefixes are joined, with nothing between them, into one system prompt. Their examples
/// follow that prompt. No text is ever tokenized as a control token.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Preamble {
    pub(crate) text: String,
    pub(crate) raw: bool,
    pub(crate) examples: Vec<Turn>,
    pub(crate) tools: Option<Arc<ToolList>>,
    /// Unless it is that of the prefix beneath.
    pub(crate) adapter: Option<Option<Adapter>>,
}

impl Preamble {
    /// Text for the system prompt. On top of a raw prefix it is raw too.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), raw: false, examples: Vec::new(), tools: None, adapter: None }
    }

    /// Text with no chat template around it, after all that lies beneath: for base models.
    pub fn raw(text: impl Into<String>) -> Self {
        Self { raw: true, ..Self::new(text) }
    }

    /// Adds a turn for the model to take after. Unlike a sequence's own turns, it is never forgotten.
    ///
    /// Text that is stacked on this prefix comes before the examples, so each such prefix prefills them again: keep
    /// examples on the last one.
    pub fn example(mut self, request: impl Into<String>, reply: impl Into<String>) -> Self {
        self.examples.push(Turn::new(request, reply));
        self
    }

    /// Has this text prefilled with an [`Adapter`], or with `None`. Prefixes and sequences on top of it then start with the
    /// same; those beneath keep their own, so one world can lie under many voices.
    pub fn adapter<'a>(mut self, adapter: impl Into<Option<&'a Adapter>>) -> Self {
        self.adapter = Some(adapter.into().cloned());
        self
    }

    pub(crate) fn own_adapter(&self) -> Option<&Adapter> {
        self.adapter.as_ref()?.as_ref()
    }
}

crate::strings::from_strings!(Preamble);
