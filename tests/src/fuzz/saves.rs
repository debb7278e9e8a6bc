//! Saves of sequences, of prefixes, of requests and of turns.

use std::sync::LazyLock;

use superslm::{
    Bans, Budget, Decoder, Index, Keep, Kernel, Model, Preamble, Prefix, PrefixPool, Recall, Request, Schema, Sequence,
    ToolChoice, Tools, Turn,
};
use superslm_format::Kind;

use super::choices::Choices;
use super::forge::Seed;
use super::run::{full_save, live_on, results};
use super::seeds::{BASE, BASE_BYTES, CALLER, EMBEDDER, HYBRID_BYTES, VOICE};

fn pool(model: &Model) -> PrefixPool {
    PrefixPool::builder(model).tokens(640).build().unwrap()
}

fn persona() -> Prefix {
    let top = Preamble::new("Mara é.").example("Hi", "No").adapter(&*VOICE);
    pool(&BASE).prefix("A town. ").and_then(|world| world.extend(top)).unwrap()
}

static LORE: LazyLock<Index> = LazyLock::new(|| {
    let lore = Index::new(&EMBEDDER);
    lore.add("Hi é").map(|_| lore).unwrap()
});

/// Small and full, with each kind of turn and of work under way.
static SAVES: LazyLock<Vec<Seed>> = LazyLock::new(|| {
    let json = Schema::json(&BASE, r#"{"properties": {"a": {"type": "integer"}, "b": {"type": "string"}}}"#).unwrap();
    let schemas = [
        json.with_range("a", 1..=90).and_then(|schema| schema.with_choices("b", ["yes", "no"])).unwrap(),
        Schema::regex(&BASE, "[a-c]{9,}").unwrap(),
        Schema::choice(&BASE, ["north road", "north river"]).unwrap(),
    ];
    let sample = Decoder::sample(3).repetition_penalty(1.2).bias(7, -2.0);
    let mut requests = vec![
        Request::new("Hi").context("Rain.").stop("zz").max_tokens(30).decoder(sample),
        Request::new("Why?").think(20).decoder(Decoder::damped()),
        Request::raw("Once").max_tokens(1),
    ];
    requests.extend(schemas.iter().map(|schema| Request::new("So?").schema(schema)));

    let mut sequences: Vec<Sequence> = Vec::new();
    for request in requests {
        let mut sequence = persona().sequence().system("Old.").tokens(100).build().unwrap();
        sequence.add_turn(Turn::new("a", "b")).and_then(|()| sequence.ask(request)).unwrap();
        sequence.step(&mut Budget::layers(24)).unwrap();
        sequences.push(sequence);
    }
    let tools = Tools::json(&CALLER, r#"[{"name": "f", "parameters": {"properties": {"a": {"type": "string"}}}}]"#);
    let (tools, bans) =
        (tools.and_then(|tools| tools.with_choices("f.a", ["x", "y"])).unwrap(), Bans::new(["a", "b c"]).unwrap());
    let ruled = Request::new("Hi").spoken_by("Al").bans(&bans).max_sentences(2).whole_sentences().with_probability();
    for request in [ruled, Request::new("So?").rank(["a", "no 12"])] {
        let mut sequence = BASE.sequence().tokens(100).build().unwrap();
        sequence.ask(request).and_then(|()| sequence.step(&mut Budget::layers(12))).unwrap();
        sequences.push(sequence);
    }
    let mut odo = CALLER.sequence().tokens(200).tools(&tools).build().unwrap();
    odo.ask(Request::new("Hi").tool_choice(ToolChoice::Required).bans(&bans).max_tokens(56)).unwrap();
    while odo.step(&mut Budget::layers(40)).unwrap().is_working() {
        sequences.push(odo.fork().unwrap());
    }
    let reply = odo.finish().unwrap();
    sequences.push(odo.fork().unwrap());
    odo.answer_tool(&reply.tool_calls()[0], "ok").unwrap();
    sequences.push(odo);
    let mut sage = BASE
        .sequence()
        .tokens(100)
        .knows(&LORE)
        .remembers(&EMBEDDER)
        .recall(Recall::new().threshold(-1.0).tags(["a"]))
        .build()
        .unwrap();
    (0..6).for_each(|turn| sage.add_turn(Turn::new(turn.to_string(), "b")).unwrap());
    sage.ask(Request::new("Hi").context("Rain.").max_tokens(8)).unwrap();
    sequences.push(sage.fork().unwrap());
    sage.step(&mut Budget::layers(24)).unwrap();
    sequences.push(sage);

    let mut fed = BASE.sequence().tokens(40).build().unwrap();
    fed.ask(Request::raw("a").max_tokens(2)).and_then(|()| fed.finish()).unwrap();
    sequences.push(fed.fork().unwrap_or_else(|_| BASE.restore(fed.save()).build().unwrap()));
    fed.feed("12", Keep::AllLogits).unwrap();
    sequences.push(fed);
    let both = |mut sequence: Sequence| [sequence.save(), full_save(&mut sequence).unwrap()];
    sequences.into_iter().flat_map(both).map(|bytes| Seed::new(Kind::Sequence, bytes)).collect()
});

/// Each with the index of its model in [`MODELS`].
static PREFIXES: LazyLock<[(Seed, usize); 3]> = LazyLock::new(|| {
    let raw = |model| pool(model).prefix(Preamble::raw("Once upon a time there was a town, and 12 ")).unwrap();
    [(raw(&BASE), 0), (persona(), 0), (raw(&MODELS[1].0), 1)]
        .map(|(prefix, model)| (Seed::new(Kind::Prefix, prefix.save().unwrap()), model))
});

/// On the fastest tier and the scalar one. The second's KV cache holds the inputs of convolutions.
static MODELS: LazyLock<[(Model, Model); 2]> = LazyLock::new(|| {
    let scalar = |bytes: &'static [u8]| Model::builder().kernel(Kernel::Scalar).load(bytes).unwrap();
    [(BASE.clone(), scalar(&BASE_BYTES)), (Model::load(&**HYBRID_BYTES).unwrap(), scalar(&HYBRID_BYTES))]
});

/// A damaged save is refused, or goes on. Either way its pool ends empty.
pub fn save(input: &[u8]) -> bool {
    let (choices, pool) = (&mut Choices::new(input), pool(&BASE));
    if choices.below(8) == 7 {
        return if choices.any() { request(choices) } else { turn(choices) };
    }
    // Most of the logic reads the state.
    let bytes = match choices.pick(&SAVES) {
        seed if choices.any() => seed.forged(choices),
        seed => seed.forged_within(choices, "STAT"),
    };
    let restorer = match choices.below(4) {
        0 => pool.restore(&bytes),
        1 => BASE.restore(&bytes),
        2 => BASE.restore(&bytes).knows(&LORE).remembers(&EMBEDDER),
        _ => CALLER.restore(&bytes),
    };
    let is_accepted = restorer.build().map(live_on).is_ok();
    assert_empty(&pool);
    is_accepted
}

/// A damaged request is refused when it is restored or when it is asked, or is answered.
fn request(choices: &mut Choices<'_>) -> bool {
    static REQUESTS: LazyLock<[Seed; 2]> = LazyLock::new(|| {
        let ruled = Request::new("Hi").spoken_by("Al").context("é").stop("zz").bans(&Bans::new(["a"]).unwrap());
        let shaped = Request::new("So?").schema(&Schema::regex(&BASE, "[a-c]{3}").unwrap()).show_schema().think(4);
        [ruled.decoder(Decoder::sample(3).bias(7, -2.0)).seed(1), shaped].map(|it| Seed::new(Kind::Request, it.save()))
    });
    let (bytes, mut sequence) =
        (choices.pick(&*REQUESTS).forged(choices), BASE.sequence().tokens(150).build().unwrap());
    BASE.restore_request(&bytes).and_then(|request| sequence.ask(request)).map(|()| live_on(sequence)).is_ok()
}

/// A damaged turn is refused when it is restored or when it is added, or the conversation goes on after it.
fn turn(choices: &mut Choices<'_>) -> bool {
    static TURNS: LazyLock<[Seed; 2]> = LazyLock::new(|| {
        let with_calls = include_bytes!("../../goldens/v2/turn.save").to_vec();
        [with_calls, Turn::new("Hi", "é").save()].map(|bytes| Seed::new(Kind::Turn, bytes))
    });
    let (bytes, model) = (choices.pick(&*TURNS).forged(choices), if choices.any() { &*BASE } else { &*CALLER });
    let mut sequence = model.sequence().build().unwrap();
    Turn::restore(&bytes).and_then(|turn| sequence.add_turn(turn)).map(|()| live_on(sequence)).is_ok()
}

/// A damaged prefix is refused, or gives the same results on the scalar tier and the fastest.
pub fn prefix(input: &[u8]) -> bool {
    let choices = &mut Choices::new(input);
    let (seed, model) = choices.pick(&*PREFIXES);
    let (bytes, (fastest, scalar)) = (seed.forged(choices), &MODELS[*model]);
    let run = |model: &Model| {
        let pool = pool(model);
        let outcome = pool.restore_prefix(&bytes).ok().map(|prefix| {
            _ = prefix.extend(" more").and_then(|longer| longer.sequence().tokens(60).build()).map(live_on);
            results(prefix.sequence().tokens(32))
        });
        assert_empty(&pool);
        outcome
    };
    let Some(found) = run(fastest) else { return false };
    // The scalar model has no adapter, so it refuses the prefixes that need one.
    assert!(run(scalar).is_none_or(|expected| expected == found), "the fastest tier differs from the scalar one");
    true
}

fn assert_empty(pool: &PrefixPool) {
    let stats = pool.stats();
    assert_eq!([stats.reserved_tokens(), stats.used_tokens(), stats.prefixes()], [0; 3]);
}
