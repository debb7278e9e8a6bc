mod builder;
mod conversation;
mod history;
mod raw;
mod speech;
mod status;
mod thought;
mod transcript;

use std::fmt;

pub(crate) use builder::Home;
pub use builder::{SequenceBuilder, WhenFull};
pub(crate) use conversation::{Conversation, Work};
pub use raw::Keep;
pub(crate) use raw::MAX_RESULTS;
use sha2::{Digest as _, Sha256};
pub(crate) use speech::Speech;
pub use status::{Status, Step};
pub(crate) use thought::Marks;
use transcript::Room;
pub(crate) use transcript::{Entry, Passing, Said, Transcript};

use crate::schedule::{self, Member, Reader};
use crate::{Adapter, Budget, Error, FinishReason, Model, Priority, Reply, Request, Saturation, adapter};

/// One character's conversation, or any other run of text. Made by a [`SequenceBuilder`].
///
/// [`ask`](Self::ask) queues a turn, [`step`](Self::step) or a [`Cast`](crate::Cast) does the work, and
/// [`take_text`](Self::take_text) and [`take_reply`](Self::take_reply) give what has come of it. Each turn sees all those
/// before it, and reuses their K/V. Beneath that lies a raw level, for base models and tools: [`feed`](Self::feed) and
/// [`logits`](Self::logits).
///
/// A sequence can be [saved](Self::save) or dropped at any moment, and different sequences can be stepped on different
/// threads at once.
///
/// ```
/// use superslm::Request;
///
/// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
/// let mut mara = model.sequence().system("You are Mara, a smith.").build()?;
/// for question in ["Can you mend this sword?", "What will it cost?"] {
///     mara.ask(Request::new(question).max_tokens(20))?;
///     println!("{}", mara.finish()?.text());
/// }
/// assert_eq!(mara.history().len(), 2);
/// # Ok::<(), superslm::Error>(())
/// ```
pub struct Sequence {
    pub(crate) reader: Reader,
    pub(crate) conversation: Conversation,
    pub(crate) is_from_text: bool,
}

impl Sequence {
    /// Queues a turn. It does no model work, and drops whatever was not taken of the reply before.
    ///
    /// If the turn does not fit beside the old ones, [`WhenFull`] decides.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] during a reply; [`Error::TooLong`] if the turn would not fit even alone; [`Error::Full`] if it
    /// may not forget. For a request that cannot be met: [`Error::NoChatTemplate`], [`Error::CannotThink`],
    /// [`Error::LimitTooLow`], [`Error::Decoder`], [`Error::OtherModel`], [`Error::EmptyPrompt`] or
    /// [`Error::OutOfRange`].
    pub fn ask(&mut self, request: impl Into<Request>) -> Result<(), Error> {
        let request = request.into();
        let (decoder, mut guide) = request.decoding(&self.conversation.transcript)?;
        let least = guide.as_mut().map_or(0, |guide| guide.matcher.tokens_to_end());
        let (said, ending) = request.into_turn(least)?;
        let (thought_tokens, transcript) = (said.thought_tokens().unwrap_or(0), self.with_turn(said)?);
        let marks = Marks::of(&transcript)?;
        let least = least.max(1) + marks.as_ref().map_or(0, Marks::len);
        let wanted = transcript.reply_room(ending.max_tokens) + thought_tokens.min(transcript.size() / 4);
        let mut conversation = Conversation::new(transcript.fitted(Some(Room { least, wanted }))?);
        let speech = Speech::new(ending, decoder, guide, self.reader.counts);
        conversation.work = Work::Reply(Box::new(Speech { is_thinking: marks.is_some(), marks, ..speech }));
        self.take_up(conversation)
    }

    /// Does queued work until it is done or `budget` is spent. All model work happens here, or in a
    /// [`Cast`](crate::Cast), of which this is the case with one member.
    ///
    /// On a GPU it submits that work and never waits: until the work is done, later calls return [`Step::InFlight`] at
    /// once. A call gets no further than one token of a reply, or about a thousand dispatches of a prompt.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] or [`Error::ParallelFor`], and on a GPU [`Error::OutOfVideoMemory`] or
    /// [`Error::DeviceLost`]. Nothing is lost, unless the GPU is: the next call takes up the work where this one
    /// stopped.
    pub fn step(&mut self, budget: &mut Budget) -> Result<Step, Error> {
        let step = schedule::run(&mut [self.as_member()], budget);
        self.take_error().map_or(Ok(step), Err)
    }

