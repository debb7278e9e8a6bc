//! Replies with and without speculation, from their first token on.

use std::time::{Duration, Instant};

use superslm::{Budget, Decoder, Request, Sequence, Status};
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
    let models = [false, true].map(|speculate| builder().speculate(speculate).open(path()).unwrap());
    let quotes = [format!("Repeat this notice word for word:\n\n{NOTICE}")];
    for (name, prompts, decoder) in [
        ("quoting", &quotes[..], Decoder::greedy()),
        ("prose, greedy", &PROSE.map(str::to_owned), Decoder::greedy()),
        ("prose, sampled", &PROSE.map(str::to_owned), Decoder::sample(7)),
    ] {
        let (mut totals, mut tokens) = ([Duration::ZERO; 2], 0);
        for prompt in prompts.iter().cycle().take(rounds(8)) {
            let mut pair = models.each_ref().map(|model| {
                let mut sequence = model.sequence().tokens(320).decoder(decoder.clone()).build().unwrap();
                sequence.ask(Request::new(prompt).max_tokens(rounds(128) + 1)).unwrap();
                while matches!(sequence.status(), Status::Reading { .. }) {
                    sequence.step(&mut Budget::layers(1)).unwrap();
                }
                sequence
            });
            // Whichever has said less goes on for one batch, so that the machine's moods fall on both alike.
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
        println!("{name}: {without:.0} tokens a second without, {with:.0} with: {:.2} times", with / without);
    }
}
