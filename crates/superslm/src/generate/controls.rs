use std::sync::Arc;

use superslm_schema::ToolList;

use super::bans::Bans;
use crate::error::{Error, in_range};

pub(crate) const MAX_OPTIONS: usize = 1024;

/// Whether a reply may call its sequence's [`Tools`](crate::Tools).
///
/// ```
/// let request = superslm::Request::new("Just chat with me.").tool_choice(superslm::ToolChoice::None);
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model chooses between speaking and calling. With any decoder, it calls only where it finds that twice as
    /// likely as not.
    #[default]
    Auto,
    /// The reply is one or more calls, with no words.
    Required,
    /// The reply is only words.
    None,
}

/// The rules that a request gives its reply, besides its decoder, its schema and its [`Ending`](super::Ending).
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Controls {
    pub(crate) max_sentences: Option<usize>,
    pub(crate) has_whole_sentences: bool,
    pub(crate) bans: Option<Bans>,
    pub(crate) tools: Option<Arc<ToolList>>,
    pub(crate) tool_choice: ToolChoice,
    pub(crate) wants_probability: bool,
    /// If it is a ranking.
    pub(crate) options: Option<Vec<String>>,
}

impl Controls {
    pub(crate) fn check(&self) -> Result<(), Error> {
        in_range("the number of sentences", self.max_sentences.unwrap_or(1), 1, usize::MAX)?;
        in_range("the number of options to rank", self.options.as_ref().map_or(1, Vec::len), 1, MAX_OPTIONS).map(drop)
    }
}
