//! Reading and changing what a sequence remembers.

use super::prefix::Prefix;
use super::sequence::Sequence;
use crate::chat::Turn;
use crate::error::Error;
use crate::generate::Session;
use crate::scheduler::Home;

impl Sequence {
    /// The turns that it remembers, oldest first, with the one under way as far as it has come.
    ///
    /// Turns that make room for a request stay here until its reply is taken, because cancelling it would bring them
    /// back.
    pub fn history(&self) -> Vec<Turn> {
        self.session.conversation.history()
    }

    /// How many turns it has forgotten to make room, since it was built or reset. Taking them does not lower this.
    pub fn forgotten_turns(&self) -> usize {
        self.session.conversation.transcript.forgotten.count
    }

    /// The turns that it has forgotten since the last call, in the order that they went, to log or to summarise.
    ///
    /// ```
    /// use superslm::Turn;
    ///
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// let mut mara = model.sequence().tokens(100).build()?;
    /// for day in 1..=20 {
    ///     mara.add_turn(Turn::user(format!("It is day {day}.")))?;
    /// }
    /// let diary = mara.take_forgotten();
    /// assert_eq!(diary[0].request(), Some("It is day 1."));
    /// assert_eq!(diary.len() + mara.history().len(), 20);
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// Until they are taken, their text stays in the sequence and in its saves. A game that has no use for them should
    /// take them now and then, to keep its saves small.
    pub fn take_forgotten(&mut self) -> Vec<Turn> {
        self.session.conversation.transcript.forgotten.take()
    }

    /// Says whether the turn at `index` of its [history](Self::history) is pinned. A pinned turn is never forgotten to
    /// make room, but [`undo`](Self::undo) and [`reset`](Self::reset) still remove it.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let mut mara = model.sequence().build()?;
    /// mara.ask(superslm::Request::new("My name is Wren.").max_tokens(8))?;
    /// mara.finish()?;
    /// mara.set_pinned(mara.history().len() - 1, true)?;
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// Pinned turns keep their tokens, so fewer are left for the rest. When they leave no room for a new turn, that
    /// turn fails with [`Error::Full`].
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchTurn`], and [`Error::Busy`] during a reply and until that has been [taken](Self::take_reply).
    pub fn set_pinned(&mut self, index: usize, is_pinned: bool) -> Result<(), Error> {
        self.session.set_pinned(index, is_pinned)
    }

    /// The prefix that it is on, if it is on one.
    pub fn prefix(&self) -> Option<Prefix> {
        let Home::Prefix(pooled) = &self.session.home else { return None };
        Some(Prefix { pooled: pooled.clone(), model: self.model.clone() })
    }

    /// How many more tokens fit before the sequence is full.
    pub fn free_tokens(&self) -> usize {
        let transcript = &self.session.conversation.transcript;
        transcript.free().min(transcript.size())
    }

    /// Adds a turn of the game's own, which the next steps prefill. The model does not reply to it.
    ///
    /// Like [`ask`](Self::ask), it may forget old turns.
    ///
    /// ```
    /// use superslm::Turn;
    ///
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let mut mara = model.sequence().build()?;
    /// mara.add_turn(Turn::new("Good morning!", "Wipe your boots."))?;
    /// assert_eq!(mara.history()[0].reply(), Some("Wipe your boots."));
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] during a reply and until that has been [taken](Self::take_reply), and [`Error::TooLong`] or
    /// [`Error::Full`] if it does not fit.
    /// [`Error::NoChatTemplate`] if the model has none.
    pub fn add_turn(&mut self, turn: Turn) -> Result<(), Error> {
        self.session.add_turn(turn).map(|()| self.relink())
    }

    /// Removes the last turn, request and reply together, and returns it. If that is under way, it is
    /// [cancelled](Self::cancel).
    ///
    /// Feeds in a row are one turn, and this is the way to stop them. The KV cache of the earlier turns is kept.
    pub fn undo(&mut self) -> Option<Turn> {
        self.stopping(Session::undo)
    }

    /// Drops every turn, the forgotten ones and its memories too, as if it were new. It keeps its prefix, its settings
    /// and its reserved tokens.
    pub fn reset(&mut self) {
        self.recaller.iter_mut().for_each(|recaller| recaller.restart(0));
        self.stopping(Session::reset);
    }

    /// Makes a second sequence that stands exactly where this one does, in the middle of a reply too.
    ///
    /// It reserves as many tokens as this one, in the same pool, and nothing is prefilled again. The two share their
    /// pages until one writes to them. Only on a GPU and without a pool are they copied, by the device.
    ///
    /// ```
    /// use superslm::Request;
    ///
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let mut mara = model.sequence().build()?;
    /// // Both answers are ready before the player has chosen.
    /// let mut other = mara.fork()?;
    /// mara.ask(Request::new("I will pay.").max_tokens(8))?;
    /// other.ask(Request::new("I will not.").max_tokens(8))?;
    /// let answers = [mara.finish()?, other.finish()?];
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::PoolFull`], or without a pool [`Error::OutOfMemory`].
    pub fn fork(&self) -> Result<Self, Error> {
        let recaller = self.recaller.as_ref().map(|recaller| recaller.fork());
        Ok(Self::new(self.session.fork()?, self.model.clone(), self.is_from_text, self.link.as_ref(), recaller))
    }

    /// Moves the conversation onto another prefix, for a world that has changed. The next steps prefill it again there.
    ///
    /// A reply under way goes on from what it has said. The prefix may be in another pool, even on another backend, but
    /// its model must be the same file. If the model's context leaves less room after it, [`WhenFull`](crate::WhenFull)
    /// decides. The sequence keeps its own adapters, which another backend's model must have loaded too.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let pool = superslm::PrefixPool::builder(&model).tokens(1000).build()?;
    /// let mut mara = pool.prefix("The town is at peace.")?.sequence().tokens(256).build()?;
    /// mara.rebase(&pool.prefix("The town is under siege.")?)?;
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OtherModel`], [`Error::MissingAdapter`], [`Error::PoolFull`], and [`Error::TooLong`] or
    /// [`Error::Full`] if it cannot fit.
    /// [`Error::EmptyPrompt`] if a reply under way would have nothing before it.
    pub fn rebase(&mut self, prefix: &Prefix) -> Result<(), Error> {
        self.session.rebase(&prefix.pooled)?;
        self.model = prefix.model.clone();
        self.relink();
        Ok(())
    }
}
