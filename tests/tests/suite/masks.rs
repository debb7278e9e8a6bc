//! Whatever the masks allow is valid, and always ends in time.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use proptest::prelude::*;
use proptest::test_runner::{Config as Settings, RngAlgorithm, RngSeed, TestRng};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use superslm::{Error, Model, Schema, SchemaError};
use superslm_format::ModelFile;
use superslm_tests::{one_line, schema_cases, smol};

use crate::synthetic_model;

fn generator() -> TestRng {
    TestRng::deterministic_rng(RngAlgorithm::ChaCha)
}

/// A document of random allowed tokens, within a random limit.
fn walk(model: &Model, schema: &Schema, random: &mut TestRng) -> String {
    let file = ModelFile::of_loaded(model);
    let (vocabulary, mut matcher, mut text) = (file.vocabulary(), schema.matcher(), Vec::new());
    let limit = schema.min_tokens() + [0, 1, 3, 10, 40, 150][random.random_range(0..6)];
    for spare in (0..limit).rev() {
        // Half of the time an early token, which is short, or hardly any string would end before the limit.
        let mask = matcher.mask(spare);
        let words = mask.words().len().min(if random.random() { 4 } else { usize::MAX });
        let mut from_there = (random.random_range(0..words)..mask.words().len()).chain(0..words);
        let word = from_there.find(|&word| mask.words()[word] != 0).unwrap_or(0) as u32;
        let allowed: Vec<_> = (64 * word..64 * (word + 1)).filter(|&token| mask.contains(token)).collect();
        // Where items must differ, a mask has tokens that would repeat one.
        let picked = allowed
            .get(random.random_range(0..allowed.len().max(1)))
            .copied()
            .filter(|token| vocabulary.ends.contains(token) || matcher.allows(vocabulary.token_bytes(*token), spare));
        let Some(token) = picked.filter(|token| !vocabulary.ends.contains(token)).or_else(|| matcher.ending_token())
        else {
            break;
        };
        assert!(!vocabulary.is_control(token) && matcher.push(vocabulary.token_bytes(token), spare));
        text.extend(vocabulary.token_bytes(token));
    }
    assert!(matcher.is_complete(), "{}", String::from_utf8_lossy(&text));
    String::from_utf8(text).unwrap()
}

fn check_walks(model: &Model, source: &Value, schema: &Schema, walks: usize) {
    let validator = jsonschema::options().should_validate_formats(true).build(source).unwrap();
    let random = &mut generator();
    for text in (0..walks).map(|_| walk(model, schema, random)) {
        let document = text.parse().unwrap_or_else(|error| panic!("{error}: {text}"));
        assert!(validator.is_valid(&document) && !text.contains('\n'), "{text} for {source}");
    }
}

/// With `SCHEMAS` set, those that do not compile are passed over.
#[test]
fn random_walks_give_valid_documents() {
    let Some(smol) = smol() else { return };
    let (is_built_in, mut walked) = (std::env::var_os("SCHEMAS").is_none(), 0);
    for case in schema_cases() {
        for (model, walks) in [(&smol.model, 20), (&synthetic_model(), if is_built_in { 200 } else { 20 })] {
            match Schema::json(model, &case.schema.to_string()) {
                Ok(schema) => {
                    check_walks(model, &case.schema, &schema, walks);
                    walked += walks;
                    let refused =
                        case.documents.iter().find(|document| is_built_in && !schema.accepts(document).unwrap());
                    assert_eq!(refused, None, "{}", case.name);
                }
                Err(error) => assert!(!is_built_in, "{}: {error}", case.name),
            }
        }
    }
    println!("{walked} walks");
}

