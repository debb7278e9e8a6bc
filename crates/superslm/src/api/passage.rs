//! What an index is given.

/// A text for an [`Index`](crate::Index), and who may know it. A string converts into one that everyone may know.
///
/// ```
/// let secret = superslm::Passage::new("The mayor's gold is under the mill.").tags(["thieves", "mayor"]);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Passage {
    pub(super) text: String,
    pub(super) tags: Vec<String>,
}

/// What to search an [`Index`](crate::Index) for. A string converts into one.
///
/// ```
/// let query = superslm::Query::new("Where is the gold?").top(1).tags(["thieves"]);
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    pub(super) text: String,
    pub(super) top: usize,
    pub(super) tags: Option<Vec<String>>,
}

impl Passage {
    /// A passage with no tags. A few sentences on one subject are found best.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), tags: Vec::new() }
    }

    /// Keeps it to the characters and the queries that have at least one of these tags.
    ///
    /// A passage has up to 64 tags. Each has 1 to 128 bytes and no line feed, and must match exactly.
    pub fn tags<S: Into<String>>(mut self, tags: impl IntoIterator<Item = S>) -> Self {
        self.tags = tags.into_iter().map(Into::into).collect();
        self
    }
}

impl Query {
    /// A search for the three passages that best match `text`, whatever their tags.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), top: 3, tags: None }
    }

    /// Finds this many passages, from 1 to 1,024.
    pub fn top(mut self, count: usize) -> Self {
        self.top = count;
        self
    }

    /// Finds only the passages that have no tags, or one of these: what a character with these tags knows.
    pub fn tags<S: Into<String>>(mut self, tags: impl IntoIterator<Item = S>) -> Self {
        self.tags = Some(tags.into_iter().map(Into::into).collect());
        self
    }
}

crate::strings::from_strings!(Passage);
crate::strings::from_strings!(Query);
