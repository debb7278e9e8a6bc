//! Saves of sequences and prefixes, in one format for every backend.

mod adapters;
mod codec;
mod decoding;
mod file;
mod restore;
mod state;

use adapters::Finder;
use codec::Encoder;
use file::Save;
pub(crate) use file::open;
pub use restore::RestoreBuilder;
use state::{SavedPrefix, SavedSequence};
use superslm_format::Kind;

use crate::{Error, Prefix, PrefixPool, Sequence};

impl Sequence {
    /// A small save, of some kilobytes: the prefix's text, the turns, the reply under way, the settings and the
    /// saturation counts. [`PrefixPool::restore`] or [`Model::restore`](crate::Model::restore) brings it back.
    ///
    /// It can be made at any moment, and never touches a GPU, so it works after that is lost. The restored sequence
    /// reads its tokens again, in its steps, and then says exactly what this one would have. Between turns, the bytes
    /// are the same on every machine.
    pub fn save(&self) -> Vec<u8> {
        file::small(Kind::Sequence, self.state())
    }

    /// Starts a full save of the sequence as it stands now: a small one, and the K/V of all that it has read, its
    /// prefix's included. That takes [`kv_bytes_per_token`](crate::Model::kv_bytes_per_token), and resumes at once.
    ///
    /// Steps gather the K/V before their other work, and then [`take_full_save`](Self::take_full_save) gives the bytes.
    /// A new request replaces one that was not taken. Gathering costs a budget time, but no layer units.
    ///
    /// If the sequence loses K/V before it is gathered, as by a rebase or an undo, the save goes without that part, and a
    /// restore reads it again.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
    /// # let mut mara = model.sequence().build()?;
    /// # mara.ask(superslm::Request::new("Hello").max_tokens(4))?;
    /// # mara.finish()?;
    /// mara.request_full_save()?;
    /// let saved = loop {
    ///     mara.step(&mut superslm::Budget::layers(8))?;
    ///     if let Some(saved) = mara.take_full_save() {
    ///         break saved;
    ///     }
    /// };
    /// assert_eq!(model.restore(&saved).build()?.history(), mara.history());
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] if there is no room for the bytes.
    pub fn request_full_save(&mut self) -> Result<(), Error> {
        self.reader.adopt_base();
        let file =
            file::full(Kind::Sequence, self.state(), self.model(), self.reader.tokens_read(), &self.reader.adapters)?;
        self.reader.start_export(file)
    }

    /// The full save, once steps have gathered it. This hashes it, at about a millisecond a megabyte.
    pub fn take_full_save(&mut self) -> Option<Vec<u8>> {
        self.reader.take_export().map(file::finish)
    }

    /// Whether it was restored from the text of a save that another model file made, or with another file of an
    /// adapter, as after a patch.
    ///
    /// It then remembers the same words, but will not go on as the saved sequence would have.
    pub fn is_restored_from_text(&self) -> bool {
        self.is_from_text
    }

    fn state(&self) -> Encoder {
        let mut state = Encoder::default();
        SavedSequence::write(&mut state, self);
        state
    }
}

impl Prefix {
    /// Saves it with its K/V and that of the prefixes beneath it, so that a game can ship its world already read.
    ///
    /// This reads it first, if need be, and blocks. [`PrefixPool::restore_prefix`] brings it back, on any backend.
    ///
    /// # Errors
    ///
    /// As [`flush`](Self::flush).
    pub fn save(&self) -> Result<Vec<u8>, Error> {
        let (model, mut follower, mut state) = (&self.pool.memory.model, self.follower(), Encoder::default());
        follower.flush_alone()?;
        SavedPrefix::write(&mut state, model, self.saturation(), &self.script);
        follower.start_export(file::full(Kind::Prefix, state, model, &self.script.tokens, &self.script.adapters)?)?;
        follower.flush_alone()?;
        Ok(file::finish(follower.take_export().expect("the save was stepped")))
    }
}

impl PrefixPool {
    /// Brings back a [saved prefix](Prefix::save), or finds it alive. It takes about as long as hashing the bytes twice.
    ///
    /// If another model file made the save, only the text is used: the prefix's [status](Prefix::status) then says that
    /// it has yet to be read. K/V cannot be checked against its text, so restore only what the game wrote.
    /// Its adapters are found as a [sequence's](RestoreBuilder) are.
    ///
    /// # Errors
    ///
    /// [`Error::Save`] unless it is a whole saved prefix, [`Error::MissingAdapter`], and those of
    /// [`prefix`](Self::prefix).
    pub fn restore_prefix(&self, save: &[u8]) -> Result<Prefix, Error> {
        let (save, model) = (Save::read(save, Kind::Prefix, SavedPrefix::read)?, &self.memory.model);
        let kv = (save.state.model == *model.identity()).then(|| save.kv(model)).transpose()?;
        let mut finder = Finder::new(model);
        let layers = finder.layers(&save.state.layers)?;
        let prefix = self.stack(&layers)?.ok_or_else(|| Error::Save(codec::malformed("has no prefix")))?;
        if let Some(kv) = kv {
            prefix.shared.import(kv, Some(save.state.saturation).filter(|_| !finder.has_substituted))?;
        }
        Ok(prefix)
    }
}
