use crate::decoder::Kind;
use crate::error::in_range;
use crate::schema::Guide;
use crate::sequence::{Passing, Said, Transcript};
use crate::{Decoder, Error, Schema};

pub(crate) const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 256;

/// What to say to a [`Sequence`](crate::Sequence), and how it should reply. A string converts into one.
///
/// ```
/// let request = superslm::Request::new("What have you got for sale?")
///     .context("In stock: two iron swords, one shield.")
///     .stop("\nPlayer:")
///     .max_tokens(60);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Request {
    text: String,
    raw: bool,
    passing: Passing,
    ending: Ending,
    decoder: Option<Decoder>,
    seed: Option<u64>,
    schema: Option<Schema>,
    shows_schema: bool,
}

/// What ends a reply, besides the model.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ending {
    pub(crate) max_tokens: Option<usize>,
    pub(crate) stops: Vec<String>,
}

impl Request {
    /// A user's turn. The text is never read as a control token, so it can come straight from a player.
    pub fn new(text: impl Into<String>) -> Self {
        let (passing, ending, decoder, seed, schema) = Default::default();
        Self { text: text.into(), raw: false, passing, ending, decoder, seed, schema, shows_schema: false }
    }

    /// Text for the model to continue, with no chat template around it: for base models.
    ///
    /// If it comes first, it follows the token that the model's tokenizer starts every text with, if there is one.
    pub fn raw(text: impl Into<String>) -> Self {
        Self { raw: true, ..Self::new(text) }
    }

    /// Facts that the model sees for this turn only: the time of day, the stock, who is in the room.
    ///
    /// They stand before the text with a blank line between, or nothing between in a raw request. They never enter the
    /// history, so the next request reads this turn again without them.
    pub fn context(mut self, facts: impl Into<String>) -> Self {
        self.passing.context = facts.into();
        self
    }

    /// Lets a model such as Qwen3 think for up to `tokens` before it replies. Without this it replies at once.
    ///
    /// The [thought](crate::Reply::thought) is kept apart: it is no part of the reply's text or of the history, and the
    /// token limit, stop strings and schema apply only to what follows it. It is ended early if the reply needs the
    /// room. With a model that [cannot](crate::Model::can_think), asking fails with [`Error::CannotThink`].
    pub fn think(mut self, tokens: usize) -> Self {
        self.passing.thought_tokens = Some(tokens);
        self
    }

    /// Ends the reply after this many tokens. Otherwise it goes on until the model stops or the sequence is full.
    pub fn max_tokens(mut self, count: usize) -> Self {
        self.ending.max_tokens = Some(count);
        self
    }

    /// Ends the reply where it would first say `text`. No part of that is streamed, or enters the reply or the history.
    ///
    /// A request takes up to 64 of these, of 1 to 256 bytes each. They do not apply under a schema.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.ending.stops.push(text.into());
        self
    }

    /// Picks this reply's tokens with `decoder`, instead of the sequence's.
    pub fn decoder(mut self, decoder: Decoder) -> Self {
        self.decoder = Some(decoder);
        self
    }

    /// Samples this reply with `seed`, instead of the decoder's own. A decoder that does not sample ignores it.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Makes the reply a whole document of `schema`, within the token limit. The model is not told of it.
    pub fn schema(mut self, schema: &Schema) -> Self {
        self.schema = Some(schema.clone());
        self
    }

    /// Also tells the model what the [schema](Self::schema) is, at the end of the [context](Self::context).
    ///
    /// That costs the schema's tokens, and helps most where it has descriptions.
    pub fn show_schema(mut self) -> Self {
        self.shows_schema = true;
        self
    }

    /// How its tokens are to be picked.
    pub(crate) fn decoding(&self, transcript: &Transcript) -> Result<(Decoder, Option<Guide>), Error> {
        let mut decoder = self.decoder.as_ref().unwrap_or(&transcript.decoder).clone();
        decoder.check(&transcript.model)?;
        if let (Kind::Sample(sampling), Some(seed)) = (&mut decoder.kind, self.seed) {
            sampling.seed = seed;
        }
        match &self.schema {
            Some(schema) if schema.model.identity() != transcript.model.identity() => Err(Error::OtherModel),
            schema => Ok((decoder, schema.as_ref().map(|schema| Guide::new(schema.matcher())))),
        }
    }

    /// What is said, and what ends a reply that needs `least` tokens.
    pub(crate) fn into_turn(self, least: usize) -> Result<(Said, Ending), Error> {
        let Self { text, raw, mut passing, mut ending, schema, shows_schema, .. } = self;
        ending.check()?;
        if let Some(max_tokens) = ending.max_tokens.filter(|&max_tokens| max_tokens < least) {
            return Err(Error::LimitTooLow { max_tokens, needed: least });
        }
        ending.stops.retain(|_| schema.is_none());
        if let Some(schema) = schema.filter(|_| shows_schema) {
            let gap = |is_needed| if is_needed { "\n\n" } else { "" };
            passing.context += &[gap(!passing.context.is_empty()), &schema.description(), gap(raw)].concat();
        }
        Ok((Said::Asked { text, raw, passing: Some(passing) }, ending))
    }
}

impl Ending {
    pub(crate) fn check(&self) -> Result<(), Error> {
        in_range("the number of stop strings", self.stops.len(), 0, MAX_STOPS)?;
        let check = |stop: &String| in_range("a stop string's size in bytes", stop.len(), 1, MAX_STOP_BYTES).map(drop);
        self.stops.iter().try_for_each(check)
    }
}

crate::text::from_strings!(Request);
