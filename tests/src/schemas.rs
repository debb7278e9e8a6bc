//! JSON Schemas for tests and benchmarks.

use serde_json::{Value, json};

/// A schema, and documents that it must allow.
#[derive(Debug)]
pub struct SchemaCase {
    /// For messages.
    pub name: String,
    /// The schema.
    pub schema: Value,
    /// Each on one line, with `": "` and `", "`.
    pub documents: Vec<String>,
}

/// The cases of the file that `SCHEMAS` names, or else a few that cover every keyword.
///
/// The file has an object a line, with a `name`, a `schema` and a list of `valid` documents.
pub fn schema_cases() -> Vec<SchemaCase> {
    let cases: Vec<Value> = match std::env::var_os("SCHEMAS") {
        Some(path) => std::fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect(),
        None => built_in()
            .into_iter()
            .map(|(name, schema, valid)| json!({"name": name, "schema": schema, "valid": valid}))
            .collect(),
    };
    let case = |case: &Value| SchemaCase {
        name: case["name"].as_str().unwrap().to_owned(),
        schema: case["schema"].clone(),
        documents: case["valid"].as_array().unwrap().iter().map(one_line).collect(),
    };
    cases.iter().map(case).collect()
}

/// `value` as a schema's replies spell it.
pub fn one_line(value: &Value) -> String {
    let lines: Vec<_> = format!("{value:#}").lines().map(|line| line.trim_start().to_owned()).collect();
    lines.iter().map(|line| if line.ends_with(',') { format!("{line} ") } else { line.clone() }).collect()
}

