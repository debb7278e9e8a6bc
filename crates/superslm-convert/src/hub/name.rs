//! A repository's name on Hugging Face.

use std::fmt;

use crate::Error;

/// `owner/name`, or `owner/name@revision`.
#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct Name<'a> {
    text: &'a str,
    /// `owner/name`.
    pub id: &'a str,
    /// A branch, a tag or a commit.
    pub revision: &'a str,
}

#[doc(hidden)]
impl<'a> Name<'a> {
    /// Checks `text`, whose parts become paths in the cache.
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        let (id, revision) = text.split_once('@').unwrap_or((text, "main"));
        let is_plain = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.+".contains(letter))
        };
        let name = Self { text, id, revision };
        if id.splitn(2, '/').chain(revision.split('/')).all(is_plain) {
            Ok(name)
        } else {
            Err(name.refusal("a name is owner/name, or owner/name@revision"))
        }
    }

    pub(super) fn refusal(&self, problem: impl fmt::Display) -> Error {
        Error::Download { name: self.text.to_owned(), problem: problem.to_string() }
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text)
    }
}

pub(super) fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
