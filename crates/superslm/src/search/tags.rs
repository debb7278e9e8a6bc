use std::sync::Arc;

use superslm_format::limits;

use crate::error::{Error, in_range};

/// A list of tags, each followed by a line feed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Tags(pub(super) Arc<str>);

impl Tags {
    pub(crate) fn new(tags: &[String]) -> Result<Self, Error> {
        let mut joined = String::new();
        in_range("the number of tags", tags.len(), 0, limits::TAGS)?;
        for tag in tags {
            in_range("a tag's size in bytes", tag.len(), 1, limits::TAG_BYTES)?;
            in_range("the number of line feeds in a tag", tag.bytes().filter(|&byte| byte == b'\n').count(), 0, 0)?;
            joined.extend([tag, "\n"]);
        }
        Ok(Self(joined.into()))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Whether someone with the tags of `reader` may see a passage with these.
    pub(super) fn admit(&self, reader: &Self) -> bool {
        self.0.is_empty()
            || self.0.split_terminator('\n').any(|tag| reader.0.split_terminator('\n').any(|own| own == tag))
    }
}
