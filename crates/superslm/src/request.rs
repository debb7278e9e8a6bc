/// What to say to a [`Sequence`](crate::Sequence), and how it should reply. A string converts into one.
#[derive(Debug, Clone)]
#[must_use]
pub struct Request {
    pub(crate) text: String,
    pub(crate) raw: bool,
    pub(crate) max_tokens: usize,
}

impl Request {
    /// A user's turn. The text is never read as a control token, so it can come straight from a player.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), raw: false, max_tokens: usize::MAX }
    }

    /// Text for the model to continue, with no chat template around it: for base models.
    pub fn raw(text: impl Into<String>) -> Self {
        Self { raw: true, ..Self::new(text) }
    }

    /// Ends the reply after this many tokens. Otherwise it goes on until the model stops or the sequence is full.
    pub fn max_tokens(mut self, count: usize) -> Self {
        self.max_tokens = count;
        self
    }
}

impl From<&str> for Request {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<&String> for Request {
    fn from(text: &String) -> Self {
        Self::new(text)
    }
}

impl From<String> for Request {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}
