//! Replies with and without speculation, from their first token on.
//!
//! `DRAFT` may name a draft model. A copy of it that never agrees is then timed too.

use std::io::Cursor;
use std::time::{Duration, Instant};

use superslm::{Budget, Decoder, Model, Request, Sequence, Status};
use superslm_format::{ModelFile, Norm, patch, seal};
use superslm_tests::bench::{builder, path, rounds};

const NOTICE: &str = "By order of the mayor of Emberfall, the north gate closes at dusk from the first of the month. No \
    cart may cross the old bridge until the masons have mended its second arch. Miners who owe the guild for lamps or \
    rope must pay by market day, and anyone who has seen the grey mule that strayed from the lower pasture should tell \
    the captain of the watch.";
const PROSE: [&str; 4] = [
    "Tell me a story about a miner who finds a door under the mountain.",
    "Describe a harbour town at dawn.",
    "Why do travellers fear the north road?",
    "Explain how a sword is forged.",
];

fn main() {
    let plain = builder().speculate(false).open(path()).unwrap();
    let (quotes, prose) = ([format!("Repeat this notice word for word:\n\n{NOTICE}")], PROSE.map(str::to_owned));
    let draft = std::env::var_os("DRAFT").map(|path| Model::open(path).unwrap());
    let with = |draft: Option<&Model>| {
        draft.into_iter().fold(builder(), |builder, draft| builder.draft_model(draft)).load(plain.clone()).unwrap()
    };
    let models = [&plain, &with(draft.as_ref())];
    compare("quoting", models, &quotes, &Decoder::greedy());
    compare("prose, greedy", models, &prose, &Decoder::greedy());
    compare("prose, sampled", models, &prose, &Decoder::sample(7));
    if let Some(draft) = draft {
        let models = [&with(None), &with(Some(&contrary(&draft)))];
        compare(
            "prose, sampled, with no draft model and with one that never agrees",
            models,
            &prose,
            &Decoder::sample(7),
        );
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

fn compare(name: &str, models: [&Model; 2], prompts: &[String], decoder: &Decoder) {
    let (mut totals, mut tokens) = ([Duration::ZERO; 2], 0);
    for prompt in prompts {
        let mut pair = models.map(|model| {
            let mut sequence = model.sequence().tokens(320).decoder(decoder.clone()).build().unwrap();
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
        tokens += with.tokens().len() - 1;
    }
    let [without, with] = totals.map(|total| tokens as f64 / total.as_secs_f64());
    println!("{name}: {without:.1} tokens a second without, {with:.1} with: {:.2} times", with / without);
}
