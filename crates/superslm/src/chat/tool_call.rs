use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::Error;
use crate::probability;

/// A character's wish to use one of its [`Tools`](crate::Tools). Nothing happens unless the game acts on it.
///
/// ```
/// use superslm::{Request, ToolChoice, Tools};
///
/// # let model = superslm::Model::load(superslm_core::synthetic::synthetic())?;
/// let tools = Tools::json(&model, r#"[{"name": "open_gate"}]"#)?;
/// # let mut guard = model.sequence().tools(&tools).build()?;
/// guard.ask(Request::new("Let me in!").tool_choice(ToolChoice::Required))?;
/// let reply = guard.finish()?;
/// assert_eq!((reply.tool_calls()[0].name(), reply.tool_calls()[0].arguments()), ("open_gate", "{}"));
/// # Ok::<(), superslm::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ToolCall {
    pub(crate) name: String,
    pub(crate) arguments: String,
    pub(crate) log_probability: i64,
    /// The first call of each reply has that reply's words, even if there are none.
    pub(crate) preface: Option<String>,
    pub(crate) result: Option<String>,
}

impl ToolCall {
    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its arguments, as a JSON object that is valid for the tool's schema.
    pub fn arguments(&self) -> &str {
        &self.arguments
    }

    /// The variant of `T` that it stands for, if the tools were made [of that enum](crate::Tools::of).
    ///
    /// # Errors
    ///
    /// [`Error::Parse`], with what serde said.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let name = Value::from(&*self.name).to_string();
        // serde writes a variant that has no fields as its name alone.
        let unit = (self.arguments == "{}").then(|| serde_json::from_str(&name).ok()).flatten();
        let variant = || serde_json::from_str(&format!("{{{name}: {}}}", self.arguments));
        unit.map_or_else(variant, Ok).map_err(|error| Error::Parse(error.to_string()))
    }

    /// How likely the model was to make this very call of its own accord, from 0 to 1. It is the same on every machine.
    ///
    /// It is low if the model nearly spoke instead, if it guessed an argument, or if it wanted a tool or a value that
    /// the request had [ruled out](crate::Tools::with_choices). Long free text lowers it too. Where a call was
    /// [required](crate::ToolChoice::Required), it says only how sure the model was of which call to make.
    pub fn probability(&self) -> f64 {
        probability::of(self.log_probability)
    }

    /// What the character said just before it, which is usually nothing.
    pub fn preface(&self) -> &str {
        self.preface.as_deref().unwrap_or_default()
    }

    /// In a sequence's [history](crate::Sequence::history), what the game [answered](crate::Sequence::answer_tool).
    pub fn result(&self) -> Option<&str> {
        self.result.as_deref()
    }
}
