use crate::error::within;
use crate::{Container, FormatError, Tag, limits};

/// A JSON Schema that is stored in a model.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NamedSchema<Text = String> {
    /// What a game asks for it by.
    pub name: Text,
    /// The schema, as it was written.
    pub source: Text,
}

impl NamedSchema {
    /// Whether a schema may have this name: 1 to 64 ASCII letters, digits, hyphens and underscores.
    pub fn is_name(name: &str) -> bool {
        (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    }

    /// The bytes of its section.
    pub fn to_bytes(&self) -> Vec<u8> {
        format!("{}\n{}", self.name, self.source).into_bytes()
    }

    /// They are borrowed, so that loading allocates nothing of a size that the file chooses.
    pub(crate) fn read_all(file: &Container) -> Result<Vec<NamedSchema<&str>>, FormatError> {
        let mut all: Vec<NamedSchema<&str>> = Vec::new();
        for id in (0..limits::SCHEMAS).map(|index| Tag::SCHEMA.at(index)) {
            let Some(bytes) = file.get(id) else { break };
            let text = str::from_utf8(bytes).map_err(|_| id.error("is not UTF-8"))?;
            let is_new = |name| Self::is_name(name) && all.iter().all(|earlier| earlier.name != name);
            let (name, source) = text
                .split_once('\n')
                .filter(|&(name, _)| is_new(name))
                .ok_or_else(|| id.error("has no name of its own"))?;
            within("the length of a schema", source.len(), 0..=limits::SCHEMA_BYTES)?;
            all.push(NamedSchema { name, source });
        }
        Ok(all)
    }
}
