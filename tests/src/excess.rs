//! Input that is past the limits in `docs/manual/limits.md`.

use std::fmt::Display;
use std::fs::File;
use std::io::Cursor;

use serde_json::{Map, Value, json};
use superslm::{Decoder, Keep, Model, PrefixPool, Request, Schema};
use superslm_convert::Conversion;
use superslm_core::synthetic::synthetic;
use superslm_format::{Bytes, Container, Kind, Tag, patch, seal};

use crate::Checkpoint;

/// One input that must be refused.
pub struct Excess {
    /// The limit that it is past.
    pub name: &'static str,
    /// Part of the error's message.
    pub says: &'static str,
    /// Offers the input, which is made already, and gives the message if it is refused.
    pub attempt: Box<dyn FnOnce() -> Option<String>>,
}

impl std::fmt::Debug for Excess {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.name)
    }
}

fn excess<T, E: Display>(
    name: &'static str,
    says: &'static str,
    attempt: impl FnOnce() -> Result<T, E> + 'static,
) -> Excess {
    Excess { name, says, attempt: Box::new(|| attempt().err().map(|error| error.to_string())) }
}

/// Input past each limit.
pub fn excesses() -> Vec<Excess> {
    [files(), calls(), schemas(), checkpoints()].into_iter().flatten().collect()
}

fn files() -> Vec<Excess> {
    let with_header = |name, says, offset: usize, value: &[u8]| {
        let mut bytes = synthetic();
        bytes[offset..][..value.len()].copy_from_slice(value);
        excess(name, says, || Model::load(bytes))
    };
    let with_size = |name, says, index: usize, value: u32| {
        let (mut file, id) = (Cursor::new(synthetic()), Tag::CONFIG.at(0));
        let mut config =
            Container::new(Bytes::new(synthetic()).unwrap(), Kind::Model).unwrap().get(id).unwrap().to_vec();
        config[4 * index..][..4].copy_from_slice(&value.to_le_bytes());
        patch(&mut file, id, &config).and_then(|()| seal(&mut file)).unwrap();
        excess(name, says, || Model::load(file.into_inner()))
    };
    vec![
        with_header("file", "to 17179869184", 24, &(16u64 << 30 | 1).to_le_bytes()),
        with_header("sections", "to 4096", 20, &u32::MAX.to_le_bytes()),
        with_size("layers", "to 128", 0, u32::MAX),
        with_size("hidden size", "to 16384", 1, 1 << 31),
        with_size("vocabulary", "to 524288", 6, u32::MAX),
        with_size("context", "to 131072", 7, u32::MAX),
    ]
}

type Call = Box<dyn FnOnce(&Model) -> Result<(), superslm::Error>>;

fn calls() -> Vec<Excess> {
    let model = Model::load(synthetic()).unwrap();
    let call = |name, says, call: Call| {
        let model = model.clone();
        excess(name, says, move || call(&model))
    };
    let ask = |name, says, request: Request| call(name, says, Box::new(|model| model.sequence().build()?.ask(request)));
    let stack = |model: &Model| {
        let base = PrefixPool::builder(model).tokens(2000).build()?.prefix("a")?;
        (0..16).try_fold(base, |prefix, _| prefix.extend(" b")).map(drop)
    };
    let crowd = |model: &Model| {
        let pool = PrefixPool::builder(model).sequences(500, 16).build()?;
        (0..).map(|_| pool.sequence().tokens(16).build()).collect::<Result<Vec<_>, _>>().map(drop)
    };
    let (document, ids) = ("a".repeat(16 << 20 | 1), vec![0; 1 << 24]);
    let biased = (0..=1 << 16).fold(Decoder::greedy(), |decoder, token| decoder.bias(token, 1.0));
    vec![
        ask("prompt bytes", "to 1048576", Request::new("a ".repeat(8 << 20))),
        ask("prompt tokens, in one word", "too long", Request::new("th".repeat(520_000))),
        ask("prompt tokens, in many", "too long", Request::new("a ".repeat(520_000))),
        ask("stop strings", "to 64", (0..65).fold(Request::new("Hi"), |request, n| request.stop(n.to_string()))),
        ask("stop string", "to 256", Request::new("Hi").stop("a".repeat(257))),
        ask("biases", "to 65536", Request::new("Hi").decoder(biased)),
        call("text to tokenize", "to 16777216", Box::new(move |model| model.tokenize(&document).map(drop))),
        call(
            "raw tokens",
            "too long",
            Box::new(move |model| model.sequence().build()?.feed_tokens(&ids, Keep::Logits)),
        ),
        call("sequence", "to 2048", Box::new(|model| model.sequence().tokens(usize::MAX).build().map(drop))),
        call(
            "pool",
            "to 16777216",
            Box::new(|model| PrefixPool::builder(model).sequences(1 << 30, 512).build().map(drop)),
        ),
        call("sequences in a pool", "the pool is full", Box::new(crowd)),
        call("stacked prefixes", "to 16", Box::new(stack)),
        excess("threads", "to 64", || Model::builder().threads(100_000).load(synthetic())),
    ]
}

