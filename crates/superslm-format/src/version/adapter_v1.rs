//! Version 1 of adapters has its base's config as version 1 of models does.

use super::{Migrated, model_v1};
use crate::{Container, FormatError, Tag};

pub(super) fn migrate(file: &Container) -> Result<Migrated, FormatError> {
    Ok(vec![(Tag::CONFIG.at(0), model_v1::config(file)?.to_bytes())])
}
