use std::fmt;

use superslm_core::Saturation;

use super::model::Model;
use super::recaller::Recaller;
use super::request::Request;
use crate::background::Link;
use crate::chat::ToolCall;
use crate::error::Error;
use crate::generate::{Decoder, Reply, Session, Status};
use crate::scheduler::{Budget, Priority, Step};
use crate::weights::Adapter;

/// One character's conversation, or any other run of text. Made by a [`SequenceBuilder`](crate::SequenceBuilder).
///
/// ```
/// use superslm::Request;
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// let mut mara = model.sequence().system("You are Mara, a smith.").build()?;
/// for question in ["Can you mend this sword?", "What will it cost?"] {
///     mara.ask(Request::new(question).max_tokens(20))?;
///     println!("{}", mara.finish()?.text());
/// }
/// assert_eq!(mara.history().len(), 2);
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// [`ask`](Self::ask) queues a turn, [`step`](Self::step) or a [`Cast`](crate::Cast) does the work, and
/// [`take_text`](Self::take_text) and [`take_reply`](Self::take_reply) give what has come of it. Each turn sees all
/// those before it, and reuses their KV cache. Beneath that lies a raw level, for base models and tools:
/// [`feed`](Self::feed) and [`logits`](Self::logits).
///
/// A sequence can be [saved](Self::save) or dropped at any moment, and different sequences can be stepped on different
/// threads at once. Dropping one that is in no pool blocks while the system takes its memory back, so a game that drops
/// characters during play should keep them in a [`PrefixPool`](crate::PrefixPool).
pub struct Sequence {
    /// If its model runs in the background.
    pub(super) link: Option<Link>,
    pub(super) session: Session,
    pub(super) model: Model,
    pub(super) is_from_text: bool,
    /// If it knows or remembers, and why that has stopped in a cast.
    pub(super) recaller: Option<Box<dyn Recaller>>,
    pub(super) recall_failure: Option<Error>,
}

impl Sequence {
    /// A fork has the link of its `parent`.
    pub(super) fn new(
        mut session: Session,
        model: Model,
        is_from_text: bool,
        parent: Option<&Link>,
        mut recaller: Option<Box<dyn Recaller>>,
    ) -> Self {
        recaller.iter_mut().for_each(|recaller| recaller.sync(&mut session));
        let link = model.background.as_ref().map(|background| Link::new(background, &mut session.state, parent));
        Self { link, session, model, is_from_text, recaller, recall_failure: None }
    }

    /// Whether its request waits for a search.
    pub(super) fn is_recalling(&self) -> bool {
        self.session.conversation.query().is_some()
    }

    /// Works on that search, if there is one.
    pub(super) fn step_recall(&mut self, budget: &mut Budget) -> Result<Step, Error> {
        match self.recaller.as_mut().filter(|_| self.session.conversation.query().is_some()) {
            Some(recaller) => recaller.recall(&mut self.session, budget),
            None => Ok(Step::Done),
        }
    }

    /// Embeds what it knows and remembers, when it has nothing else to do.
    pub(super) fn prepare_recall(&mut self, budget: &mut Budget) -> Step {
        self.recaller.as_mut().map_or(Step::Done, |recaller| recaller.prepare(&self.session, budget))
    }

    /// Follows every call that may have changed its turns or moved its KV cache. Forgotten turns then become memories,
    /// and a background thread lets go of the old cache.
    pub(super) fn relink(&mut self) {
        self.recaller.iter_mut().for_each(|recaller| recaller.sync(&mut self.session));
        self.recall_failure.take_if(|_| self.session.conversation.query().is_none());
        if self.link.as_ref().is_none_or(Link::is_outdated) {
            (self.link, self.session.state.is_stand_in) = (None, false);
            self.link =
                self.model.background.as_ref().map(|background| Link::new(background, &mut self.session.state, None));
        }
    }

    /// Does something that may end a reply. A background thread is told at once, since the game may never step again.
    pub(super) fn stopping<T>(&mut self, stop: impl FnOnce(&mut Session) -> T) -> T {
        let (had_work, outcome) = (self.session.state.has_work(), stop(&mut self.session));
        self.relink();
        if let Some(link) = self.link.as_mut().filter(|_| had_work) {
            link.send_changes(&mut self.session);
        }
        outcome
    }

    /// Queues a turn. It does no model work, and drops whatever was not taken of the reply before.
    ///
    /// If the turn does not fit beside the old ones, [`WhenFull`](crate::WhenFull) decides.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] during a reply; [`Error::TooLong`] if the turn would not fit even alone; [`Error::Full`] if it
    /// may not forget. For a request that cannot be met: [`Error::NoChatTemplate`], [`Error::CannotThink`],
    /// [`Error::LimitTooLow`], [`Error::UndeclaredTool`], [`Error::Conflict`], [`Error::Schema`],
    /// [`Error::Decoder`], [`Error::OtherModel`], [`Error::EmptyPrompt`] or
    /// [`Error::OutOfRange`].
    ///
    /// [`Error::PoolFull`] only if the model's chat template writes the system prompt differently for a request that
    /// [thinks](Request::think). Such a request cannot share the prefix, so it needs room for its own copy.
    pub fn ask(&mut self, request: impl Into<Request>) -> Result<(), Error> {
        // First, so that a request that waits in a game's queue is not refused before its turn.
        self.session.check_not_busy()?;
        let (input, generation) = request.into().into_turn(&self.session)?;
        self.session.ask(input, generation, &self.model.grammars).map(|()| self.relink())
    }

