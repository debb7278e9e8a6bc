/// Why a schema was refused. A path is a JSON pointer into the schema, such as `#/properties/price`. For a tool, its
/// name comes first.
///
/// The other texts in it are for people, and their wording may change.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SchemaError {
    /// The source is not JSON.
    #[error("the schema is not JSON: {problem}")]
    #[non_exhaustive]
    Syntax {
        /// What is wrong, and where.
        problem: String,
    },
    /// A keyword constrains documents in a way that cannot be enforced, or has a value that it cannot have.
    #[error("`{keyword}` at {path} {problem}")]
    #[non_exhaustive]
    Keyword {
        /// The keyword.
        keyword: String,
        /// The schema that has it.
        path: String,
        /// What is wrong.
        problem: String,
    },
    /// A regular expression that stands alone is malformed, or uses what is not supported.
    #[error("the regular expression {problem}")]
    #[non_exhaustive]
    Regex {
        /// What is wrong.
        problem: String,
    },
    /// No document that can be written satisfies it.
    #[error("nothing that can be written satisfies the schema, with any choices and ranges that it was narrowed to")]
    Unsatisfiable,
    /// It is past a limit.
    #[error("the schema is too large: the limit is {most} {what}")]
    #[non_exhaustive]
    TooLarge {
        /// What there is too much of.
        what: &'static str,
        /// The limit.
        most: usize,
    },
    /// A Rust type does not parse a document that its own schema allows.
    #[error("{name} cannot parse {document}, which its schema allows: {cause}")]
    #[non_exhaustive]
    Type {
        /// The type.
        name: &'static str,
        /// The document.
        document: String,
        /// What serde said.
        cause: String,
    },
    /// A list of tools is malformed, or lacks a tool that was named.
    #[error("the tools cannot be used: {problem}")]
    #[non_exhaustive]
    Tools {
        /// What is wrong.
        problem: String,
    },
    /// A choice or a regular expression was to be narrowed.
    #[error("only a JSON schema has fields to narrow")]
    NotJson,
    /// A narrowing names a field that the schema does not have.
    #[error("the schema has no {kind} at `{field}` to narrow")]
    #[non_exhaustive]
    NoSuchField {
        /// The field's path.
        field: String,
        /// What was looked for there.
        kind: &'static str,
    },
}

impl SchemaError {
    /// The same error, for the schema of this tool.
    pub(crate) fn in_tool(mut self, name: &str) -> Self {
        if let Self::Keyword { path, .. } = &mut self {
            path.insert_str(0, name);
        }
        self
    }
}

pub(crate) fn at_most(count: usize, most: usize, what: &'static str) -> Result<(), SchemaError> {
    if count <= most { Ok(()) } else { Err(SchemaError::TooLarge { what, most }) }
}
