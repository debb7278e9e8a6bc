//! How long a player waits for the first word. `MODEL` may name a `.sslm` file instead of SmolLM2-135M, and an argument
//! one of the parts.

use std::time::{Duration, Instant};

use superslm::{Budget, Cast, Decoder, Model, ModelBuilder, PrefixPool, Request, Sequence, Status, Turn};
use superslm_tests::bench::{path, prose, rounds};

const FRAME: Duration = Duration::from_micros(16_667);
const BUDGET: Duration = Duration::from_millis(2);
/// Three seconds.
const IDLE_FRAMES: usize = 180;
const PERSONA: &str = "You are Mara, the gruff blacksmith of Emberfall. You answer in one or two sentences.";
const LINES: [&str; 5] = [
    "Can you mend this sword?",
    "What will it cost me?",
    "Is the north road safe?",
    "Who else came by today?",
    "Any news from the mine?",
];

fn request(turn: usize) -> Request {
    let context =
        format!("It is day {turn}. It is raining, and you have {} swords and one shield in stock.", turn % 7 + 2);
    Request::new(LINES[turn % LINES.len()])
        .context(context)
        .decoder(Decoder::sample(turn as u64))
        .max_tokens(rounds(39) + 1)
}

fn is_silent(sequence: &Sequence) -> bool {
    matches!(sequence.status(), Status::Reading { .. })
}

/// The layer units until the last of `members` has its first token.
fn units_to_first_word(members: &mut [Sequence]) -> usize {
    let mut cast = Cast::new();
    let mut call = || {
        cast.step(&mut *members, &mut Budget::layers(1));
        members.last().is_some_and(is_silent)
    };
    (1..).find(|_| !call()).unwrap()
}

fn hundred_turns(model: &Model) {
    let mut mara = [model.sequence().system(PERSONA).build().unwrap()];
    let (mut units, mut times_forgotten) = (Vec::new(), 0);
    for turn in 0..rounds(100) {
        for _ in 0..IDLE_FRAMES {
            mara[0].step(&mut Budget::time(BUDGET)).unwrap();
        }
        mara[0].ask(request(turn)).unwrap();
        units.push(units_to_first_word(&mut mara));
        mara[0].finish().unwrap();
        times_forgotten += usize::from(!mara[0].take_forgotten().is_empty());
    }
    let first = units[0];
    units.sort_unstable();
    let [median, worst] = [units[units.len() / 2], units[units.len() - 1]].map(|units| units as f64 / first as f64);
    println!(
        "100 turns, of which {times_forgotten} forgot: {first} units at first, then {median:.2} times that at the median and {worst:.2} at worst"
    );
}

fn twenty_saves(model: &Model) {
    let pool = || PrefixPool::builder(model).prefixes(1, 1100).sequences(20, 512).build().unwrap();
    let world = pool().prefix(prose(model, 10 * rounds(100))).unwrap();
    let save = |number: usize| {
        let mut sequence = world.sequence().build().unwrap();
        sequence.add_turn(Turn::new(format!("{number} {}", prose(model, 300)), "I see.")).unwrap();
        sequence.save()
    };
    let saves: Vec<_> = (0..20).map(save).collect();
    let [alone, among] = [&saves[19..], &saves[..]].map(|saves| {
        let pool = pool();
        let mut members: Vec<_> = saves.iter().map(|save| pool.restore(save).build().unwrap()).collect();
        members.last_mut().unwrap().ask(request(0)).unwrap();
        units_to_first_word(&mut members)
    });
    println!("after twenty small saves: {among} units to the first word, against {alone} alone");
}

/// By the wall clock, at 60 frames a second, with the persona prefilled.
fn first_word(name: &str, model: &Model) {
    let mut mara = model.sequence().system(PERSONA).build().unwrap();
    mara.ask(request(0)).and_then(|()| mara.finish()).unwrap();
    let (mut waits, mut rates) = (Vec::new(), Vec::new());
    for turn in 0..rounds(5) {
        mara.reset();
        mara.ask(request(turn)).unwrap();
        let (asked, mut first) = (Instant::now(), None);
        while mara.status().is_working() {
            let start = Instant::now();
            mara.step(&mut Budget::time(BUDGET)).unwrap();
            first = first.or((!is_silent(&mara)).then(|| asked.elapsed()));
            std::thread::sleep(FRAME.saturating_sub(start.elapsed()));
        }
        waits.extend(first);
        let speaking = asked.elapsed() - first.unwrap();
        rates.push((mara.finish().unwrap().tokens().len() - 1, speaking));
    }
    waits.sort();
    let rate = rates.iter().map(|rate| rate.0).sum::<usize>() as f64
        / rates.iter().map(|rate| rate.1).sum::<Duration>().as_secs_f64();
    println!("{name:<14} first word after {:.0?}, and then {rate:.0} tokens/s", waits[waits.len() / 2]);
}

fn main() {
    let part = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let is_chosen = |name: &str| part.as_deref().is_none_or(|part| part == name);
    if is_chosen("turns") {
        hundred_turns(&Model::open(path()).unwrap());
    }
    if is_chosen("saves") {
        twenty_saves(&Model::open(path()).unwrap());
    }
    if is_chosen("modes") {
        for name in ["threads", "background"] {
            let mode = if name == "threads" { ModelBuilder::threads } else { ModelBuilder::background };
            for count in [1, 2] {
                first_word(&format!("{name}({count})"), &mode(Model::builder(), count).open(path()).unwrap());
            }
        }
    }
}
