//! Reading and changing what a sequence remembers.

use super::transcript::Room;
use super::{Conversation, Said, Sequence, Work};
use crate::schedule::Counts;
use crate::{Error, Prefix, Turn};

impl Sequence {
    /// The turns that it remembers, oldest first, with the one under way as far as it has come.
    pub fn history(&self) -> Vec<Turn> {
        (0..self.conversation.transcript.entries().len()).map(|index| self.conversation.turn(index)).collect()
    }

    /// How many turns it has forgotten to make room, since it was built or reset.
    pub fn forgotten_turns(&self) -> usize {
        self.conversation.transcript.forgotten
    }

    /// How many more tokens fit before the sequence is full.
    pub fn free_tokens(&self) -> usize {
        let transcript = &self.conversation.transcript;
        transcript.free().min(transcript.size())
    }

    /// Adds a turn of the game's own, which the next steps read. The model does not reply to it.
    ///
    /// Like [`ask`](Self::ask), it may forget old turns.
    ///
    /// ```
    /// use superslm::Turn;
    ///
    /// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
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
        if self.conversation.speech().is_some() {
            return Err(Error::Busy);
        }
        let transcript = self.with_turn(Said::Told(turn))?.fitted(Some(Room { least: 0, wanted: 0 }))?;
        let mut conversation = Conversation::new(transcript);
        conversation.stream = self.conversation.stream.clone();
        self.take_up(conversation)
    }

    /// Removes the last turn, request and reply together, and returns it. If that is under way, it is cancelled.
    ///
    /// Feeds in a row are one turn, and this is the way to stop them. The K/V of the earlier turns is kept.
    pub fn undo(&mut self) -> Option<Turn> {
        let turn = self.conversation.turn(self.conversation.transcript.entries().len().checked_sub(1)?);
        let unfinished = self.conversation.speech().filter(|speech| speech.finish_reason.is_none());
        let counts = unfinished.map(|speech| speech.counts_before);
        self.conversation.transcript.pop();
        self.drop_work(counts);
        Some(turn)
    }

    /// Forgets every turn, as if it were new. It keeps its prefix, its settings and its memory.
    pub fn reset(&mut self) {
        self.conversation.transcript.clear();
        self.drop_work(Some(Counts::default()));
        self.reader.reset_guesser();
    }

    /// Makes a second sequence that stands exactly where this one does, in the middle of a reply too.
    ///
    /// It reserves as many tokens as this one, in the same pool, and nothing is read again. In a pool the two share
    /// their pages until one writes to them; without one, the pages are copied.
    ///
    /// ```
    /// use superslm::Request;
    ///
    /// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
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
        let mut fork = Self::resumed(self.reader.fork()?, self.conversation.clone(), self.is_from_text)?;
        if self.reader.unread() == 0 && self.conversation.awaited().is_none() {
            fork.reader.halt();
        }
        Ok(fork)
    }

    /// Moves the conversation onto another prefix, for a world that has changed. The next steps read it again there.
    ///
    /// A reply under way goes on from what it has said. The prefix may be in another pool, even on another backend, but
    /// its model must be the same file. If the model's context leaves less room after it, [`WhenFull`](crate::WhenFull)
    /// decides. The sequence keeps its own adapters, which another backend's model must have loaded too.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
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
        let (old, memory) = (&self.conversation, &prefix.pool.memory);
        if memory.model.identity() != old.transcript.model.identity() {
            return Err(Error::OtherModel);
        }
        let script = prefix.script.with_system(&memory.model, old.transcript.script.system.clone())?;
        let mut conversation = old.clone();
        conversation.transcript = old.transcript.laid_out(script, 0)?.fitted(old.room())?;
        if conversation.is_replying() && conversation.transcript.last_is_empty() {
            return Err(Error::EmptyPrompt);
        }
        conversation.transcript.move_to(&memory.model)?;
        conversation.reserve()?;
        let (base, capacity) =
            (prefix.base_for(&conversation.transcript.script), conversation.transcript.most_capacity());
        self.reader.move_to(memory, Some(base), capacity, conversation.result_values())?;
        self.conversation = conversation;
        self.queue_all();
        Ok(())
    }

    /// Brings the reader into line with a transcript that has lost turns. What is unread waits for the next request.
    fn drop_work(&mut self, counts: Option<Counts>) {
        let Self { reader, conversation, .. } = self;
        conversation.transcript.tell(reader);
        counts.into_iter().for_each(|counts| reader.revert_counts(counts));
        reader.halt();
        conversation.work = Work::None;
        conversation.stream.clear();
        conversation.kept.clear();
    }
}
