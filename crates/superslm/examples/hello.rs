//! One question and its answer.
//!
//! `cargo run --release --example hello -- npc.sslm`

use superslm::{Model, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::open(std::env::args().nth(1).ok_or("name a .sslm file")?)?;
    let mut mara = model.sequence().system("You are Mara, a blacksmith.").build()?;
    mara.ask(Request::new("Can you mend this sword?").max_tokens(40))?;
    println!("{}", mara.finish()?.text());
    Ok(())
}