    /// Gives the model the `result` of one of the last reply's [calls](Reply::tool_calls). Like a player's text, a
    /// result is never tokenized as a control token.
    ///
    /// Once every call has its result, this returns `true` and the character goes on, as after [`ask`](Self::ask). The
    /// new reply has the settings and the context of the request, and may call tools again. After 16 calls it has to
    /// speak. All of this is one turn, so [`cancel`](Self::cancel) and [`undo`](Self::undo) remove the calls too.
    ///
    /// A call need not be answered. It stays in the history without a result, and it is too late to answer it once
    /// another turn follows. If that turn's reply has been taken, an [`undo`](Self::undo) does not change this.
    ///
    /// # Errors
    ///
    /// [`Error::Busy`] until the reply has been [taken](Self::take_reply), [`Error::NoSuchCall`] unless the last turn
    /// waits for this result, and [`Error::TooLong`] or [`Error::Full`] if it does not fit.
    pub fn answer_tool(&mut self, call: &ToolCall, result: impl Into<String>) -> Result<bool, Error> {
        self.session.answer_tool(call, result.into(), &self.model.grammars).inspect(|_| self.relink())
    }

    /// Does queued work until it is done or `budget` is spent. All model work happens here, or in a
    /// [`Cast`](crate::Cast), of which this is the case with one member.
    ///
    /// **Step it in every frame, even when it has no work.** It then prepares for the next request, so that the first
    /// word comes sooner. Its [status](Self::status) stays [`Status::Idle`] meanwhile.
    ///
    /// In the [background](crate::ModelBuilder::background) it only hands over requests and takes results, and uses
    /// none of the budget.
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
        self.recall_failure.take().map_or(Ok(()), Err)?;
        let recalled = self.step_recall(budget)?;
        let was_waited_for = self.session.state.is_waited_for();
        let step = match &mut self.link {
            Some(link) => {
                link.exchange(&mut self.session);
                let is_working = link.is_working(&self.session.state, was_waited_for);
                self.take_error().map_or(Ok(if is_working { Step::InFlight } else { Step::Done }), Err)?
            }
            None if recalled.is_working() => recalled,
            None => self.session.step(budget)?,
        };
        Ok(match step {
            _ if recalled.is_working() => recalled,
            Step::Done if !was_waited_for => self.prepare_recall(budget),
            step => step,
        })
    }

    /// Blocks until a step could do more than return [`Step::InFlight`]. On the CPU that is usually at once, unless the
    /// model runs in the background.
    ///
    /// # Errors
    ///
    /// [`Error::WouldBlock`] in a browser, where waiting is impossible, and [`Error::DeviceLost`].
    pub fn wait(&mut self) -> Result<(), Error> {
        let is_recalling = self.is_recalling();
        if let Some(recaller) = self.recaller.as_mut().filter(|_| is_recalling || !self.session.state.is_waited_for()) {
            recaller.wait()?;
        }
        if is_recalling {
            return Ok(());
        }
        match &mut self.link {
            Some(link) => link.wait(&mut self.session),
            None => self.session.state.wait()?,
        }
        Ok(())
    }

    /// Steps until no work is left. Unless that was a reply, a feed or a save, it prepares for the next request too.
    /// This blocks, as [`finish`](Self::finish) does.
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
        if self.session.conversation.is_replying() {
            self.flush()?;
        }
        self.take_reply().ok_or(Error::NothingAsked)
    }

    /// The reply's text that has come since the last call. It is always whole characters, and often empty.
    ///
    /// What could be the start of a [stop string](Request::stop) is held back until it is known not to be, and
    /// so is a word that could be [banned](Request::bans). Tool calls never come here.
    pub fn take_text(&mut self) -> String {
        self.session.conversation.stream.take().to_owned()
    }

    /// The reply's next whole sentence, without the white space around it: for speech synthesis. Once the reply has
    /// finished, whatever is left counts as one. It counts apart from [`take_text`](Self::take_text), so a game can use
    /// both.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let mut mara = model.sequence().build()?;
    /// # mara.ask(superslm::Request::new("Hello").max_tokens(8))?;
    /// mara.step(&mut superslm::Budget::layers(40))?;
    /// while let Some(sentence) = mara.take_sentence() {
    ///     println!("say: {sentence}");
    /// }
    /// # Ok::<(), superslm::Error>(())
    /// ```
    pub fn take_sentence(&mut self) -> Option<String> {
        self.session.conversation.stream.take_sentence(&self.model.weights().vocabulary()).map(str::to_owned)
    }

    /// All that the model has [thought](Request::think) so far for the reply under way, until that reply is taken.
    pub fn thought(&self) -> String {
        self.session.conversation.thought()
    }

    /// The reply, if it is finished. Each reply is given once.
    pub fn take_reply(&mut self) -> Option<Reply> {
        self.session.take_reply().inspect(|_| self.relink())
    }

    /// Why its [status](Self::status) is [`Status::Failed`]. Once that is taken, the next step tries the work again.
    pub fn take_error(&mut self) -> Option<Error> {
        self.recall_failure.take().or_else(|| self.session.state.take_error())
    }

    /// Ends the reply under way where it stands, with [`FinishReason::Interrupted`](crate::FinishReason::Interrupted).
    /// What was said stays in the history. If nothing was, old turns that made room for the request come back as far as
    /// they fit.
    ///
    /// Says whether there was one.
    ///
    /// ```
    /// use superslm::{Budget, FinishReason};
    ///
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let mut mara = model.sequence().build()?;
    /// mara.ask("Tell me everything.")?;
    /// mara.step(&mut Budget::layers(40))?;
    /// // The player walks away.
    /// assert!(mara.interrupt());
    /// assert_eq!(mara.finish()?.finish_reason(), FinishReason::Interrupted);
    /// # Ok::<(), superslm::Error>(())
    /// ```
    pub fn interrupt(&mut self) -> bool {
        self.stopping(Session::interrupt)
    }

    /// Whether the reply so far is a whole document of its [schema](Request::schema), as a finished one is unless it
    /// was interrupted. It is false without a schema, and once the reply has been taken.
    pub fn is_complete(&self) -> bool {
        let constraint = self.session.conversation.generation().and_then(|generation| generation.constraint.as_ref());
        constraint.is_some_and(|constraint| !constraint.is_of_calls() && constraint.matcher.is_complete())
    }

    /// Forgets the turn under way, its request too, and says whether there was one. No reply comes of it.
    ///
    /// Old turns that made room for it come back.
    pub fn cancel(&mut self) -> bool {
        self.session.conversation.is_replying() && self.undo().is_some()
    }

    /// What the sequence is doing.
    pub fn status(&self) -> Status {
        if self.recall_failure.is_some() { Status::Failed } else { self.session.status() }
    }

    /// The model that it runs on.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Its share of a [`Cast`](crate::Cast)'s batches.
    pub fn priority(&self) -> Priority {
        self.session.state.priority
    }

    /// Changes that, at any moment.
    pub fn set_priority(&mut self, priority: Priority) {
        self.session.state.priority = priority;
    }

    /// How its tokens are picked, unless a request says otherwise.
    pub fn decoder(&self) -> &Decoder {
        &self.session.conversation.decoder
    }

    /// Changes that, from the next request on.
    ///
    /// # Errors
    ///
    /// [`Error::Decoder`] or [`Error::OutOfRange`] for a setting that cannot be.
    pub fn set_decoder(&mut self, decoder: Decoder) -> Result<(), Error> {
        decoder.check(self.model.weights())?;
        self.session.conversation.decoder = decoder;
        Ok(())
    }

    /// The adapter that its next turn is prefilled and answered with.
    pub fn adapter(&self) -> Option<&Adapter> {
        self.session.conversation.transcript.adapter.as_ref()
    }

    /// Switches to another adapter, or to `None`, from the next turn on. It takes microseconds.
    ///
    /// Nothing is prefilled again: the prefix and the earlier turns keep the adapters that they had, and so does a
    /// reply under way. The sequence's own [system prompt](crate::SequenceBuilder::system) goes with its oldest turn.
    ///
    /// # Errors
    ///
    /// [`Error::OtherModel`] or [`Error::MissingAdapter`] unless it is loaded for this model.
    pub fn set_adapter<'a>(&mut self, adapter: impl Into<Option<&'a Adapter>>) -> Result<(), Error> {
        self.session.conversation.transcript.adapter = self.model.weights().own_adapter(adapter.into())?;
        Ok(())
    }

    /// How many values were clamped in its prefix and in all its own tokens, up to its last token or finished feed.
    ///
    /// The counts go with it through forks and saves. A cancelled turn adds nothing, and neither does a restore.
    pub fn saturation(&self) -> Saturation {
        self.session.state.saturation.counts.total
    }

    /// A hash for lockstep peers to compare: of the model, of every token so far and its adapter, and of how the
    /// reply stands.
    ///
    /// On the CPU, peers who make the same calls with the same [layer budgets](Budget::layers) have the same digests
    /// after every call. Between turns it is the same under any budget and on any backend. It takes microseconds.
    pub fn digest(&self) -> [u8; 32] {
        self.session.digest()
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tokens = self.session.conversation.transcript.len();
        f.debug_struct("Sequence").field("status", &self.status()).field("tokens", &tokens).finish_non_exhaustive()
    }
}
