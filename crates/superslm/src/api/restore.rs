use std::sync::Arc;

use super::model::Model;
use super::pool::PrefixPool;
use super::prefix::Prefix;
use super::recaller::Sources;
use super::save_bytes::SaveBytes;
use super::sequence::Sequence;
use crate::error::Error;
use crate::save::{self, Save, SavedSequence};
use crate::scheduler::Home;

/// Brings a saved [`Sequence`] back. Made by [`PrefixPool::restore`] or [`Model::restore`].
///
/// ```
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// let saved = mara.save();
/// let mara = model.restore(&saved).tokens(512).build()?;
/// assert!(!mara.is_restored_from_text());
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// It comes back on the prefix text that it was saved with. To put it on the game's present one, use
/// [`Sequence::load`].
///
/// In a pool the sequence shares its prefixes with whoever has them. Those that are not alive are made, once for all
/// who need them: from the KV cache of a full save, or else by being prefilled in the next steps.
///
/// Load the [adapters](crate::Adapter) that it had first, or it fails with [`Error::MissingAdapter`]. If the very file
/// is not there, the one of the same name stands in for it.
///
/// A save that another model file made is restored from its text, and [says so](Sequence::is_restored_from_text). A
/// [damaged](SaveBytes) one is refused with [`Error::Save`]. The KV cache of a full save cannot be checked against its
/// text, so take only small saves from other players.
#[derive(Debug)]
#[must_use]
pub struct RestoreBuilder {
    model: Model,
    home: Home,
    save: Result<Save<SavedSequence>, Error>,
    tokens: Option<usize>,
    pub(super) sources: Sources,
}

impl Model {
    /// Brings a [saved](crate::Sequence::save) sequence back with memory of its own, in which it also keeps its prefix.
    pub fn restore<'a>(&self, save: impl Into<SaveBytes<'a>>) -> RestoreBuilder {
        RestoreBuilder::new(self, Home::Alone(Arc::clone(&self.executor)), save.into())
    }
}

impl PrefixPool {
    /// Brings a sequence back from a [small save](crate::Sequence::save) or a
    /// [full one](crate::Sequence::request_full_save).
    pub fn restore<'a>(&self, save: impl Into<SaveBytes<'a>>) -> RestoreBuilder {
        RestoreBuilder::new(&self.model, Home::Pool(Arc::clone(&self.pool)), save.into())
    }
}

impl RestoreBuilder {
    fn new(model: &Model, home: Home, save: SaveBytes<'_>) -> Self {
        Self {
            model: model.clone(),
            home,
            save: save::read_sequence(save.0),
            tokens: None,
            sources: Sources::default(),
        }
    }

    /// Puts it on this prefix, and in that one's pool, instead of the prefix that it was saved with.
    pub fn prefix(mut self, prefix: &Prefix) -> Self {
        (self.model, self.home) = (prefix.model.clone(), Home::Prefix(prefix.pooled.clone()));
        self
    }

    /// Gives it this many [tokens](crate::SequenceBuilder::tokens), instead of as many as it had.
    pub fn tokens(mut self, count: usize) -> Self {
        self.tokens = Some(count);
        self
    }

    /// Reserves its KV cache. It does no model work: steps copy in what a full save has, and prefill the rest.
    ///
    /// If the turns no longer fit, the newest that do are kept, unless the sequence
    /// [refuses](crate::WhenFull::Refuse) to forget.
    ///
    /// # Errors
    ///
    /// [`Error::Save`] unless it is a whole saved sequence, [`Error::MissingAdapter`], [`Error::Full`] or
    /// [`Error::TooLong`] if it cannot fit, [`Error::MissingKnowledge`] if it lacks the lore or the embedder that it
    /// had, and those of [`SequenceBuilder::build`](crate::SequenceBuilder::build).
    pub fn build(self) -> Result<Sequence, Error> {
        let Self { model, home, save, tokens, sources } = self;
        let (save, mind) = (save?, sources.mind()?);
        let (knew, remembered) =
            save.state.mind.as_ref().map_or((false, false), |saved| (saved.knows, saved.remembers));
        if knew && !mind.knows || remembered && !mind.remembers {
            return Err(Error::MissingKnowledge { method: if knew && !mind.knows { "knows" } else { "remembers" } });
        }
        let (session, is_from_text) = save::restore_sequence(&save, home, &model.grammars, tokens, mind)?;
        let mut recaller = sources.into_recaller(&model);
        recaller.iter_mut().for_each(|recaller| recaller.restart(save.state.remembered()));
        Ok(Sequence::new(session, model, is_from_text, None, recaller))
    }
}