    /// Blocks until a step could do more than return [`Step::InFlight`]. Usually, on the CPU, that is at once.
    ///
    /// # Errors
    ///
    /// [`Error::WouldBlock`] in a browser, where waiting is impossible, and [`Error::DeviceLost`].
    pub fn wait(&mut self) -> Result<(), Error> {
        Ok(self.reader.wait()?)
    }

    /// Steps until no work is left. This blocks, as [`finish`](Self::finish) does.
    ///
    /// # Errors
    ///
    /// Those of [`step`](Self::step) and [`wait`](Self::wait).
    pub fn flush(&mut self) -> Result<(), Error> {
        while self.step(&mut Budget::unlimited())?.is_working() {
            self.wait()?;
        }
        Ok(())
    }

    /// Steps until the reply is done, and takes it. This blocks, so it suits tools and worker threads.
    ///
    /// # Errors
    ///
    /// [`Error::NothingAsked`] if no reply is under way or waiting, and those of [`flush`](Self::flush).
    pub fn finish(&mut self) -> Result<Reply, Error> {
        if self.conversation.is_replying() {
            self.flush()?;
        }
        self.take_reply().ok_or(Error::NothingAsked)
    }

    /// The reply's text that has come since the last call. It is always whole characters, and often empty.
    ///
    /// What could be the start of a [stop string](Request::stop) is held back until it is known not to be.
    pub fn take_text(&mut self) -> String {
        self.conversation.stream.take().to_owned()
    }

    /// All that the model has [thought](Request::think) so far for the reply under way, until that reply is taken.
    pub fn thought(&self) -> String {
        self.conversation.thought()
    }

    /// The reply, if it is finished. Each reply is given once.
    pub fn take_reply(&mut self) -> Option<Reply> {
        let reply = self.conversation.take_reply()?;
        self.conversation.transcript.tell(&mut self.reader);
        Some(reply)
    }

    /// Why its [status](Self::status) is [`Status::Failed`]. Once that is taken, the next step tries the work again.
    pub fn take_error(&mut self) -> Option<Error> {
        self.reader.take_error()
    }

    /// Ends the reply under way where it stands, with [`FinishReason::Interrupted`]. What was said stays in the history.
    ///
    /// Says whether there was one.
    ///
    /// ```
    /// use superslm::{Budget, FinishReason};
    ///
    /// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
    /// # let mut mara = model.sequence().build()?;
    /// mara.ask("Tell me everything.")?;
    /// mara.step(&mut Budget::layers(40))?;
    /// // The player walks away.
    /// assert!(mara.interrupt());
    /// assert_eq!(mara.finish()?.finish_reason(), FinishReason::Interrupted);
    /// # Ok::<(), superslm::Error>(())
    /// ```
    pub fn interrupt(&mut self) -> bool {
        let Some(mut speaker) = self.conversation.speaker() else { return false };
        speaker.finish(FinishReason::Interrupted);
        self.reader.halt();
        true
    }

    /// Whether the reply so far is a whole document of its [schema](Request::schema), as a finished one is unless it
    /// was interrupted. It is false without a schema, and once the reply has been taken.
    pub fn is_complete(&self) -> bool {
        self.conversation
            .speech()
            .and_then(|speech| speech.guide.as_ref())
            .is_some_and(|guide| guide.matcher.is_complete())
    }

    /// Forgets the turn under way, its request too, and says whether there was one. No reply comes of it.
    ///
    /// Old turns that were forgotten to make room for it do not come back.
    pub fn cancel(&mut self) -> bool {
        self.conversation.is_replying() && self.undo().is_some()
    }

    /// What the sequence is doing.
    pub fn status(&self) -> Status {
        let Self { reader, conversation, .. } = self;
        let has_spoken = !(conversation.transcript.given().is_empty() && conversation.transcript.thought().is_empty());
        if reader.failure.is_some() {
            Status::Failed
        } else if conversation.finish_reason().is_some() {
            Status::Finished
        } else if conversation.is_replying() && has_spoken && reader.is_speaking() {
            if conversation.is_thinking() { Status::Thinking } else { Status::Replying }
        } else if conversation.awaited().is_some() || reader.unread() > 0 {
            let (done, total) = reader.progress();
            Status::Reading { done, total }
        } else if reader.is_exporting() {
            Status::Saving
        } else {
            Status::Idle
        }
    }

    /// The model that it runs on.
    pub fn model(&self) -> &Model {
        self.reader.model()
    }

    /// Its share of a [`Cast`](crate::Cast)'s batches.
    pub fn priority(&self) -> Priority {
        self.reader.priority
    }

