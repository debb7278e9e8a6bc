//! A banned word never appears, and nothing that was streamed is taken back.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config as Settings, RngSeed};
use serde_json::Value;
use superslm::{Bans, Budget, Decoder, Error, Model, Request, Schema, ToolChoice, Tools};
use superslm_tests::smol;

use crate::saves::backends;
use crate::{assert_goes_on_the_same, hot, hot_among, reply, steady, streamed, tiny};

/// The rule, written another way: each ban is a run of whole words.
fn has_ban(text: &str, bans: &[String]) -> bool {
    let spaced = |text: &str| {
        let apart = |letter: char| if letter.is_alphanumeric() { letter.to_string() } else { format!(" {letter} ") };
        let text: String = text.to_lowercase().chars().map(apart).collect();
        format!(" {} ", Vec::from_iter(text.split_whitespace()).join(" "))
    };
    bans.iter().any(|ban| spaced(text).contains(&spaced(ban)))
}

/// It says mostly a, b and é, in tokens of one or two letters.
fn babbler(model: &Model, seed: u64) -> Decoder {
    let pairs = ["aa", "ab", "ba", "bb", " a", " b"].map(|pair| model.tokenize(pair).unwrap()[0]);
    pairs.into_iter().chain([959]).fold(hot_among(model, seed, "abAB .\n\"\\n"), |it, token| {
        it.bias(token, if token == 959 { 970.0 } else { 1000.0 })
    })
}

fn settings(cases: u32) -> Settings {
    Settings { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Settings::default() }
}

fn any_bans() -> impl Strategy<Value = Vec<String>> {
    proptest::collection::vec("[abAB]{1,3}( [ab]{1,2})?", 1..12)
}

#[test]
fn a_ban_holds_at_every_token_limit_and_in_all_that_is_streamed() {
    let (model, changed) = (Model::load(tiny()).unwrap(), std::cell::Cell::new(0));
    proptest!(settings(40), |(phrases in any_bans(), seed: u64, stop in proptest::option::of("[ab][ab .]{2,3}"))| {
        let (mut mara, bans) = (model.sequence().build().unwrap(), Bans::new(&phrases).unwrap());
        for limit in 1..30 {
            let request = stop.iter().fold(Request::new("Hi").decoder(babbler(&model, seed)).max_tokens(limit), Request::stop);
            let request = if seed % 3 == 0 { request.max_sentences(2).whole_sentences() } else { request };
            let free = reply(&mut mara.fork().unwrap(), request.clone());
            let screened = streamed(&mut mara, request.bans(&bans), |mara, text| {
                assert!(!has_ban(text, &phrases), "{text:?}");
                if limit == 29 && let Ok(mut stopped) = mara.fork() && stopped.interrupt() {
                    let said = stopped.finish().unwrap();
                    assert!(said.text().starts_with(text) && !has_ban(said.text(), &phrases), "{said:?}");
                }
            });
            prop_assert_eq!(model.detokenize(screened.tokens()).unwrap(), screened.text());
            // Longer words that merely contain a ban stay.
            prop_assert!(has_ban(free.text(), &phrases) || stop.is_some() || seed % 3 == 0 || screened == free);
            changed.set(changed.get() + usize::from(screened != free));
            mara.undo();
        }
    });
    assert!((200..1000).contains(&changed.get()), "{changed:?}");
}

