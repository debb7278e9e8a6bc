use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use superslm_schema::{Grammar, Matcher, Narrowing, SchemaError, Source};

use super::model::Model;
use super::schema_of_type;
use crate::error::Error;

// Whatever compiles can be stored in a model or a save.
const _: () = assert!(superslm_schema::limits::SOURCE_BYTES == superslm_format::limits::SCHEMA_BYTES);

/// A shape that a reply must have: JSON of a schema or a Rust type, one of some choices, or a regular expression.
///
/// ```
/// use superslm::{Request, Schema};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Offer {
///     item: String,
///     price: u16,
/// }
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// # let mut mara = model.sequence().build()?;
/// let schema = Schema::of::<Offer>(&model)?.with_choices("item", ["sword", "shield"])?.with_range("price", 5..=80)?;
/// mara.ask(Request::new("Name your price.").schema(&schema).max_tokens(64))?;
/// let offer: Offer = mara.finish()?.parse()?;
/// assert!((5..=80).contains(&offer.price));
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// Only tokens that keep to the shape are ever picked, and near the token limit only those that can still finish it.
/// **The shape is guaranteed, and the meaning is not:** a small model can give a well-formed wrong answer.
///
/// Clones are cheap, and equal schemas of one model share what has been worked out about them. The first schema of a
/// model also sorts its vocabulary, which takes ten milliseconds or more, so make one while loading.
#[derive(Clone)]
pub struct Schema {
    pub(super) model: Model,
    grammar: Arc<Grammar>,
}

impl Schema {
    /// Compiles a JSON Schema. The reply is one line of JSON, with properties in the schema's order and no others.
    ///
    /// These keywords are enforced: `type`, `enum`, `const`, `properties`, `required`, `additionalProperties`,
    /// `patternProperties`, `propertyNames`, `minProperties`, `maxProperties`, `items`, `prefixItems`, `minItems`,
    /// `maxItems`, `uniqueItems`, `minLength`, `maxLength`, `pattern`, the four numeric bounds, `multipleOf`, `anyOf`,
    /// `allOf`, `oneOf`, `$ref` within the schema, simple uses of `not`, and the common formats. Any other that
    /// constrains is refused by name. No name comes twice in an object.
    /// Documents nest 16 deep at most.
    ///
    /// # Errors
    ///
    /// [`Error::Schema`] if it is malformed or too large, or has a keyword that cannot be enforced.
    pub fn json(model: &Model, source: &str) -> Result<Self, Error> {
        Self::new(model, Source::Json(source.to_owned(), Vec::new()))
    }

    /// The JSON that [parses](crate::Reply::parse) as `T`, which derives `JsonSchema` of schemars 1. A
    /// [`TypedSchema`](crate::TypedSchema) is the same, and remembers `T`.
    ///
    /// A map's integer keys keep to one byte's range, since the schema does not say how wide they are.
    ///
    /// Some types parse less than their schema allows, such as a map with integer keys inside an internally tagged
    /// enum. So this tries `T` on a few hundred varied documents. That takes some milliseconds: make the schema once,
    /// and narrow it for each request.
    ///
    /// # Errors
    ///
    /// As [`json`](Self::json), and [`SchemaError::Type`] for a document that does not parse.
    pub fn of<T: JsonSchema + DeserializeOwned>(model: &Model) -> Result<Self, Error> {
        let schema = Self::json(model, &schema_of_type::source::<T>())?;
        let parse =
            |document: &[u8]| serde_json::from_slice::<T>(document).map(drop).map_err(|error| error.to_string());
        schema.grammar.check_type(std::any::type_name::<T>(), parse)?;
        Ok(schema)
    }

    /// Exactly one of these texts, with no quotes around it: read it with [`Reply::text`](crate::Reply::text).
    ///
    /// ```
    /// use superslm::{Request, Schema};
    ///
    /// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
    /// # let mut mara = model.sequence().build()?;
    /// let mood = Schema::choice(&model, ["pleased", "angry"])?;
    /// mara.ask(Request::new("How do you feel about the player?").schema(&mood))?;
    /// assert!(["pleased", "angry"].contains(&mara.finish()?.text()));
    /// # Ok::<(), superslm::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Schema`] for no choices, or too many.
    pub fn choice<S: Into<String>>(model: &Model, choices: impl IntoIterator<Item = S>) -> Result<Self, Error> {
        Self::new(model, Source::Choice(choices.into_iter().map(Into::into).collect()))
    }

    /// Text that a regular expression matches from end to end.
    ///
    /// The dialect is JavaScript's, as in a JSON Schema, without look-behind, back-references or `\p` classes.
    ///
    /// # Errors
    ///
    /// [`Error::Schema`] if it is malformed, not supported or too large.
    pub fn regex(model: &Model, pattern: &str) -> Result<Self, Error> {
        Self::new(model, Source::Regex(pattern.to_owned()))
    }

