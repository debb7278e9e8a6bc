mod builder;
mod raw;
mod reader;
mod turn;

use std::fmt;
use std::task::Poll;

pub use builder::SequenceBuilder;
pub use raw::Keep;
pub(crate) use reader::Device;
use reader::Reader;
use superslm_core::{Backend, Goal, Pass};
use superslm_cpu::{Cpu, CpuPass};
use turn::Turn;

use crate::text::{self, Piece, TextStream, chat};
use crate::{Budget, Error, Model, Reply, Request, Saturation};

/// What a [`Sequence`] is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It has no work.
    Idle,
    /// It is reading a prompt, or tokens that it was fed.
    #[non_exhaustive]
    Reading {
        /// Tokens read so far.
        done: usize,
        /// Tokens to read in all.
        total: usize,
    },
    /// It is writing a reply.
    Replying,
    /// A reply waits for [`Sequence::take_reply`].
    Finished,
}

impl Status {
    /// Whether [`Sequence::step`] has work to do.
    pub fn is_working(self) -> bool {
        matches!(self, Self::Reading { .. } | Self::Replying)
    }
}

/// One character's conversation, or any other run of text. Made by [`Model::sequence`].
///
/// [`ask`](Self::ask) queues a turn, [`step`](Self::step) does the work, and [`take_text`](Self::take_text) and
/// [`take_reply`](Self::take_reply) give what has come of it. Each turn sees all those before it. Beneath that lies a
/// raw level, for base models and tools: [`feed`](Self::feed) and [`logits`](Self::logits).
///
/// A sequence can be dropped at any moment, and different sequences can be stepped on different threads at once.
pub struct Sequence {
    model: Model,
    reader: Reader<Cpu>,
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
    fn new(model: Model, reader: Reader<Cpu>, system: Option<String>, opening: usize, allowance: usize) -> Self {
        let (work, stream, kept) = (Work::None, TextStream::default(), raw::Kept::default());
        Self { model, reader, system, opening, allowance, reply_is_open: false, work, work_start: 0, stream, kept }
    }

    /// Queues a turn. It does no model work, and drops whatever was not taken of the reply before.
    ///
    /// Fails with [`Error::Busy`] during a reply, and with [`Error::TooLong`] if the turn leaves no room for one.
    pub fn ask(&mut self, request: impl Into<Request>) -> Result<(), Error> {
        let request = request.into();
        self.check_not_busy()?;
        let file = self.model.file();
        let prompt = if request.raw {
            let prompt = self.encode_next(false, &[Piece::Plain(&request.text)])?;
            if prompt.is_empty() { Err(Error::EmptyPrompt) } else { Ok(prompt) }
        } else {
            let frames = file.frames().ok_or(Error::NoChatTemplate)?;
            self.encode_next(true, &chat::turn(frames, self.reply_is_open, &request.text))
        }?;
        let room = self.room_after(!request.raw, prompt.len() + 1)? + 1;
        self.reader.reserve(&self.model.device.backend, self.model.vocabulary_size())?;
        self.stream.restart(room.min(request.max_tokens), file.longest_token())?;

        let start = self.reader.tokens.len();
        self.enqueue(!request.raw, &prompt, Goal::Logits, 1);
        self.work = Work::Turn(Turn::new(start..start + prompt.len(), request.max_tokens, room));
        self.reply_is_open |= !request.raw;
        self.kept.clear();
        Ok(())
    }

    /// Does queued work until it is done or `budget` is spent. All model work happens here.
    ///
    /// After an error nothing is lost: the next call takes up the work where this one stopped.
    pub fn step(&mut self, budget: &mut Budget) -> Result<Status, Error> {
        if self.status().is_working() && !budget.is_spent() {
            let model = self.model.clone();
            let mut pass = model.device.backend.begin(self.capacity(self.opening))?;
            let worked = self.work(&mut pass, budget);
            pass.end()?;
            worked?;
        }
        Ok(self.status())
    }

    /// Steps until the reply is done, and takes it. This blocks, so it suits tools and worker threads.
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
        let reply = turn.reply(&self.reader.tokens, self.stream.text())?;
        self.work = Work::None;
        Some(reply)
    }

    /// What the sequence is doing.
    pub fn status(&self) -> Status {
        match &self.work {
            Work::None => Status::Idle,
            Work::Turn(turn) if turn.is_finished() => Status::Finished,
            Work::Turn(turn) if turn.has_begun(&self.reader.tokens) => Status::Replying,
            Work::Feed | Work::Turn(_) => Status::Reading {
                done: self.reader.read - self.work_start,
                total: self.reader.queued - self.work_start,
            },
        }
    }

    /// How many values were clamped while this sequence's tokens were read, up to the last finished prompt or token.
    pub fn saturation(&self) -> Saturation {
        self.reader.saturation
    }

    fn work(&mut self, pass: &mut CpuPass<'_>, budget: &mut Budget) -> Result<(), Error> {
        let vocabulary = self.model.file().vocabulary();
        while let Poll::Ready(results) = self.reader.advance(&self.model.device, pass, budget)? {
            let Work::Turn(turn) = &mut self.work else {
                self.kept.fill(results);
                self.work = Work::None;
                break;
            };
            let token = crate::decoder::greedy(&results[..vocabulary.count()]);
            turn.accept(&vocabulary, token, &mut self.reader.tokens, &mut self.stream);
            if turn.is_finished() {
                break;
            }
            self.reader.queue(Goal::Logits, 1);
        }
        Ok(())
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
        self.reader.tokens.is_empty() && (chat || self.system.is_some())
    }

    /// The tokens of `pieces`, after the opening if they bring it.
    fn encode_next(&self, chat: bool, pieces: &[Piece<'_>]) -> Result<Vec<u32>, Error> {
        let file = self.model.file();
        let frames = file.frames().filter(|_| self.opens(chat));
        let opening = frames.map(|frames| chat::opening(frames, self.system.as_deref())).unwrap_or_default();
        text::encode(file.vocabulary(), &[&opening, pieces].concat())
    }

    fn opening_after(&self, chat: bool) -> usize {
        if self.reader.tokens.is_empty() && !self.opens(chat) { 0 } else { self.opening }
    }

    fn capacity(&self, opening: usize) -> usize {
        self.model.context().min(opening + self.allowance)
    }

    /// The tokens that would be left after `needed` more.
    fn room_after(&self, chat: bool, needed: usize) -> Result<usize, Error> {
        let available = self.capacity(self.opening_after(chat)) - self.reader.tokens.len();
        available.checked_sub(needed).ok_or(Error::TooLong { needed, available })
    }

    fn enqueue(&mut self, chat: bool, tokens: &[u32], goal: Goal, results: usize) {
        self.opening = self.opening_after(chat);
        if !self.status().is_working() {
            self.work_start = self.reader.read;
        }
        self.reader.tokens.extend_from_slice(tokens);
        self.reader.queue(goal, results);
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tokens = self.reader.tokens.len();
        f.debug_struct("Sequence").field("status", &self.status()).field("tokens", &tokens).finish_non_exhaustive()
    }
}
