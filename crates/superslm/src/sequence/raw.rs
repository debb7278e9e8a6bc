//! The level beneath `ask`: tokens in, logits or hidden states out.

use std::future::poll_fn;

use superslm_core::{Goal, Patience};

use super::{Said, Sequence, Work};
use crate::Error;
use crate::error::{in_range, reserve};
use crate::text::{self, Piece};

/// The most values that one feed may ask for, on any backend: they fit a GPU's largest buffer.
pub(crate) const MAX_RESULTS: usize = 60_000_000;

/// What to keep of tokens that are [fed](Sequence::feed) to a sequence, beyond their K/V.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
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
#[derive(Debug, Clone, Default)]
pub(super) struct Kept {
    goal: Option<Goal>,
    values: Vec<i32>,
}

impl Kept {
    pub(super) fn clear(&mut self) {
        self.goal = None;
        self.values.clear();
    }

    pub(super) fn reserve(&mut self, values: usize) -> Result<(), Error> {
        reserve(&mut self.values, values)
    }

    pub(super) fn fill(&mut self, goal: Goal, results: &[i32]) {
        self.goal = Some(goal);
        self.values.extend_from_slice(results);
    }

    fn get(&self, goal: Goal) -> Option<&[i32]> {
        (self.goal == Some(goal)).then_some(&self.values)
    }
}

impl Sequence {
    /// Queues text with no chat template around it, tokenised on its own. It is never read as a control token,
    /// and nothing is added to it, not even the token that some tokenizers start every text with.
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
    ///
    /// # Errors
    ///
    /// [`Error::Busy`]; [`Error::TooLong`] if it does not fit, since it never forgets a turn; [`Error::EmptyPrompt`]
    /// for results of no token; [`Error::OutOfRange`] for too many results.
    pub fn feed(&mut self, text: &str, keep: Keep) -> Result<(), Error> {
        self.feed_tokens(&text::encode(self.model().file().vocabulary(), &[Piece::Plain(text)])?, keep)
    }

    /// As [`feed`](Self::feed), for token ids, control tokens among them.
    ///
    /// # Errors
    ///
    /// As [`feed`](Self::feed), and [`Error::OutOfRange`] for a token that the model lacks.
    pub fn feed_tokens(&mut self, tokens: &[u32], keep: Keep) -> Result<(), Error> {
        self.check_not_busy()?;
        self.model().check_tokens(tokens)?;
        let (goal, rows) = match keep {
            Keep::Nothing => (Goal::Kv, 0),
            _ if tokens.is_empty() => return Err(Error::EmptyPrompt),
            Keep::Logits => (Goal::Logits, 1),
            Keep::AllLogits => (Goal::Logits, tokens.len()),
            Keep::Hidden => (Goal::Hidden, 1),
        };
        let values = rows.saturating_mul(self.model().result_width(goal));
        in_range("the number of logits to keep", values, 0, MAX_RESULTS)?;

        // A feed after a feed only adds to it, and allocates nothing.
        let conversation = &mut self.conversation;
        let (last, adapter) = (conversation.transcript.entries().last(), &conversation.transcript.adapter);
        let follows_a_feed = last.is_some_and(|last| matches!(last.said, Said::Fed) && last.adapter == *adapter);
        let mut renewed = (!follows_a_feed).then(|| conversation.closed_transcript());
        if let Some(transcript) = renewed.as_mut().filter(|_| !tokens.is_empty()) {
            transcript.begin(Said::Fed)?;
        }
        if !tokens.is_empty() {
            let available = renewed.as_mut().unwrap_or(&mut conversation.transcript).reserve_given(usize::MAX)?;
            if tokens.len() > available {
                return Err(Error::TooLong { needed: tokens.len(), available });
            }
        }
        conversation.kept.reserve(values)?;
        self.reader.reserve_results(values)?;

        renewed.into_iter().for_each(|transcript| conversation.transcript = transcript);
        if !tokens.is_empty() {
            conversation.transcript.given_mut().extend(tokens);
        }
        conversation.work = Work::Feed(goal, rows);
        conversation.stream.clear();
        conversation.kept.clear();
        self.queue_all();
        Ok(())
    }

    /// The logits that the last feed asked for, once it has been read, with [`FRACTION_BITS`](crate::FRACTION_BITS).
    ///
    /// There are [`Model::vocabulary_size`](crate::Model::vocabulary_size) for each position, one after another.
    pub fn logits(&self) -> Option<&[i32]> {
        self.conversation.kept.get(Goal::Logits)
    }

    /// The hidden state that the last feed asked for, once it has been read, with
    /// [`FRACTION_BITS`](crate::FRACTION_BITS).
    pub fn hidden(&self) -> Option<&[i32]> {
        self.conversation.kept.get(Goal::Hidden)
    }

    /// As [`wait`](Self::wait), for those who may not be able to block.
    pub(crate) async fn landed(&mut self, patience: Patience) -> Result<(), Error> {
        match patience {
            Patience::Block => self.wait(),
            Patience::Yield => poll_fn(|context| self.reader.poll(Some(context.waker()))?.map(Ok)).await,
        }
    }
}
