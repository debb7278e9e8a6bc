use std::fmt;
use std::sync::Arc;

use super::embedder::Embedder;
use crate::background::Job;
use crate::embed::check_text;
use crate::error::{Error, in_range};
use crate::probability;
use crate::search::{Classify, Examples, Intent};

const MAX_EXAMPLES: usize = 4096;
const DEFAULT_THRESHOLD: f64 = 0.3;

/// Tells which of a game's commands a player's line means, from a few examples of each. Clones are cheap.
///
/// ```
/// use superslm::Intents;
///
/// # let embedder = superslm::Embedder::load(superslm_core::synthetic::embedder())?;
/// let commands = Intents::new(&embedder, [
///     ("attack", ["kill it", "draw my sword", "hit him with the axe"]),
///     ("trade", ["show me your wares", "what do you sell?", "I want to buy something"]),
/// ])?;
/// let intent = commands.classify("kill it")?.finish()?;
/// assert_eq!(intent.label(), Some("attack"));
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// Five varied examples of each command are a good start. It needs no language model, and takes about a millisecond for
/// a line.
#[derive(Clone)]
pub struct Intents {
    embedder: Embedder,
    examples: Arc<Examples>,
    threshold: i32,
}

impl Intents {
    /// Takes each label with its examples. It does no model work: the first line to be classified has the examples
    /// embedded too, so classify any line while the game loads.
    ///
    /// # Errors
    ///
    /// [`Error::Label`] for a label that comes twice or has no examples, and [`Error::OutOfRange`] unless there are 1
    /// to 4,096 examples in all.
    pub fn new<L: AsRef<str>, E: IntoIterator<Item: AsRef<str>>>(
        embedder: &Embedder,
        examples: impl IntoIterator<Item = (L, E)>,
    ) -> Result<Self, Error> {
        let (mut labelled, mut count) = (Vec::<(Arc<str>, Vec<_>)>::new(), 0);
        for (label, examples) in examples {
            let (label, mut texts) = (label.as_ref(), Vec::new());
            for example in examples {
                count = in_range("the number of examples", count + 1, 1, MAX_EXAMPLES)?;
                check_text(example.as_ref())?;
                texts.push(example.as_ref().into());
            }
            if texts.is_empty() || labelled.iter().any(|(other, _)| **other == *label) {
                let problem = if texts.is_empty() { "has no examples" } else { "comes twice" };
                return Err(Error::Label { label: label.to_owned(), problem });
            }
            labelled.push((label.into(), texts));
        }
        in_range("the number of examples", count, 1, MAX_EXAMPLES)?;
        let examples = Arc::new(Examples::new(&embedder.encoder, labelled));
        Ok(Self { embedder: embedder.clone(), examples, threshold: probability::fixed(DEFAULT_THRESHOLD) })
    }

    /// The same, but a line gets a label only with at least this [confidence](Intent::confidence). The default is 0.3.
    ///
    /// Raise it if small talk is taken for commands. With 0, every line gets a label.
    #[must_use]
    pub fn threshold(self, confidence: f64) -> Self {
        Self { threshold: probability::fixed(confidence), ..self }
    }

    /// Starts to find the label that fits `line`. A tie goes to the label that was given first.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] for a line of over 16 MiB.
    pub fn classify(&self, line: &str) -> Result<Job<Intent>, Error> {
        check_text(line)?;
        Ok(self.embedder.job(Classify::new(&self.examples, line, self.threshold)))
    }
}

impl fmt::Debug for Intents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.examples.labels()).finish()
    }
}
