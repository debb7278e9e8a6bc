//! The JSON Schema of a Rust type.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

/// schemars' patterns for integer keys, which do not say how wide those are, and the keys that every width can hold.
const INTEGER_KEYS: [(&str, &str); 2] =
    [(r"^\d+$", r"^([1-9]?\d|1\d\d|2[0-4]\d|25[0-5])$"), (r"^-?\d+$", r"^(0|-?([1-9]\d?|1[01]\d|12[0-7])|-128)$")];

pub(super) fn source<T: JsonSchema>() -> String {
    generate::<T>(false).to_string()
}

/// With each type written out where it is used, unless it is recursive. A small model does not follow references.
pub(super) fn inlined<T: JsonSchema>() -> Value {
    generate::<T>(true)
}

fn generate<T: JsonSchema>(is_inlined: bool) -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| (it.meta_schema, it.inline_subschemas) = (None, is_inlined));
    settings.with_transform(RecursiveTransform(adapt)).into_generator().into_root_schema_for::<T>().to_value()
}

/// Says in keywords that are enforced what schemars says in others.
fn adapt(schema: &mut Schema) {
    bound_integer_keys(schema);
    // From the signed integers that cannot be zero.
    if schema.get("not") == Some(&json!({"const": 0})) && schema.get("anyOf").is_none() {
        schema.remove("not");
        schema.insert("anyOf".to_owned(), json!([{"exclusiveMaximum": 0}, {"exclusiveMinimum": 0}]));
    }
}

fn bound_integer_keys(schema: &mut Schema) {
    let only_pattern =
        schema.get("patternProperties").and_then(Value::as_object).filter(|patterns| patterns.len() == 1);
    let known = INTEGER_KEYS.iter().find(|(pattern, _)| only_pattern.is_some_and(|only| only.contains_key(*pattern)));
    if let Some((_, bounded)) = known.filter(|_| schema.get("propertyNames").is_none()) {
        schema.insert("propertyNames".to_owned(), json!({ "pattern": bounded }));
    }
}
