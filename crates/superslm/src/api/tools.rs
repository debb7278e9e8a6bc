use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use superslm_schema::{Grammar, Narrowing, SchemaError, Source, ToolList};

use super::model::Model;
use super::schema::{self, Schema};
use super::schema_of_type;
use crate::chat::Preamble;
use crate::error::Error;

/// Things that a character can do. Clones are cheap.
///
/// ```
/// use superslm::{Request, Tools};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// enum Trade {
///     /// Sell goods to the customer.
///     Sell { item: String, count: u8 },
///     /// Look up what something costs.
///     Price { item: String },
/// }
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// let tools = Tools::of::<Trade>(&model)?;
/// let mut odo = model.sequence().system("You are Odo, a merchant.").tools(&tools).build()?;
/// # let mut odo = model.sequence().tools(&tools.only(["Price"])?).build()?;
/// odo.ask(Request::new("How much is the rope?").max_tokens(60))?;
/// for call in odo.finish()?.tool_calls() {
///     let result = match call.parse()? {
///         Trade::Price { item } => format!("{item} costs 3 coins"),
///         Trade::Sell { .. } => "the shop is closed".to_owned(),
///     };
///     odo.answer_tool(call, result)?; // after the last result, Odo goes on
/// }
/// # Ok::<(), superslm::Error>(())
/// ```
///
/// The model is told of tools where they are declared: by [`Preamble::tools`] or
/// [`SequenceBuilder::tools`](crate::SequenceBuilder::tools). Every request may then call them, and one can
/// [narrow them](crate::Request::tools) for itself.
///
/// Every call names one of the tools and has valid arguments. **Whether it is the right call is not guaranteed:** look
/// at its [probability](crate::ToolCall::probability), and check what matters before acting.
#[derive(Clone)]
pub struct Tools {
    model: Model,
    pub(super) list: Arc<ToolList>,
    /// Keeps what has been worked out about them, unless no call is possible.
    _grammar: Option<Arc<Grammar>>,
}

impl Tools {
    /// A tool for each variant of an enum, which derives `JsonSchema` of schemars 1. Doc comments become descriptions.
    ///
    /// Each variant has named fields, or none, and the enum has serde's default tagging. As with [`Schema::of`], this
    /// takes some milliseconds.
    ///
    /// # Errors
    ///
    /// As [`Schema::of`], and [`SchemaError::Tools`] for any other type.
    pub fn of<T: JsonSchema + DeserializeOwned>(model: &Model) -> Result<Self, Error> {
        let list = ToolList::of_variants(&schema_of_type::inlined::<T>())?;
        Schema::of::<T>(model)?;
        Self::new(model, list)
    }

    /// Up to 256 tools, from a JSON list in OpenAI's form: `{"type": "function", "function": {name, description,
    /// parameters}}`, or the inner object alone. The parameters are a [JSON Schema](Schema::json) of an object.
    ///
    /// # Errors
    ///
    /// [`Error::Schema`] if it is malformed or too large, or has a keyword that cannot be enforced.
    /// [`Error::NoChatTemplate`] if the model has none.
    pub fn json(model: &Model, source: &str) -> Result<Self, Error> {
        Self::new(model, ToolList::parse(source, Vec::new())?)
    }

    /// The same tools, but a string or an enum at `field` is one of `choices`: the items in stock, say.
    ///
    /// `field` is a tool's name and then an argument's, as in `Sell.item`. The rest is as for
    /// [`Schema::with_choices`]. A tool that is left with no choice cannot be called.
    ///
    /// The model is not told. If it wants a value that is ruled out, the call gets one that is allowed, and a low
    /// [probability](crate::ToolCall::probability).
    ///
    /// # Errors
    ///
    /// [`SchemaError::Tools`] or [`SchemaError::NoSuchField`] if there is no such field.
    pub fn with_choices<S: Into<String>>(
        &self,
        field: &str,
        choices: impl IntoIterator<Item = S>,
    ) -> Result<Self, Error> {
        self.narrowed(field, schema::choices(choices))
    }

    /// The same tools, but a number at `field`, named as for [`with_choices`](Self::with_choices), is within `range`.
    ///
    /// # Errors
    ///
    /// As [`with_choices`](Self::with_choices).
    pub fn with_range(&self, field: &str, range: RangeInclusive<impl TryInto<i128>>) -> Result<Self, Error> {
        self.narrowed(field, schema::range(range))
    }

    /// Only the tools with these names.
    ///
    /// # Errors
    ///
    /// [`SchemaError::Tools`] for a name that none has.
    pub fn only<S: Into<String>>(&self, names: impl IntoIterator<Item = S>) -> Result<Self, Error> {
        Self::new(&self.model, self.list.only(&Vec::from_iter(names.into_iter().map(Into::into)))?)
    }

    fn narrowed(&self, field: &str, narrowing: Narrowing) -> Result<Self, Error> {
        Self::new(&self.model, self.list.narrowed(field, narrowing)?)
    }

    fn new(model: &Model, list: ToolList) -> Result<Self, Error> {
        model.weights().chat_format()?;
        let list = Arc::new(list);
        let grammar = match model.grammars.grammar(model.weights(), Source::Tools(Arc::clone(&list))) {
            Err(SchemaError::Unsatisfiable) => None,
            grammar => Some(grammar?),
        };
        Ok(Self { model: model.clone(), list, _grammar: grammar })
    }
}

impl Preamble {
    /// Tells the model of `tools`, after this text, in the format that it was trained on. Every sequence on the prefix
    /// can call them.
    ///
    /// Text that is stacked on this prefix follows the tools, so characters with personas of their own still share the
    /// tools' tokens. If several prefixes of a stack have tools, all of those stand after the last of them.
    pub fn tools(mut self, tools: &Tools) -> Self {
        self.tools = Some(Arc::clone(&tools.list));
        self
    }
}

impl fmt::Debug for Tools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.list.names()).finish()
    }
}