fn any_schema() -> impl Strategy<Value = Value> {
    let leaves = [
        json!({}),
        json!(false),
        json!({"type": "integer"}),
        json!({"type": "number"}),
        json!({"type": ["string", "null"]}),
        json!({"type": "boolean"}),
        json!({"type": "object"}),
        json!({"type": "array"}),
        json!({"minimum": 2.5}),
        json!({"maximum": 7}),
        json!({"exclusiveMaximum": 3}),
        json!({"enum": [1, 3.0, "ab", null, [1], {"a": 1}]}),
        json!({"const": "ab"}),
        json!({"const": 3}),
        json!({"minLength": 2}),
        json!({"maxLength": 1}),
        json!({"pattern": "^a"}),
        json!({"pattern": "^[^a]"}),
        json!({"required": ["a"]}),
        json!({"required": ["b"]}),
        json!({"minItems": 1}),
        json!({"maxItems": 1}),
        json!({"uniqueItems": true}),
        json!({"uniqueItems": true, "minItems": 3}),
        json!({"minProperties": 2}),
        json!({"maxProperties": 1}),
        json!({"multipleOf": 1.5}),
        json!({"multipleOf": 20}),
        json!({"additionalProperties": false}),
        json!({"propertyNames": {"const": "a"}}),
    ];
    proptest::sample::select(leaves.to_vec()).prop_recursive(4, 24, 3, |inner| {
        let keyword = (0..13usize, inner.clone(), inner).prop_map(|(kind, a, b)| match kind {
            0..3 => json!({(["anyOf", "oneOf", "allOf"][kind]): [a, b]}),
            3 => json!({"properties": {"a": a, "b": b}}),
            4 => json!({"properties": {"a": a}, "required": ["a"], "additionalProperties": b}),
            5 => json!({"prefixItems": [a], "items": b}),
            6 => json!({"patternProperties": {"^a": a}, "additionalProperties": b}),
            7 => json!({"type": "array", "items": {"oneOf": [a, b]}}),
            8 => json!({"allOf": [a], "not": b}),
            9 => json!({"items": {"anyOf": [a, b]}, "uniqueItems": true, "minItems": 2}),
            10 => json!({"allOf": [{"properties": {"a": a}}, b], "unevaluatedProperties": false}),
            11 => json!({"propertyNames": {"enum": ["a", "b", "c"]}, "additionalProperties": a, "minProperties": 2}),
            _ => json!({"anyOf": [{"additionalProperties": a}, {"items": b}]}),
        });
        (keyword.clone(), keyword, any::<bool>()).prop_map(|(mut a, b, is_merged)| {
            a.as_object_mut().unwrap().extend(b.as_object().unwrap().clone().into_iter().filter(|_| is_merged));
            a
        })
    })
}

#[test]
fn a_random_schema_is_refused_or_gives_valid_documents() {
    let (model, compiled) = (synthetic_model(), std::cell::Cell::new(0));
    let settings =
        Settings { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Settings::default() };
    proptest!(settings, |(source in any_schema())| {
        if let Ok(schema) = Schema::json(&model, &source.to_string()) {
            check_walks(&model, &source, &schema, 12);
            compiled.set(compiled.get() + 1);
        }
    });
    assert!(compiled.get() > 700, "{compiled:?}");
}

#[test]
fn a_mask_is_what_trying_every_token_gives() {
    let Some(smol) = smol() else { return };
    let file = ModelFile::of_loaded(&smol.model);
    let vocabulary = file.vocabulary();
    let source = r#"{"items": {"type": "string", "minLength": 4, "maxLength": 30}, "minItems": 2}"#;
    let mut matcher = Schema::json(&smol.model, source).unwrap().matcher();
    for piece in [&b"["[..], b"\"", b"a", b"\xc3", b"\xa9\\", b"nand some twenty more: ", b"ab", b"\", \"abcd\"]"] {
        assert!(matcher.push(piece, usize::MAX));
        let least = matcher.tokens_to_end();
        for spare in [usize::MAX, least, least.saturating_sub(1)] {
            let is_allowed = |&token: &u32| match vocabulary.is_control(token) {
                true => matcher.is_complete() && vocabulary.ends.contains(&token),
                false => matcher.clone().push(vocabulary.token_bytes(token), spare),
            };
            let expected: Vec<_> = (0..vocabulary.count() as u32).filter(is_allowed).collect();
            assert!(!expected.is_empty() && matcher.mask(spare).iter().eq(expected), "after {piece:?}, {spare}");
        }
    }
}

