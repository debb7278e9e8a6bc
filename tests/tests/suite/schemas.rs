//! Replies under a schema.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};
use superslm::{Budget, Decoder, Error, FinishReason, Model, Reply, Request, Schema, Status, TypedSchema};
use superslm_convert::Conversion;
use superslm_format::ModelFile;
use superslm_tests::{Checkpoint, schema_cases, smol};

use crate::{hot_among, synthetic_model, tiny, units_to_finish};

const NOTE: &str =
    r#"{"properties": {"note": {"type": "string"}, "done": {"type": "boolean"}}, "required": ["note", "done"]}"#;

fn reply(model: &Model, tokens: usize, request: Request) -> Result<Reply, Error> {
    let mut sequence = model.sequence().tokens(tokens).build()?;
    sequence.ask(request).and_then(|()| sequence.finish())
}

#[test]
fn a_reply_closes_within_any_limit_that_is_accepted() {
    let model = Model::load(tiny()).unwrap();
    for case in schema_cases() {
        let Ok(schema) = Schema::json(&model, &case.schema.to_string()) else { continue };
        let validator = jsonschema::options().should_validate_formats(true).build(&case.schema).unwrap();
        let (least, request) = (schema.min_tokens(), Request::raw("1").schema(&schema).stop("\""));
        assert!(
            matches!(reply(&model, 999, request.clone().max_tokens(least - 1)), Err(Error::LimitTooLow { needed, .. }) if needed == least)
        );
        assert!(matches!(reply(&model, least, request.clone()), Err(Error::TooLong { .. })));
        for (seed, limit) in (0..).zip((least..least + 40).step_by(3)) {
            let request = request.clone().decoder(Decoder::sample(seed).temperature(100.0).top_k(0));
            let by_limit = reply(&model, 999, request.clone().max_tokens(limit)).unwrap();
            assert!(by_limit.tokens().len() <= limit && validator.is_valid(&by_limit.parse().unwrap()), "{by_limit:?}");
            assert_eq!(reply(&model, 1 + limit, request.max_tokens(usize::MAX)).unwrap(), by_limit);
        }
    }
}

#[test]
fn a_model_that_rambles_is_forced_shut_and_one_that_does_not_is_not() {
    let Some(smol) = smol() else { return };
    let schema = Schema::json(&smol.model, NOTE).unwrap();
    let ask =
        |text: &str, limit| reply(&smol.model, 999, Request::new(text).schema(&schema).max_tokens(limit)).unwrap();
    let whole = ask("Write a note on the history of mining.", 400);
    let shut = ask("Write a note on the history of mining.", whole.tokens().len() - 3);
    assert_eq!([whole.finish_reason(), shut.finish_reason()], [FinishReason::End, FinishReason::ForcedShut]);
    assert!(shut.parse::<Value>().unwrap()["done"].is_boolean() && shut.tokens().len() <= whole.tokens().len() - 3);
    assert_eq!(ask("Write a note on the history of mining.", whole.tokens().len() + 1), whole);
    assert!(matches!(whole.parse::<u8>(), Err(Error::Parse(_))));
}

