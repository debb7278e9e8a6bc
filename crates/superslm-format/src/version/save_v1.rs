//! Version 1 of a saved sequence lacks the last fields of the state: six flags and four lists, all of which are zeros
//! when they say nothing. A saved prefix has not changed.

use super::Migrated;
use crate::{Container, FormatError, Tag};

pub(super) fn migrate(file: &Container) -> Result<Migrated, FormatError> {
    let id = Tag::STATE.at(0);
    Ok(vec![(id, [file.values::<u8>(id)?, &[0; 6 + 4 * size_of::<u32>()]].concat())])
}
