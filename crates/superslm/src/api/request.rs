use super::schema::Schema;
use crate::chat::{Ephemeral, Input};
use crate::error::Error;
use crate::generate::{Constraint, Conversation, Decoder, Ending, Generation, Strategy};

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
    ephemeral: Ephemeral,
    ending: Ending,
    decoder: Option<Decoder>,
    seed: Option<u64>,
    schema: Option<Schema>,
    shows_schema: bool,
}

impl Request {
    /// A user's turn. The text is never tokenized as a control token, so it can come straight from a player.
    pub fn new(text: impl Into<String>) -> Self {
        let (ephemeral, ending, decoder, seed, schema) = Default::default();
        Self { text: text.into(), raw: false, ephemeral, ending, decoder, seed, schema, shows_schema: false }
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
    /// history, so this turn is prefilled again without them: by idle steps, or else by the next request.
    pub fn context(mut self, facts: impl Into<String>) -> Self {
        self.ephemeral.context = facts.into();
        self
    }

    /// Lets a model such as Qwen3 think for up to `tokens` before it replies. Without this it replies at once.
    ///
    /// The [thought](crate::Reply::thought) is kept apart: it is no part of the reply's text or of the history, and the
    /// token limit, stop strings and schema apply only to what follows it. It is ended early if the reply needs the
    /// room. With a model that [cannot](crate::Model::can_think), asking fails with [`Error::CannotThink`].
    pub fn think(mut self, tokens: usize) -> Self {
        self.ephemeral.thought_tokens = Some(tokens);
        self
    }

    /// Ends the reply after this many tokens.
    ///
    /// The default is a quarter of the sequence's [tokens](crate::SequenceBuilder::tokens), so that one reply cannot
    /// push the rest of the conversation out. A [schema](Self::schema) gets the tokens of its shortest document on top
    /// of that. With `usize::MAX`, the reply goes on until the model stops or the sequence is full.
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

    /// Checks it, and splits it into what is said and how the reply is to be generated.
    pub(super) fn into_turn(self, conversation: &Conversation) -> Result<(Input, Generation), Error> {
        let Self { text, raw, mut ephemeral, mut ending, decoder, seed, schema, shows_schema } = self;
        let weights = &conversation.transcript.weights;
        let mut decoder = decoder.unwrap_or_else(|| conversation.decoder.clone());
        decoder.check(weights)?;
        if let (Strategy::Sample(sampling), Some(seed)) = (&mut decoder.strategy, seed) {
            sampling.seed = seed;
        }
        ending.check()?;

        let mut constraint = None;
        if let Some(schema) = schema {
            if schema.model.weights().identity() != weights.identity() {
                return Err(Error::OtherModel);
            }
            let needed = constraint.insert(Constraint::new(schema.matcher())).matcher.tokens_to_end();
            if let Some(max_tokens) = ending.max_tokens.filter(|&max_tokens| max_tokens < needed) {
                return Err(Error::LimitTooLow { max_tokens, needed });
            }
            ending.stops.clear();
            if shows_schema {
                let gap = |is_needed| if is_needed { "\n\n" } else { "" };
                ephemeral.context += &[gap(!ephemeral.context.is_empty()), &schema.description(), gap(raw)].concat();
            }
        }
        Ok((Input::Request { text, raw, ephemeral: Some(ephemeral) }, Generation::new(ending, decoder, constraint)))
    }
}

crate::strings::from_strings!(Request);