#[test]
fn numbers_are_exactly_those_within_their_bounds() {
    let model = synthetic_model();
    proptest!(Settings::with_cases(200), |(least in -2500..2500i32, width in 1..3000i32, is_open: bool, is_whole: bool)| {
        let (decimal, most) = (|hundredths| f64::from(hundredths) / 100.0, least + width);
        let [lower, upper] = if is_open { ["exclusiveMinimum", "exclusiveMaximum"] } else { ["minimum", "maximum"] };
        let source = json!({"type": if is_whole { "integer" } else { "number" }, lower: decimal(least), upper: decimal(most)});
        let schema = Schema::json(&model, &source.to_string());
        let near = |end: i32| (end - 2..end + 3).chain((-1..3).map(move |step| (end / 100 + step - 1) * 100));
        for value in [least, most, 0, least + width / 2].into_iter().flat_map(near) {
            let is_within = if is_open { least < value && value < most } else { (least..=most).contains(&value) };
            let is_allowed = schema.as_ref().is_ok_and(|schema| schema.accepts(&decimal(value).to_string()).unwrap());
            prop_assert_eq!(is_allowed, is_within && (!is_whole || value % 100 == 0), "{}", decimal(value));
        }
    });
}

/// As pydantic writes a discriminated union.
fn tagged_with_a_default() -> Value {
    let branch = |tag: &str, field: &str| json!({"required": [field], "properties": {"t": {"const": tag, "default": tag}, field: {"type": "string"}}, "type": "object"});
    json!({"discriminator": {"propertyName": "t"}, "oneOf": [branch("say", "text"), branch("give", "item")]})
}

