//! The level beneath `ask`: tokens in, logits or hidden states out.

use std::future::poll_fn;

use superslm_core::{Goal, Patience};

use super::{Sequence, Work};
use crate::error::{in_range, reserve};
use crate::text::Piece;
use crate::{Budget, Error};

/// The most values that one feed may ask for, on any backend: they fit a GPU's largest buffer.
const MAX_RESULTS: usize = 60_000_000;

/// What to keep of tokens that are [fed](Sequence::feed) to a sequence, beyond their K/V.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// Nothing more.
    Nothing,
    /// The logits after the last token.
    Logits,
    /// The logits after each token, 60 million values at most; feed a longer text in parts.
    AllLogits,
    /// The final hidden state of the last token, after the last norm.
    Hidden,
}

/// The results of the last feed.
#[derive(Debug, Default)]
pub(super) struct Kept {
    /// What they are, and how many values there are to be.
    wanted: Option<(Goal, usize)>,
    values: Vec<i32>,
}

impl Kept {
    pub(super) fn clear(&mut self) {
        self.wanted = None;
        self.values.clear();
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.wanted.is_some() && self.values.is_empty()
    }

    pub(super) fn fill(&mut self, results: &[i32]) {
        self.values.extend_from_slice(&results[..self.wanted.map_or(0, |(_, count)| count)]);
    }

    fn get(&self, goal: Goal) -> Option<&[i32]> {
        (self.wanted == Some((goal, self.values.len()))).then_some(&self.values)
    }
}

impl Sequence {
    /// Queues text with no chat template around it, tokenised on its own. It is never read as a control token.
    ///
    /// Like [`ask`](Self::ask), this does no model work and drops whatever was not taken of the reply before.
    ///
    /// ```
    /// use superslm::Keep;
    ///
    /// # let model = superslm::Model::load(superslm::plumbing::synthetic())?;
    /// let mut sequence = model.sequence().build()?;
    /// sequence.feed("The capital of France is", Keep::Logits)?;
    /// sequence.flush()?;
    /// assert_eq!(sequence.logits().unwrap().len(), model.vocabulary_size());
    /// # Ok::<(), superslm::Error>(())
    /// ```
    pub fn feed(&mut self, text: &str, keep: Keep) -> Result<(), Error> {
        self.feed_tokens(&self.model.tokenize(text)?, keep)
    }

    /// As [`feed`](Self::feed), for token ids, control tokens among them.
    pub fn feed_tokens(&mut self, tokens: &[u32], keep: Keep) -> Result<(), Error> {
        self.check_not_busy()?;
        self.model.check_tokens(tokens)?;
        let config = self.model.config();
        let (goal, rows, width) = match keep {
            Keep::Nothing => (Goal::Kv, 0, 0),
            _ if tokens.is_empty() => return Err(Error::EmptyPrompt),
            Keep::Logits => (Goal::Logits, 1, config.vocabulary),
            Keep::AllLogits => (Goal::Logits, tokens.len(), config.vocabulary),
            Keep::Hidden => (Goal::Hidden, 1, config.hidden),
        };
        let opening = if self.opens(false) { self.encode_next(false, &[Piece::Plain("")])? } else { Vec::new() };
        self.room_after(false, opening.len() + tokens.len())?;
        let values = in_range("the number of logits to keep", rows.saturating_mul(width), 0, MAX_RESULTS)?;
        reserve(&mut self.kept.values, values)?;
        self.reader.reserve(values)?;

        if !opening.is_empty() {
            self.enqueue(false, &opening, Goal::Kv, 0);
        }
        self.enqueue(false, tokens, goal, rows);
        self.work = Work::Feed;
        self.stream.take();
        self.kept.clear();
        self.kept.wanted = (values > 0).then_some((goal, values));
        Ok(())
    }

    /// Steps until no work is left. This blocks, as [`finish`](Self::finish) does.
    pub fn flush(&mut self) -> Result<(), Error> {
        while self.step(&mut Budget::unlimited())?.is_working() {
            self.wait()?;
        }
        Ok(())
    }

    /// The logits that the last feed asked for, once it has been read, with [`FRACTION_BITS`](crate::FRACTION_BITS).
    ///
    /// There are [`Model::vocabulary_size`](crate::Model::vocabulary_size) for each position, one after another.
    pub fn logits(&self) -> Option<&[i32]> {
        self.kept.get(Goal::Logits)
    }

    /// The hidden state that the last feed asked for, once it has been read, with
    /// [`FRACTION_BITS`](crate::FRACTION_BITS).
    pub fn hidden(&self) -> Option<&[i32]> {
        self.kept.get(Goal::Hidden)
    }

    /// As [`wait`](Self::wait), for those who may not be able to block.
    pub(crate) async fn landed(&mut self, patience: Patience) -> Result<(), Error> {
        match patience {
            Patience::Block => self.wait(),
            Patience::Yield => poll_fn(|context| self.reader.poll(context.waker())?.map(Ok)).await,
        }
    }

    /// One layer's K/V for every token read, in canonical order. The sequence must have no work.
    pub(crate) async fn export_kv(&mut self, layer: usize, patience: Patience) -> Result<Vec<i32>, Error> {
        let config = self.model.config();
        let words = self.tape.read * config.kv_heads * config.head_kv_bytes(layer) / 4;
        self.reader.reserve(words)?;
        self.reader.request_kv(layer, self.tape.read)?;
        self.landed(patience).await?;
        self.reader.results(words)
    }

    pub(crate) fn model(&self) -> &crate::Model {
        &self.model
    }
}
