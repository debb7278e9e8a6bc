mod builder;
mod raw;
mod status;
mod turn;

use std::fmt;

pub use builder::SequenceBuilder;
pub use raw::Keep;
pub use status::{Status, Step};
use superslm_core::Goal;
use turn::Turn;

use crate::decoder::greedy;
use crate::engine::{Reader, Tape};
use crate::text::{self, Piece, TextStream, chat};
use crate::{Budget, Error, Model, Reply, Request, Saturation};

/// One character's conversation, or any other run of text. Made by [`Model::sequence`].
///
/// [`ask`](Self::ask) queues a turn, [`step`](Self::step) does the work, and [`take_text`](Self::take_text) and
/// [`take_reply`](Self::take_reply) give what has come of it. Each turn sees all those before it. Beneath that lies a
/// raw level, for base models and tools: [`feed`](Self::feed) and [`logits`](Self::logits).
///
/// A sequence can be dropped at any moment, and different sequences can be stepped on different threads at once.
pub struct Sequence {
    model: Model,
    reader: Box<dyn Reader>,
    tape: Tape,
    system: Option<String>,
    /// Tokens of the system turn, or of what the template puts in its place. Zero once a raw start has skipped that.
    opening: usize,
    /// Tokens allowed after the opening.
    allowance: usize,
    /// Whether the last chat reply still lacks its closing frame.
    reply_is_open: bool,
    work: Work,
    /// How many tokens had been read when the present work was queued.
    work_start: usize,
    stream: TextStream,
    kept: raw::Kept,
}

#[derive(Debug)]
enum Work {
    None,
    Feed,
    Turn(Turn),
}

impl Sequence {
    fn new(
        model: Model,
        reader: Box<dyn Reader>,
        tape: Tape,
        system: Option<String>,
        opening: usize,
        allowance: usize,
    ) -> Self {
        let (work, stream, kept) = (Work::None, TextStream::default(), raw::Kept::default());
        Self {
            model,
            reader,
            tape,
            system,
            opening,
            allowance,
            reply_is_open: false,
            work,
            work_start: 0,
            stream,
            kept,
        }
    }

    /// Queues a turn. It does no model work, and drops whatever was not taken of the reply before.
    ///
    /// Fails with [`Error::Busy`] during a reply, and with [`Error::TooLong`] if the turn leaves no room for one.
    pub fn ask(&mut self, request: impl Into<Request>) -> Result<(), Error> {
        let request = request.into();
        self.check_not_busy()?;
        let file = self.model.file();
        let prompt = if request.raw {
            self.encode_next(false, &[Piece::Plain(&request.text)])
        } else {
            let frames = file.frames().ok_or(Error::NoChatTemplate)?;
            self.encode_next(true, &chat::turn(frames, self.reply_is_open, &request.text))
        }?;
        if prompt.is_empty() {
            return Err(Error::EmptyPrompt);
        }
        let room = self.room_after(!request.raw, prompt.len() + 1)? + 1;
        self.reader.reserve(self.model.vocabulary_size())?;
        self.stream.restart(room.min(request.max_tokens), file.longest_token())?;

        let start = self.tape.tokens.len();
        self.enqueue(!request.raw, &prompt, Goal::Logits, 1);
        self.work = Work::Turn(Turn::new(start..start + prompt.len(), request.max_tokens, room));
        self.reply_is_open |= !request.raw;
        self.kept.clear();
        Ok(())
    }

    /// Does queued work until it is done or `budget` is spent. All model work happens here.
    ///
    /// On a GPU it submits that work, in one submission, and never waits: until the work is done, later calls return
    /// [`Step::InFlight`] at once and spend nothing. A call gets no further than one token of a reply, or about a
    /// thousand dispatches of a prompt.
    ///
    /// After an error nothing is lost, unless the GPU is: the next call takes up the work where this one stopped.
    pub fn step(&mut self, budget: &mut Budget) -> Result<Step, Error> {
        if !self.status().is_working() {
            return Ok(Step::Done);
        } else if budget.is_spent() {
            return Ok(Step::OutOfBudget);
        }
        let Self { model, reader, tape, work, stream, kept, .. } = self;
        reader.step(tape, budget, &mut |tape, results| {
            let Work::Turn(turn) = work else {
                kept.fill(results);
                *work = Work::None;
                return;
            };
            let vocabulary = model.file().vocabulary();
            turn.accept(&vocabulary, greedy(&results[..vocabulary.count()]), &mut tape.tokens, stream);
            if !turn.is_finished() {
                tape.queue(Goal::Logits, 1);
            }
        })
    }

