//! What tools, bans, probabilities and rankings cost. `MODEL` may name a `.sslm` file instead of SmolLM2-135M.

use std::time::{Duration, Instant};

use superslm::{Bans, Budget, Decoder, Model, Request, Sequence, ToolChoice, Tools};
use superslm_core::random::split_mix;
use superslm_format::ModelFile;
use superslm_tests::bench::{in_turn, model, report, rounds};

const BUDGET: Duration = Duration::from_millis(2);
const TOOLS: &str = r#"[
    {"name": "get_price", "description": "Look up what an item costs.",
     "parameters": {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}},
    {"name": "buy", "description": "Buy items from the shop.", "parameters": {"type": "object", "required": ["items", "count"],
     "properties": {"items": {"type": "array", "uniqueItems": true, "items": {"type": "string"}}, "count": {"type": "integer"}}}}
]"#;
const LINES: [&str; 4] =
    ["How much is a lamp?", "I want two lamps and two ropes.", "Tell me about this town.", "Who are you?"];
const OPTIONS: [&str; 8] =
    ["Yes.", "No.", "Maybe later.", "Of course!", "Never.", "Go away.", "Make an offer.", "Not today."];

/// Made-up words, and a few that the model does try to say.
fn bans() -> Bans {
    let word = |seed: u64| {
        String::from_iter(
            split_mix(seed).to_le_bytes()[..4 + seed as usize % 5].iter().map(|byte| char::from(b'a' + byte % 26)),
        )
    };
    Bans::new(["AI", "assistant", "sorry", "however"].map(String::from).into_iter().chain((4..10_000).map(word)))
        .unwrap()
}

fn odo(model: &Model, tools: Option<&Tools>) -> Sequence {
    let builder = model.sequence().system("You are Odo, a merchant in a mining town.");
    let mut odo = tools.into_iter().fold(builder, |builder, tools| builder.tools(tools)).build().unwrap();
    odo.flush().unwrap();
    odo
}

fn compare(name: &str, model: &Model, requests: [Request; 2], count: usize) {
    let mut subjects = requests.map(|request| (odo(model, None), request));
    let times = in_turn(&mut subjects, rounds(count), |(odo, request)| {
        odo.ask(request.clone()).and_then(|()| odo.finish()).unwrap();
        odo.reset();
    });
    report(name, times);
}

fn steps(name: &str, mut odo: Sequence, shape: impl Fn(Request, usize) -> Request) {
    let (mut times, mut calls) = (Vec::new(), 0);
    for index in 0..rounds(6) * LINES.len() {
        let request = Request::new(LINES[index % LINES.len()]).decoder(Decoder::sample(index as u64)).max_tokens(60);
        odo.ask(shape(request, index)).unwrap();
        while odo.status().is_working() {
            let start = Instant::now();
            odo.step(&mut Budget::time(BUDGET)).unwrap();
            times.push(start.elapsed());
            for call in odo.take_reply().iter().flat_map(|reply| reply.tool_calls()) {
                calls += 1;
                _ = odo.answer_tool(call, "That is 12 coins.");
            }
        }
        odo.reset();
    }
    times.sort();
    let [median, p99, most] = [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    println!(
        "{name}: {} steps and {calls} calls; median {median:.2?}, 99th percentile {p99:.2?}, most {most:.2?}",
        times.len()
    );
}

fn main() {
    let (model, bans) = (model(), bans());
    let ends = ModelFile::of_loaded(&model).vocabulary().ends.to_vec();
    let endless = ends.into_iter().fold(Decoder::greedy(), |decoder, end| decoder.bias(end, f32::NEG_INFINITY));
    let story = Request::new(LINES[2]).decoder(endless).max_tokens(100);
    compare("100 tokens, without and with 10,000 bans", &model, [story.clone(), story.clone().bans(&bans)], 7);
    compare("100 tokens, without and with their probability", &model, [story.clone(), story.with_probability()], 7);
    let rank = |count| Request::new("Will you haggle?").rank(OPTIONS[..count].iter().copied());
    compare("ranking one option, and eight", &model, [rank(1), rank(8)], 15);

    let tools = Tools::json(&model, TOOLS).unwrap();
    steps("plain replies", odo(&model, None), |request, _| request);
    steps("with tools and bans", odo(&model, Some(&tools)), |request, index| {
        request.bans(&bans).tool_choice(if index % LINES.len() < 2 { ToolChoice::Required } else { ToolChoice::Auto })
    });
    steps("rankings", odo(&model, None), |request, _| request.rank(OPTIONS));
}
