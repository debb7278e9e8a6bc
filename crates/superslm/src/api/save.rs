//! Saving sequences, prefixes and turns.

use super::pool::PrefixPool;
use super::prefix::Prefix;
use super::save_bytes::SaveBytes;
use super::sequence::Sequence;
use crate::chat::Turn;
use crate::error::Error;
use crate::save;

impl Sequence {
    /// A small save, of some kilobytes: the prefix's text, the turns, the reply under way, the settings, any memories
    /// and the saturation counts. [`load`](Self::load), [`PrefixPool::restore`] or
    /// [`Model::restore`](crate::Model::restore) brings it back.
    ///
    /// It can be made at any moment, and never touches a GPU, so it works after that is lost. The restored sequence
    /// prefills its tokens again, in its steps, and then says exactly what this one would have. Between turns, the
    /// bytes are the same on every machine.
    pub fn save(&self) -> Vec<u8> {
        save::small_save(&self.session)
    }

    /// Starts a full save of the sequence as it stands now: a small one, and its KV cache, the
    /// prefix's included. That takes [`kv_bytes_per_token`](crate::Model::kv_bytes_per_token), and needs no prefill.
    ///
    /// Steps gather the KV cache before the sequence's other work, and then [`take_full_save`](Self::take_full_save)
    /// gives the bytes. A new request replaces one that was not taken. Gathering costs a budget time, but no layer
    /// units. Under a time budget it goes slowly while another character is being answered.
    ///
    /// If the sequence loses part of its KV cache before that is gathered, as by a rebase or an undo, the save goes
    /// without that part, and a restore prefills it again.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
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
        save::request_full_save(&mut self.session, None)
    }

    /// As [`request_full_save`](Self::request_full_save), without the KV cache of a `prefix` that it shares with
    /// others. The game [saves](Prefix::save) that once, or ships it.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let pool = superslm::PrefixPool::builder(&model).tokens(1000).build()?;
    /// let world = pool.prefix("Emberfall is a mining town in the mountains. ")?;
    /// let mut mara = world.extend("You are Mara.")?.sequence().tokens(256).build()?;
    /// mara.request_full_save_without(&world)?;
    /// mara.flush()?;
    /// let (saved_world, saved_mara) = (world.save()?, mara.take_full_save().unwrap());
    ///
    /// // In another run of the game:
    /// let world = pool.restore_prefix(&saved_world)?;
    /// mara.load(saved_mara)?;
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// The save is still whole. If the prefix has not been prefilled when the save is loaded, steps prefill it first.
    ///
    /// # Errors
    ///
    /// [`Error::OtherModel`], and [`Error::OutOfMemory`] if there is no room for the bytes.
    pub fn request_full_save_without(&mut self, prefix: &Prefix) -> Result<(), Error> {
        save::request_full_save(&mut self.session, Some(&prefix.pooled))
    }

    /// The full save, once steps have gathered it.
    pub fn take_full_save(&mut self) -> Option<Vec<u8>> {
        self.session.state.take_export()
    }

    /// Replaces its conversation with a saved one, small or full. This is how a game loads: the character stays on the
    /// game's present world and persona, even if a patch has changed their text since the save.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let pool = superslm::PrefixPool::builder(&model).tokens(1000).build()?;
    /// # let saved = pool.prefix("Emberfal")?.sequence().tokens(64).build()?.save();
    /// let world = pool.prefix("Emberfall is a mining town.")?;
    /// let mut mara = world.sequence().system(" You are Mara.").tokens(256).build()?;
    /// mara.load(&saved)?;
    /// assert_eq!(mara.prefix(), Some(world));
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// The sequence keeps what only its builder sets: its prefix, its system prompt, its size, its
    /// [`WhenFull`](crate::WhenFull), its lore and its embedder. The save gives the turns, the reply under way, the
    /// decoder, the priority, the adapter, the memories and the [`Recall`](crate::Recall). If the turns no longer fit,
    /// the newest that do are kept.
    ///
    /// In a frame, pass a full save as a `Vec<u8>` and not as a reference. [`SaveBytes`] says why.
    ///
    /// # Errors
    ///
    /// As [`RestoreBuilder::build`](crate::RestoreBuilder::build), but for [`Error::MissingKnowledge`]. The sequence is
    /// then unchanged.
    pub fn load<'a>(&mut self, save: impl Into<SaveBytes<'a>>) -> Result<(), Error> {
        let save = save::read_sequence(save.into().0)?;
        self.is_from_text = save::load_sequence(&save, &mut self.session, &self.model.grammars)?;
        self.recaller.iter_mut().for_each(|recaller| recaller.restart(save.state.remembered()));
        self.relink();
        Ok(())
    }

    /// Whether it was restored from the text of a save that another model file made, or with another file of an
    /// adapter, as after a patch.
    ///
    /// It then remembers the same words, but will not go on as the saved sequence would have.
    pub fn is_restored_from_text(&self) -> bool {
        self.is_from_text
    }
}

impl Prefix {
    /// Saves it with its KV cache and that of the prefixes beneath it, so that a game can ship its world already
    /// prefilled.
    ///
    /// This prefills it first, if need be, and blocks. [`PrefixPool::restore_prefix`] brings it back, on any backend.
    ///
    /// # Errors
    ///
    /// As [`flush`](Self::flush).
    pub fn save(&self) -> Result<Vec<u8>, Error> {
        save::save_prefix(&self.pooled)
    }
}

impl PrefixPool {
    /// Brings back a [saved prefix](Prefix::save), or finds it alive. It blocks, for about as long as hashing the bytes
    /// twice.
    ///
    /// If another model file made the save, only the text is used: the prefix's [status](Prefix::status) then says that
    /// it has yet to be prefilled. A KV cache cannot be checked against its text, so restore only what the game wrote.
    /// Its adapters are found as a [sequence's](crate::RestoreBuilder) are.
    ///
    /// # Errors
    ///
    /// [`Error::Save`] unless it is a whole saved prefix, [`Error::MissingAdapter`], and those of
    /// [`prefix`](Self::prefix).
    pub fn restore_prefix(&self, save: &[u8]) -> Result<Prefix, Error> {
        Ok(Prefix { pooled: save::restore_prefix(&self.pool, save)?, model: self.model.clone() })
    }
}

impl Turn {
    /// All of it as bytes, with its tool calls, for a game that keeps turns outside a sequence: in a queue, or after
    /// they were [forgotten](Sequence::take_forgotten).
    ///
    /// ```
    /// use superslm::Turn;
    ///
    /// let turn = Turn::user("The bridge is down.").spoken_by("Tobin").pinned();
    /// assert_eq!(Turn::restore(&turn.save())?, turn);
    /// # Ok::<(), superslm::Error>(())
    /// ```
    pub fn save(&self) -> Vec<u8> {
        save::save_turn(self)
    }

    /// Brings a [saved](Self::save) turn back. It holds only text, so it needs no model.
    ///
    /// # Errors
    ///
    /// [`Error::Save`] unless it is a whole saved turn.
    pub fn restore(save: &[u8]) -> Result<Self, Error> {
        save::restore_turn(save)
    }
}
