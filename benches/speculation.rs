//! Replies with and without speculation, from their first token on. Each figure is that of the median reply.
//!
//! `DRAFT` may name a draft model. Replies are then timed with and without that, and with a copy of it that never agrees.

use std::io::Cursor;
use std::time::{Duration, Instant};

use superslm::{Budget, Decoder, Model, Request, Sequence, Status};
use superslm_format::{ModelFile, Norm, patch, seal};
use superslm_tests::bench::{builder, path, prose, rounds};

const NOTICE: &str = "By order of the mayor of Emberfall, the north gate closes at dusk from the first of the month. No \
    cart may cross the old bridge until the masons have mended its second arch. Miners who owe the guild for lamps or \
    rope must pay by market day, and anyone who has seen the grey mule that strayed from the lower pasture should tell \
    the captain of the watch.";
const PROSE: [&str; 5] = [
    "Tell me a story about a miner who finds a door under the mountain.",
    "Describe a harbour town at dawn.",
    "Why do travellers fear the north road?",
    "Explain how a sword is forged.",
    "What should I pack for a winter in the hills?",
];

fn main() {
    let model = builder().open(path()).unwrap();
    let with = |draft: &Model| builder().draft_model(draft).load(model.clone()).unwrap();
    let draft = std::env::var_os("DRAFT").map(|path| Model::open(path).unwrap());
    let pair = match &draft {
        Some(draft) => [model.clone(), with(draft)],
        None => [builder().speculate(false).load(model.clone()).unwrap(), model.clone()],
    };
    let (quote, sampled) = (format!("Repeat this notice word for word:\n\n{NOTICE}"), &Decoder::sample(7));
    compare("prose, greedy", &pair, "", &PROSE, &Decoder::greedy());
    compare("prose, sampled", &pair, "", &PROSE, sampled);
    match draft {
        Some(draft) => {
            compare("prose, sampled, after 600 tokens", &pair, &prose(&model, 600), &PROSE, sampled);
            compare("prose, sampled, never agreeing", &[model.clone(), with(&contrary(&draft))], "", &PROSE, sampled);
        }
        None => compare("quoting", &pair, "", &[&*quote; 5], &Decoder::greedy()),
    }
}

/// With the signs of its last gains turned, it likes best what `model` likes least.
fn contrary(model: &Model) -> Model {
    let (original, mut file) = (ModelFile::of_loaded(model), Cursor::new(model.as_ref().to_vec()));
    let gains = original.gains(Norm::Final);
    let words = gains.values.iter().map(|gain| -gain).chain([gains.exponent]);
    patch(&mut file, Norm::Final.section(), &Vec::from_iter(words.flat_map(i32::to_le_bytes))).unwrap();
    seal(&mut file).unwrap();
    Model::load(file.into_inner()).unwrap()
}

fn compare(name: &str, models: &[Model; 2], system: &str, prompts: &[&str], decoder: &Decoder) {
    let mut rates = Vec::new();
    for &prompt in prompts.iter().take(rounds(prompts.len())) {
        let mut totals = [Duration::ZERO; 2];
        let mut pair = models.each_ref().map(|model| {
            let builder = model.sequence().tokens(320).decoder(decoder.clone());
            let mut sequence = if system.is_empty() { builder } else { builder.system(system) }.build().unwrap();
            sequence.ask(Request::new(prompt).max_tokens(rounds(128) + 1)).unwrap();
            while matches!(sequence.status(), Status::Reading { .. }) {
                sequence.step(&mut Budget::layers(1)).unwrap();
            }
            sequence
        });
        // Whichever has said less goes on for about one batch, so that the machine's moods fall on both alike.
        let behind = |pair: &[Sequence; 2]| {
            (0..2).filter(|&side| pair[side].status().is_working()).max_by_key(|&side| pair[side].free_tokens())
        };
        while let Some(side) = behind(&pair) {
            let start = Instant::now();
            pair[side].step(&mut Budget::layers(models[side].units_per_token())).unwrap();
            totals[side] += start.elapsed();
        }
        let [without, with] = pair.map(|mut sequence| sequence.take_reply().unwrap());
        assert_eq!(without, with);
        rates.push(totals.map(|total| (with.tokens().len() - 1) as f64 / total.as_secs_f64()));
    }
    rates.sort_by(|a, b| (a[1] / a[0]).total_cmp(&(b[1] / b[0])));
    let [without, with] = rates[rates.len() / 2];
    println!("{name}: {without:.1} tokens a second without, {with:.1} with: {:.2} times", with / without);
}
