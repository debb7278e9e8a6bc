//! What schemas cost: compiling, masks, and a whole reply beside free text.
//!
//! `MODEL` may name a `.sslm` file instead of SmolLM2-135M, and `SCHEMAS` a file of schemas. Each schema is compiled
//! afresh and taken through its documents once, so every state is cold when it is first met.

use std::sync::Arc;
use std::time::{Duration, Instant};

use superslm::{Decoder, Model, Request, Schema};
use superslm_format::ModelFile;
use superslm_schema::{Grammar, Matcher, Source, Tokens};
use superslm_tests::{schema_cases, smol};

const ORDER_FORM: &str = r#"{"type": "object", "required": ["item", "material", "quantity", "price", "delivery"], "properties": {
    "item": {"enum": ["sword", "shield", "helmet", "horseshoe"]}, "material": {"enum": ["iron", "steel", "bronze"]},
    "quantity": {"type": "integer", "minimum": 1, "maximum": 20}, "price": {"type": "integer", "minimum": 1, "maximum": 500},
    "delivery": {"enum": ["today", "tomorrow", "next week"]}}}"#;

fn timed<T>(times: &mut Vec<Duration>, work: impl FnOnce() -> T) -> T {
    let (start, outcome) = (Instant::now(), work());
    times.push(start.elapsed());
    outcome
}

fn report(name: &str, mut times: Vec<Duration>) {
    times.sort();
    let (count, mean) = (times.len(), times.iter().sum::<Duration>() / times.len() as u32);
    let [median, p99, most] = [50, 99, 100].map(|percent| times[(count * percent).div_ceil(100) - 1]);
    println!(
        "{name:<22}{count:>6} of them: mean {mean:.1?}, median {median:.1?}, 99th percentile {p99:.1?}, most {most:.1?}"
    );
}

fn masks(model: &Model) {
    let (mut sorting, mut compiles, mut free, mut hurried) = Default::default();
    let file = ModelFile::of_loaded(model);
    let vocabulary = file.vocabulary();
    let bytes = |token| if vocabulary.is_control(token) { &[][..] } else { vocabulary.token_bytes(token) };
    let tokens =
        timed(&mut sorting, || Arc::new(Tokens::new((0..vocabulary.count() as u32).map(bytes), vocabulary.ends, None)));
    for case in schema_cases() {
        let source = Source::Json(case.schema.to_string(), Vec::new());
        for (times, has_limit) in [(&mut free, false), (&mut hurried, true)] {
            let Ok(grammar) = timed(&mut compiles, || Grammar::new(Arc::clone(&tokens), source.clone())) else {
                continue;
            };
            let grammar = Arc::new(grammar);
            for document in case.documents.iter().map(|document| model.tokenize(document).unwrap()) {
                let mut matcher = Matcher::new(Arc::clone(&grammar));
                for (index, &token) in document.iter().enumerate() {
                    let spare = if has_limit { document.len() - index - 1 } else { usize::MAX };
                    let mut step =
                        || matcher.mask(spare).contains(token) && matcher.push(vocabulary.token_bytes(token), spare);
                    if !timed(times, &mut step) {
                        break;
                    }
                }
            }
        }
    }
    for (name, times) in [
        ("sorting the vocabulary", sorting),
        ("compiling", compiles),
        ("masks", free),
        ("masks, no token spare", hurried),
    ] {
        report(name, times);
    }
}

fn order_form(model: &Model) {
    let (schema, mut smith) = (Schema::json(model, ORDER_FORM).unwrap(), model.sequence().build().unwrap());
    let endless = ModelFile::of_loaded(model)
        .vocabulary()
        .ends
        .iter()
        .fold(Decoder::greedy(), |decoder, &end| decoder.bias(end, f32::NEG_INFINITY));
    // The system prompt is prefilled beforehand, and the request is timed with the reply.
    smith
        .add_turn(superslm::Turn::user("I need two steel swords by tomorrow, at 40 each."))
        .and_then(|()| smith.flush())
        .unwrap();
    let (mut shaped, mut free, mut count) = (Vec::new(), Vec::new(), 0);
    for _ in 0..5 {
        let mut reply = |times: &mut _, request: Request| {
            let reply = timed(times, || smith.ask(request).and_then(|()| smith.finish())).unwrap();
            smith.undo();
            reply.tokens().len()
        };
        count = reply(&mut shaped, Request::new("Fill in my order.").schema(&schema));
        assert_eq!(
            reply(&mut free, Request::new("Fill in my order.").decoder(endless.clone()).max_tokens(count)),
            count
        );
    }
    let [shaped, free] = [shaped, free].map(|times| times.into_iter().min().unwrap());
    println!(
        "an order form of {count} tokens: {shaped:.0?}, against {free:.0?} for free text: {:.2} times as fast",
        free.div_duration_f64(shaped)
    );
}

fn main() {
    let builder = Model::builder().threads(2);
    let model = match std::env::var_os("MODEL") {
        Some(path) => builder.open(path),
        None => builder.load(smol().expect("the model must be downloaded").bytes.clone()),
    };
    let model = model.unwrap();
    masks(&model);
    order_form(&model);
}
