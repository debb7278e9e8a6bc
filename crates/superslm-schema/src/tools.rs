//! Lists of tools in OpenAI's form.

use std::sync::Arc;

use serde_json::{Value, json};
use superslm_format::chat::CallFormat;

use crate::error::at_most;
use crate::{Grammar, Source, Tokens};
use crate::{Narrowing, SchemaError, limits};

/// Some tools, and the limits that a game has put on their arguments.
#[derive(Debug, Clone)]
pub struct ToolList {
    /// Each is a `function` with a name of its own, inside the object that says so.
    definitions: Vec<Value>,
    /// Each path starts with a tool's name.
    narrowings: Vec<(String, Narrowing)>,
    /// [`Grammar::new`]. Requests reach it only through this, so a game with no tools or schemas links no compiler.
    pub compile: Compile,
}

/// What turns a source into a grammar.
pub type Compile = fn(Arc<Tokens>, Source) -> Result<Grammar, SchemaError>;

impl PartialEq for ToolList {
    fn eq(&self, other: &Self) -> bool {
        (&self.definitions, &self.narrowings) == (&other.definitions, &other.narrowings)
    }
}

impl Eq for ToolList {}

fn refusal(problem: impl Into<String>) -> SchemaError {
    SchemaError::Tools { problem: problem.into() }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), SchemaError> {
    match name.chars().find(|letter| letter.is_control() || CallFormat::NOT_IN_NAMES.contains(letter)) {
        Some(letter) => Err(refusal(format!("{what} is named {name:.80?}, and no name can have {letter:?} in it"))),
        None if name.is_empty() => Err(refusal(format!("{what} has an empty name"))),
        None => Ok(()),
    }
}

fn name_of(definition: &Value) -> &str {
    definition["function"]["name"].as_str().unwrap_or_default()
}

/// As a schema, a bare list of arguments would be one of unknown keywords, and the tool would get no arguments.
fn lacks_its_wrapper(parameters: &serde_json::Map<String, Value>) -> bool {
    let has_schemas = ["properties", "additionalProperties", "$ref", "allOf", "anyOf", "oneOf"];
    !has_schemas.iter().any(|&keyword| parameters.contains_key(keyword))
        && parameters.values().any(|value| value["type"].is_string())
}

/// OpenAI has two forms: one has the function's fields in an object of their own, and one does not.
fn definition(number: usize, mut tool: Value) -> Result<Value, SchemaError> {
    let Some(fields) = tool.as_object_mut() else { return Err(refusal(format!("tool {number} is not an object"))) };
    if let Some(kind) = fields.shift_remove("type").filter(|kind| kind != "function") {
        return Err(refusal(format!("tool {number} has the type {:.80}, and not \"function\"", kind.to_string())));
    }
    if fields.contains_key("function") && fields.contains_key("parameters") {
        return Err(refusal(format!("tool {number} has `parameters` beside its `function`: put them inside it")));
    }
    let function = if fields.contains_key("function") { tool["function"].take() } else { tool };
    let name = function["name"].as_str().ok_or_else(|| refusal(format!("tool {number} has no `name`")))?;
    check_name("a tool", name)?;
    let is_known = |key: &&String| ["name", "description", "parameters", "strict"].contains(&key.as_str());
    let unknown = function.as_object().into_iter().flat_map(|fields| fields.keys()).find(|key| !is_known(key));
    match (&function["parameters"], unknown) {
        (Value::Null, Some(key)) => Err(refusal(format!("the tool {name:.80} has `{key:.80}`, but no `parameters`"))),
        (Value::Object(keywords), _) if lacks_its_wrapper(keywords) => Err(refusal(format!(
            "the arguments of the tool {name:.80} must stand in `properties`, inside `parameters`"
        ))),
        (Value::Null | Value::Object(_), _) => Ok(json!({"type": "function", "function": function})),
        _ => Err(refusal(format!("the `parameters` of the tool {name:.80} are not an object"))),
    }
}

impl ToolList {
    /// Reads a JSON list of tools, or an object that has one as its `tools`.
    pub fn parse(text: &str, narrowings: Vec<(String, Narrowing)>) -> Result<Self, SchemaError> {
        at_most(text.len(), limits::SOURCE_BYTES, "bytes of source")?;
        let mut source = crate::parse_json(text)?;
        let Value::Array(tools) = source.get_mut("tools").map(Value::take).unwrap_or(source) else {
            return Err(refusal("they are not in a list: put [ and ] around them"));
        };
        at_most(tools.len(), limits::TOOLS, "tools")?;
        let mut list = Self { definitions: Vec::new(), narrowings, compile: Grammar::new };
        for (number, tool) in (1..).zip(tools) {
            let definition = definition(number, tool)?;
            if list.names().any(|name| name == name_of(&definition)) {
                return Err(refusal(format!("two tools are named {:.80}", name_of(&definition))));
            }
            list.definitions.push(definition);
        }
        Ok(list)
    }

