//! Tools from the game's side: making them, narrowing them, answering their calls, and keeping those.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use superslm::{
    Bans, Budget, Decoder, Error, FinishReason, Keep, Model, Preamble, Request, Schema, SchemaError, Sequence, Status,
    ToolChoice, Tools,
};
use superslm_tests::Checkpoint;

use crate::programs::full_save;
use crate::saves::backends;
use crate::tool_formats::{END, MODELS, varied_tools};
use crate::{assert_goes_on_the_same, hot, hot_among, pool, reply, units_used};

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
enum Trade {
    /// Sell goods.
    Sell {
        item: String,
        count: u8,
        extras: Option<HashSet<Extra>>,
    },
    Price(Query),
    /// Close the shop.
    Close,
    Wave,
    Nod {},
}

#[derive(Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
enum Extra {
    Oil,
    Wrapping,
}

/// Look up a price.
#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Query {
    item: String,
}

fn tagged() -> &'static Model {
    &MODELS[0].1
}

fn required(seed: u64) -> Request {
    Request::new("U").tool_choice(ToolChoice::Required).decoder(hot(seed)).max_tokens(160)
}

fn with_tools(model: &Model) -> (Tools, Sequence) {
    let tools = Tools::json(model, &varied_tools().to_string()).unwrap();
    (tools.clone(), model.sequence().tools(&tools).build().unwrap())
}

/// A request whose reply has at least two calls, and whose follow-up has none.
fn several(sequence: &Sequence) -> Request {
    let request = |seed| required(seed).decoder(hot(seed).bias(260, -1000.0));
    (0..)
        .map(request)
        .find(|request| reply(&mut sequence.fork().unwrap(), request.clone()).tool_calls().len() > 1)
        .unwrap()
}

#[test]
fn every_call_of_an_enum_parses_within_its_narrowings() {
    let tools = Tools::of::<Trade>(tagged()).unwrap();
    let narrowed =
        tools.with_choices("Sell.item", ["ale", "rope"]).and_then(|it| it.with_range("Sell/count", 2..=3)).unwrap();
    let (mut odo, mut names) = (tagged().sequence().tools(&tools).build().unwrap(), HashSet::new());
    for seed in 0..40 {
        let reply = reply(&mut odo, required(seed).tools(&narrowed));
        for call in reply.tool_calls() {
            if let Trade::Sell { item, count, .. } = call.parse().unwrap() {
                assert!(["ale", "rope"].contains(&&*item) && (2..=3).contains(&count));
            }
            names.insert(call.name().to_owned());
        }
        let prompt = tagged().detokenize(reply.prompt_tokens()).unwrap();
        assert!(
            ["Sell goods.", "Close the shop.", "Look up a price.", "Wrapping"].iter().all(|text| prompt.contains(text))
        );
        assert!(!prompt.contains("\"rope") && !prompt.contains("$ref"));
        odo.undo();
    }
    assert_eq!(names.len(), 5);

    let sold_out = tools.only(["Sell", "Wave"]).and_then(|it| it.with_choices("Sell.item", [""; 0])).unwrap();
    assert!(reply(&mut odo, required(0).tools(&sold_out)).tool_calls().iter().all(|call| call.name() == "Wave"));
    let nothing = sold_out.only(["Sell"]).unwrap();
    assert!(matches!(odo.ask(required(0).tools(&nothing)), Err(Error::Schema(SchemaError::Unsatisfiable))));
    let eager = Request::new("U").decoder(Decoder::greedy().bias(260, 100.0)).max_tokens(90);
    assert!(reply(&mut odo, eager.clone().tools(&nothing)).tool_calls().is_empty());
    assert!(!reply(&mut odo, eager).tool_calls().is_empty());
}

