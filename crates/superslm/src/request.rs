use crate::Error;
use crate::error::in_range;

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
    pub(crate) text: String,
    pub(crate) raw: bool,
    pub(crate) context: String,
    pub(crate) ending: Ending,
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
        Self { text: text.into(), raw: false, context: String::new(), ending: Ending::default() }
    }

    /// Text for the model to continue, with no chat template around it: for base models.
    pub fn raw(text: impl Into<String>) -> Self {
        Self { raw: true, ..Self::new(text) }
    }

    /// Facts that the model sees for this turn only: the time of day, the stock, who is in the room.
    ///
    /// They stand before the text with a blank line between, or nothing between in a raw request. They never enter the
    /// history, so the next request reads this turn again without them.
    pub fn context(mut self, facts: impl Into<String>) -> Self {
        self.context = facts.into();
        self
    }

    /// Ends the reply after this many tokens. Otherwise it goes on until the model stops or the sequence is full.
    pub fn max_tokens(mut self, count: usize) -> Self {
        self.ending.max_tokens = Some(count);
        self
    }

    /// Ends the reply where it would first say `text`. No part of that is streamed, or enters the reply or the history.
    ///
    /// A request takes up to 64 of these, of 1 to 256 bytes each.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.ending.stops.push(text.into());
        self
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
