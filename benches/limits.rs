//! How soon input past a limit is refused, and what ten times the usual input costs below the limits.

use std::cell::Cell;

use serde_json::{Map, Value, json};
use superslm::{Budget, Cast, Model, PrefixPool, Request, Schema, Turn};
use superslm_convert::Conversion;
use superslm_core::synthetic::{SYNTHETIC, layers, random_model, synthetic};
use superslm_format::Config;
use superslm_tests::bench::{Times, in_turn, model, prefill, rounds};
use superslm_tests::{Checkpoint, Meter, excesses};

#[global_allocator]
static ALLOCATOR: Meter = Meter;

fn megabytes(bytes: usize) -> f64 {
    bytes as f64 / 1e6
}

fn refusals() {
    for excess in excesses() {
        let mut times = Times::default();
        let (message, usage) = times.of(|| Meter::watch(excess.attempt));
        assert!(message.is_some(), "{} was not refused", excess.name);
        println!("past the limit of {}: {:.1?}, {:.1} MB", excess.name, times.median(), megabytes(usage.peak));
    }
}

/// Prints what `work` costs on the inputs made for `usual` and for ten times that.
fn tenfold<I, T>(name: &str, usual: usize, input: impl Fn(usize) -> I, work: impl Fn(&I) -> T) {
    let mut inputs = [usual, 10 * usual].map(input);
    let [small, large] = in_turn(&mut inputs, rounds(5), |input| drop(work(input)));
    let [least, most] = inputs.map(|input| Meter::watch(|| work(&input)).1.peak);
    let (time, memory) = (large.div_duration_f64(small), most as f64 / least as f64);
    println!(
        "{usual} {name}: {small:.2?}, {:.2} MB; tenfold: {time:.1}× the time, {memory:.1}× the memory",
        megabytes(least)
    );
}

fn files() {
    let open = |bytes: &Vec<u8>| Model::load(bytes.clone()).unwrap().sequence().build().unwrap();
    tenfold("layers, opened", 12, |count| random_model(&Config { layers: layers(count), ..SYNTHETIC }), open);
    tenfold("logits, opened", 50_000, |vocabulary| random_model(&Config { vocabulary, ..SYNTHETIC }), open);
    let convert = |folder: &tempfile::TempDir| Conversion::new(folder.path()).write(folder.path().join("out")).unwrap();
    tenfold("tokens of vocabulary, converted", 20_000, |tokens| Checkpoint::with_vocabulary(tokens).folder(), convert);
    let with_loop = |steps| {
        let mut checkpoint = Checkpoint::default();
        let template = &mut checkpoint.tokenizer_config["chat_template"];
        *template = format!("{{% for _ in range({steps}) %}}{{% endfor %}}{}", template.as_str().unwrap()).into();
        checkpoint.folder()
    };
    tenfold("turns of a template's loop", 9000, with_loop, convert);
}

fn texts(model: &Model) {
    for (name, unit) in
        [("words", "blacksmith "), ("syllables of one word", "the"), ("combining marks", "\u{301}\u{316}")]
    {
        tenfold(name, 10_000, |count| unit.repeat(count), |text| model.tokenize(text).unwrap());
    }
}

fn schemas(model: &Model) {
    // Each has a title of its own, or the model would give the one that it has compiled already.
    let count = Cell::new(0);
    let compile = |source: &Value| {
        let mut source = source.clone();
        source["title"] = count.replace(count.get() + 1).to_string().into();
        Schema::json(model, &source.to_string()).unwrap().min_tokens()
    };
    let fields = |count| (0..count).map(|n| (format!("field{n}"), json!({"type": "integer"}))).collect::<Map<_, _>>();
    tenfold("properties", 50, |count| json!({"type": "object", "properties": fields(count)}), compile);
    tenfold("choices", 500, |count| json!({"enum": Vec::from_iter(fields(count).keys())}), compile);
    let wrap = |inner, _| json!({"type": "object", "properties": {"a": inner, "b": {"type": "integer"}}});
    tenfold("level of objects", 1, |depth| (0..depth).fold(json!({"type": "null"}), wrap), compile);
    tenfold("states", 300, |count| json!({"type": "string", "pattern": format!("^[a-z]{{{count}}}$")}), compile);
}

fn sequences() {
    let model = Model::load(random_model(&Config { context: 40_000, ..SYNTHETIC })).unwrap();
    let sequence = |&tokens: &usize| model.sequence().tokens(tokens).build().unwrap();
    tenfold("tokens of context, reserved", 4000, |tokens| tokens, sequence);
    tenfold(
        "tokens of prompt, prefilled",
        50,
        |tokens| tokens,
        |tokens| prefill(&mut sequence(tokens), *tokens as u32),
    );
    let save_and_restore = |&turns: &usize| {
        let mut sequence = sequence(&(40 * turns));
        (0..turns).for_each(|_| sequence.add_turn(Turn::new("Hi", "No")).unwrap());
        model.restore(sequence.save()).build().unwrap()
    };
    let add = |(turns, sequence): &(usize, std::cell::RefCell<superslm::Sequence>)| {
        let mut sequence = sequence.borrow_mut();
        sequence.reset();
        (0..*turns).for_each(|_| sequence.add_turn(Turn::user("Hi")).unwrap());
        assert_eq!(sequence.forgotten_turns(), 0);
    };
    tenfold("turns, added", 200, |turns| (turns, sequence(&(20 * turns)).into()), add);
    tenfold("turns, added, saved and restored", 50, |turns| turns, save_and_restore);

    let model = Model::load(synthetic()).unwrap();
    let converse = |&count: &usize| {
        let world = PrefixPool::builder(&model)
            .prefixes(1, 16)
            .sequences(count, 48)
            .build()
            .unwrap()
            .prefix("A town.")
            .unwrap();
        let mut cast: Vec<_> = (0..count).map(|_| world.sequence().tokens(48).build().unwrap()).collect();
        cast.iter_mut().for_each(|member| member.ask(Request::new("Hi").max_tokens(2)).unwrap());
        Cast::new().step(&mut cast, &mut Budget::unlimited())
    };
    tenfold("sequences, each replying", 50, |count| count, converse);
}

fn main() {
    refusals();
    // `.ci/full` runs that much under a cap on memory.
    if !std::env::args().any(|argument| argument == "refusals") {
        let model = model();
        files();
        texts(&model);
        schemas(&model);
        sequences();
    }
}