#[test]
fn forced_text_takes_the_tokenizers_split_and_no_pass_of_its_own() {
    let Some(smol) = smol() else { return };
    let layers = ModelFile::of_loaded(&smol.model).config().layers.len();
    let form = json!({"properties": {"the_first_answer": {"type": "boolean"}, "another": {"enum": ["north", "south"]}}, "required": ["the_first_answer", "another"]});
    let decoder = Decoder::greedy().bias(smol.model.tokenize(" true").unwrap()[0], 100.0);
    let mut sequence = smol.model.sequence().decoder(decoder).build().unwrap();
    sequence.ask(Request::raw("Answer:").schema(&Schema::json(&smol.model, &form.to_string()).unwrap())).unwrap();
    assert_eq!((sequence.take_text(), sequence.status().is_working()), (String::new(), true));
    // Two choices, each with one unit for its few logits. The space before the first must have been left to the model.
    assert_eq!(units_to_finish(&mut sequence), 2 * (layers + 1));
    let start = smol.model.tokenize(r#"{"the_first_answer": true, "another": ""#).unwrap();
    assert!(sequence.take_reply().unwrap().tokens().starts_with(&start));

    sequence.ask(Request::raw("\n").schema(&Schema::choice(&smol.model, ["Only this."]).unwrap())).unwrap();
    let mut budget = Budget::layers(1);
    sequence.step(&mut budget).unwrap();
    assert_eq!((sequence.status(), budget.is_spent(), &*sequence.take_text()), (Status::Finished, false, "Only this."));
}

#[test]
fn choices_and_patterns_give_bare_text_and_say_when_it_is_complete() {
    let model = synthetic_model();
    let (choice, pattern) =
        (Schema::choice(&model, ["yes", "yes, é", "no"]).unwrap(), Schema::regex(&model, r"\d{2,5}|a\.b").unwrap());
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..40 {
        let request = Request::new("?").decoder(Decoder::sample(seed).temperature(50.0));
        seen.insert(reply(&model, 99, request.clone().schema(&choice)).unwrap().text().to_owned());
        let mut sequence = model.sequence().build().unwrap();
        sequence.ask(request.schema(&pattern)).unwrap();
        let mut text = String::new();
        while sequence.step(&mut Budget::layers(2)).is_ok() {
            text += &sequence.take_text();
            assert_eq!(
                sequence.is_complete(),
                text == "a.b" || (2..=5).contains(&text.len()) && text.parse::<u32>().is_ok()
            );
            if sequence.status() == Status::Finished {
                break;
            }
        }
        assert!(sequence.is_complete());
    }
    assert!(seen.iter().eq(["no", "yes", "yes, é"]), "{seen:?}");
    assert!(Schema::choice(&model, [""; 0]).is_err() && Schema::regex(&model, "(").is_err());
}

#[test]
fn the_schema_enters_the_prompt_only_when_asked_and_never_the_history() {
    let model = synthetic_model();
    let schema = Schema::json(&model, NOTE).and_then(|schema| schema.with_choices("note", ["a", "b"])).unwrap();
    let mut mara = model.sequence().build().unwrap();
    let mut prompt = |request: Request| {
        let reply = mara.ask(request.schema(&schema)).and_then(|()| mara.finish()).unwrap();
        model.detokenize(reply.prompt_tokens()).unwrap()
    };
    let shown = prompt(Request::new("Hi").context("Rain.").show_schema());
    assert!(
        shown.contains("Rain.\n\nAnswer with JSON") && shown.contains("\"done\"]}\nnote is one of: \"a\", \"b\"\n\nHi"),
        "{shown}"
    );
    assert!(!prompt(Request::new("Again")).contains("required"));
    let foreign = Schema::choice(&Model::load(tiny()).unwrap(), ["a"]).unwrap();
    assert!(matches!(mara.ask(Request::new("Hi").schema(&foreign)), Err(Error::OtherModel)));
}

#[test]
fn under_another_model_a_half_written_document_still_closes() {
    let Some(smol) = smol() else { return };
    let (schema, mut mara) = (Schema::json(&smol.model, NOTE).unwrap(), smol.model.sequence().build().unwrap());
    mara.ask(Request::new("Write a note on the history of mining.").schema(&schema).max_tokens(14)).unwrap();
    mara.step(&mut Budget::layers(5 * smol.model.units_per_token())).unwrap();
    let start = mara.take_text();
    assert!(start.len() > 10 && !mara.is_complete(), "{start}");
    let reply = synthetic_model().restore(mara.save()).build().unwrap().finish().unwrap();
    assert!(reply.text().starts_with(&start) && reply.parse::<Value>().unwrap()["done"].is_boolean());
}

#[test]
fn a_model_stores_schemas_by_name() {
    let checkpoint = Checkpoint::default().folder();
    let path = checkpoint.path().join("out.sslm");
    let conversion = || Conversion::new(checkpoint.path()).schema("note", NOTE);
    for (name, source) in [("note", NOTE), ("a b", NOTE), ("other", r#"{"not": {}}"#)] {
        let error = conversion().schema(name, source).write(&path).unwrap_err();
        assert!(matches!(error, superslm_convert::Error::Schema { .. }) && !path.exists(), "{error}");
    }
    conversion().schema("flag", r#"{"type": "boolean"}"#).write(&path).unwrap();
    let model = Model::open(&path).unwrap();
    reply(&model, 99, Request::new("?").schema(&Schema::named(&model, "flag").unwrap()))
        .unwrap()
        .parse::<bool>()
        .unwrap();
    assert!(Schema::named(&model, "nope").unwrap_err().to_string().ends_with("it has note, flag"));
}

#[test]
fn sets_and_maps_never_repeat_at_any_token_limit() {
    let model = Model::load(tiny()).unwrap();
    let items =
        TypedSchema::<HashSet<String>>::new(&model).and_then(|it| it.with_choices("", ["a", "ab", "b"])).unwrap();
    let (stock, mut mara) =
        (TypedSchema::<HashMap<String, u8>>::new(&model).unwrap(), model.sequence().build().unwrap());
    let names = Schema::json(&model, r#"{"uniqueItems": true, "minItems": 4, "items": {"type": "string"}}"#).unwrap();
    let mut longest = [0; 3];
    for more in 0..80 {
        let mut ask = |schema: &Schema| {
            let request = Request::new("Hi").decoder(hot_among(&model, more as u64, "a\", 1")).schema(schema);
            let reply = crate::reply(&mut mara, request.max_tokens(schema.min_tokens() + more));
            mara.undo();
            reply
        };
        let replies = [ask(&items), ask(&stock), ask(&names)];
        let counts = [
            items.parse(&replies[0]).unwrap().len(),
            stock.parse(&replies[1]).unwrap().len(),
            replies[2].parse::<HashSet<String>>().unwrap().len(),
        ];
        let written = |index: usize| replies[index].parse::<Vec<String>>().unwrap().len();
        assert_eq!(counts, [written(0), replies[1].text().matches("\": ").count(), written(2)], "{replies:?}");
        assert!(counts[2] >= 4);
        longest = std::array::from_fn(|index| counts[index].max(longest[index]));
    }
    assert!(longest[0] == 3 && longest[1] > 3 && longest[2] > 5, "{longest:?}");
}

#[test]
fn a_reply_says_when_a_string_was_cut() {
    let Some(smol) = smol() else { return };
    let ask = |question: &str, most: usize| {
        let source = format!(
            r#"{{"properties": {{"answer": {{"type": "string", "maxLength": {most}}}}}, "required": ["answer"]}}"#
        );
        let schema = Schema::json(&smol.model, &source).unwrap();
        let reply = crate::reply(&mut smol.model.sequence().build().unwrap(), Request::new(question).schema(&schema));
        (reply.parse::<serde_json::Value>().unwrap()["answer"].as_str().unwrap().chars().count(), reply.finish_reason())
    };
    let (length, reason) = ask("What is the capital of France? Answer in JSON.", 300);
    assert_eq!(reason, FinishReason::End);
    assert_eq!(ask("What is the capital of France? Answer in JSON.", length), (length, FinishReason::End));
    for most in [length - 1, length - 2, length / 2] {
        assert_eq!(ask("What is the capital of France? Answer in JSON.", most).1, FinishReason::MaxLength, "{most}");
    }
}

#[test]
fn choices_that_are_shown_cannot_be_misread() {
    let model = synthetic_model();
    let request = Request::new("Well?").schema(&Schema::choice(&model, ["Yes, sir", "No"]).unwrap()).show_schema();
    let prompt =
        model.detokenize(crate::reply(&mut model.sequence().build().unwrap(), request).prompt_tokens()).unwrap();
    assert!(prompt.contains(r#": "Yes, sir", "No""#), "{prompt}");
}