    /// Blocks until the GPU has done what this sequence's steps gave it. On the CPU it returns at once.
    ///
    /// In a browser, where waiting is impossible, it fails with [`Error::WouldBlock`].
    pub fn wait(&mut self) -> Result<(), Error> {
        self.reader.wait()
    }

    /// Steps until the reply is done, and takes it. This blocks, so it suits tools and worker threads.
    ///
    /// In a browser it cannot wait for a GPU, and fails with [`Error::WouldBlock`].
    pub fn finish(&mut self) -> Result<Reply, Error> {
        if matches!(self.work, Work::Turn(_)) {
            self.flush()?;
        }
        self.take_reply().ok_or(Error::NothingAsked)
    }

    /// The reply's text that has come since the last call. It is always whole characters, and often empty.
    pub fn take_text(&mut self) -> String {
        self.stream.take().to_owned()
    }

    /// The reply, if it is finished. Each reply is given once.
    pub fn take_reply(&mut self) -> Option<Reply> {
        let Work::Turn(turn) = &self.work else { return None };
        let reply = turn.reply(&self.tape.tokens, self.stream.text())?;
        self.work = Work::None;
        Some(reply)
    }

    /// What the sequence is doing.
    pub fn status(&self) -> Status {
        match &self.work {
            Work::None => Status::Idle,
            Work::Turn(turn) if turn.is_finished() => Status::Finished,
            Work::Turn(turn) if turn.has_begun(&self.tape.tokens) => Status::Replying,
            Work::Feed | Work::Turn(_) => {
                Status::Reading { done: self.tape.read - self.work_start, total: self.tape.queued - self.work_start }
            }
        }
    }

    /// How many values were clamped while this sequence's tokens were read, up to the last finished prompt or token.
    pub fn saturation(&self) -> Saturation {
        self.tape.saturation
    }

    fn check_not_busy(&self) -> Result<(), Error> {
        let busy = match &self.work {
            Work::None => false,
            Work::Feed => self.kept.is_awaited(),
            Work::Turn(turn) => !turn.is_finished(),
        };
        if busy { Err(Error::Busy) } else { Ok(()) }
    }

    /// Whether the next input brings the opening with it. Raw text has none unless a system turn was given.
    fn opens(&self, chat: bool) -> bool {
        self.tape.tokens.is_empty() && (chat || self.system.is_some())
    }

    /// The tokens of `pieces`, after the opening if they bring it.
    fn encode_next(&self, chat: bool, pieces: &[Piece<'_>]) -> Result<Vec<u32>, Error> {
        let file = self.model.file();
        let frames = file.frames().filter(|_| self.opens(chat));
        let opening = frames.map(|frames| chat::opening(frames, self.system.as_deref())).unwrap_or_default();
        text::encode(file.vocabulary(), &[&opening, pieces].concat())
    }

    fn opening_after(&self, chat: bool) -> usize {
        if self.tape.tokens.is_empty() && !self.opens(chat) { 0 } else { self.opening }
    }

    fn capacity(&self, opening: usize) -> usize {
        self.model.context().min(opening + self.allowance)
    }

    /// The tokens that would be left after `needed` more.
    fn room_after(&self, chat: bool, needed: usize) -> Result<usize, Error> {
        let available = self.capacity(self.opening_after(chat)) - self.tape.tokens.len();
        available.checked_sub(needed).ok_or(Error::TooLong { needed, available })
    }

    fn enqueue(&mut self, chat: bool, tokens: &[u32], goal: Goal, results: usize) {
        if !tokens.is_empty() {
            self.opening = self.opening_after(chat);
        }
        if !self.status().is_working() {
            self.work_start = self.tape.read;
        }
        self.tape.tokens.extend_from_slice(tokens);
        self.tape.queue(goal, results);
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tokens = self.tape.tokens.len();
        f.debug_struct("Sequence").field("status", &self.status()).field("tokens", &tokens).finish_non_exhaustive()
    }
}
