//! The level beneath `ask`: tokens in, logits or hidden states out.

use superslm_core::Output;
use superslm_format::chat::Piece;

use super::sequence::Sequence;
use crate::error::Error;
use crate::generate::Keep;
use crate::tokenizer;

impl Sequence {
    /// Queues text with no chat template around it, tokenized on its own. It is never tokenized as a control token,
    /// and nothing is added to it, not even the token that some tokenizers start every text with.
    ///
    /// Like [`ask`](Self::ask), this does no model work and drops whatever was not taken of the reply before.
    ///
    /// ```
    /// use superslm::Keep;
    ///
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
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
        self.feed_tokens(&tokenizer::encode(self.model.weights().vocabulary(), &[Piece::Plain(text)])?, keep)
    }

    /// As [`feed`](Self::feed), for token ids, control tokens among them.
    ///
    /// # Errors
    ///
    /// As [`feed`](Self::feed), and [`Error::OutOfRange`] for a token that the model lacks.
    pub fn feed_tokens(&mut self, tokens: &[u32], keep: Keep) -> Result<(), Error> {
        self.session.feed(tokens, keep).map(|()| self.relink())
    }

    /// The logits that the last feed asked for, once that feed is done, with [`FRACTION_BITS`](crate::FRACTION_BITS).
    ///
    /// There are [`Model::vocabulary_size`](crate::Model::vocabulary_size) for each position, one after another.
    pub fn logits(&self) -> Option<&[i32]> {
        self.session.conversation.kept.get(Output::AllLogits)
    }

    /// The hidden state that the last feed asked for, once that feed is done, with
    /// [`FRACTION_BITS`](crate::FRACTION_BITS).
    pub fn hidden(&self) -> Option<&[i32]> {
        self.session.conversation.kept.get(Output::Hidden)
    }
}
