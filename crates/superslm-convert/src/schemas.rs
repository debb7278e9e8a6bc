//! Checks the schemas that are to be stored in a model, before any long work.

use std::sync::Arc;

use superslm_format::{NamedSchema, VocabularyTables, limits};
use superslm_schema::{Grammar, Source, Tokens};

use crate::Error;

pub(crate) fn check(schemas: &[NamedSchema], vocabulary: &VocabularyTables) -> Result<(), Error> {
    // Whether a schema compiles depends only on which bytes have tokens.
    let bytes = vocabulary.token_bytes.iter().filter(|bytes| bytes.len() == 1).map(Vec::as_slice);
    let tokens = Arc::new(Tokens::new(bytes, &[], None));
    for (index, NamedSchema { name, source }) in schemas.iter().enumerate() {
        let refuse = |problem: String| Err(Error::Schema { name: name.clone(), problem });
        if !NamedSchema::is_name(name) {
            return refuse("a name is 1 to 64 ASCII letters, digits, hyphens and underscores".to_owned());
        } else if schemas[..index].iter().any(|earlier| earlier.name == *name) {
            return refuse("another has the same name".to_owned());
        } else if index == limits::SCHEMAS {
            return refuse(format!("a model holds {index} schemas at most"));
        } else if let Err(error) = Grammar::new(Arc::clone(&tokens), Source::Json(source.clone(), Vec::new())) {
            return refuse(error.to_string());
        }
    }
    Ok(())
}