    /// One that `superslm convert --schema NAME=FILE` stored in the model.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchSchema`], with the names that there are.
    pub fn named(model: &Model, name: &str) -> Result<Self, Error> {
        let stored = model.weights().file().schemas();
        let names = || stored.iter().map(|schema| schema.name.to_owned()).collect();
        let found = stored.iter().find(|schema| schema.name == name);
        Self::json(model, found.ok_or_else(|| Error::NoSuchSchema { name: name.to_owned(), names: names() })?.source)
    }

    /// The same JSON, but a string or an enum at `field` is one of `choices`: the items in stock, say.
    ///
    /// `field` is a property's name, or several with `/` between, as in `order/item`. Options, arrays and maps on the
    /// way have no names of their own. A choice that the schema did not allow stays out. An enum's choices are the
    /// names of its variants, with data or without; for an enum with a tag, narrow that, as in `action/type`.
    ///
    /// The field is then always written, though an option may still be `null`. In a recursive type, only this one
    /// path is narrowed.
    ///
    /// # Errors
    ///
    /// [`SchemaError::NoSuchField`], [`SchemaError::NotJson`], or [`SchemaError::Unsatisfiable`] if no document is
    /// left.
    pub fn with_choices<S: Into<String>>(
        &self,
        field: &str,
        choices: impl IntoIterator<Item = S>,
    ) -> Result<Self, Error> {
        self.narrowed(field, self::choices(choices))
    }

    /// The same JSON, but a number at `field`, named as for [`with_choices`](Self::with_choices), is within `range`.
    ///
    /// Its ends may be of any integer type, and are held to what an `i64` holds.
    ///
    /// # Errors
    ///
    /// As [`with_choices`](Self::with_choices).
    pub fn with_range(&self, field: &str, range: RangeInclusive<impl TryInto<i128>>) -> Result<Self, Error> {
        self.narrowed(field, self::range(range))
    }

    /// The tokens of its shortest document. A request needs at least this many.
    pub fn min_tokens(&self) -> usize {
        self.matcher().tokens_to_end()
    }

    /// Whether a reply could be exactly `text`: the schema allows each of its tokens in turn, and then the end.
    ///
    /// # Errors
    ///
    /// As [`Model::tokenize`].
    pub fn accepts(&self, text: &str) -> Result<bool, Error> {
        let (tokens, vocabulary) = (self.model.tokenize(text)?, self.model.weights().vocabulary());
        let mut matcher = self.matcher();
        for &token in &tokens {
            if !matcher.mask(usize::MAX).contains(token) || !matcher.push(vocabulary.token_bytes(token), usize::MAX) {
                return Ok(false);
            }
        }
        Ok(matcher.is_complete() && self.model.detokenize(&tokens)? == text)
    }

    pub(super) fn new(model: &Model, source: Source) -> Result<Self, Error> {
        Ok(Self { grammar: model.grammars.grammar(model.weights(), source)?, model: model.clone() })
    }

    pub(super) fn source(&self) -> &Source {
        self.grammar.source()
    }

    fn narrowed(&self, field: &str, narrowing: Narrowing) -> Result<Self, Error> {
        let mut source = self.source().clone();
        let Source::Json(_, narrowings) = &mut source else { return Err(SchemaError::NotJson.into()) };
        narrowings.push((field.to_owned(), narrowing));
        Self::new(&self.model, source)
    }

    /// For the tests and benchmarks of masks.
    #[doc(hidden)]
    pub fn matcher(&self) -> Matcher {
        Matcher::new(Arc::clone(&self.grammar))
    }

    /// What a request that [shows it](crate::Request::show_schema) tells the model.
    pub(super) fn description(&self) -> String {
        let list =
            |texts: &[String]| Vec::from_iter(texts.iter().map(|text| Value::from(&**text).to_string())).join(", ");
        match self.source() {
            Source::Regex(pattern) => format!("Answer with text that matches this regular expression: {pattern}"),
            Source::Choice(texts) => format!("Answer with one of these, without its quotes: {}", list(texts)),
            Source::Tools(_) => unreachable!("no schema is made of tools"),
            Source::Json(source, narrowings) => {
                let compact = superslm_schema::parse_json(source).map_or(source.clone(), |value| value.to_string());
                let limits = narrowings.iter().map(|(field, narrowing)| match narrowing {
                    Narrowing::Choices(texts) => format!("\n{field} is one of: {}", list(texts)),
                    Narrowing::Range(range) => format!("\n{field} is from {} to {}", range.start(), range.end()),
                });
                format!("Answer with JSON that matches this schema: {compact}{}", limits.collect::<String>())
            }
        }
    }
}

pub(super) fn choices<S: Into<String>>(choices: impl IntoIterator<Item = S>) -> Narrowing {
    Narrowing::Choices(choices.into_iter().map(Into::into).collect())
}

pub(super) fn range(range: RangeInclusive<impl TryInto<i128>>) -> Narrowing {
    let (least, most) = range.into_inner();
    // Only a huge `u128` fails to convert.
    let held = |end| TryInto::try_into(end).unwrap_or(i128::MAX).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    Narrowing::Range(held(least)..=held(most))
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Schema").field(&self.grammar).finish()
    }
}
