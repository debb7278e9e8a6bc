//! JSON Schemas, patterns and choices.

use std::sync::LazyLock;

use crate::{SchemaCase, schema_cases};
use serde_json::Value;
use superslm::{Decoder, Request, Schema};

use super::choices::Choices;
use super::forge::damage;
use super::json::{Words, change};
use super::seeds::BASE;

#[rustfmt::skip]
const WORDS: Words = Words {
    keys: &[
        "type", "enum", "const", "properties", "required", "additionalProperties", "patternProperties", "propertyNames",
        "items", "prefixItems", "additionalItems", "minItems", "maxItems", "minLength", "maxLength", "pattern", "format",
        "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "anyOf", "allOf", "oneOf", "$ref",
        "$defs", "$id", "not", "uniqueItems", "minProperties", "maxProperties", "unevaluatedProperties", "a", "b", "name",
    ],
    texts: &[
        "object", "array", "string", "integer", "number", "boolean", "null", "date", "email", "uint8", "int128", "#", "#/",
        "$defs/", "properties/", "items", "~1", "%2", "a", "b", "name", "0", "é", "\"", "\\", "\n", "^", "$", ".", "*", "+",
        "?", "|", "(", ")", "(?:", "(?=", "(?!", "[", "[^", "]", "-", "{2}", "{0,99}", "{999}", "\\d", "\\W", "\\s", "\\b", "\\u00e9",
    ],
};

/// A schema is refused, or every reply under it is a whole document.
pub fn schema(input: &[u8]) -> bool {
    let choices = &mut Choices::new(input);
    let (compiled, is_json) = match choices.below(8) {
        6 => (Schema::regex(&BASE, &choices.text(WORDS.texts, 16)), false),
        7 => (Schema::choice(&BASE, (0..choices.below(5)).map(|_| choices.text(WORDS.texts, 3))), false),
        _ => (Schema::json(&BASE, &source(choices)), true),
    };
    let field = *choices.pick(&["a", "c", "id", "kind", "name", "twigs/name"]);
    let narrowed = compiled.and_then(|schema| match choices.below(8) {
        6 => schema.with_range(field, choices.word().into()..=choices.any::<i64>()),
        7 => schema.with_choices(field, [choices.text(WORDS.texts, 2), "buy".to_owned()]),
        _ => Ok(schema),
    });
    narrowed.is_ok_and(|schema| generate(&schema, is_json, choices.any(), choices.below(24)))
}

/// Checks a reply that has `spare` tokens more than it needs, and says whether there was room for one.
pub(super) fn generate(schema: &Schema, is_json: bool, seed: u64, spare: usize) -> bool {
    // So hot that the walk goes anywhere that the masks allow.
    let decoder = Decoder::sample(seed).temperature(10.0).top_k(0).top_p(1.0);
    let request = Request::raw("a").schema(schema).decoder(decoder).max_tokens(schema.min_tokens() + spare);
    let mut sequence = BASE.sequence().build().unwrap();
    if let Err(error) = sequence.ask(request) {
        assert!(schema.min_tokens() + 2 > BASE.context(), "{error}");
        return false;
    }
    sequence.flush().unwrap();
    assert!(sequence.is_complete());
    let reply = sequence.take_reply().unwrap();
    assert!(!is_json || reply.parse::<Value>().is_ok(), "{}", reply.text());
    true
}

fn source(choices: &mut Choices<'_>) -> String {
    static CASES: LazyLock<Vec<SchemaCase>> = LazyLock::new(schema_cases);
    let mut schema = choices.pick(&CASES).schema.clone();
    (0..choices.edits()).for_each(|_| change(choices, &mut schema, &WORDS));
    let mut bytes = schema.to_string().into_bytes();
    if choices.below(16) == 15 {
        damage(choices, &mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