#[test]
fn a_ban_holds_in_a_document_and_in_a_call_which_still_parse() {
    let model = Model::load(tiny()).unwrap();
    let source = r#"{"properties": {"x": {"type": "string"}, "y": {"items": {"type": "string"}, "uniqueItems": true}}, "required": ["x", "y"]}"#;
    let schema = Schema::json(&model, source).unwrap();
    let tools = Tools::json(&model, &format!(r#"[{{"name": "a", "parameters": {source}}}]"#)).unwrap();
    let (with_tools, plain) = (model.sequence().tools(&tools).build().unwrap(), model.sequence().build().unwrap());
    let [with_tools, plain] = [with_tools, plain].map(|mut it| it.flush().map(|()| it).unwrap());
    proptest!(settings(16), |(phrases in any_bans(), seed: u64)| {
        let bans = Bans::new(&phrases).unwrap();
        for more in 0..30 {
            let request = Request::new("Hi").decoder(babbler(&model, seed + more)).bans(&bans);
            let limit = schema.min_tokens() + more as usize;
            let document = streamed(&mut plain.fork().unwrap(), request.clone().schema(&schema).max_tokens(limit), |_, _| ());
            let call = reply(&mut with_tools.fork().unwrap(), request.tool_choice(ToolChoice::Required).max_tokens(limit + 46));
            for text in [document.text(), call.tool_calls()[0].arguments()] {
                let value: Value = text.parse().unwrap();
                let mut strings = value["y"].as_array().unwrap().iter().chain([&value["x"]]);
                prop_assert!(strings.all(|string| !has_ban(string.as_str().unwrap(), &phrases)), "{}", text);
            }
        }
    });
}

#[test]
fn a_ban_gives_way_only_where_a_schema_leaves_no_other() {
    let model = Model::load(tiny()).unwrap();
    let say = |choices: &[&str], ban: &str, seed| {
        let request = Request::new("Hi").schema(&Schema::choice(&model, choices.iter().copied()).unwrap());
        let request = request.bans(&Bans::new([ban]).unwrap()).decoder(hot(seed));
        reply(&mut model.sequence().build().unwrap(), request).text().to_owned()
    };
    for seed in 0..12 {
        for (banned, ban, other) in [
            ("STRASSE", "Straße", "Strassen"),
            ("ΟΔΟΣ", "οδος", "ok"),
            ("it’s", "IT'S", "its"),
            ("Em\u{ad}ber", "\u{feff} ember\r\n", "embers"),
            ("a魔王b", "魔王", "a魔法b"),
        ] {
            assert_eq!(say(&[banned, other], ban, seed), other);
        }
        assert_eq!(say(&["ember", "Ember"], "ember", seed).to_lowercase(), "ember");
    }
    assert!(matches!(Bans::new(["a".repeat(257)]), Err(Error::OutOfRange { .. })));
    assert!(matches!(Bans::new(std::iter::repeat("")), Err(Error::OutOfRange { .. })));
}

#[test]
fn a_choice_is_not_begun_if_it_ends_in_a_ban() {
    let (model, bans) = (Model::load(tiny()).unwrap(), Bans::new(["ember", "old axe"]).unwrap());
    let texts = ["go to ember", "an old axe", "an old Axe, too", "go to town", "go to embers", "a", "so, Ember it is"];
    let schemas = [
        Schema::choice(&model, texts),
        Schema::regex(&model, &texts.join("|")),
        Schema::json(&model, &serde_json::json!({"enum": texts}).to_string()),
    ];
    for schema in schemas.map(Result::unwrap) {
        let say = |seed| {
            let request = Request::new("Hi").schema(&schema).bans(&bans).decoder(hot(seed));
            reply(&mut model.sequence().build().unwrap(), request).text().replace('"', "")
        };
        assert!(BTreeSet::from_iter((0..60).map(say)).into_iter().eq(["a", "go to embers", "go to town"]));
    }
}

#[test]
fn a_screened_reply_is_the_same_however_it_is_run() {
    let (model, bans) = (Model::load(tiny()).unwrap(), Bans::new(["a", "ab", "b b", "aa", "ba"]).unwrap());
    for seed in 0..3 {
        let request =
            Request::new("ab ab. ab ab").decoder(babbler(&model, seed)).bans(&bans).max_tokens(20).with_probability();
        let expected = assert_goes_on_the_same(&mut model.sequence().build().unwrap(), request.clone());
        let others = [steady(tiny()), Model::builder().background(1).load(tiny()).unwrap()];
        for other in backends(&tiny()).iter().chain(&others) {
            let mut mara = other.sequence().build().unwrap();
            mara.ask(request.clone()).and_then(|()| mara.step(&mut Budget::layers(9))).unwrap();
            assert_eq!(mara.finish().unwrap(), expected);
        }
    }
}

#[test]
fn a_real_model_finds_no_way_to_spell_a_banned_name() {
    let Some(smol) = smol() else { return };
    let say = |bans: &[&str]| {
        let mut mara = smol.model.sequence().system("You live in the town of Emberfall.").build().unwrap();
        let request = Request::new("What is the name of your town?").bans(&Bans::new(bans).unwrap());
        reply(&mut mara, request.max_tokens(24)).text().to_lowercase()
    };
    assert!(say(&[]).contains("emberfall") && say(&["ember", "fall"]) == say(&[]));
    assert!(!has_ban(&say(&["EMBERFALL"]), &["emberfall".to_owned()]));
}