    /// A tool for each variant in the schema of an enum, as schemars writes that.
    pub fn of_variants(schema: &Value) -> Result<Self, SchemaError> {
        let mut tools = Vec::new();
        for variant in schema["oneOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice) {
            let units = variant["enum"].as_array().into_iter().flatten().chain(variant.get("const"));
            let mut named: Vec<_> =
                units.map(|name| (name.clone(), json!({"type": "object", "properties": {}}))).collect();
            if let Some(fields) = variant["properties"].as_object().filter(|_| schema.get("oneOf").is_some())
                && let [(name, fields)] = Vec::from_iter(fields)[..]
                && variant["additionalProperties"] == false
            {
                if fields["type"] != "object" || fields["additionalProperties"].is_object() {
                    return Err(refusal(format!("the variant {name} must have named fields, or none")));
                }
                named.push((name.as_str().into(), fields.clone()));
            }
            if named.is_empty() {
                return Err(refusal("the type must be an enum, without serde's `tag` or `untagged`"));
            }
            for (name, mut parameters) in named {
                let mut tool = json!({"name": name});
                let fields = parameters.as_object_mut().expect("it has a type");
                let own = fields.shift_remove("description");
                if let Some(description) =
                    variant.get("description").filter(|_| schema.get("oneOf").is_some()).cloned().or(own)
                {
                    tool["description"] = description;
                }
                fields.extend(schema.get("$defs").map(|types| ("$defs".to_owned(), types.clone())));
                tool["parameters"] = parameters;
                tools.push(tool);
            }
        }
        let text = Value::from(tools).to_string();
        if text.contains(r##""$ref":"#""##) {
            return Err(refusal("a variant holds the enum itself"));
        }
        Self::parse(&text, Vec::new())
    }

    /// The text that [`parse`](Self::parse) reads.
    pub fn to_json(&self) -> String {
        Value::from(&self.definitions[..]).to_string()
    }

    /// Its tools, in order.
    pub fn definitions(&self) -> &[Value] {
        &self.definitions
    }

    /// Their names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.definitions.iter().map(name_of)
    }

    /// Each limit, with the path of its field.
    pub fn narrowings(&self) -> &[(String, Narrowing)] {
        &self.narrowings
    }

    /// Each tool's name and schema.
    pub(crate) fn schemas(&self) -> impl Iterator<Item = (&str, &Value)> {
        let schemas = self.definitions.iter().map(|definition| &definition["function"]["parameters"]);
        self.names().zip(schemas.map(|schema| if schema.is_null() { &Value::Bool(true) } else { schema }))
    }

    /// The same tools with no limits.
    pub fn unnarrowed(&self) -> Self {
        Self { definitions: self.definitions.clone(), narrowings: Vec::new(), ..*self }
    }

    /// The same with one more limit. `field` is a tool's name and then a property's, with a `.` or a `/` before each.
    pub fn narrowed(&self, field: &str, narrowing: Narrowing) -> Result<Self, SchemaError> {
        let within = |(name, schema)| Some((name, schema, field.strip_prefix(name)?.strip_prefix(['.', '/'])?));
        let found = self.schemas().filter_map(within).max_by_key(|(name, ..): &(&str, _, _)| name.len());
        let (name, schema, path) = found.ok_or_else(|| self.no_such_tool(field))?;
        let has_dotted_name = path.contains('/') || schema["properties"].get(path).is_some();
        let mut list = self.clone();
        list.narrowings.push((
            format!("{name}/{}", if has_dotted_name { path.to_owned() } else { path.replace('.', "/") }),
            narrowing,
        ));
        Ok(list)
    }

    /// Only the tools with these names.
    pub fn only(&self, names: &[String]) -> Result<Self, SchemaError> {
        match names.iter().find(|wanted| self.names().all(|name| name != *wanted)) {
            Some(unknown) => Err(self.no_such_tool(unknown)),
            None => Ok(self.filtered(|name| names.iter().any(|wanted| wanted == name))),
        }
    }

    /// Its tools and then those of `later`, which take the place of any with the same names.
    pub fn joined(&self, later: &Self) -> Self {
        let mut list = self.filtered(|name| later.names().all(|other| other != name));
        list.definitions.extend_from_slice(&later.definitions);
        list.narrowings.extend_from_slice(&later.narrowings);
        list
    }

    /// The name of a tool of its own that `others` lacks, or defines in another way.
    pub fn first_missing_from(&self, others: Option<&Self>) -> Option<&str> {
        self.definitions
            .iter()
            .find(|definition| others.is_none_or(|it| !it.definitions.contains(definition)))
            .map(name_of)
    }

    fn filtered(&self, is_kept: impl Fn(&str) -> bool) -> Self {
        let mut list = self.clone();
        list.definitions.retain(|definition| is_kept(name_of(definition)));
        list.narrowings.retain(|(path, _)| path.split('/').next().is_some_and(&is_kept));
        list
    }

    fn no_such_tool(&self, name: &str) -> SchemaError {
        refusal(format!(
            "`{name:.80}` names none of them or of their arguments; they are {}",
            Vec::from_iter(self.names()).join(", ")
        ))
    }
}
