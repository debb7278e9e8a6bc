//! Fifty characters who share one world, talking at 60 frames a second on 2 ms a frame.
//!
//! ```text
//! cargo run --release -p town -- npc.sslm [--unpaced]
//! ```
//!
//! `--unpaced` starts each frame as soon as the last has ended.

#![forbid(unsafe_code)]

mod lore;

use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use superslm::{Budget, Cast, Model, PrefixPool, Priority, Request, Sequence};

const FRAME: Duration = Duration::from_micros(16_667);
const BUDGET: Duration = Duration::from_millis(2);
const TOKENS_EACH: usize = 512;
const MIB: f64 = (1 << 20) as f64;

struct Townsperson {
    title: String,
    sequence: Sequence,
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match &arguments[..] {
        [model] => run(model, FRAME),
        [model, flag] if flag == "--unpaced" => run(model, Duration::ZERO),
        _ => Err("usage: town MODEL.sslm [--unpaced]".into()),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(path: &str, frame: Duration) -> Result<(), Box<dyn Error>> {
    let model = Model::builder().threads(2).open(path)?;
    let (world, personas) = (lore::world(), lore::TRADES.each_ref().map(lore::persona));

    // The memory is known before any of it is taken.
    let mut plan = PrefixPool::builder(&model).prefixes(1, model.tokenize(&world)?.len());
    for (trade, persona) in lore::TRADES.iter().zip(&personas) {
        plan = plan.prefixes(1, model.tokenize(persona)?.len()).sequences(trade.names.len(), TOKENS_EACH);
    }
    println!("The town needs {:.1} MiB. Loading...", plan.bytes() as f64 / MIB);
    let pool = plan.clone().build()?;

    let (world, mut town) = (pool.prefix(world)?, Vec::new());
    for (trade, persona) in lore::TRADES.iter().zip(personas) {
        let persona = world.extend(persona)?;
        // This is the loading screen. Without it, the first frames would prefill the prefixes.
        persona.flush()?;
        for name in trade.names {
            let sequence = persona.sequence().tokens(TOKENS_EACH).build()?;
            town.push(Townsperson { title: format!("{name} the {}", trade.title), sequence });
        }
    }
    println!("The world has {} tokens.\n", world.tokens());

    for (person, question) in town.iter_mut().zip(lore::QUESTIONS.iter().cycle()) {
        let request = Request::new(*question).context(format!("You are {}. It is market day.", person.title));
        person.sequence.ask(request.stop("\n").max_tokens(24))?;
    }
    // The player is standing in front of this one.
    town[0].sequence.set_priority(Priority::High);
    report_frames(play(&mut town, frame)?);

    let stats = pool.stats();
    let (tokens, reserved, used) = (stats.tokens(), stats.reserved_tokens(), stats.used_tokens());
    println!("pool     {:.1} MiB: {tokens} tokens, {reserved} reserved, {used} in use", stats.bytes() as f64 / MIB);

    let saves: Vec<_> = town.iter().map(|person| person.sequence.save()).collect();
    drop((town, world, pool));
    let pool = plan.build()?;
    let restored = saves.iter().map(|save| pool.restore(save).build()).collect::<Result<Vec<_>, _>>()?;
    let kib = saves.iter().map(Vec::len).sum::<usize>() / 1024;
    println!("saves    {kib} KiB, from which {} came back on {} prefixes", restored.len(), pool.stats().prefixes());
    Ok(())
}

/// The game loop, until everyone has spoken. Returns what each frame's step took.
fn play(town: &mut [Townsperson], frame: Duration) -> Result<Vec<Duration>, superslm::Error> {
    let (mut cast, mut times) = (Cast::new(), Vec::new());
    loop {
        let start = Instant::now();
        let step = cast.step(town.iter_mut().map(|person| &mut person.sequence), &mut Budget::time(BUDGET));
        times.push(start.elapsed());

        for Townsperson { title, sequence } in town.iter_mut() {
            sequence.take_error().map_or(Ok(()), Err)?;
            // A game would stream `take_text` into a speech bubble.
            if let Some(reply) = sequence.take_reply() {
                println!("{title:>22}: {}", reply.text().replace(char::is_control, " "));
            }
        }
        if !step.is_working() {
            return Ok(times);
        }
        std::thread::sleep(frame.saturating_sub(start.elapsed()));
    }
}

fn report_frames(mut times: Vec<Duration>) {
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100].as_secs_f64() * 1e3;
    let (count, median, p99, longest) = (times.len(), at(50), at(99), at(100));
    println!("\nframes   {count}: median {median:.2} ms, 99th percentile {p99:.2} ms, longest {longest:.2} ms");
}
