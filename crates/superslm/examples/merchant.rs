//! A merchant who looks up prices, sells, declines nonsense, and asks when he is unsure.
//!
//! It needs a model that was trained on tools, such as `ibm-granite/granite-4.0-350m`. Each argument after the model is
//! a line for the customer to say, in place of the script.
//!
//! `cargo run --release --example merchant -- granite.sslm`

use std::collections::BTreeMap;

use superslm::{Bans, Error, Model, Preamble, PrefixPool, Request, Sequence, ToolCall, Tools, Turn};

/// Odo acts on a call only if the model was at least this sure of it.
const SURE: f64 = 0.5;
/// Below this, the model wanted something that the shop does not have.
const POSSIBLE: f64 = 0.01;
const SCRIPT: [&str; 6] = [
    "How much is a lamp?",
    "I want to buy two lamps.",
    "Sell me a dragon.",
    "Please dance a jig on the moon.",
    "Give me some of those things.",
    "I want to buy three ropes.",
];

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Trade {
    /// Look up what an item costs.
    GetPrice { item: String },
    /// Buy items from the shop.
    Buy { item: String, count: u8 },
}

/// The price and the stock of each item.
struct Shop(BTreeMap<&'static str, (u32, u8)>);

impl Shop {
    /// The game has the last word: a call is only a wish.
    fn run(&mut self, trade: Trade) -> String {
        let (Trade::GetPrice { item } | Trade::Buy { item, .. }) = &trade;
        let Some((price, stock)) = self.0.get_mut(&**item) else { return format!("There is no {item}.") };
        match trade {
            Trade::GetPrice { item } => format!("One {item} costs {price} coins."),
            Trade::Buy { item, count } if count > *stock => format!("Not sold: only {stock} {item} left."),
            Trade::Buy { item, count } => {
                *stock -= count;
                format!("Sold {count} {item} for {} coins in all.", u32::from(count) * *price)
            }
        }
    }
}

/// Asks, acts on the calls that Odo is sure of, and gives his last words.
fn serve(odo: &mut Sequence, shop: &mut Shop, request: Request, line: &str) -> Result<String, Error> {
    odo.ask(request)?;
    let mut reply = odo.finish()?;
    let least = reply.tool_calls().iter().map(ToolCall::probability).fold(1.0, f64::min);
    if least < SURE {
        println!("  (a guess, with probability {least:.2})");
        // The guess leaves the history. Only the question stays, so that the customer's next line makes sense.
        odo.undo();
        if least < POSSIBLE {
            return Ok("I sell lamps, pickaxes and rope, and nothing else.".to_owned());
        }
        let question = "Which would you like, and how many?";
        return odo.add_turn(Turn::new(line, question)).map(|()| question.to_owned());
    }
    while !reply.tool_calls().is_empty() {
        for call in reply.tool_calls() {
            println!("  ({} {}, with probability {:.2})", call.name(), call.arguments(), call.probability());
            let result = if call.probability() < SURE { "Not done.".to_owned() } else { shop.run(call.parse()?) };
            odo.answer_tool(call, result)?;
        }
        reply = odo.finish()?;
    }
    Ok(reply.text().to_owned())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let model = Model::builder().threads(2).open(arguments.next().ok_or("name a .sslm file")?)?;
    let mut shop = Shop([("lamp", (12, 3)), ("pickaxe", (30, 1)), ("rope", (4, 10))].into());
    let (tools, bans) = (Tools::of::<Trade>(&model)?, Bans::new(["AI", "assistant", "tool", "tools", "function"])?);

    let persona = Preamble::new("You are Odo, a merchant in a mining town. You sell lamp, pickaxe and rope.");
    let pool = PrefixPool::builder(&model).tokens(2000).build()?;
    let mut odo = pool.prefix(persona.tools(&tools))?.sequence().tokens(1000).build()?;

    let lines: Vec<_> = if arguments.len() > 0 { arguments.collect() } else { SCRIPT.map(String::from).into() };
    for line in lines {
        println!("> {line}");
        let in_stock = shop.0.iter().filter(|(_, (_, stock))| *stock > 0).map(|(&item, _)| item);
        let now = tools.with_choices("get_price.item", shop.0.keys().copied())?.with_choices("buy.item", in_stock)?;
        let request = Request::new(&line).tools(&now.with_range("buy.count", 1..=10)?).bans(&bans).max_sentences(2);
        println!("{}", serve(&mut odo, &mut shop, request, &line)?);
    }
    Ok(())
}
