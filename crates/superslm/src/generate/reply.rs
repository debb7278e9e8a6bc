use serde::Deserialize;

use crate::error::Error;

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
    /// The reply came to a [stop string](crate::Request::stop).
    Stop,
    /// The game [interrupted](crate::Sequence::interrupt) it.
    Interrupted,
    /// The reply is a whole document of its [schema](crate::Request::schema), but the token limit or the end of the
    /// sequence kept the model from saying all that it would have.
    ForcedShut,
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
}

impl Reply {
    /// The whole text, including what [`take_text`](crate::Sequence::take_text) has given already.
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

    /// Why it ended.
    pub fn finish_reason(&self) -> FinishReason {
        self.finish_reason
    }
}