#[test]
fn what_is_nearly_right_is_not_allowed() {
    let model = synthetic_model();
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    for (source, wrong) in [
        (
            json!(true),
            vec!["01", "1.", "-", "+1", "1e999", "[1,2]", "[1, ]", "{\"a\":1}", " 1", "\"\t\"", "\"\\x\"", &nested(17)],
        ),
        (json!({"format": "date"}), vec!["\"2023-02-29\"", "\"1900-02-29\"", "\"2024-04-31\"", "\"2024-13-01\""]),
        (json!({"format": "time"}), vec!["\"24:00:00Z\"", "\"12:00:00\""]),
        (json!({"type": "integer", "format": "int8"}), vec!["128", "-129", "1.0"]),
        (json!({"pattern": "^\\d\\w$"}), vec!["\"٣a\"", "\"1é\"", "\"1a\\n\""]),
        (json!({"type": "object"}), vec![r#"{"a": 1, "a": 2}"#, r#"{"a": {"": 1, "b": 1, "": 1}}"#]),
        (json!({"minProperties": 2, "maxProperties": 2}), vec!["{}", r#"{"a": 1}"#, r#"{"a": 1, "b": 1, "c": 1}"#]),
        (
            json!({"uniqueItems": true}),
            vec![
                "[1, 1]",
                "[1, 1.0]",
                "[10, 1e1]",
                "[0.5, 0.50]",
                r#"["a", "b", "a"]"#,
                "[[1], [1]]",
                r#"[{"a": 1, "b": 1}, {"b": 1, "a": 1}]"#,
            ],
        ),
        (
            json!({"uniqueItems": true, "items": {"anyOf": [{"const": 2.0}, {"type": "integer"}]}}),
            vec!["[2, 2.0]", "[2, 2]"],
        ),
        (json!({"multipleOf": 0.25}), vec!["0.2", "1.255", "3.1", "25e-3"]),
        (json!({"multipleOf": 300}), vec!["30", "100", "301", "3000.5"]),
        (json!({"type": "string", "not": {"enum": ["x", ""]}}), vec!["\"x\"", "\"\""]),
        (json!({"pattern": "^(?!\\.)(?!.*\\.\\.)(?=.*b)[ab.]+$"}), vec!["\".b\"", "\"a..b\"", "\"a.a\""]),
        (tagged_with_a_default(), vec![r#"{"text": "x"}"#]),
        (json!({"enum": [1e300, 3], "not": {"multipleOf": 2}}), vec!["1e+300", "1e300"]),
        (
            json!({"uniqueItems": true, "items": {"enum": [1e19, 10_000_000_000_000_000_000u64]}}),
            vec!["[1e+19, 10000000000000000000]"],
        ),
        (
            json!({"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"s": {"type": "string"}},
                "enum": ["a", 1], "not": {"$ref": "#/definitions/s", "minLength": 3}}),
            vec!["\"a\""],
        ),
        (json!({"patternProperties": {"^a": {}}, "unevaluatedProperties": false}), vec![r#"{"b": 1}"#]),
        (json!({"properties": {"a": {}, "b": {}}}), vec!["{\"b\": 1, \"a\": 1}", "{\"c\": 1}", "{\"a\": 1, \"a\": 1}"]),
    ] {
        let schema = Schema::json(&model, &source.to_string()).unwrap();
        assert_eq!(wrong.into_iter().find(|text| schema.accepts(text).unwrap()), None);
    }
    assert!(Schema::json(&model, "\u{feff}{}\r\n").unwrap().accepts(&nested(16)).unwrap());
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name_and_path() {
    let model = synthetic_model();
    let refusal = |source: &Value| match Schema::json(&model, &source.to_string()) {
        Err(Error::Schema(error)) => error,
        other => panic!("{other:?}"),
    };
    let keywords = json!({
        "not": {"minLength": 2}, "if": {}, "contains": {}, "uniqueItems": 1, "multipleOf": 0, "minProperties": -1,
        "dependencies": {}, "dependentRequired": {}, "dependentSchemas": {}, "unevaluatedProperties": {},
        "unevaluatedItems": false, "$dynamicRef": "#a", "format": "isbn", "$ref": "other.json", "pattern": "(?<=a)",
        "oneOf": [{"type": "integer"}, {"type": "number"}], "patternProperties": {"a": {}, "b": {}}, "type": "text",
        "minLength": -1, "required": true, "enum": 3, "minimum": "1", "properties": [], "anyOf": {},
    });
    for (name, value) in keywords.as_object().unwrap() {
        let error = refusal(&json!({"properties": {"a/b": {"items": {name: value}}}}));
        assert!(error.to_string().starts_with(&format!("`{name}` at #/properties/a~1b/items ")), "{error}");
    }
    for pattern in ["\\p{L}", "(a)\\1", "(?i)a", "a)(", "[", "\\", "(a|b)*a(a|b){30}$"] {
        assert!(matches!(refusal(&json!({"pattern": pattern})), SchemaError::Keyword { .. }), "{pattern}");
    }
    for source in [
        json!(false),
        json!({"enum": []}),
        json!({"not": {}}),
        json!({"items": {"type": "boolean"}, "uniqueItems": true, "minItems": 3}),
        json!({"properties": {"a": {}}, "additionalProperties": false, "minProperties": 2}),
        json!({"type": "integer", "multipleOf": 7, "minimum": 1, "maximum": 6}),
        json!({"type": "integer", "minimum": 1.2, "maximum": 1.8}),
        json!({"type": "string", "pattern": "^(aa)*$", "minLength": 3, "maxLength": 3}),
        json!({"properties": {"a": {"$ref": "#"}}, "required": ["a"]}),
    ] {
        assert_eq!(refusal(&source), SchemaError::Unsatisfiable, "{source}");
    }
    let halves: Vec<_> = (0..11).map(|_| json!({"anyOf": [{}, {}]})).collect();
    for source in [
        json!({"$ref": "#"}),
        json!({"minItems": 1e9}),
        json!({"minLength": 1e9}),
        json!({"uniqueItems": true, "minItems": 64, "items": {"minLength": 20}}),
        json!({"uniqueItems": true, "minItems": 2, "items": {"uniqueItems": true, "minItems": 2, "items": {"minLength": 20}}}),
        json!({"const": "a".repeat(60_000), "anyOf": vec![json!({}); 1000]}),
        json!({"properties": {"a".repeat(100_000): {"allOf": vec![json!({}); 30_000]}}}),
        json!({"allOf": halves}),
        json!({"title": "a".repeat(1 << 20)}),
        json!({"required": (0..600).map(|n| n.to_string()).collect::<Vec<_>>()}),
    ] {
        assert!(matches!(refusal(&source), SchemaError::TooLarge { .. }), "{source:.80}");
    }
    assert!(matches!(Schema::json(&model, &"[".repeat(9999)), Err(Error::Schema(SchemaError::Syntax { .. }))));
}

#[test]
fn the_largest_schemas_fit_a_small_stack() {
    let optional: serde_json::Map<_, _> = (0..512).map(|n| (n.to_string(), json!({"$ref": "#"}))).collect();
    let tuple = json!({"prefixItems": vec![json!({"$ref": "#"}); 512]});
    let run = move || {
        for source in [json!({"properties": optional}), tuple, json!({"const": "a".repeat(60_000)})] {
            let model = synthetic_model();
            check_walks(&model, &source, &Schema::json(&model, &source.to_string()).unwrap(), 1);
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(run).unwrap().join().unwrap();
}

#[expect(dead_code, reason = "they are only parsed")]
mod types {
    use super::*;

    #[derive(Deserialize, JsonSchema, PartialEq, Eq, PartialOrd, Ord)]
    pub(super) enum Side {
        Left,
        Right,
    }

    #[derive(Deserialize, JsonSchema, PartialEq, Eq, PartialOrd, Ord)]
    pub(super) enum Metal {
        Iron,
        /// With a description, which makes schemars write a `oneOf`.
        Steel,
    }

    #[derive(Deserialize, JsonSchema)]
    pub(super) enum External {
        Leave,
        Pay(u8),
        Move(i16, f32),
        Forge { metal: Metal, then: Option<Box<External>> },
    }

    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "type", rename_all = "snake_case")]
    pub(super) enum Internal {
        Wait,
        Say { text: String },
        Count(Widths),
    }

    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "t", content = "c")]
    pub(super) enum Adjacent {
        None,
        Some(Vec<Untagged>),
    }

    #[derive(Deserialize, JsonSchema)]
    #[serde(untagged)]
    pub(super) enum Untagged {
        Number(f64),
        Pair(char, bool),
    }

    #[derive(Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub(super) struct Widths {
        small: (u8, i8, u16, i16, std::num::NonZeroU8),
        large: Option<(u32, i32, u64, i64, usize, isize)>,
        #[serde(default)]
        three: [f32; 3],
    }

    #[derive(Deserialize, JsonSchema)]
    pub(super) struct Ledger {
        by_name: HashMap<String, Option<Metal>>,
        by_id: BTreeMap<u8, ()>,
        by_floor: BTreeMap<i8, u128>,
        by_side: BTreeMap<Side, i128>,
        extra: Value,
    }

    #[derive(Deserialize, JsonSchema)]
    pub(super) struct Flat {
        id: u16,
        #[serde(flatten)]
        action: Internal,
    }
}

#[test]
fn serde_parses_every_walk_of_a_derived_type() {
    fn check<T: JsonSchema + DeserializeOwned>(examples: &[Value]) {
        let (model, random) = (synthetic_model(), &mut generator());
        let schema = Schema::of::<T>(&model).unwrap_or_else(|error| panic!("{}: {error}", T::schema_name()));
        for text in (0..300).map(|_| walk(&model, &schema, random)) {
            assert_eq!(serde_json::from_str::<T>(&text).err().map(|error| error.to_string()), None, "{text}");
        }
        check_walks(&model, schemars::schema_for!(T).as_value(), &schema, 50);
        assert_eq!(examples.iter().find(|example| !schema.accepts(&one_line(example)).unwrap()), None);
    }
    check::<types::External>(&[json!("Leave"), json!({"Forge": {"metal": "Steel", "then": {"Move": [-300, 0.5]}}})]);
    check::<types::Internal>(&[json!({"type": "wait"}), json!({"type": "say", "text": "Hi"})]);
    check::<types::Adjacent>(&[json!({"t": "Some", "c": [1.5, ["é", true]]})]);
    check::<types::Widths>(&[
        json!({"small": [255, -128, 65535, -32768, 1], "large": [u32::MAX, i32::MIN, u64::MAX, i64::MIN, 0, -1]}),
    ]);
    check::<types::Ledger>(&[
        json!({"by_name": {"a": null}, "by_id": {"255": null}, "by_floor": {"-128": 1}, "by_side": {}, "extra": 1}),
    ]);
    check::<types::Flat>(&[json!({"id": 1, "type": "wait"})]);
    check::<BTreeSet<types::Metal>>(&[json!(["Steel", "Iron"])]);
    check::<(std::net::IpAddr, BTreeSet<i8>)>(&[json!(["10.0.0.1", [1, 12, -1]])]);
    check::<Option<Vec<String>>>(&[json!(null), json!(["a"])]);
    check::<std::num::NonZeroI16>(&[json!(-1), json!(32767)]);
}

#[test]
fn a_type_that_parses_less_than_its_schema_allows_is_refused() {
    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "t")]
    #[expect(dead_code, reason = "it is only parsed")]
    enum Buffered {
        Wait,
        Give { items: HashMap<u32, u8> },
    }
    let model = synthetic_model();
    for refused in [
        Schema::of::<Vec<Option<Buffered>>>(&model),
        Schema::of::<BTreeMap<types::Metal, u8>>(&model),
        Schema::of::<HashMap<char, u8>>(&model),
        Schema::of::<HashMap<std::num::NonZeroU8, ()>>(&model),
    ] {
        assert!(matches!(refused, Err(Error::Schema(SchemaError::Type { .. }))), "{refused:?}");
    }
}

#[test]
fn what_a_branch_or_a_reference_means_is_not_guessed() {
    let model = synthetic_model();
    let compile = |source: Value| Schema::json(&model, &source.to_string());
    assert!(compile(json!({"oneOf": [{"type": "string", "format": "email"}, {"minLength": 65}]})).is_err());
    assert!(compile(json!({"$schema": "http://json-schema.org/draft-07/schema#", "prefixItems": [{}]})).is_err());
    let dates = compile(json!({"oneOf": [{"type": "string", "format": "date"}, {"const": "0999-01-01"}]})).unwrap();
    assert!(!dates.accepts("\"0999-01-01\"").unwrap());
    let inner = json!({"$id": "inner", "$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"type": "string"}}});
    let text =
        compile(json!({"$ref": "#/$defs/inner/$defs/a", "$defs": {"inner": inner, "b": {"type": "integer"}}})).unwrap();
    assert!(text.accepts("\"\"").unwrap() && !text.accepts("1").unwrap());
    let named = |kind: &str| json!({"$id": kind, "$defs": {"i": {"$id": "item", "type": kind}}, "$ref": "item"});
    assert!(compile(json!({"properties": {"a": named("string"), "b": named("integer")}})).is_err());
    assert!(
        compile(json!({"properties": {"default": named("string")}})).unwrap().accepts(r#"{"default": ""}"#).unwrap()
    );
    assert!(compile(json!({"uniqueItems": true, "items": {"anyOf": [{"const": 1e-6}, {"type": "number"}]}})).is_err());
    let closed =
        |tag: u8| json!({"properties": {"t": {"const": tag}}, "required": ["t"], "unevaluatedProperties": false});
    assert!(
        compile(json!({"type": "object", "oneOf": [closed(1), closed(2)]})).unwrap().accepts(r#"{"t": 2}"#).unwrap()
    );
    let (xy, yx) = (json!({"required": ["x", "y"]}), json!({"required": ["y", "x"]}));
    let set = |items: &[&Value]| json!({"uniqueItems": true, "items": {"anyOf": items}});
    assert!(compile(json!({"properties": {"a": set(&[&xy, &closed(1)]), "b": set(&[&yx])}})).is_ok());
    assert!(compile(set(&[&xy, &yx])).is_err());
    // As zod 3 writes `nullish`.
    let nullish = compile(json!({"anyOf": [{"anyOf": [{"not": {}}, {"type": "string"}]}, {"type": "null"}]})).unwrap();
    assert_eq!(["\"a\"", "null", "1"].map(|text| nullish.accepts(text).unwrap()), [true, true, false]);
    assert!(compile(json!({"type": "integer", "minimum": 1e18})).unwrap().accepts("1000000000000000001").unwrap());
}

#[test]
fn a_field_can_be_narrowed_through_options_arrays_and_variants() {
    #[derive(Deserialize, JsonSchema)]
    #[expect(dead_code, reason = "it is only described")]
    struct Order {
        items: Vec<String>,
        price: Option<f32>,
        action: types::External,
    }
    let model = synthetic_model();
    let whole = Schema::of::<Order>(&model).unwrap();
    let schema =
        whole.with_choices("items", ["axe", "a \"rope\""]).and_then(|schema| schema.with_range("/price", 5..=9));
    let schema = schema.and_then(|schema| schema.with_choices("action/Forge/metal", ["Steel", "Gold"])).unwrap();
    let order = |item, price: Value, metal| {
        one_line(&json!({"items": [item], "price": price, "action": {"Forge": {"metal": metal}}}))
    };
    for (order, is_allowed) in [
        (order("a \"rope\"", json!(8.5), "Steel"), true),
        (order("axe", json!(null), "Steel"), true),
        (order("saw", json!(5), "Steel"), false),
        (order("axe", json!(9.5), "Steel"), false),
        (order("axe", json!(5), "Iron"), false),
    ] {
        assert_eq!([schema.accepts(&order).unwrap(), whole.accepts(&order).unwrap()], [is_allowed, true], "{order}");
    }
    assert!(!schema.accepts(&order("axe", json!(5), "Gold")).unwrap());
    for wrong in [whole.with_range("items", 0..=1), whole.with_choices("price", ["a"]), whole.with_range("cost", 0..=1)]
    {
        assert!(matches!(wrong, Err(Error::Schema(SchemaError::NoSuchField { .. }))), "{wrong:?}");
    }
    let moves = Schema::of::<types::External>(&model).and_then(|schema| schema.with_choices("", ["Pay"])).unwrap();
    assert_eq!(
        [r#"{"Pay": 1}"#, r#""Leave""#, r#"{"Move": [1, 1]}"#].map(|text| moves.accepts(text).unwrap()),
        [true, false, false]
    );
    let prices =
        Schema::of::<HashMap<String, u8>>(&model).and_then(|schema| schema.with_range("", 5..=9usize)).unwrap();
    assert_eq!([r#"{"a": 5}"#, r#"{"a": 4}"#].map(|text| prices.accepts(text).unwrap()), [true, false]);
    assert!(!schema.accepts(r#"{"items": [], "action": "Leave"}"#).unwrap());
    let none_left = Schema::of::<String>(&model).and_then(|schema| schema.with_choices("", [""; 0]));
    assert!(matches!(none_left, Err(Error::Schema(SchemaError::Unsatisfiable))));
    assert!(matches!(
        Schema::choice(&model, ["a"]).unwrap().with_range("", 0..=1),
        Err(Error::Schema(SchemaError::NotJson))
    ));
}

#[test]
fn a_mask_that_must_try_every_token_is_made_in_short_pieces() {
    let Some(smol) = smol() else { return };
    let model = Model::load(smol.bytes.clone()).unwrap();
    let (file, mut matcher) =
        (ModelFile::of_loaded(&model), Schema::regex(&model, "[^\\n]{20,200}").unwrap().matcher());
    let vocabulary = file.vocabulary();
    for spare in [usize::MAX, 3] {
        let (pieces, mask) = (1..).find_map(|piece| Some((piece, matcher.try_mask(spare)?))).unwrap();
        assert!(pieces > vocabulary.count() / 4000, "{pieces}");
        for token in (0..vocabulary.count() as u32).filter(|&token| !vocabulary.is_control(token)) {
            assert_eq!(mask.contains(token), matcher.clone().push(vocabulary.token_bytes(token), spare), "{token}");
        }
    }
}