#[test]
fn what_cannot_be_a_tool_is_refused_with_its_cause() {
    #[derive(Deserialize, JsonSchema)]
    #[expect(dead_code, reason = "it is only described")]
    enum Tuple {
        Pay(u8),
    }
    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "type")]
    enum Tagged {
        Wait,
    }
    const EITHER_TYPE: &str = r#"[{"name": "f", "parameters": {"anyOf": [
        {"properties": {"v": {"type": "string"}}}, {"properties": {"v": {"type": "integer"}}}]}}]"#;
    let (model, tools) = (tagged(), Tools::of::<Trade>(tagged()).unwrap());
    let json = |source: &str| Tools::json(model, source);
    for (refused, cause) in [
        (Tools::of::<Tuple>(model), "Pay must have named fields"),
        (Tools::of::<Tagged>(model), "without serde's `tag`"),
        (Tools::of::<Query>(model), "must be an enum"),
        (json(r#"{"name": "f"}"#), "not in a list"),
        (json(r#"[{"name": "f"},]"#), "not JSON"),
        (json(r#"[{"name": "f"}, {"function": {"name": "f"}}]"#), "two tools are named f"),
        (json(r#"[{"description": "f"}]"#), "tool 1 has no `name`"),
        (json(r#"[{"type": "web_search"}]"#), "the type \"web_search\""),
        (json(r#"[{"name": "f", "input_schema": {}}]"#), "`input_schema`, but no `parameters`"),
        (json(r#"[{"function": {"name": "f"}, "parameters": {}}]"#), "put them inside it"),
        (json(r#"[{"name": "f", "parameters": {"additionalProperties": {"type": "integer"}}}]"#), "must have names"),
        (Tools::json(&MODELS[3].1, EITHER_TYPE), "give v different types"),
        (json(r#"{"tools": [{"name": "f", "parameters": {"a": {"type": "string"}}}]}"#), "must stand in `properties`"),
        (json(r#"[{"name": "f(x)"}]"#), "no name can have '('"),
        (json(r#"[{"name": "f", "parameters": {"type": "string"}}]"#), "no object satisfies"),
        (
            json(r#"[{"name": "f", "parameters": {"properties": {"a": {"type": "dict"}}}}]"#),
            "`type` at f#/properties/a",
        ),
        (json(&json!(Vec::from_iter((0..257).map(|n| json!({"name": n.to_string()})))).to_string()), "256 tools"),
        (tools.only(["Buy"]), "`Buy` names none"),
        (tools.with_choices("item", ["a"]), "`item` names none"),
        (tools.with_choices("Sell.count", ["a"]), "no string at `Sell/count`"),
    ] {
        let message = refused.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    let (dotted, _) = with_tools(model);
    dotted.with_choices("sell.all.by.key", ["a"]).and_then(|tools| tools.with_choices("sell.item", ["a"])).unwrap();

    let mut plain = model.sequence().build().unwrap();
    assert!(matches!(plain.ask(Request::new("U").tools(&tools)), Err(Error::UndeclaredTool { tool: Some(_), .. })));
    assert!(matches!(plain.ask(required(0)), Err(Error::UndeclaredTool { tool: None, .. })));
    let schema = Schema::choice(model, ["a"]).unwrap();
    assert!(
        matches!(plain.ask(required(0).schema(&schema)), Err(Error::Conflict { .. })) && plain.history().is_empty()
    );
    assert_eq!(reply(&mut with_tools(model).1, Request::new("U").schema(&schema)).text(), "a");
}

#[test]
fn a_character_goes_on_once_every_call_is_answered() {
    let (_, mut odo) = with_tools(tagged());
    let request = several(&odo).context("Rain.");
    odo.ask(request.clone()).and_then(|()| odo.flush()).unwrap();
    let calls = odo.history()[0].tool_calls().to_vec();
    assert!(matches!(odo.answer_tool(&calls[0], "early"), Err(Error::Busy)));
    assert_eq!(odo.finish().unwrap().tool_calls(), calls);
    assert!(matches!(odo.answer_tool(&calls[0], "1".repeat(3000)), Err(Error::TooLong { .. })));
    for (index, call) in calls.iter().enumerate().rev() {
        assert_eq!(odo.history()[0].reply(), None);
        assert_eq!(odo.answer_tool(call, "done").unwrap(), index == 0);
    }
    let last = odo.finish().unwrap();
    assert!(tagged().detokenize(last.prompt_tokens()).unwrap().contains("Rain.") && last.tool_calls().is_empty());
    assert!(matches!(odo.answer_tool(&calls[0], "again"), Err(Error::NoSuchCall { .. })));
    let [turn] = &odo.history()[..] else { panic!("it is all one turn") };
    assert_eq!((turn.request(), turn.reply(), turn.tool_calls().len()), (Some("U"), Some(last.text()), calls.len()));
    assert!(turn.tool_calls().iter().all(|call| call.result() == Some("done")));

    let (_, mut other) = with_tools(tagged());
    other.add_turn(turn.clone()).unwrap();
    assert_eq!(other.history(), odo.history());
}

#[test]
fn a_turn_goes_on_with_its_own_settings_or_not_at_all() {
    let tools = Tools::json(tagged(), r#"[{"name": "go"}]"#).unwrap();
    let mut odo = tagged().sequence().tokens(300).tools(&tools).build().unwrap();
    let endless = hot_among(tagged(), 0, "a");
    let call = reply(&mut odo, required(0).decoder(endless).max_tokens(usize::MAX)).tool_calls().to_vec();
    for later in [required(1).max_tokens(40), Request::new("U").max_tokens(1)] {
        let mut odo = odo.fork().unwrap();
        reply(&mut odo, later);
        odo.undo();
        assert!(matches!(odo.answer_tool(&call[0], "R"), Err(Error::NoSuchCall { .. })));
    }
    odo.ask(Request::new("U").max_tokens(1)).unwrap();
    odo.cancel();
    call.iter().for_each(|call| _ = odo.answer_tool(call, "R").unwrap());
    assert_eq!(odo.finish().unwrap().finish_reason(), FinishReason::Full);
}

#[test]
fn a_token_limit_never_picks_the_tool() {
    for (name, model) in MODELS.iter().take(3) {
        let tools = Tools::json(model, r#"[{"name": "a"}, {"name": "quite_a_long_one"}]"#).unwrap();
        let mut odo = model.sequence().tools(&tools).build().unwrap();
        let first = reply(&mut odo.fork().unwrap(), required(0)).tokens()[0];
        let decoder = Decoder::greedy().bias(first, 1000.0).bias(model.tokenize("q").unwrap()[0], 500.0);
        let mut outcomes = HashSet::new();
        for limit in (4..70).step_by(3) {
            let reply = reply(&mut odo, Request::new("U").decoder(decoder.clone()).max_tokens(limit));
            assert!(reply.tool_calls().iter().all(|call| call.name() != "a"), "{name}: {reply:?}");
            outcomes.insert((reply.tool_calls().is_empty(), reply.text().is_empty()));
            odo.undo();
        }
        assert!(outcomes.contains(&(true, true)) && outcomes.contains(&(false, true)), "{name}: {outcomes:?}");
    }
}

#[test]
fn limits_on_words_do_not_cost_a_call() {
    let source =
        r#"[{"name": "note", "parameters": {"properties": {"a": {"pattern": "^[MW]: x$"}}, "required": ["a"]}}]"#;
    let tools = Tools::json(tagged(), source).unwrap();
    let odo = tagged().sequence().tools(&tools).build().unwrap();
    let mut after_a_line = 0;
    for seed in 0..40 {
        let request = Request::new("U").decoder(hot_among(tagged(), seed, "a\n").bias(260, 1000.0)).max_tokens(70);
        let free = reply(&mut odo.fork().unwrap(), request.clone());
        let [limited, named] = [request.clone().max_sentences(1), request.spoken_by("W")]
            .map(|request| reply(&mut odo.fork().unwrap(), request));
        if !free.text().trim().contains('\n') {
            assert_eq!(limited.tool_calls(), free.tool_calls());
            let words = free.tokens().split(|&token| token == 260).next().unwrap();
            after_a_line += usize::from(tagged().detokenize(words).unwrap().ends_with("a\n"));
        }
        assert!(!named.tool_calls().is_empty(), "{named:?}");
    }
    assert!(after_a_line > 0);
    // The string looks like a speaker's label, and there is no other call to fall back on.
    let eager = Request::new("U").spoken_by("W").decoder(Decoder::greedy().bias(260, 1000.0)).max_tokens(70);
    let named = reply(&mut odo.fork().unwrap(), eager);
    assert!(named.text().is_empty() && !named.tool_calls().is_empty());
}

#[test]
fn a_character_who_only_ever_calls_is_made_to_speak() {
    let (tools, mut odo) = with_tools(tagged());
    let eager = Decoder::greedy().bias(260, 200.0).bias(END, 100.0);
    let (mut last, mut calls) =
        (reply(&mut odo, Request::new("U").tools(&tools.only(["go"]).unwrap()).decoder(eager)), 0);
    while let [call] = last.tool_calls() {
        odo.answer_tool(call, "").unwrap();
        (last, calls) = (odo.finish().unwrap(), calls + 1);
    }
    assert_eq!((calls, last.finish_reason()), (16, FinishReason::End));
}

#[test]
fn a_call_that_is_interrupted_leaves_nothing() {
    for (name, model) in &*MODELS {
        let (tools, mut odo) = with_tools(model);
        odo.flush().unwrap();
        odo.ask(required(1).tools(&tools.only(["sell"]).unwrap())).unwrap();
        while odo.status() != Status::Replying {
            assert!(odo.step(&mut Budget::layers(1)).unwrap().is_working(), "{name}");
        }
        assert!(odo.interrupt(), "{name}");
        let reply = model.restore(odo.save()).build().unwrap().finish().unwrap();
        assert!(reply.tokens().is_empty() && reply.tool_calls().is_empty() && reply == odo.finish().unwrap(), "{name}");
    }
}

#[test]
fn calls_and_their_results_survive_saves_and_patches() {
    let model = tagged();
    let tools = Tools::json(
        model,
        r#"[{"name": "say", "parameters": {"properties": {"a": {"type": "string", "maxLength": 5}}}}]"#,
    )
    .unwrap();
    let mut odo = model.sequence().tokens(300).tools(&tools).build().unwrap();
    let request = |seed| {
        let decoder = hot_among(model, seed, "ab \"").bias(260, 1000.0);
        Request::new("U").decoder(decoder).bans(&Bans::new(["a"]).unwrap()).max_tokens(50)
    };
    let speaks_first = |request: &Request| {
        let reply = reply(&mut odo.fork().unwrap(), request.clone());
        reply.text().len() > 2 && reply.tool_calls().len() == 1 && reply.tool_calls()[0].arguments().len() > 10
    };
    let request = (0..).map(request).find(speaks_first).unwrap();
    let first = assert_goes_on_the_same(&mut odo, request);

    let (call, saves) = (&first.tool_calls()[0], [odo.save(), full_save(&mut odo)]);
    assert_eq!(call.preface(), first.text());
    let history = odo.history();
    let expected = odo.answer_tool(call, "R").and_then(|_| odo.finish()).unwrap();
    for save in &saves {
        let mut restored = model.restore(save).build().unwrap();
        assert_eq!(restored.answer_tool(call, "R").and_then(|_| restored.finish()).unwrap(), expected);
    }
    let python = &MODELS[2].1;
    let mut patched = python.restore(&saves[0]).build().unwrap();
    assert_eq!(patched.history(), history);
    let prompt = patched.answer_tool(call, "R").and_then(|_| patched.finish()).unwrap().prompt_tokens().to_vec();
    assert!(python.detokenize(&prompt).unwrap().contains("[say(a="));
}

#[test]
fn a_turn_is_forgotten_with_its_calls() {
    let tools = Tools::json(tagged(), r#"[{"name": "go"}]"#).unwrap();
    let mut odo = tagged().sequence().tokens(400).tools(&tools).build().unwrap();
    for turn in 0..8 {
        let first = reply(&mut odo, required(0).decoder(Decoder::greedy().bias(END, 100.0)).max_tokens(40));
        odo.answer_tool(&first.tool_calls()[0], turn.to_string()).and_then(|_| odo.finish()).unwrap();
    }
    let mut odo = tagged().restore(odo.save()).build().unwrap();
    assert!(odo.forgotten_turns() > 0);
    let all = [odo.take_forgotten(), odo.history()].concat();
    assert!(all.iter().map(|turn| turn.tool_calls()[0].result().unwrap().parse::<u32>().unwrap()).eq(0..8));
}

#[test]
fn characters_with_their_own_personas_share_the_tools_of_a_prefix() {
    for (name, model) in &*MODELS {
        let (tools, _) = with_tools(model);
        let pool = pool(model, 4000);
        let shop =
            pool.prefix("A town. ").and_then(|town| town.extend(Preamble::new("A shop.").tools(&tools))).unwrap();
        shop.flush().unwrap();
        let shop = pool.restore_prefix(&shop.save().unwrap()).unwrap();
        let used = pool.stats().used_tokens();
        let mut odo = shop.sequence().system("You are Odo.").tokens(400).build().unwrap();
        odo.ask(Request::new("U").max_tokens(1)).unwrap();
        // The plain format has an example turn after the system prompt.
        let own = if *name == "plain" { 240 } else { 96 };
        assert!(units_used(&mut odo) < own / 8 && pool.stats().used_tokens() - used <= own, "{name}");
        odo.undo();
        assert!(shop.tokens() > 500 && !reply(&mut odo, required(0).max_tokens(90)).tool_calls().is_empty());
    }
}

#[test]
fn a_value_that_the_game_forces_counts_against_the_call() {
    let (model, source) = (
        &MODELS[2].1,
        r#"[{"name": "f", "parameters": {"properties": {"a": {"type": "string"}}, "required": ["a"]}}]"#,
    );
    let tools = Tools::json(model, source).unwrap();
    let mut odo = model.sequence().tools(&tools).build().unwrap();
    let once = Decoder::greedy().bias(model.tokenize("]").unwrap()[0], 50.0);
    let reply = reply(&mut odo, required(0).decoder(once).tools(&tools.with_choices("f.a", ["q"]).unwrap()));

    // The model is asked for the value, its closing quote, and whether another call follows.
    let mut scorer = model.sequence().build().unwrap();
    scorer.feed_tokens(reply.prompt_tokens(), Keep::Nothing).unwrap();
    scorer.feed_tokens(reply.tokens(), Keep::AllLogits).and_then(|()| scorer.flush()).unwrap();
    assert_eq!(model.detokenize(reply.tokens()).unwrap(), "[f(a='q')]");
    let rows: Vec<_> = scorer.logits().unwrap().chunks(model.vocabulary_size()).collect();
    let expected: f64 = [7, 8, 10]
        .map(|index| crate::ranking::log_softmax(&rows[index - 1][..262], reply.tokens()[index]))
        .iter()
        .sum();
    assert!((reply.log_probability().unwrap() - expected).abs() < 0.01, "{reply:?}, {expected}");
    assert!((reply.tool_calls()[0].probability() - expected.exp()).abs() < 1e-8);
}

#[test]
fn calls_are_the_same_on_every_backend_and_in_the_background() {
    let bytes = Checkpoint::tool_users()[0].1.converted(|conversion| conversion);
    let mut models = backends(&bytes);
    models.push(Model::builder().background(1).load(bytes).unwrap());
    let talks = models.iter().map(|model| {
        let tools =
            Tools::json(model, r#"[{"name": "f", "parameters": {"properties": {"a": {"type": "string"}}}}]"#).unwrap();
        let mut odo = model.sequence().tokens(400).tools(&tools).build().unwrap();
        let first = reply(&mut odo, required(2).max_tokens(50).bans(&Bans::new(["a", "b"]).unwrap()));
        first.tool_calls().iter().for_each(|call| _ = odo.answer_tool(call, "R").unwrap());
        (first, odo.finish().unwrap(), odo.history(), odo.digest())
    });
    let talks: Vec<_> = talks.collect();
    assert!(talks.iter().all(|talk| *talk == talks[0]));
}
