use std::sync::Arc;

use superslm_schema::ToolList;

use super::model::Model;
use super::schema::Schema;
use super::tools::Tools;
use crate::chat::{Ephemeral, Input, Turn};
use crate::error::Error;
use crate::generate::{Bans, Constraint, Controls, Decoder, Ending, Generation, Session, Strategy, ToolChoice};
use crate::save::SavedRequest;

/// More than any embedder reads of a text.
const QUERY_BYTES: usize = 64 << 10;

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
    turn: Turn,
    ephemeral: Ephemeral,
    ending: Ending,
    controls: Controls,
    decoder: Option<Decoder>,
    seed: Option<u64>,
    schema: Option<Schema>,
    shows_schema: bool,
    query: Option<String>,
}

impl Request {
    /// A user's turn. The text is never tokenized as a control token, so it can come straight from a player.
    pub fn new(text: impl Into<String>) -> Self {
        let (ephemeral, ending, controls, decoder, seed, schema) = Default::default();
        Self {
            turn: Turn::user(text),
            ephemeral,
            ending,
            controls,
            decoder,
            seed,
            schema,
            shows_schema: false,
            query: None,
        }
    }

    /// Text for the model to continue, with no chat template around it: for base models.
    ///
    /// If it comes first, it follows the token that the model's tokenizer starts every text with, if there is one.
    pub fn raw(text: impl Into<String>) -> Self {
        let mut request = Self::new(text);
        request.turn.raw = true;
        request
    }

    /// Says who is speaking, for a scene with several. The model sees `name: text`, on one line.
    ///
    /// While a conversation has such turns, the character speaks only for itself. Its reply never starts with a name
    /// and a colon, and it ends where a sentence would start with another speaker's. Use [`Turn::spoken_by`] for lines
    /// that it only overhears.
    pub fn spoken_by(mut self, name: impl AsRef<str>) -> Self {
        self.turn = self.turn.spoken_by(name);
        self
    }

    /// Facts that the model sees for this turn only: the time of day, the stock, who is in the room.
    ///
    /// They stand before the text with a blank line between, or nothing between in a raw request. They never enter the
    /// history, so this turn is prefilled again without them: by idle steps, or else by the next request.
    pub fn context(mut self, facts: impl Into<String>) -> Self {
        self.ephemeral.context = facts.into();
        self
    }

