use serde::Deserialize;

use crate::chat::ToolCall;
use crate::error::Error;
use crate::hit::Hit;
use crate::probability;

/// Why a reply ended.
///
/// ```
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// mara.ask(superslm::Request::new("Hello").max_tokens(2))?;
/// let was_cut_short = mara.finish()?.finish_reason() == superslm::FinishReason::TokenLimit;
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FinishReason {
    /// The model ended its turn, or finished the document of its schema.
    End,
    /// The reply reached [`Request::max_tokens`](crate::Request::max_tokens), or the default limit.
    TokenLimit,
    /// The sequence has no room for another token.
    Full,
    /// The reply came to a [stop string](crate::Request::stop), or began a line for
    /// [another speaker](crate::Request::spoken_by).
    Stop,
    /// The game [interrupted](crate::Sequence::interrupt) it.
    Interrupted,
    /// The reply is a whole document of its [schema](crate::Request::schema), or has whole tool calls, but the token
    /// limit or the end of the sequence kept the model from saying all that it would have.
    ForcedShut,
    /// The model [called tools](Reply::tool_calls), and goes on once the game has answered them.
    ToolCalls,
    /// The reply reached [`Request::max_sentences`](crate::Request::max_sentences), or the last of the
    /// [whole sentences](crate::Request::whole_sentences) that fit its token limit.
    SentenceLimit,
    /// The reply is a whole document or has whole tool calls, but a string in it was cut at its `maxLength`.
    MaxLength,
}

/// A finished reply.
///
/// ```
/// use superslm::{FinishReason, Request};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// mara.ask(Request::new("Can you mend this sword?").max_tokens(8))?;
/// let reply = mara.finish()?;
/// let dots = if reply.finish_reason() == FinishReason::TokenLimit { "..." } else { "" };
/// println!("{}{dots}", reply.text());
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Reply {
    pub(super) text: String,
    pub(super) thought: String,
    pub(super) tokens: Vec<u32>,
    pub(super) prompt_tokens: Vec<u32>,
    pub(super) finish_reason: FinishReason,
    pub(super) calls: Vec<ToolCall>,
    pub(super) recalled: Vec<Hit>,
    pub(super) log_probability: Option<i64>,
    /// For a ranking, that of each option.
    pub(super) ranking: Vec<i64>,
}

impl Reply {
    /// The whole text, including what [`take_text`](crate::Sequence::take_text) has given already. Tool calls are no
    /// part of it. For a [ranking](crate::Request::rank), it is the likeliest option.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What the model [thought](crate::Request::think) first, if it was asked to.
    pub fn thought(&self) -> &str {
        &self.thought
    }

    /// Parses the text as JSON. A reply to [`Schema::of::<T>`](crate::Schema::of) parses, unless it was interrupted, or
    /// `T` refuses something that its schema allows and that the documents tried there did not show.
    ///
    /// # Errors
    ///
    /// [`Error::Parse`], with what serde said.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        serde_json::from_str(&self.text).map_err(|error| Error::Parse(error.to_string()))
    }

    /// The tokens that the model chose, without the one that ended its turn.
    ///
    /// If a stop string began inside a token, the part of that before it is tokenized anew.
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// Every token that the reply followed: the prefix, the history and the request, chat template included. A
    /// thought is not among them.
    pub fn prompt_tokens(&self) -> &[u32] {
        &self.prompt_tokens
    }

    /// The tools that the model called, in order. [Answer](crate::Sequence::answer_tool) each, and it goes on.
    pub fn tool_calls(&self) -> &[ToolCall] {
        &self.calls
    }

    /// The passages and memories that the character [recalled](crate::SequenceBuilder::knows) for this reply, in the
    /// order that the model saw them.
    pub fn recalled(&self) -> &[Hit] {
        &self.recalled
    }

    /// How likely the model was to give this reply, from 0 to 1. It is the same on every machine.
    ///
    /// It is there for a [choice](crate::Schema::choice), a ranking, a reply that had tools, and any request that
    /// [asked for it](crate::Request::with_probability). Under a schema it is among the texts that the schema allows,
    /// and for a ranking it is among the options. The decoder's settings do not change it.
    pub fn probability(&self) -> Option<f64> {
        self.probabilities().into_iter().reduce(f64::max).or(self.log_probability.map(probability::of))
    }

    /// The natural logarithm of that, which does not round to nothing for a long reply. A ranking has
    /// [several](Self::log_probabilities) instead.
    pub fn log_probability(&self) -> Option<f64> {
        self.log_probability.map(probability::real)
    }

    /// For a [ranking](crate::Request::rank), the probability of each option, as a share of them all. It is empty for
    /// any other reply, and if the ranking was interrupted.
    pub fn probabilities(&self) -> Vec<f64> {
        probability::shares(&self.ranking)
    }

    /// For each of those options, the natural logarithm of the probability that the reply is exactly its tokens and
    /// then the end of the turn.
    pub fn log_probabilities(&self) -> Vec<f64> {
        self.ranking.iter().copied().map(probability::real).collect()
    }

    /// Why it ended.
    pub fn finish_reason(&self) -> FinishReason {
        self.finish_reason
    }
}
