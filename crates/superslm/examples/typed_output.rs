//! A reply that parses into the game's own type, and names only what is in stock.
//!
//! `cargo run --release --example typed_output -- npc.sslm`

use superslm::{Model, Request, Schema, Turn};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    item: String,
    count: u8,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::open(std::env::args().nth(1).ok_or("name a .sslm file")?)?;
    let mut odo = model.sequence().system("Write down what the customer asks to buy.").build()?;
    odo.add_turn(Turn::new("Three loaves of bread, please.", r#"{"item": "bread", "count": 3}"#))?;

    let form = Schema::of::<Order>(&model)?;
    let in_stock = form.with_choices("item", ["ale", "bread", "rope"])?.with_range("count", 1..=5)?;
    odo.ask(Request::new("I need two ropes.").schema(&in_stock))?;
    let Order { item, count } = odo.finish()?.parse()?;
    println!("sold: {count} x {item}");
    Ok(())
}