    /// Has a character that [knows](crate::SequenceBuilder::knows) or remembers things search for `text`, instead of
    /// the request's own. "Where does he live?" finds more with a name in it. With an empty text, nothing is recalled.
    pub fn recall_for(mut self, text: impl Into<String>) -> Self {
        self.query = Some(text.into());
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

    /// Ends the reply after this many sentences, at least one. It does not apply under a schema.
    pub fn max_sentences(mut self, count: usize) -> Self {
        self.controls.max_sentences = Some(count);
        self
    }

    /// Drops a sentence that the [token limit](Self::max_tokens) would cut, so that the reply ends on a whole one.
    ///
    /// The first sentence is streamed as it comes, and stays even if it is cut. Each later one is held back until it is
    /// whole. It does not apply under a schema.
    pub fn whole_sentences(mut self) -> Self {
        self.controls.has_whole_sentences = true;
        self
    }

    /// Keeps these words and phrases out of the reply.
    pub fn bans(mut self, bans: &Bans) -> Self {
        self.controls.bans = Some(bans.clone()).filter(|bans| !bans.entries().is_empty());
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

    /// Lets the reply call only these tools, instead of all that its sequence has declared: the same ones
    /// [narrowed](Tools::with_choices) to what is in stock, say. Nothing is prefilled again.
    pub fn tools(mut self, tools: &Tools) -> Self {
        self.controls.tools = Some(Arc::clone(&tools.list));
        self
    }

    /// Requires or forbids a call. By default the model chooses. A reply that has a schema, or is raw, makes no calls.
    pub fn tool_choice(mut self, choice: ToolChoice) -> Self {
        self.controls.tool_choice = choice;
        self
    }

    /// Has the reply report [its probability](crate::Reply::probability). That needs every logit of every token, which
    /// costs a little time, and on a GPU has to be read back.
    pub fn with_probability(mut self) -> Self {
        self.controls.wants_probability = true;
        self
    }

    /// Instead of a reply, asks how likely each of these 1 to 1,024 replies is. The conversation stays as it was.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let mut odo = model.sequence().build()?;
    /// odo.ask(superslm::Request::new("Will you haggle?").rank(["Yes.", "No."]))?;
    /// let will_haggle = odo.finish()?.probabilities()[0] > 0.5;
    /// assert!(odo.history().is_empty());
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// The options go through the model in one batch, after one prefill of the request. Each counts as a whole reply,
    /// so a long one is less likely than a short one. Bans, stop strings and limits do not apply.
    pub fn rank<S: Into<String>>(mut self, options: impl IntoIterator<Item = S>) -> Self {
        self.controls.options = Some(options.into_iter().map(Into::into).collect());
        self
    }

    /// Its text and all its settings as bytes, for a game that keeps a queue of requests and has to save that too.
    ///
    /// ```
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let mut mara = model.sequence().build()?;
    /// let saved = superslm::Request::new("Is it heavy?").max_sentences(1).save();
    /// mara.ask(model.restore_request(&saved)?)?;
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// A request that has been asked is in its [sequence's save](crate::Sequence::save) instead.
    pub fn save(&self) -> Vec<u8> {
        let Self { turn, ephemeral, ending, controls, decoder, seed, schema, shows_schema, query } = self.clone();
        let schema = schema.map(|schema| schema.source().clone());
        SavedRequest { turn, ephemeral, ending, controls, decoder, seed, schema, shows_schema, query }.write()
    }

    /// Checks it, and splits it into what is said and how the reply is to be generated.
    pub(super) fn into_turn(self, Session { conversation, mind, .. }: &Session) -> Result<(Input, Generation), Error> {
        let Self { turn, mut ephemeral, mut ending, mut controls, decoder, seed, schema, shows_schema, query } = self;
        let weights = &conversation.transcript.weights;
        let mut decoder = decoder.unwrap_or_else(|| conversation.decoder.clone());
        decoder.check(weights)?;
        if let (Strategy::Sample(sampling), Some(seed)) = (&mut decoder.strategy, seed) {
            sampling.seed = seed;
        }
        let query = query.as_deref().or(turn.request()).filter(|text| mind.recalls() && !text.trim().is_empty());
        let tokens = mind.recall.tokens.min(conversation.transcript.size() / 3);
        ephemeral.query = query.map(|text| (text[..text.floor_char_boundary(QUERY_BYTES)].to_owned(), tokens));
        ending.check()?;
        controls.check()?;
        let ways =
            [(schema.is_some(), "a schema"), (controls.options.is_some(), "a ranking"), (turn.raw, "a raw request")];
        if let [(true, first), (true, second), _] = ways {
            return Err(Error::Conflict { first, second });
        }
        let other_way = ways.into_iter().find_map(|(is_asked, way)| is_asked.then_some(way));
        settle_tools(&mut controls, &conversation.transcript.prefix().tools, other_way)?;

        let mut constraint = None;
        if let Some(schema) = schema {
            if schema.model.weights().identity() != weights.identity() {
                return Err(Error::OtherModel);
            }
            constraint = Some(Constraint::new(schema.matcher(), None));
            ending.stops.clear();
            if shows_schema {
                let gap = |is_needed| if is_needed { "\n\n" } else { "" };
                ephemeral.context +=
                    &[gap(!ephemeral.context.is_empty()), &schema.description(), gap(turn.raw)].concat();
            }
        }
        Ok((
            Input::Request { turn, ephemeral: Some(ephemeral) },
            Generation::new(ending, decoder, controls, constraint),
        ))
    }
}

impl Model {
    /// Brings a [saved](Request::save) request back. Any model will do, but token [biases](Decoder::bias) keep their
    /// ids. It makes the request's schema, which blocks unless the game still has that.
    ///
    /// # Errors
    ///
    /// [`Error::Save`] unless it is a whole saved request that could be asked, and [`Error::Schema`].
    pub fn restore_request(&self, save: &[u8]) -> Result<Request, Error> {
        let SavedRequest { turn, ephemeral, ending, controls, decoder, seed, schema, shows_schema, query } =
            SavedRequest::read(save)?;
        let schema = schema.map(|source| Schema::new(self, source)).transpose()?;
        Ok(Request { turn, ephemeral, ending, controls, decoder, seed, schema, shows_schema, query })
    }
}

/// Gives `controls` the tools that the reply has. It has none if it is to be made in some `other_way`.
fn settle_tools(
    controls: &mut Controls,
    declared: &Option<Arc<ToolList>>,
    other_way: Option<&'static str>,
) -> Result<(), Error> {
    let wants_calls = match controls.tool_choice {
        ToolChoice::Auto => controls.tools.is_some(),
        choice => choice == ToolChoice::Required,
    };
    if let Some(second) = other_way {
        controls.tools = None;
        return if wants_calls { Err(Error::Conflict { first: "tool calls", second }) } else { Ok(()) };
    }
    if let Some(name) = controls.tools.as_ref().and_then(|tools| tools.first_missing_from(declared.as_deref())) {
        return Err(Error::UndeclaredTool { tool: Some(name.to_owned()) });
    } else if declared.is_none() && controls.tool_choice == ToolChoice::Required {
        return Err(Error::UndeclaredTool { tool: None });
    }
    controls.tools = declared.as_ref().map(|declared| controls.tools.take().unwrap_or_else(|| Arc::clone(declared)));
    Ok(())
}

crate::strings::from_strings!(Request);
