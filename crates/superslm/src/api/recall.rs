//! A character that knows lore and remembers.

use super::embedder::Embedder;
use super::index::Index;
use super::restore::RestoreBuilder;
use super::sequence::Sequence;
use super::sequence_builder::SequenceBuilder;
use crate::error::Error;
use crate::generate::Recall;

impl SequenceBuilder {
    /// Lets it look things up in `lore`. On each request, the few passages that best match the request's text stand
    /// before its [context](crate::Request::context). Like that, they never enter the history.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let embedder = superslm::Embedder::load(superslm_core::synthetic::embedder())?;
    /// let lore = superslm::Index::new(&embedder);
    /// lore.add("Queen Ysolde has ruled Emberfall for thirty years.")?;
    ///
    /// let mut mara = model.sequence().system("You are Mara, a smith.").knows(&lore).build()?;
    /// mara.ask(superslm::Request::new("Who has ruled Emberfall?").max_tokens(20))?;
    /// assert_eq!(mara.finish()?.recalled()[0].id(), Some(0));
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// A character has one index, so a second call replaces the first.
    ///
    /// The sequence's own steps do the search, under their budget, unless the model or the embedder runs in the
    /// background. Passages that are added to `lore` later are known too. It knows those that have tags only if its
    /// [`recall`](Self::recall) has one of those tags.
    pub fn knows(mut self, lore: &Index) -> Self {
        self.sources.know(lore);
        self
    }

    /// Has it keep the turns that it [forgets](crate::WhenFull::Forget) as memories, and recall those as it does
    /// [lore](Self::knows). If it has lore too, `embedder` must be the same file as that index's.
    ///
    /// Memories are part of its saves, and their number has [a limit](Recall::memories).
    pub fn remembers(mut self, embedder: &Embedder) -> Self {
        self.sources.remember(embedder);
        self
    }

    /// Its share of the lore, and how much it recalls.
    pub fn recall(mut self, recall: Recall) -> Self {
        self.recall = recall;
        self
    }
}

impl RestoreBuilder {
    /// As [`SequenceBuilder::knows`]. A save does not hold the index, so a character that knew one needs this.
    pub fn knows(mut self, lore: &Index) -> Self {
        self.sources.know(lore);
        self
    }

    /// As [`SequenceBuilder::remembers`]. A character that remembered needs this. A save has only the text of its
    /// memories, so any embedder will do, and steps embed them again.
    pub fn remembers(mut self, embedder: &Embedder) -> Self {
        self.sources.remember(embedder);
        self
    }
}

impl Sequence {
    /// Its share of the lore, and how much it recalls.
    pub fn recall(&self) -> &Recall {
        &self.session.mind.recall
    }

    /// Changes that, as when it is let into a secret. A lower limit on memories drops the oldest at once.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`] for a setting that cannot be, and [`Error::Busy`] while it is
    /// [recalling](crate::Status::Recalling).
    pub fn set_recall(&mut self, recall: Recall) -> Result<(), Error> {
        recall.check()?;
        if self.is_recalling() {
            return Err(Error::Busy);
        }
        self.session.mind.recall = recall;
        self.relink();
        Ok(())
    }

    /// What it [remembers](SequenceBuilder::remembers) of the turns that it has forgotten, oldest first.
    pub fn memories(&self) -> Vec<String> {
        self.session.mind.memories.iter().map(|memory| String::from(&**memory)).collect()
    }
}