fn built_in() -> Vec<(&'static str, Value, Value)> {
    let string = |format: &str| json!({"type": "string", "format": format});
    vec![
        ("anything", json!(true), json!([null, -1.5e-7, "a\"\\\n\u{1}é🦙", [[], {"a": [1, {}], "": true}]])),
        (
            "optional properties",
            json!({"properties": {"a": {"type": "boolean"}, "b\"": {"const": [1, {"x": null}]}, "c": {"type": ["string", "null"]}}, "required": ["b\"", "d"]}),
            json!([{"b\"": [1, {"x": null}], "d": 0}, {"a": true, "b\"": [1, {"x": null}], "c": "Good morning, traveller.", "d": []}]),
        ),
        (
            "numbers",
            json!({"type": "array", "minItems": 5, "items": false, "prefixItems": [
                {"type": "integer", "minimum": -17, "exclusiveMaximum": 1203},
                {"type": "number", "exclusiveMinimum": 0, "maximum": 0.75},
                {"type": "number", "minimum": -2.5e3, "exclusiveMaximum": -0.001},
                {"type": "integer", "format": "uint64"},
                {"type": "number", "format": "float", "multipleOf": 1},
            ]}),
            json!([[-17, 0.75, -2500, u64::MAX, 3], [1202, 0.0001, -0.0011, 0, -4]]),
        ),
        (
            "draft 4",
            json!({"$schema": "http://json-schema.org/draft-04/schema#", "type": "array", "maxItems": 3,
                "items": [{"type": "number", "minimum": 1, "exclusiveMinimum": true}], "additionalItems": {"enum": ["a", 2]}}),
            json!([[], [1.5, "a", 2]]),
        ),
        (
            "strings",
            json!({"type": "array", "minItems": 4, "maxItems": 4, "prefixItems": [
                {"type": "string", "minLength": 3, "maxLength": 30},
                {"type": "string", "pattern": "^(ab)+\\d?$", "minLength": 5, "maxLength": 7},
                {"type": "string", "pattern": "[\"é]\\n.\\\\"},
                {"allOf": [{"pattern": "^[\\w-]+$"}, {"pattern": "x|y$", "maxLength": 4}]},
            ]}),
            json!([["é\n🦙", "ababab7", "say \"\na\\ twice", "a-_y"]]),
        ),
        (
            "formats",
            json!({"type": "array", "minItems": 5, "items": false, "prefixItems": (["date", "time", "date-time", "uuid", "email"].map(string))}),
            json!([[
                "2024-02-29",
                "23:59:59.5+01:00",
                "2000-02-29T00:00:00Z",
                "123e4567-e89b-12d3-A456-426614174000",
                "mara.s@ember-fall.example"
            ]]),
        ),
        (
            "a tree",
            json!({"$ref": "#/$defs/a%20node", "$defs": {"a node": {"type": "object", "required": ["name"],
                "properties": {"name": {"enum": ["oak", "ash", 7], "type": "string"}, "twigs": {"type": "array", "items": {"$ref": "#"}}}}}}),
            json!([{"name": "oak", "twigs": [{"name": "ash", "twigs": [{"name": "oak"}]}, {"name": "ash"}]}]),
        ),
        (
            "alternatives",
            json!({"type": "object", "properties": {"id": {"oneOf": [{"type": "integer", "maximum": 3}, {"type": "number", "minimum": 3.5}, {"enum": [3.25, "x"]}]}},
            "required": ["kind"], "oneOf": [
                {"properties": {"kind": {"const": "buy"}, "note": {"anyOf": [{"type": "string"}, {"type": "string", "maxLength": 2}]}}},
                {"properties": {"kind": {"const": "sell"}, "price": {"type": "integer"}}, "required": ["price"]},
            ]}),
            json!([{"id": 3.25, "kind": "buy", "note": "two swords"}, {"kind": "sell", "price": 40}]),
        ),
        (
            "sets",
            json!({"type": "array", "minItems": 5, "items": false, "prefixItems": [
                {"uniqueItems": true, "minItems": 3, "items": {"type": "string", "maxLength": 3}},
                {"uniqueItems": true, "minItems": 2, "items": {"enum": ["rope", "ropes", 1, 12]}},
                {"uniqueItems": true, "maxItems": 4, "items": {"type": "number", "minimum": 0}},
                {"uniqueItems": true, "minItems": 2, "items": {"properties": {"a": {"type": "boolean"}, "b": {"uniqueItems": true}}}},
                {"minProperties": 2, "maxProperties": 3, "additionalProperties": {"type": "integer"}},
            ]}),
            json!([[["a", "ab", ""], [12, 1, "ropes", "rope"], [1.5, 1, 15], [{"a": true}, {"a": true, "b": [1, "1"]}, {}], {"a": 1, "ab": 1}]]),
        ),
        (
            "as zod writes them",
            json!({"type": "array", "minItems": 7, "items": false, "prefixItems": [
                {"anyOf": [{"anyOf": [{"not": {}}, {"type": "string"}]}, {"type": "null"}]},
                {"type": "integer", "minimum": -9007199254740991i64, "maximum": 9007199254740991i64, "multipleOf": 1000},
                {"type": "number", "multipleOf": 0.25},
                {"type": "string", "format": "nanoid", "pattern": "^[a-z_-]{4}$"},
                {"type": "string", "format": "includes", "allOf": [{"pattern": "^a-.*"}, {"pattern": "x"}]},
                {"type": "string", "format": "email", "pattern": "^(?!\\.)(?!.*\\.\\.)[\\w.]*\\w@([a-z]+\\.)+[a-z]{2,}$"},
                {"type": "object", "properties": {"a": {"not": {}}, "b": {"not": {"type": ["null", "object", "array"]}}}},
            ]}),
            json!([[null, -17000, 2.75, "a_-b", "a-x", "a.b@ember.example", {"b": 1}], ["", 0, 3, "abcd", "a-bx", "a@b.cc", {}]]),
        ),
        (
            "as TypeBox writes them",
            json!({"$id": "Node", "unevaluatedProperties": false, "minProperties": 2, "allOf": [
                {"type": "object", "properties": {"name": {"type": "string", "not": {"const": "x"}}, "size": {"type": "null"}}},
                {"type": "object", "properties": {"twigs": {"type": "array", "maxItems": 2, "items": {"$ref": "Node"}}}},
            ]}),
            json!([{"name": "xy", "twigs": [{"name": "", "size": null}]}]),
        ),
        (
            "as pydantic writes them",
            json!({"type": "array", "minItems": 10, "items": false, "prefixItems":
                (["duration", "uuid4", "path", "ipv4", "ipv6", "uri", "uri-reference", "hostname", "json-pointer", "base64"].map(string))}),
            json!([[
                "P3DT4H5M",
                "123e4567-e89b-42d3-a456-426614174000",
                "a b/c",
                "10.0.0.255",
                "fe80::1",
                "https://ember.example/a%20b?c=1#d",
                "../a",
                "mine-2.example",
                "/a~1b/0",
                "aGk="
            ]]),
        ),
        (
            "maps",
            json!({"type": "object", "propertyNames": {"maxLength": 3}, "additionalProperties": false,
                "patternProperties": {"^a": {"type": "object", "additionalProperties": {"type": "integer"}}, "^b": {"type": "null"}}}),
            json!([{}, {"ab": {"any name at all": 1, "b": 2}, "b": null}]),
        ),
    ]
}
