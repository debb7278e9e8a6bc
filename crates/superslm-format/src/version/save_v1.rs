//! Version 1 of a saved sequence lacks the last field of the state: the flag that says that its conversation is written
//! in the layout for thinking. A saved prefix has not changed.

use super::Migrated;
use crate::{Container, FormatError, Tag};

pub(super) fn migrate(file: &Container) -> Result<Migrated, FormatError> {
    let id = Tag::STATE.at(0);
    Ok(vec![(id, [file.values::<u8>(id)?, &[0]].concat())])
}