    /// Changes that, at any moment.
    pub fn set_priority(&mut self, priority: Priority) {
        self.reader.priority = priority;
    }

    /// The adapter that its next turn is read and answered with.
    pub fn adapter(&self) -> Option<&Adapter> {
        self.conversation.transcript.adapter.as_ref()
    }

    /// Switches to another adapter, or to `None`, from the next turn on. It takes microseconds.
    ///
    /// Nothing is read again: the prefix and the earlier turns keep the adapters that read them, and so does a reply
    /// under way. The sequence's own [system text](SequenceBuilder::system) goes with its oldest turn.
    ///
    /// # Errors
    ///
    /// [`Error::OtherModel`] or [`Error::MissingAdapter`] unless it is loaded for this model.
    pub fn set_adapter<'a>(&mut self, adapter: impl Into<Option<&'a Adapter>>) -> Result<(), Error> {
        self.conversation.transcript.adapter = adapter::on(adapter.into(), self.model())?;
        Ok(())
    }

    /// How many values were clamped in its prefix and in all that it has read, up to its last token or finished feed.
    ///
    /// The counts go with it through forks and saves. A cancelled turn adds nothing, and neither does a restore.
    pub fn saturation(&self) -> Saturation {
        self.reader.counts.total
    }

    /// A hash for lockstep peers to compare: of the model, of every token so far and its adapter, and of how the
    /// reply stands.
    ///
    /// On the CPU, peers who make the same calls with the same [layer budgets](Budget::layers) have the same digests
    /// after every call. Between turns it is the same under any budget and on any backend. It takes microseconds.
    pub fn digest(&self) -> [u8; 32] {
        let Self { conversation, .. } = self;
        let standing =
            conversation.speech().map_or(0, |speech| speech.finish_reason.map_or(1, |reason| 2 + reason as u8));
        let start = Sha256::new().chain_update(conversation.transcript.model.identity()).chain_update([standing]);
        conversation.transcript.adapters().hash(start, conversation.transcript.runs()).finalize().into()
    }

    pub(crate) fn has_work(&self) -> bool {
        self.reader.has_work()
    }

    pub(crate) fn as_member(&mut self) -> Member<'_> {
        Member::new(&mut self.reader, &mut self.conversation)
    }

    fn check_not_busy(&self) -> Result<(), Error> {
        if self.conversation.awaited().is_some_and(|(_, rows)| rows > 0) { Err(Error::Busy) } else { Ok(()) }
    }

    /// The transcript with one more turn, which may not fit.
    fn with_turn(&self, said: Said) -> Result<Transcript, Error> {
        self.check_not_busy()?;
        let mut transcript = self.conversation.closed_transcript();
        transcript.begin(said)?;
        if transcript.last_is_empty() { Err(Error::EmptyPrompt) } else { Ok(transcript) }
    }

    /// Replaces the conversation, and queues all of it that is unread. If that fails, nothing has changed.
    fn take_up(&mut self, mut conversation: Conversation) -> Result<(), Error> {
        make_room(&mut self.reader, &mut conversation)?;
        self.conversation = conversation;
        self.queue_all();
        Ok(())
    }

    /// A sequence that goes on from where `conversation` stands.
    pub(crate) fn resumed(
        mut reader: Reader,
        mut conversation: Conversation,
        is_from_text: bool,
    ) -> Result<Self, Error> {
        make_room(&mut reader, &mut conversation)?;
        let mut sequence = Self { reader, conversation, is_from_text };
        sequence.queue_all();
        Ok(sequence)
    }

    fn queue_all(&mut self) {
        self.conversation.transcript.tell(&mut self.reader);
        // Forgetting may have left fewer tokens counted than when the turn was asked.
        if let Work::Reply(speech) = &mut self.conversation.work {
            speech.counts_before.tokens = speech.counts_before.tokens.min(self.reader.counts.tokens);
        }
        match self.conversation.finish_reason() {
            // Its context, if it has one, is about to go, so reading it would be wasted.
            Some(_) => self.reader.halt(),
            None if self.conversation.is_replying() => self.reader.queue_for_reply(),
            None => self.reader.queue(self.conversation.awaited()),
        }
    }
}

/// Reserves all that the conversation's work under way can need.
fn make_room(reader: &mut Reader, conversation: &mut Conversation) -> Result<(), Error> {
    conversation.reserve()?;
    reader.reserve_results(conversation.result_values())
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tokens = self.conversation.transcript.len();
        f.debug_struct("Sequence").field("status", &self.status()).field("tokens", &tokens).finish_non_exhaustive()
    }
}