fn schemas() -> Vec<Excess> {
    let model = Model::load(synthetic()).unwrap();
    let text = |name, says, source: String| {
        let model = model.clone();
        excess(name, says, move || Schema::json(&model, &source))
    };
    let schema = |name, says, source: Value| text(name, says, source.to_string());
    let nested = (0..17).fold(json!({}), |inner, _| json!({"type": "array", "items": inner, "minItems": 1}));
    let properties: Map<_, _> = (0..513).map(|n| (n.to_string(), json!({}))).collect();
    let patterned: Map<_, _> = (0..512).map(|n| (n.to_string(), json!({"pattern": format!("a{{300}}{n}")}))).collect();
    let twice = |n: usize| json!({"allOf": vec![json!({"$ref": format!("#/$defs/{}", n + 1)}); 4]});
    let doubling: Map<_, _> = (0..14).map(|n| (n.to_string(), if n < 13 { twice(n) } else { json!({}) })).collect();
    vec![
        schema("schema source", "1048576 bytes", json!({"title": "a".repeat(16 << 20)})),
        text("schema syntax depth", "recursion limit", "[".repeat(1 << 19)),
        schema("schema depth", "nothing that can be written", nested),
        schema("schema references", "32 references", json!({"$ref": "#"})),
        schema("schema properties", "512 properties", json!({"properties": properties})),
        schema("schema alternatives", "1024 alternatives", json!({"allOf": vec![json!({"anyOf": [{}, {}]}); 40]})),
        schema("schema work", "200000 visits", json!({"$defs": doubling, "$ref": "#/$defs/0"})),
        schema("shortest document", "65536 bytes", json!({"type": "array", "minItems": 1e9})),
        schema("automaton states, by a count", "4096 states", json!({"pattern": "^((a{1000}){1000}){1000}$"})),
        schema("automaton states, by subsets", "4096 states", json!({"pattern": "^[ab]*a[ab]{40}$"})),
        schema("automaton states, by classes", "4096 states", json!({"pattern": "^.{1000}$"})),
        schema("pattern", "16384 bytes", json!({"pattern": ".".repeat(1_000_000)})),
        schema("pattern steps, by a count", "16777216 steps", json!({"pattern": "a{5000}"})),
        schema("pattern steps, by classes", "16777216 steps", json!({"pattern": ".{5000}"})),
        schema("schema work, in patterns", "200000 visits", json!({"properties": patterned})),
    ]
}

fn checkpoints() -> Vec<Excess> {
    let convert = |name, says, folder: tempfile::TempDir| {
        excess(name, says, move || Conversion::new(folder.path()).write(folder.path().join("out.sslm")))
    };
    let template = |name, says, source: &str| {
        let tokenizer_config = json!({"chat_template": source});
        convert(name, says, Checkpoint { tokenizer_config, ..Checkpoint::default() }.folder())
    };
    let doubling = "{% set n = namespace(v='a') %}{% for _ in range(99) %}{% set n.v = n.v + n.v %}{% endfor %}";
    let swollen = Checkpoint::default().folder();
    File::create(swollen.path().join("tokenizer.json")).and_then(|file| file.set_len(64 << 20 | 1)).unwrap();
    let with_file = |name, says, file, text: String| {
        let folder = Checkpoint::default().folder();
        std::fs::write(folder.path().join(file), text).unwrap();
        convert(name, says, folder)
    };
    let zeros = |count| format!(r#"{{"normalizer": [{}0]}}"#, "0,".repeat(count));
    vec![
        convert("tokenizer file", "the limit is 67108864", swollen),
        with_file("tokenizer values", "over 4194304 values", "tokenizer.json", zeros(5 << 20)),
        with_file("tokenizer step", "over 65536 bytes", "tokenizer.json", zeros(1 << 20)),
        with_file("settings file", "the limit is 4194304", "config.json", zeros(2 << 20)),
        with_file("tokenizer settings", "over 1048576 values", "tokenizer_config.json", zeros(2 << 20)),
        template("template source", "over 65536 bytes", &"{{ 1 }}".repeat(10_000)),
        template(
            "template nesting",
            "fuel",
            "{% set n = namespace(v=1) %}{% for _ in range(999) %}{% for _ in range(999) %}\
             {% set n.v = [[[[n.v]]]] %}{% endfor %}{% endfor %}",
        ),
        template(
            "template steps",
            "fuel",
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        ),
        template(
            "template recursion",
            "recursion limit",
            "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
        ),
        template("template output", "over 1048576 bytes", "{% for _ in range(999) %}{{ 'a' * 9999 }}{% endfor %}"),
        template("template strings", "fuel", doubling),
        template("template lists", "fuel", "{{ [1] | batch(9999999999, 0) | list }}"),
        template("template blocks", "over 64 generation tags", &"{% generation %}{% endgeneration %}".repeat(33)),
    ]
}
