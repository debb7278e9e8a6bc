//! Which modules an adapter's config says that it has.

use regex::Regex;
use serde_json::{Map, Value};

pub(super) struct Targets {
    included: Option<Names>,
    excluded: Option<Names>,
    layers: Vec<u64>,
}

enum Names {
    /// Whole names, or their last parts.
    Ends(Vec<String>),
    Pattern(Regex),
}

impl Targets {
    /// What cannot be read as PEFT would read it is left open.
    pub(super) fn new(config: &Map<String, Value>) -> Self {
        let field = |name: &str| config.get(name).unwrap_or(&Value::Null);
        let excluded = Names::new(field("exclude_modules"));
        let is_known = excluded.is_some() || field("exclude_modules").is_null();
        let layers = field("layers_to_transform");
        let layers = layers.as_array().map_or(std::slice::from_ref(layers), Vec::as_slice);
        Self {
            included: Names::new(field("target_modules")).filter(|_| is_known),
            excluded,
            layers: layers.iter().filter_map(Value::as_u64).collect(),
        }
    }

    /// Whether PEFT would adapt this module, if the config says.
    pub(super) fn has(&self, layer: usize, module: &str) -> Option<bool> {
        let included = self.included.as_ref()?;
        let is_in_layers = match included {
            Names::Ends(ends) if !ends.iter().any(|end| end == module) => {
                self.layers.is_empty() || self.layers.contains(&(layer as u64))
            }
            _ => true,
        };
        Some(included.has(module) && is_in_layers && !self.excluded.as_ref().is_some_and(|names| names.has(module)))
    }
}

impl Names {
    fn new(value: &Value) -> Option<Self> {
        match value {
            Value::Array(ends) => Some(Self::Ends(ends.iter().filter_map(Value::as_str).map(str::to_owned).collect())),
            Value::String(pattern) if pattern != "all-linear" => {
                Regex::new(&format!("^(?:{pattern})$")).ok().map(Self::Pattern)
            }
            _ => None,
        }
    }

    fn has(&self, module: &str) -> bool {
        let is_end =
            |end: &String| module.strip_suffix(end).is_some_and(|start| start.is_empty() || start.ends_with('.'));
        match self {
            Self::Ends(ends) => ends.iter().any(is_end),
            Self::Pattern(pattern) => pattern.is_match(module),
        }
    }
}
