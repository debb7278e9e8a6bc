use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, RangeInclusive};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::model::Model;
use super::schema::Schema;
use crate::error::Error;
use crate::generate::Reply;

/// A [`Schema`] that remembers the Rust type which it was made of, so that its reply cannot be parsed as another.
///
/// ```
/// use std::collections::HashSet;
/// use superslm::{Request, TypedSchema};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// let items = TypedSchema::<HashSet<String>>::new(&model)?.with_choices("", ["rope", "lamp", "map"])?;
/// mara.ask(Request::new("What do I need for the mine?").schema(&items).max_tokens(40))?;
/// assert!(items.parse(&mara.finish()?)?.len() <= 3);
/// # Ok::<(), superslm::Error>(())
/// ```
pub struct TypedSchema<T> {
    schema: Schema,
    parsed: PhantomData<fn() -> T>,
}

impl<T: JsonSchema + DeserializeOwned> TypedSchema<T> {
    /// The schema that [`Schema::of`] makes.
    ///
    /// # Errors
    ///
    /// As that.
    pub fn new(model: &Model) -> Result<Self, Error> {
        Schema::of::<T>(model).map(Self::around)
    }

    /// The value of a reply to a request that had this schema.
    ///
    /// # Errors
    ///
    /// As [`Reply::parse`].
    pub fn parse(&self, reply: &Reply) -> Result<T, Error> {
        reply.parse()
    }

    /// As [`Schema::with_choices`].
    ///
    /// # Errors
    ///
    /// As that.
    pub fn with_choices<S: Into<String>>(
        &self,
        field: &str,
        choices: impl IntoIterator<Item = S>,
    ) -> Result<Self, Error> {
        self.schema.with_choices(field, choices).map(Self::around)
    }

    /// As [`Schema::with_range`].
    ///
    /// # Errors
    ///
    /// As that.
    pub fn with_range(&self, field: &str, range: RangeInclusive<impl TryInto<i128>>) -> Result<Self, Error> {
        self.schema.with_range(field, range).map(Self::around)
    }
}

impl<T> TypedSchema<T> {
    fn around(schema: Schema) -> Self {
        Self { schema, parsed: PhantomData }
    }
}

impl<T> Deref for TypedSchema<T> {
    type Target = Schema;

    fn deref(&self) -> &Schema {
        &self.schema
    }
}

impl<T> Clone for TypedSchema<T> {
    fn clone(&self) -> Self {
        Self::around(self.schema.clone())
    }
}

impl<T> fmt::Debug for TypedSchema<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.fmt(f)
    }
}
